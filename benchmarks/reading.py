"""Reading images, against a Pillow loop: python -m benchmarks.reading [png] [photos] [jpeg]"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import data, table, timed
from lookalike.compute.workers import Workers
from lookalike.data import load_dataset
from lookalike.features.framing import Framing
from lookalike.selection.copies import find_duplicates

WORKERS = Workers.create()
SIDE = 224


def pillow_loop(folder):
    return np.array([np.asarray(Image.open(p).convert("RGB")) for p in folder.glob("*/*/*.*")])


def png(row, scratch):
    folder = data("cifar-10-png")
    for path in folder.glob("*/*/*.png"):  # or whichever runs first would pay for the disk
        path.read_bytes()
    ours, _ = timed(lambda: load_dataset(folder))
    row("CIFAR-10, 60,000 PNG files", ours, timed(lambda: pillow_loop(folder))[0])


def jpeg(row, scratch):
    images = load_dataset(data("cifar-10-batches-py")).samples
    for number in range(20_000):
        path = scratch / f"train/{number % 10}/{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        images.read(number).resize((64, 64), Image.Resampling.BICUBIC).save(path)
    ours, _ = timed(lambda: load_dataset(scratch))
    row("20,000 JPEG files of 64 x 64", ours, timed(lambda: pillow_loop(scratch))[0])


def photos(row, scratch):
    """Mosaics of real photos, so that they have a camera's detail at 4000 x 3000."""
    flowers = load_dataset(data("flowers")).samples
    paths = [scratch / f"{number % 2}/{number}.jpg" for number in range(24)]
    for number, path in enumerate(paths):
        mosaic = Image.new("RGB", (4000, 3000))
        for tile in range(64):
            picture = flowers.read((10 * number + tile) % len(flowers)).resize((500, 375))
            mosaic.paste(picture, (tile % 8 * 500, tile // 8 * 375))
        path.parent.mkdir(exist_ok=True)
        mosaic.save(path, quality=90)

    def shrink(picture):
        return picture.resize((SIDE, SIDE), Image.Resampling.BICUBIC)

    def read(images):
        WORKERS.run(lambda row: Framing(SIDE, SIDE).stack(images.take([row])), range(len(images)))

    ours, _ = timed(lambda: read(load_dataset(scratch).samples))
    peer, _ = timed(lambda: [shrink(Image.open(path).convert("RGB")) for path in paths])
    row(f"24 JPEGs of 12 megapixels: checked, hashed and brought to {SIDE} px", ours, peer)


def copies():
    images = load_dataset(data("cifar-10-batches-py")).samples
    seconds, pairs = timed(lambda: find_duplicates(images, WORKERS), repeats=2)
    loading, _ = timed(lambda: load_dataset(data("cifar-10-batches-py")))
    print(f"\nCIFAR-10's batches load in {loading:.2f} s; {len(pairs)} copies take {seconds:.2f} s")


def main():
    show = table("work", "lookalike, s", "Pillow loop, s", "ratio")

    def row(work, ours, peer):
        show(work, f"{ours:.2f}", f"{peer:.2f}", f"{peer / ours:.1f}x")

    for case in (png, jpeg, photos):
        if case.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as scratch:
                case(row, Path(scratch))
    if len(sys.argv) == 1:
        copies()


if __name__ == "__main__":
    main()
