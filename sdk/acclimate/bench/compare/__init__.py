"""Acclimate beside the published methods, on the same seeded streams."""
