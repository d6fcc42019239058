"""`acclimate evaluate`: a user's own footage through the frozen model, the device and the loop."""
