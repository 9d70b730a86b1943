"""Each command and public function beside its peer, on inputs that nothing was tuned to.

python -m benchmarks.everything [--cold] [WORD...]

Only the jobs whose names hold one of the words are run, if any are given. Commands are timed as
whole processes, with no vector cached. With --cold, each is also timed on its first run after
installing, when its kernels are still to be compiled.
"""

import argparse
import compileall
import os
import shutil
import sys
import tempfile
import warnings
from contextlib import chdir
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

import lookalike as lk
from benchmarks.every_command import commands
from benchmarks.every_function import clusters, functions
from benchmarks.harness import data, table


def save(image, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=90)


def make_inputs():
    for folder in sorted(path for path in data("flowers").iterdir() if path.is_dir())[:3]:
        for number, path in enumerate(sorted(folder.glob("*.jpg"))):
            image, name = Image.open(path), f"{folder.name}/{path.name}"
            save(image, f"heap/{path.name}")
            save(image, f"many/{name}" if number >= 10 else f"few/{name}")
            if number < 10:
                save(image.resize((4000, 3000)), f"large/{name}")
            elif number < 20:
                save(image, f"new/{name}")
            if number < 30:
                save(image, f"split/{'train' if number < 20 else 'test'}/{name}")
    shutil.copy(path, "one.jpg")
    fashion = lk.load_dataset(data("fashion-mnist"))[:20_000]
    grey = lk.Embedder("pixels").fit_transform(fashion).reshape(-1, 28, 28)
    for number, (image, label) in enumerate(zip(grey, fashion.labels, strict=True)):
        save(Image.fromarray(image), f"tiny/{label}/{number}.jpg")
    X, y = clusters(20_000, 128, 4, np.float64, commonest=0.93)
    vectors, classes = clusters(64_000, 256, 100)
    for name, (x, labels) in {
        "grey": (grey[:3000], fashion.labels[:3000]),
        "hundred": (vectors[:4000], classes[:4000]),
        "more": (vectors[4000:5000], classes[4000:5000]),
        "rest": (vectors[14_000:], classes[14_000:]),
        "skewed": (np.asfortranarray(X), y),
    }.items():
        np.savez(f"{name}.npz", x=x, y=labels)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs="*")
    parser.add_argument("--cold", action="store_true")
    asked, rows = parser.parse_args(), []
    compileall.compile_dir(Path(lk.__file__).parent, quiet=1)  # as pip does
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    os.environ["LOOKALIKE_DATA"] = str(data("").resolve())
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["LOOKALIKE_CACHE"] = str(Path("cache").resolve())
        make_inputs()
        for name, measure in chain(commands(asked.cold), functions()):
            if not asked.words or any(word in name for word in asked.words):
                rows.append((name, *measure()))
                print(*rows[-1], file=sys.stderr)
    show = table("job", "first run", "lookalike", "peer", "ratio")
    for name, first, ours, peer in sorted(rows, key=lambda row: row[3] / row[2]):
        times = (f"{seconds:.3g} s" if seconds else "" for seconds in (first, ours, peer))
        show(name, *times, f"{peer / ours:.1f}x")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
