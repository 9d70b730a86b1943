"""`python -m tests.data.fuzz FOLDER ROUNDS`: damage files at random, under a cap on memory.

Each damaged file must give data or a LookalikeError. Anything else is printed.
"""

import io
import random
import resource
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow.parquet import write_table

from lookalike.compute.workers import Workers
from lookalike.data import load_dataset
from lookalike.errors import LookalikeError
from tests.data.files import cifar_files, encoded, idx_bytes, noise, write
from tests.data.test_archives import pack

MEMORY_CAP = 2**30
ABSURD = [
    b"\xff" * 4,
    b"\x7f\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\0" * 4,
    b"\xff" * 8,
    b"9999999999",
]


def saved(save, *arguments, **keywords):
    save(stream := io.BytesIO(), *arguments, **keywords)
    return stream.getvalue()


def sound_sets(scratch):
    """By name: the files of a data set, and the one to open ("" for the folder)."""
    images, labels = np.zeros((4, 32, 32, 3), np.uint8), np.array([0, 1, 0, 1])
    x = noise(0, (4, 5, 5))
    pictures = {f"{label}/{n}.png": encoded(x[n]) for n, label in enumerate(labels)}
    table = pa.table(
        {"image": [{"bytes": p, "path": "a"} for p in pictures.values()], "label": labels}
    )
    formats = ("JPEG", "GIF", "BMP", "TIFF", "WEBP")
    manifest = "file,label,split\n" + "".join(f"{name},{name[0]},train\n" for name in pictures)
    sets = {
        "small PNGs": (pictures, ""),
        "pictures": ({f"a/{f}.jpg": encoded(noise(0), f) for f in formats}, ""),
        "manifest": ({"a.csv": manifest.encode(), **pictures}, "a.csv"),
        "Parquet": ({"a.parquet": saved(lambda file: write_table(table, file))}, ""),
        "npy": ({"x.npy": saved(np.save, x), "y.npy": saved(np.save, labels)}, ""),
    }
    for binary in (False, True):
        sets[f"CIFAR {binary}"] = (
            cifar_files(images, labels, classes="ab", binary=binary, protocol=3),
            "",
        )
        files = {"images-idx3-ubyte": x, "labels-idx1-ubyte": np.uint8(labels)}
        sets[f"IDX {binary}"] = {n: idx_bytes(a, binary) for n, a in files.items()}, ""
    for save in (np.savez, np.savez_compressed):
        sets[save.__name__] = {"a.npz": saved(save, x=x, y=labels)}, ""
    for name in ("a.zip", "a.tar", "a.tar.gz"):
        sets[name] = {name: pack(scratch / name, pictures).read_bytes()}, name
    return sets


def damage(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        reach = min(len(data), rng.choice([32, 200, len(data)]))  # headers lie at the two ends
        at = rng.choice([rng.randrange(reach), len(data) - 1 - rng.randrange(reach)])
        match rng.randrange(4):
            case 0:
                return data[:at]
            case 1:
                data[at] ^= 1 << rng.randrange(8)
            case 2:
                data[at] = rng.randrange(256)
            case 3:
                value = rng.choice(ABSURD)
                data[at : at + len(value)] = value
    return data


def main(scratch, rounds):
    warnings.simplefilter("ignore")
    sets = sound_sets(scratch)
    for kind, (files, entry) in sets.items():
        for name, data in files.items():
            write(scratch / "sets" / kind / name, data)
        assert len(load_dataset(scratch / "sets" / kind / entry, workers=Workers())) >= 4
    pages = int(Path("/proc/self/statm").read_text().split()[5])  # what the libraries reserve
    resource.setrlimit(resource.RLIMIT_DATA, (pages * resource.getpagesize() + MEMORY_CAP,) * 2)
    for kind, (files, entry) in sets.items():
        source = scratch / "sets" / kind / entry
        for seed in range(rounds):
            rng = random.Random(seed)
            name = entry or rng.choice(list(files))
            path = write(scratch / "sets" / kind / name, damage(files[name], rng))
            try:
                dataset = load_dataset(source, workers=Workers())
                assert len(dataset.samples) == len(dataset.names) == len(dataset) > 0
            except LookalikeError:
                pass
            except Exception:
                print(kind, name, seed, traceback.format_exc(limit=-3))
            write(path, files[name])


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
