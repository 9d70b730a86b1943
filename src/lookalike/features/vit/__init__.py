"""Vision transformers, built from their official weights without PyTorch."""
