"""DINOv2 (Oquab et al., 2023), built from the official weights without PyTorch."""
