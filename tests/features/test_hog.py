import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.feature import hog

import lookalike as lk
from tests.features.support import photo


def reference(image):
    cell = min(8, len(image) // 4)
    axis = -1 if image.ndim == 3 else None
    return hog(image.astype(float), 9, (cell, cell), (2, 2), "L2-Hys", channel_axis=axis)


@given(st.integers(8, 64), st.booleans(), st.sampled_from([2, 5, 256]), st.integers(0, 99))
def test_gradients_match_scikit_image(side, grey, levels, seed):
    """Few levels make ties between channels, and gradients along the axes."""
    shape = (2, side, side) if grey else (2, side, side, 3)
    images = np.random.default_rng(seed).integers(0, levels, shape) * (255 // (levels - 1))
    images = images.astype(np.uint8)
    vectors = lk.Embedder("hog", size=side).transform(images)
    np.testing.assert_allclose(vectors[:, :-64], [reference(x) for x in images], atol=1e-5)


def test_colours_are_the_root_of_a_joint_histogram():
    image = photo(32, 32)
    counts, _ = np.histogramdd(image.reshape(-1, 3), 4, [(0, 256)] * 3)
    (vector,) = lk.Embedder("hog").transform([image])
    np.testing.assert_allclose(vector[-64:], np.sqrt(counts.ravel() / 1024), atol=1e-6)


def test_a_flat_image_has_no_gradients_and_no_nan():
    vectors = lk.Embedder("hog").transform(np.zeros((2, 32, 32, 3), np.uint8))
    assert not vectors[:, :-64].any() and (vectors[:, -64:].sum(axis=1) == 1).all()


@pytest.mark.parametrize(("side", "size"), [(8, 16), (28, 28), (32, 32), (40, 32), (300, 64)])
def test_the_size_follows_the_images(side, size):
    assert lk.Embedder("hog").fit([photo(side, side)]).features_.describe() == f"hog at {size} px"
