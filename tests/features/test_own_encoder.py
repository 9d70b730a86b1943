import numpy as np
import onnx
import pytest

import lookalike as lk
from tests.features.support import photo, write_encoder

IMAGE = photo(8, 8)


@pytest.mark.parametrize(
    ("shape", "dtype", "expected"),
    [
        (("n", 3, 8, 8), np.float32, IMAGE.transpose(2, 0, 1) / 255),
        ((1, 8, 8, 3), np.float16, IMAGE / 255),
        (("n", "h", "w", 3), np.uint8, IMAGE),
        (("n", "c", "h", "w"), np.float32, IMAGE.transpose(2, 0, 1) / 255),
        ((1, 1, 8, 8), np.float32, IMAGE @ [0.299, 0.587, 0.114] / 255),
    ],
)
def test_each_layout_gets_its_pixels(tmp_path, shape, dtype, expected):
    encoder = write_encoder(tmp_path / "e.onnx", shape, dtype)
    vectors = lk.Embedder(encoder, size=8).transform([IMAGE])
    np.testing.assert_allclose(vectors[0], expected.ravel(), atol=1e-3)


def test_a_crop_takes_the_centre(tmp_path):
    wide = photo(8, 20)
    encoder = write_encoder(tmp_path / "e.onnx", (1, 8, 8, 3), np.uint8)
    vectors = lk.Embedder(encoder, crop=True).transform([wide])
    np.testing.assert_array_equal(vectors[0], wide[:, 6:14].ravel())


def test_weights_in_a_file_beside_it_are_taken_in(tmp_path):
    path = write_encoder(tmp_path / "e.onnx", scale=np.full((3, 8, 8), 255))
    onnx.save(
        onnx.load(path), path, save_as_external_data=True, location="e.data", size_threshold=0
    )
    embedder = lk.Embedder(path).fit([IMAGE])
    (tmp_path / "e.data").unlink()
    expected = IMAGE.transpose(2, 0, 1).ravel()
    np.testing.assert_allclose(embedder.transform([IMAGE])[0], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "size", "message"),
    [
        ({"shape": (1, 64)}, None, "takes inputs of shape"),
        ({}, 16, "leave out --size"),
        ({"ending": "Identity"}, None, "with its pooling"),
        ({"ending": "Nonsense"}, None, "can't run"),
        ({"scale": np.nan}, None, "NaN or infinity for image 0"),
    ],
)
def test_an_unfit_encoder_is_explained(tmp_path, options, size, message):
    with pytest.raises(lk.LookalikeError, match=message):
        lk.Embedder(write_encoder(tmp_path / "e.onnx", **options), size).transform([IMAGE])


def test_a_file_that_is_not_onnx_is_named(tmp_path):
    (tmp_path / "e.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(lk.LookalikeError, match=r"e\.onnx"):
        lk.Embedder(tmp_path / "e.onnx").fit([IMAGE])
