"""The commands of benchmarks.everything, each beside a script of benchmarks.peer_scripts."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from urllib.request import urlopen

from benchmarks.harness import timed_process

# A word in capitals stands for a fresh copy of one of these runs, or for the peer's model of it.
RUNS = {
    "PHOTOS": ("few", "train few"),
    "OTHER": ("few --classifier knn", "train few"),
    "VECTORS": ("hundred.npz", "train hundred.npz"),
    "NEAREST": ("hundred.npz --classifier knn --k 10", "train hundred.npz"),
}
COMMANDS = {
    "train digits": ("train digits", "train digits"),
    "train, 30 photos": ("train few", "train few"),
    "train, 30 photos of 12 megapixels": ("train large", "train large"),
    "train, 150 photos": ("train many", "train many"),
    "train --effort quick, 150 photos": ("train many --effort quick", "train many"),
    "train --effort best, 90 photos": ("train split --effort best", "fine_tune split"),
    "train, 3,000 grey images": ("train grey.npz", "train grey.npz"),
    "train, 4,000 x 256 in 100 classes": ("train hundred.npz", "train hundred.npz"),
    "train, 20,000 x 128 float64, 95% one class": ("train skewed.npz", "train skewed.npz"),
    "predict, 1 photo": ("predict PHOTOS one.jpg", "predict PHOTOS one.jpg"),
    "predict --sort-into, 150 photos": (
        "predict PHOTOS many --precision 0.7 --sort-into out",
        "sort PHOTOS many",
    ),
    "predict --explain, 30 photos": ("predict PHOTOS new --explain out", "explain PHOTOS new"),
    "predict --csv, 50,000 vectors": ("predict VECTORS rest.npz --csv", "predict VECTORS rest.npz"),
    "predict --json, 1,000 vectors": (
        "predict VECTORS more.npz --json",
        "predict VECTORS more.npz",
    ),
    "similar --save, 1 photo": (
        "similar PHOTOS one.jpg --save out.png --data few",
        "similar PHOTOS one.jpg",
    ),
    "evaluate, 30 photos": ("evaluate PHOTOS new", "evaluate PHOTOS new"),
    "evaluate, 50,000 vectors": ("evaluate VECTORS rest.npz", "evaluate VECTORS rest.npz"),
    "compare, 30 photos": ("compare PHOTOS OTHER new", "compare PHOTOS OTHER new"),
    "compare, 50,000 vectors": (
        "compare VECTORS NEAREST rest.npz",
        "compare VECTORS NEAREST rest.npz",
    ),
    "embed, 30 photos": ("embed new -o out.npz", "embed new"),
    "embed with HOG, 20,000 small files": ("embed tiny --features hog -o out.npz", "hog tiny"),
    "inspect, 30 photos": ("inspect few", "inspect few"),
    "inspect, 30 photos of 12 megapixels": ("inspect large", "inspect large"),
    "inspect, 20,000 small files": ("inspect tiny", "inspect tiny"),
    "stress, 6 photos": ("stress PHOTOS new --most 6", "stress PHOTOS new 6"),
    "stress, 30 photos": ("stress PHOTOS new --most 30", "stress PHOTOS new 30"),
    "add, 30 photos": ("add PHOTOS new", "add PHOTOS new"),
    "add, 1,000 vectors": ("add VECTORS more.npz", "add VECTORS more.npz"),
    "export": ("export PHOTOS -o out.onnx", "export out.onnx"),
    "serve, to the first answer": ("serve PHOTOS --port 0", "serve PHOTOS", "one.jpg"),
    "serve, 150 photos in turn": ("serve PHOTOS --port 0", "serve PHOTOS", "many/*/*.jpg"),
    "label, 30 photos": ("label few --labels out.csv --no-browser --port 0", "label few"),
    "label, 180 photos": ("label heap --labels out.csv --no-browser --port 0", "label heap"),
}


def commands(cold):
    def measure(line, peer, photos=None):
        first = cold and timed(line, photos, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir="."))
        return first, min(timed(line, photos) for _ in range(2)), timed(peer, photos, is_peer=True)

    return [(name, partial(measure, *lines)) for name, lines in COMMANDS.items()]


def timed(line, photos, is_peer=False, **variables):
    module = "benchmarks.peer_scripts" if is_peer else "lookalike"
    words = [fresh_run(word, module) if word in RUNS else word for word in line.split()]
    for stale in ("cache/vectors", "runs", "out"):
        shutil.rmtree(stale, ignore_errors=True)
    if "--effort best" in line:  # a finished tuning is kept there
        for checkpoint in Path("cache").rglob("*.tuning"):
            checkpoint.unlink()
    for stale in Path().glob("out.*"):
        stale.unlink()
    options = {"env": os.environ | variables, "stderr": subprocess.DEVNULL}
    if photos or (words[0] == "label" and not is_peer):
        return timed_server([sys.executable, "-m", module, *words], photos, options)
    return timed_process("-m", module, *words, **options)[0]


def fresh_run(name, module):
    kept, (ours, peer) = Path(f"{name}.{module}"), RUNS[name]
    if not kept.exists():
        line = f"train {ours} -o {kept}" if module == "lookalike" else f"{peer} {kept}"
        timed_process("-m", module, *line.split(), stderr=subprocess.DEVNULL)
    if module != "lookalike":
        return str(kept)
    shutil.rmtree(name, ignore_errors=True)
    return shutil.copytree(kept, name)


def timed_server(command, photos, options):
    """Until it has answered for the photos or, with none, has embedded all and chosen 20."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as server:
        url = server.stdout.readline().split()[-1]
        for path in Path().glob(photos) if photos else ():
            assert json.load(urlopen(f"{url}predict", path.read_bytes()))[0]["label"]
        if not photos:
            while (state := json.load(urlopen(f"{url}api/state")))["embedded"] < state["total"]:
                time.sleep(0.1)
            urlopen(f"{url}api/suggest").read()
        server.kill()
    return time.perf_counter() - start
