"""Ways in which a model can be wrong, beyond its accuracy."""
