import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lookalike.compute.workers import Workers
from lookalike.data import Images, Vectors, concatenate_samples, load_dataset, load_inputs
from lookalike.errors import LookalikeError
from tests.data.files import encoded, lay_out, noise, smooth, write

WORKERS = Workers(2)
sides = st.integers(1, 64)


@pytest.mark.parametrize("shape", [(12, 10, 3), (90, 200, 3), (12, 10), (90, 200)])
def test_one_picture_is_the_same_in_every_form(tmp_path, shape):
    pixels = noise(0, shape)
    picture = Image.fromarray(pixels)
    forms = [
        write(tmp_path / "a.png", encoded(pixels)),
        write(tmp_path / "a.bmp", encoded(picture.convert("RGB"), "BMP")),
        picture,
        picture.convert("RGBA"),
        pixels,
        pixels / 255,
        pixels.astype(np.int64),
        np.atleast_3d(pixels).transpose(2, 0, 1),
    ]
    stack = Images.from_array(np.array([pixels, pixels // 2]))
    for images in [load_inputs([form]).strict() for form in forms]:
        assert images.hashes[0] == stack.hashes[0] != stack.hashes[1]
        assert images.read(0).tobytes() == picture.convert("RGB").tobytes()
        for grey in (False, True):
            small = images.resized(8, 9, WORKERS, grey)
            assert (small[0] == stack.resized(8, 9, WORKERS, grey)[0]).all()


def test_a_reduced_jpeg_is_close_to_the_full_one(tmp_path):
    path = write(tmp_path / "a.jpg", encoded(smooth(0, 2100, 2800), "JPEG"))
    reduced, full = load_inputs([path, Image.open(path)]).strict().resized(64, 64, WORKERS)
    assert np.abs(reduced.astype(int) - full).max() <= 3


def test_hashes_tell_apart_shapes_and_detail_that_was_not_decoded(tmp_path):
    stripes = np.zeros((2048, 2048), np.uint8)
    stripes[::2] = 255
    paths = [
        write(tmp_path / f"{i}.jpg", encoded(s, "JPEG")) for i, s in enumerate([stripes, stripes.T])
    ]
    flat = [np.zeros(shape, np.uint8) for shape in ((4, 6), (6, 4))]
    assert len(set(load_inputs(paths + flat).strict().hashes)) == 4


@given(sides, sides, sides, sides)
def test_resized_is_pillows_bilinear(height, width, new_height, new_width):
    pixels = smooth(0, height, width)
    expected = Image.fromarray(pixels).resize((new_width, new_height), Image.Resampling.BILINEAR)
    images = Images.from_array(pixels[None])
    assert np.abs(images.resized(new_height, new_width, WORKERS)[0] - np.int16(expected)).max() <= 2
    grey = images.resized(new_height, new_width, WORKERS, grey=True)[0, ..., 0]
    assert np.abs(grey - np.int16(expected.convert("L"))).max() <= 3


@given(
    st.lists(
        st.tuples(st.integers(1, 90), st.integers(1, 90), st.booleans()), min_size=1, max_size=12
    )
)
def test_an_image_does_not_depend_on_its_company(shapes):
    pictures = [
        Image.fromarray(noise(i, (height, width, 3) if colour else (height, width)))
        for i, (height, width, colour) in enumerate(shapes)
    ]
    alone = [Images.from_pictures([picture]) for picture in pictures]
    expected = np.concatenate([images.resized(16, 12, WORKERS) for images in alone])
    together = Images.from_pictures(pictures, WORKERS)
    for images in (together, concatenate_samples(alone), pickle.loads(pickle.dumps(together))):
        assert (images.resized(16, 12, WORKERS) == expected).all()
        assert images.hashes.tolist() == [single.hashes[0] for single in alone]
        for row, picture in enumerate(pictures):
            assert images.read(row).tobytes() == picture.convert("RGB").tobytes()


def test_the_identity_is_no_copy_and_a_take_pickles_small():
    stack = noise(0, (1000, 32, 32, 3))
    images = Images.from_array(stack)
    assert np.shares_memory(images.take(slice(5, 500)).resized(32, 32, WORKERS), stack)
    taken = images.take([7, 3, 900]).take([2, 0])
    assert len(pickle.dumps(taken)) < 8000
    assert (pickle.loads(pickle.dumps(taken)).resized(32, 32, WORKERS) == stack[[900, 7]]).all()
    assert images.take([]).resized(8, 8, WORKERS).shape == (0, 8, 8, 3)


def test_resized_needs_no_file_and_read_names_a_lost_one(tmp_path):
    path = write(tmp_path / "a.png", encoded(np.full((100, 100), 7, np.uint8)))
    images = load_inputs(path).strict()
    path.unlink()
    assert (images.resized(32, 32, WORKERS) == 7).all()
    with pytest.raises(LookalikeError, match=r"a\.png changed"):
        images.read(0)


def test_memory_does_not_grow_with_resolution_times_number(tmp_path):
    data = encoded(smooth(0, 700, 1000), "BMP")
    for number in range(60):
        write(tmp_path / f"class {number % 2}/{number}.bmp", data)
    tracemalloc.start()
    dataset = load_dataset(tmp_path, workers=WORKERS)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(dataset) == 60
    assert held < 2 * len(data) and peak < 15 * len(data)


def test_loading_from_several_threads(tmp_path):
    lay_out(tmp_path, [f"{number % 3}/{number}.png" for number in range(90)])
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: load_dataset(tmp_path, workers=Workers(n)), [1, 2, 3, 2])
    assert len({dataset.samples.hashes.tobytes() for dataset in results}) == 1


def test_a_large_jpeg_reads_the_same_anywhere(tmp_path):
    path = write(tmp_path / "a.jpg", encoded(noise(0, (2048, 2100, 3)), "JPEG"))
    images = load_inputs(path).strict()
    sent = pickle.dumps(images)
    expected = pickle.loads(sent).read(0, 224).tobytes()
    assert images.read(0).size == (2100, 2048)
    assert len(sent) < 20_000 and images.read(0, 224).tobytes() == expected


def test_vectors_hash_by_value():
    rows = np.array([[1, 0], [0, 1], [1, -0.0]])
    hashes = Vectors(rows).hashes
    assert hashes[0] == hashes[2] != hashes[1]
    assert (Vectors(np.asfortranarray(rows, np.uint8)).take([1, 0]).hashes == hashes[[1, 0]]).all()


def test_digits_load_without_heavy_libraries():
    script = (
        "import sys; from lookalike.data import load_dataset; load_dataset('digits');"
        "print(*{'sklearn', 'numba', 'scipy', 'pooch', 'pyarrow'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", script]).strip()
