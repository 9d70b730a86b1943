"""Pictures: decoding them, scaling their values to bytes, resizing them, and holding many."""
