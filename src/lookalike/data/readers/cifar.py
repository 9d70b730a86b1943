"""CIFAR-10 and CIFAR-100, as Python or binary batches."""

import io
import pickle
import re
from typing import Any

import numpy as np

from lookalike.arrays import Array, allocate, spans
from lookalike.data.assemble import Part, from_parts
from lookalike.data.dataset import Dataset, Options
from lookalike.data.files import Tree, content, size_of
from lookalike.data.labels import TEST, TRAIN, natural_key
from lookalike.errors import LookalikeError

SIDE = 32
PIXELS = 3 * SIDE * SIDE

_CIFAR_10 = re.compile(r"(data_batch_\d+|test_batch)(\.bin)?")
_CIFAR_100 = re.compile(r"(train|test)(\.bin)?")
_CLASS_LISTS = ("batches.meta", "batches.meta.txt", "meta", "fine_label_names.txt")


def batches_in(tree: Tree) -> list[str]:
    """The names of the batches, the training ones first."""
    names = [name for name in tree if "_batch" in name and _CIFAR_10.fullmatch(_base(name))]
    if not names:
        ends = ("train", "test", "train.bin", "test.bin")
        names = [name for name in tree if name.endswith(ends) and _CIFAR_100.fullmatch(_base(name))]
    return sorted(names, key=lambda name: (_base(name).startswith("test"), natural_key(name)))


def class_lists_in(tree: Tree) -> list[str]:
    return [name for name in tree if _base(name) in _CLASS_LISTS]


def read_cifar(tree: Tree, batches: list[str], options: Options) -> Dataset:
    folders = sorted({name.removesuffix(_base(name)) for name in batches})
    if len(folders) > 1:
        raise LookalikeError(f"Both {folders[0]} and {folders[1]} hold CIFAR batches: give one.")
    classes = _class_names(tree, folders[0])
    # No batch holds more images than its size allows, and pages never written cost nothing.
    pixels = allocate((sum(size_of(tree[n]) // PIXELS for n in batches), SIDE, SIDE, 3), np.uint8)
    parts, count = [], 0
    for name in batches:
        planes, labels = _read_batch(content(tree[name]), name)
        if classes is not None:
            if len(labels) and not 0 <= labels.min() <= labels.max() < len(classes):
                raise _damaged(name, "a label has no class name")
            labels = classes[labels]
        target = pixels[count : count + len(labels)]
        _interleave(planes, target, options)
        parts.append(Part(_base(name), target, labels, TEST if "test" in _base(name) else TRAIN))
        count += len(labels)
    return from_parts(parts, "CIFAR batches", options, pixels[:count])


def _interleave(planes: Array, target: Array, options: Options) -> None:
    def copy(block: slice) -> None:
        for channel in range(3):
            target[block, ..., channel] = planes[block].reshape(-1, 3, SIDE, SIDE)[:, channel]

    options.workers.run(copy, spans(len(planes), 500))


def _read_batch(data: bytes, name: str) -> tuple[Array, Array]:
    """(n, 3072) colour planes, and (n,) labels."""
    if name.endswith(".bin"):
        label_bytes = 1 if _CIFAR_10.fullmatch(_base(name)) else 2  # the coarse label comes first
        if not data or len(data) % (label_bytes + PIXELS):
            raise _damaged(name, "it does not hold whole images")
        records = np.frombuffer(data, np.uint8).reshape(-1, label_bytes + PIXELS)
        return records[:, label_bytes:], records[:, label_bytes - 1].copy()
    try:
        batch = _unpickle(data)
        planes = batch["data"].array.reshape(-1, PIXELS)
        labels = batch["labels"] if "labels" in batch else batch["fine_labels"]
        labels = np.array([int(label) for label in getattr(labels, "array", labels)], np.intp)
    except Exception as error:  # a damaged pickle raises every kind
        raise _damaged(name, str(error) or type(error).__name__) from error
    if planes.dtype != np.uint8 or len(planes) != len(labels) or planes.size > len(data):
        raise _damaged(name, "its images and labels don't match")
    return planes, labels


def _class_names(tree: Tree, folder: str) -> Array | None:
    name = next((folder + base for base in _CLASS_LISTS if folder + base in tree), None)
    if name is None:
        return None
    data = content(tree[name])
    try:
        if name.endswith(".txt"):
            return np.array(
                [line for line in data.decode("utf-8-sig").splitlines() if line.strip()]
            )
        meta = _unpickle(data)
        return np.array([_text(n) for n in meta.get("label_names") or meta["fine_label_names"]])
    except Exception as error:
        raise _damaged(name, str(error) or type(error).__name__) from error


class _PickledType:
    def __init__(self, code: Any, *_: Any) -> None:
        self.code, self.order = _text(code), "="
        if not re.fullmatch("[iu][1248]", self.code):
            raise pickle.UnpicklingError(f"it holds an array of type {self.code}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = ">" if _text(state[1]) == ">" else "<"


class _PickledArray:
    """Stands in for NumPy's own constructors, which trust what the pickle tells them."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, kind, is_fortran, data = state[-4:]
        self.fill(data, kind, shape, "F" if is_fortran else "C")

    def fill(self, data: bytes, kind: _PickledType, shape: tuple[int, ...], order: Any) -> Any:
        self.array = np.frombuffer(data, kind.order + kind.code).reshape(shape, order=order)
        return self


def _pickled_scalar(kind: _PickledType, data: bytes) -> int:
    return int(np.frombuffer(data, kind.order + kind.code)[0])


class _PlainUnpickler(pickle._Unpickler):
    """Builds nothing but integer arrays and plain values.

    It is the Python unpickler, as the C one fills as much memory as a damaged index asks for.
    """

    dispatch = pickle._Unpickler.dispatch.copy()
    dispatch[pickle.BYTEARRAY8[0]] = dispatch[pickle.BINBYTES8[0]]  # reads before it allocates

    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {
            ("numpy", "ndarray"): _PickledArray,
            ("numpy", "_reconstruct"): _PickledArray,
            ("numpy", "dtype"): _PickledType,
            ("numpy", "_frombuffer"): lambda *state: _PickledArray().fill(*state),
            ("numpy", "scalar"): lambda kind, data: _pickled_scalar(kind, data),
            ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),
        }
        if (key := (module.partition(".")[0], name)) not in stand_ins:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which no batch needs")
        return stand_ins[key]


def _unpickle(data: bytes) -> dict[str, Any]:
    loaded = _PlainUnpickler(io.BytesIO(data), encoding="bytes").load()
    return {_text(key): value for key, value in loaded.items()}


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str.__str__(value)


def _base(name: str) -> str:
    return name.rpartition("/")[2]


def _damaged(name: str, cause: str) -> LookalikeError:
    return LookalikeError(f"{name} is not a sound CIFAR file ({cause}): download it again.")
