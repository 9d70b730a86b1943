"""Images in, vectors out."""

from lookalike.features.base import Features
from lookalike.features.choice import choose_features, default_features, restore_features
