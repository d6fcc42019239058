"""Turns a PyTorch Conv-BN classifier into an Acclimate bundle."""

from acclimate_export.export import Export, export_model
from acclimate_export.load import Model, load_model

__all__ = ["Export", "Model", "export_model", "load_model"]
