"""Building the files that the tests read."""

import gzip
import io
import pickle
import struct
import zlib

import numpy as np
from PIL import Image

from lookalike.data import SPLIT_NAMES


def noise(seed, shape=(12, 10, 3)):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def smooth(seed, height, width):
    """A picture that survives lossy formats."""
    coarse = Image.fromarray(noise(seed, (5, 6, 3)))
    return np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))


def encoded(image, format="PNG", **options):
    stream = io.BytesIO()
    picture = image if isinstance(image, Image.Image) else Image.fromarray(image)
    picture.save(stream, format, **options)
    return stream.getvalue()


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def picture_for(name):
    return noise(zlib.crc32(name.encode(errors="replace")))


def lay_out(root, names):
    """A distinct PNG under each name."""
    for name in names:
        write(root / name, encoded(picture_for(name)))
    return root


def rows_of(dataset):
    """{name: (label, split)}"""
    return {
        name: (dataset.classes[label], SPLIT_NAMES[split])
        for name, label, split in zip(dataset.names, dataset.labels, dataset.splits, strict=True)
    }


def labels_of(dataset):
    return [dataset.classes[label] for label in dataset.labels]


def pixels_of(dataset):
    return np.array([dataset.samples.read(row) for row in range(len(dataset))])


def idx_bytes(array, zipped=False):
    data = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
    return gzip.compress(data, mtime=0) if zipped else data


def cifar_files(images, labels, *, classes, binary, protocol=2):
    """CIFAR-10's files for up to ten classes, else CIFAR-100's. The last two rows are the test."""
    planes = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
    is_ten = len(classes) <= 10
    names = ("data_batch_1", "test_batch") if is_ten else ("train", "test")
    files = {}
    for name, rows in zip(names, (slice(-2), slice(-2, None)), strict=True):
        if binary:
            columns = [labels[rows]] if is_ten else [labels[rows] // 5, labels[rows]]
            files[f"{name}.bin"] = np.column_stack([*np.uint8(columns), planes[rows]]).tobytes()
        else:
            key = b"labels" if is_ten else b"fine_labels"
            batch = {b"data": planes[rows], key: labels[rows].tolist()}
            files[name] = pickle.dumps(batch, protocol)
    if binary:
        files["batches.meta.txt" if is_ten else "fine_label_names.txt"] = "\n".join(
            classes
        ).encode()
    else:
        meta = {b"label_names" if is_ten else b"fine_label_names": [c.encode() for c in classes]}
        files["batches.meta" if is_ten else "meta"] = pickle.dumps(meta, protocol)
    return files
