"""How long fine-tuning trains, and about how long that takes on this CPU."""

import math
import timeit

import numpy as np

from lookalike.compute.native import has_bfloat16
from lookalike.compute.workers import single_threaded_blas

BATCH = 8
FEWEST_EPOCHS, MOST_EPOCHS = 2, 20
EPOCHS_OF_ONE_IMAGE = 240  # ten for 576 images; more images need fewer passes
# Fitted to `benchmarks/accuracy.py`: a step's time, in forward passes at the speed of a float32
# matrix product.
PASSES, PASSES_IN_BFLOAT16 = 3.5, 1.3
MOST_USEFUL_THREADS = 8  # a batch is small


def epochs_for(count: int) -> int:
    return min(max(round(EPOCHS_OF_ONE_IMAGE / math.sqrt(count)), FEWEST_EPOCHS), MOST_EPOCHS)


def seconds_for(count: int, operations: float, threads: int) -> float:
    """For `count` images, and a network of so many billion operations an image."""
    square = np.ones((384, 384), np.float32)
    with single_threaded_blas():
        least = min(timeit.repeat(lambda: square @ square, number=1, repeat=5))
    speed = 2 * len(square) ** 3 / 1e9 / least * min(threads, MOST_USEFUL_THREADS) ** 0.9
    passes = PASSES_IN_BFLOAT16 if has_bfloat16() else PASSES
    return epochs_for(count) * count * passes * operations / speed
