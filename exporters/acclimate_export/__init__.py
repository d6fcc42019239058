"""Turns a PyTorch classifier into an Acclimate bundle."""

from acclimate_export.classes import Classes
from acclimate_export.export import Export, export_model, export_module
from acclimate_export.load import Model, load_model

__all__ = ["Classes", "Export", "Model", "export_model", "export_module", "load_model"]
