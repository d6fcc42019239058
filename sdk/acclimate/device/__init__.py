"""What runs beside the camera: forward passes only, and no PyTorch."""
