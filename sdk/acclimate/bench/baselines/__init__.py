"""Published methods, written from their formulas, to measure Acclimate against."""
