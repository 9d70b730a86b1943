"""`--effort best` as a process: its memory and time by the number of pictures, and on noise.

    python -m benchmarks.fine_tuning [COUNT...] [arbitrary]

The pictures are CIFAR-10's, enlarged so that the networks take them as they would photos.
`arbitrary` gives 1,000 of them, at their own size, labels that mean nothing.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import lookalike as lk
from benchmarks.harness import data, table, timed_process


def measure(pictures, labels, side):
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        for row, label in enumerate(labels):
            (folder := home / "photos" / str(label)).mkdir(parents=True, exist_ok=True)
            pictures.read(row).resize((side, side)).save(folder / f"{row}.png", compress_level=1)
        command = "-m", "lookalike", "train", "photos", "--effort", "best", "--json"
        environment = os.environ | {"LOOKALIKE_CACHE": str(home / "cache")}
        seconds, megabytes, output = timed_process(*command, cwd=home, env=environment)
    result = json.loads(output)
    contest, test = result["fine_tuning"], result["test"]
    shares = contest["frozen_merit"], contest["tuned_merit"], test["accuracy"]
    cells = f"{seconds:.0f} s", f"{megabytes:,.0f} MB", *(f"{share:.1%}" for share in shares)
    return *cells, result["chosen"]["features"], f"{test['calibration_error']:.3f}"


if __name__ == "__main__":
    cifar = lk.load_dataset(data("cifar-10-batches-bin"))
    scores = "validation, frozen", "validation, tuned", "test", "chosen", "calibration error"
    row = table("pictures", "time", "peak memory", *scores)
    for job in sys.argv[1:] or ["1000", "10000", "arbitrary"]:
        if job == "arbitrary":
            row(job, *measure(cifar.samples, np.random.default_rng(0).integers(0, 10, 1000), 32))
        else:
            row(job, *measure(cifar.samples, cifar.labels[: int(job)], 96))
