"""Labelled images or vectors, from wherever people keep them, as one `Dataset`.

A source becomes a tree of `files`, and one of the `readers` turns that into arrays or, by its
`layout`, a list of labelled files. `images` then decodes each picture once, which checks it and
leaves its hash, its size and a small preview.
"""

from lookalike.data.dataset import Dataset, Names, Samples, Skipped, concatenate_samples
from lookalike.data.images.collection import Images
from lookalike.data.images.spec import InputSpec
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
from lookalike.data.saving import save_vectors
from lookalike.data.vectors import Remembered, Vectors
