import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lookalike.compute.workers import Workers
from lookalike.data import TEST, TRAIN, Images, Vectors, concatenate_samples, load_dataset
from lookalike.selection import copies as duplicates
from lookalike.selection.copies import find_copies, find_duplicates, signatures
from lookalike.selection.linkage import connect
from tests.data.files import encoded, noise, smooth

WORKERS = Workers(2)


def photos(count):
    return [Image.fromarray(smooth(seed, 120, 160)) for seed in range(count)]


def copy_of(picture, rng):
    """Resized, perhaps brightened, and recompressed."""
    scale = rng.uniform(0.3, 0.9)
    size = round(picture.width * scale), round(picture.height * scale)
    picture = picture.resize(size, rng.choice([1, 2, 3]))
    picture = ImageEnhance.Brightness(picture).enhance(rng.choice([1, 1.05, 1.15]))
    return Image.open(io.BytesIO(encoded(picture, "JPEG", quality=int(rng.integers(40, 90)))))


def groups_of(samples):
    return connect(len(samples), find_duplicates(samples, WORKERS))


def parts(count, side, jitter, defect):
    """A disc on a plain ground, under sensor noise. Every other one has a small dark defect."""
    rng = np.random.default_rng(0)
    stack = []
    for number in range(count):
        picture = Image.new("L", (side, side), 200)
        centre = side // 2 + rng.integers(-jitter, jitter + 1, 2)
        ImageDraw.Draw(picture).circle(centre.tolist(), side // 3, 110)
        if number % 2:
            corner = centre + rng.integers(-side // 6, side // 6, 2)
            picture.paste(20, (*corner, *(corner + defect)))
        stack.append(np.uint8((picture + rng.normal(0, 3, (side, side))).clip(0, 255)))
    return Images.from_array(np.array(stack))


def test_exact_copies_take_one_pair_each():
    stack = noise(0, (3, 20, 20, 3))[[0, 1, 0, 2, *[1] * 500]]
    for samples in (Images.from_array(stack), Vectors(stack.reshape(len(stack), -1))):
        assert len(find_duplicates(samples, WORKERS)) == 501
        assert groups_of(samples).tolist() == [0, 1, 0, 3, *[1] * 500]


@pytest.mark.parametrize("count", [1, 2, 5, 60])
def test_near_copies_join_their_originals_and_nothing_else(count):
    originals, rng = photos(count), np.random.default_rng(count)
    copied = [0, count - 1, 0][:count]
    images = Images.from_pictures(originals + [copy_of(originals[row], rng) for row in copied])
    assert groups_of(images).tolist() == [*range(count), *copied]


def test_the_pairs_depend_on_neither_order_threads_nor_slabs(monkeypatch):
    originals, rng = photos(80), np.random.default_rng(0)
    images = Images.from_pictures(originals + [copy_of(picture, rng) for picture in originals])
    expected = {frozenset(pair) for pair in find_duplicates(images, WORKERS).tolist()}
    order = rng.permutation(len(images))
    monkeypatch.setattr(duplicates, "_SLAB", 7)
    pairs = order[find_duplicates(images.take(order), Workers(1))]
    assert len(expected) == 80 and {frozenset(pair) for pair in pairs.tolist()} == expected


def test_other_changes_make_another_image():
    originals = photos(30)
    spotted = originals[0].copy()
    spotted.paste((255, 255, 255), (70, 50, 82, 62))
    dim = ImageEnhance.Brightness(originals[1]).enhance(0.5)
    mirrored = originals[2].transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    images = Images.from_pictures([*originals, spotted, dim, mirrored, originals[3].convert("L")])
    assert not len(find_duplicates(images, WORKERS))


@pytest.mark.parametrize(
    ("count", "side", "jitter", "defect"),
    [(12, 64, 0, 3), (300, 64, 0, 3), (300, 64, 2, 3), (100, 256, 3, 8), (100, 256, 20, 8)],
)
def test_parts_on_a_plain_ground_are_not_chained(count, side, jitter, defect):
    images = parts(count, side, jitter, defect)
    pairs = find_duplicates(images, WORKERS)
    assert not (pairs.sum(axis=1) % 2).any()  # no sound part with a faulty one
    assert np.bincount(connect(count, pairs)).max() <= max(1, count // 30)


@pytest.mark.parametrize("each", [2, 5, 10])
@pytest.mark.parametrize(("side", "grain"), [(32, 5), (32, 20), (64, 10), (128, 20)])
def test_a_few_exposures_of_each_scene_are_no_copies(each, side, grain):
    scenes = np.full((3, each, side, side, 3), 80.0)
    for number, scene in enumerate(scenes):
        scene[:, number * side // 4 :][:, : side // 4, side // 4 : -side // 4] = 200
    scenes += np.random.default_rng(0).normal(0, grain, scenes.shape)
    images = Images.from_array(np.uint8(np.concatenate(scenes).clip(0, 255)))
    assert np.bincount(groups_of(images)).max() == 1


def test_flat_images_and_digits_are_only_ever_exact_copies():
    levels = np.arange(100, 140, dtype=np.uint8)[:, None, None]
    for samples in (
        Images.from_array(levels + noise(0, (40, 32, 32)) % 3),
        load_dataset("digits").samples,
    ):
        assert not len(find_duplicates(samples, WORKERS))


def test_copies_of_known_images_are_found_from_signatures_alone():
    originals, rng = photos(50), np.random.default_rng(0)
    known = signatures(Images.from_pictures(originals[:40] + [originals[0]] * 20), WORKERS)
    new = [originals[1], copy_of(originals[0], rng), copy_of(originals[45], rng), originals[46]]
    asked = signatures(Images.from_pictures(new), WORKERS)
    assert (known.dtype, known.shape) == (np.uint8, (60, 304))
    assert find_copies(asked, known, WORKERS).tolist() == [[0, 1], [1, 0]]
    assert not len(find_copies(asked[2:], known, WORKERS))
    assert not len(find_copies(asked[:0], known, WORKERS))


def test_new_parts_are_no_copies_of_known_ones():
    signed = signatures(parts(200, 64, 0, 3), WORKERS)
    assert not len(find_copies(signed[100:], signed[:100], WORKERS))


def test_known_vectors_are_found_by_value_whatever_their_hashes():
    known = signatures(Vectors(np.eye(3, dtype=np.float32), np.uint64([1, 2, 3])), WORKERS)
    asked = signatures(Vectors(np.array([[0, 1, 0], [0, 1.001, 0]])), WORKERS)
    assert find_copies(asked, known, WORKERS).tolist() == [[0, 1]]


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=25), st.integers(1, 20))
def test_connect_gives_the_connected_components(pairs, group_size):
    pairs, groups = np.array(pairs, np.intp).reshape(-1, 2), np.arange(20) // group_size
    linked = coo_array((np.ones(len(pairs)), pairs.T), (20, 20)) + (groups[:, None] == groups)
    components = connected_components(linked, directed=False)[1]
    assert (connect(20, pairs, groups) == (components[:, None] == components).argmax(axis=1)).all()


@pytest.mark.parametrize("seed", range(3))
def test_copies_planted_among_flowers(real_data, seed):
    flowers, rng = load_dataset(real_data("flowers")).samples, np.random.default_rng(seed)
    chosen = rng.permutation(len(flowers))[:30]
    copies = Images.from_pictures([copy_of(flowers.read(row), rng) for row in chosen])
    pairs = find_duplicates(concatenate_samples([flowers, copies]), WORKERS)
    planted = {(row, len(flowers) + number) for number, row in enumerate(chosen.tolist())}
    found = set(map(tuple, pairs.tolist()))
    assert len(found & planted) >= 28 and len(found - planted) <= 2


@pytest.mark.parametrize("name", ["cifar-10-batches-py", "fashion-mnist"])
def test_published_sets_leak_a_little_and_form_no_big_group(real_data, name):
    dataset = load_dataset(real_data(name))
    groups = groups_of(dataset.samples)
    leaks = np.isin(groups[dataset.splits == TEST], groups[dataset.splits == TRAIN])
    assert 50 <= leaks.sum() <= 286 and np.bincount(groups).max() <= 12
    assert (dataset.labels == dataset.labels[groups]).mean() > 0.999
