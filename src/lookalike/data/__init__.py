"""Labelled images or vectors, from wherever people keep them, as one `Dataset`.

A source becomes a tree of files (`files`, `archives`), and one reader a format turns that into
arrays or a list of labelled files (`assemble`). Each image is then decoded once (`decode`), which
checks it and leaves its hash, its size and a small preview (`survey`).
"""

from lookalike.data.dataset import Dataset, Names, Samples, Skipped, concatenate_samples
from lookalike.data.images import Images
from lookalike.data.inputs import Inputs, load_inputs, read_image
from lookalike.data.labels import (
    SPLIT_NAMES,
    TEST,
    TRAIN,
    VALIDATION,
    Label,
    NoLabelsError,
    natural_order,
)
from lookalike.data.load import load_dataset
from lookalike.data.named import DATASET_NAMES
from lookalike.data.saving import save_vectors
from lookalike.data.vectors import Vectors

__all__ = [
    "DATASET_NAMES",
    "SPLIT_NAMES",
    "TEST",
    "TRAIN",
    "VALIDATION",
    "Dataset",
    "Images",
    "Inputs",
    "Label",
    "Names",
    "NoLabelsError",
    "Samples",
    "Skipped",
    "Vectors",
    "concatenate_samples",
    "load_dataset",
    "load_inputs",
    "natural_order",
    "read_image",
    "save_vectors",
]
