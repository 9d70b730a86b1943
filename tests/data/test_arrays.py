import numpy as np
import pandas as pd
import pytest
from PIL import Image

from lookalike.data import (
    Images,
    InputSpec,
    NoLabelsError,
    Vectors,
    load_dataset,
    load_inputs,
    save_vectors,
)
from lookalike.data.readers import numpy_files
from lookalike.errors import LookalikeError
from tests.data.files import labels_of, lay_out, noise, pixels_of, rows_of, write

X = noise(0, (6, 10, 8, 3))
Y = np.array([0, 1, 2, 2, 1, 0])


@pytest.mark.parametrize(
    "images",
    [
        X,
        X.transpose(0, 3, 1, 2),
        X / 255,
        X.astype(np.float32),
        X.astype(np.int64),
        X.astype(np.uint16) * 257,
        np.concatenate([X, np.full_like(X[..., :1], 255)], axis=3),
        X.tolist(),
        list(X),
        list(X.transpose(0, 3, 1, 2) / 255),
        [Image.fromarray(pixels) for pixels in X],
    ],
)
def test_image_arrays_in_every_layout(images):
    assert (pixels_of(load_dataset(images, Y)) == X).all()


@pytest.mark.parametrize("images", [X[..., 0], X[..., :1], X[:, None, ..., 0]])
def test_grey_arrays(images):
    dataset = load_dataset((images, Y))
    assert dataset.samples.grey and (pixels_of(dataset) == X[..., :1]).all()


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (np.eye(3)[Y], [0, 1, 2]),
        (Y[:, None], [0, 1, 2]),
        (Y + 1, [1, 2, 3]),
        (Y.astype(float), [0, 1, 2]),
        (Y / 4, [0, 0.25, 0.5]),
        (np.array([b"a2", b"a10", b"b"])[Y], ["a2", "a10", "b"]),
        (pd.Series(np.array(["a", "b", "c"])[Y], dtype="category"), ["a", "b", "c"]),
        (iter(Y.tolist()), [0, 1, 2]),
    ],
)
def test_labels_in_every_layout(labels, classes):
    dataset = load_dataset(X, labels)
    assert dataset.labels.tolist() == Y.tolist()
    assert repr(dataset.classes) == repr(classes)


@pytest.mark.parametrize(
    ("samples", "labels", "message"),
    [
        (X, Y[:5], "6 rows but 5 labels"),
        (list(X), Y[:5], "6 images but 5 labels"),
        (X, [0, 1, np.nan, 1, 1, 1], "Row 2 has no label"),
        (X, ["a", "b", "a", np.nan, "a", "b"], "Row 3 has no label"),
        (X, ["a", None, "a", "b", "a", "b"], "Row 1 has no label"),
        (X, np.ones((6, 2)), "Row 0 of the labels is not one-hot"),
        (X, None, "needs its labels"),
        (list(X), None, "not an .image, label. pair"),
        (X[:0], Y[:0], "no rows"),
        ([], [], "no images"),
        (Y, Y, "shape"),
        (np.zeros((6, 5, 5, 5)), Y, "not an image"),
        (np.where(Y[:, None] == 2, np.inf, 0), Y, "infinity in row 2"),
        (np.where(Y[:, None, None] == 1, np.nan, X[..., 0]), Y, "Row 1 holds NaN"),
        ([[1, 2], [3]], [0, 1], "differ in length"),
        (7, None, "Can't read"),
    ],
)
def test_bad_arrays_are_named(samples, labels, message):
    with pytest.raises(LookalikeError, match=message):
        load_dataset(samples, labels)


class Photos:
    """Like a torchvision data set."""

    def __init__(self):
        self.classes = ["cat", "ant"]

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return Image.fromarray(noise(index, (70, 70, 3))), index % 2


def test_pairs():
    dataset = load_dataset(Photos())
    assert labels_of(dataset) == ["cat", "ant"] * 2
    assert np.array_equal(dataset.samples.read(3), noise(3, (70, 70, 3)))
    for pairs in (zip(X, Y, strict=True), ((X[0], 0), (X[1], 1))):
        dataset = load_dataset(pairs)
        assert (pixels_of(dataset)[:2] == X[:2]).all() and labels_of(dataset)[:2] == [0, 1]
    assert load_dataset([(np.ones(3), "a"), ([0, 1, 2], "b")]).samples.array.shape == (2, 3)


def test_a_list_of_paths_has_relative_names(tmp_path):
    lay_out(tmp_path, ["a/1.png", "b/1.png"])
    dataset = load_dataset([tmp_path / "a/1.png", str(tmp_path / "b/1.png")], [True, False])
    assert rows_of(dataset) == {"a/1.png": (True, "train"), "b/1.png": (False, "train")}


@pytest.mark.parametrize(
    ("array", "expect", "kind", "count"),
    [
        (X, None, Images, 6),
        (X[0], None, Images, 1),
        (X[:3, ..., 0], InputSpec(grey=True), Images, 3),
        (X[0].transpose(2, 0, 1), InputSpec(axes="chw"), Images, 1),
        (X[0, ..., 0], InputSpec(grey=True), Images, 1),
        (X[0, ..., 0], None, Vectors, 10),
        ([0.5, 1.5], None, Vectors, 1),
        ([], None, Images, 0),
    ],
)
def test_one_input_or_many(array, expect, kind, count):
    inputs = load_inputs(array, expect=expect)
    assert (type(inputs.samples), len(inputs.samples), len(inputs.names)) == (kind, count, count)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "keys",
    [
        "x_train y_train x_test y_test",
        "X_train Y_train X_val y_val",
        "train_images train_labels test_images test_labels",
    ],
)
def test_npz_with_splits(tmp_path, save, keys):
    save(tmp_path / "a.npz", **dict(zip(keys.split(), [X[:4], Y[:4], X[4:], Y[4:]], strict=True)))
    dataset = load_dataset(tmp_path / "a.npz")
    assert (pixels_of(dataset) == X).all() and labels_of(dataset) == Y.tolist()
    assert dataset.splits.tolist() == [0, 0, 0, 0, 2, 2]
    assert dataset.take([5, 0]).names == [f"{keys.split()[2]}[1]", f"{keys.split()[0]}[0]"]


def test_npy_files(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(X))
    np.save(tmp_path / "y.npy", Y)
    for dataset in (load_dataset(tmp_path), load_dataset(tmp_path / "x.npy", tmp_path / "y.npy")):
        assert (pixels_of(dataset) == X).all() and labels_of(dataset) == Y.tolist()
    with pytest.raises(NoLabelsError):
        load_dataset(tmp_path / "x.npy")
    inputs = load_inputs([tmp_path / "x.npy", "gone.png", X[0]])
    assert (len(inputs.samples), inputs.errors) == (7, {6: "no such file"})


def test_large_files_are_mapped(tmp_path, monkeypatch):
    monkeypatch.setattr(numpy_files, "SMALLEST_MAPPED", 100)
    vectors = np.random.default_rng(0).random((6, 50), np.float32)
    np.save(tmp_path / "a.npy", vectors)
    save_vectors(tmp_path / "a.npz", load_inputs(vectors), vectors)
    np.savez(tmp_path / "unaligned.npz", vectors, Y)
    for name in ("a.npy", "a.npz", "unaligned.npz"):
        array = load_inputs(tmp_path / name).samples.array
        assert (array == vectors).all() and array.flags.aligned
        assert array.flags.writeable == name.startswith("unaligned")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": X, "b": Y}, "holds a, b: name the arrays"),
        ({"x": X, "y": np.array([{}] * 6)}, "Python objects"),
        ({"x": X, "images": X, "y": Y}, "Both x and images"),
        ({"x_train": X, "y_train": Y, "x_test": X}, "x_test .* has no labels"),
        (
            {"x_train": np.eye(6), "y_train": Y, "x_test": np.eye(6, 2), "y_test": Y},
            "differ in length",
        ),
    ],
)
def test_unclear_npz_files(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(LookalikeError, match=message):
        load_dataset(tmp_path / "a.npz")


def test_saved_vectors_come_back_whole(tmp_path):
    lay_out(tmp_path, [f"{n}.png" for n in range(4)])
    text = "file,label,split,group\n0,猫,train,p\n1,10,train,p\n2,9,val,q\n3,猫,test,r"
    dataset = load_dataset(write(tmp_path / "labels.csv", text.encode()))
    vectors = np.random.default_rng(0).random((4, 5), np.float32)
    save_vectors(tmp_path / "v.npz", dataset, vectors)
    again = load_dataset(tmp_path / "v.npz")
    assert (again.classes, rows_of(again)) == (dataset.classes, rows_of(dataset))
    assert (again.groups == dataset.groups).all() and (again.samples.array == vectors).all()
    assert (again.samples.take([3, 1]).hashes == dataset.samples.hashes[[3, 1]]).all()
    with np.load(tmp_path / "v.npz") as plain:
        assert (plain["x_test"] == vectors[3:]).all() and plain["y_train"].tolist() == ["猫", "10"]


def test_saved_vectors_without_labels(tmp_path):
    lay_out(tmp_path, ["in/a.png", "in/c.png"])
    write(tmp_path / "in/b.png", b"")
    save_vectors(tmp_path / "v.npz", load_inputs(tmp_path / "in"), np.eye(2))
    assert list(load_inputs(tmp_path / "v.npz").names) == ["a.png", "c.png"]
    with pytest.raises(LookalikeError, match="Can't write"):
        save_vectors(tmp_path / "no/v.npz", load_inputs(np.eye(2)), np.eye(2))


def test_a_split_that_is_given_by_indices_is_not_trained_on(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.eye(6), y=np.arange(6) % 2, test_idx=[4, 5])
    with pytest.raises(LookalikeError, match="holds test_idx, but no samples of that split"):
        load_dataset(tmp_path / "a.npz")
