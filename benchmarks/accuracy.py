"""Accuracy and time on a folder of data sets, each with a test split.

    python -m benchmarks.accuracy FOLDER [METHOD...]

The methods are normal, quick, float32, onnxruntime, openvino, openvino-float32 and resnet.
They take turns on each set, and each starts with no cached vector.
"""

import os
import shutil
import sys
import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np

import lookalike as lk
from benchmarks.harness import table, timed
from lookalike.classifiers import CLASSIFIERS
from lookalike.data import TEST
from lookalike.disk import cache_folder
from lookalike.features import runtime
from lookalike.features.framing import Framing
from lookalike.features.vit.checkpoints import DEVIATION, MEAN

EPOCHS, BATCH, SIDE = 8, 32, 224


def lookalike(path, **options):
    with tempfile.TemporaryDirectory() as folder:
        shutil.rmtree(cache_folder("vectors"))
        return timed(lambda: lk.train(path, output=folder, **options).test.accuracy)


def onnxruntime(path):
    with patch.object(runtime, "RUNTIMES", [runtime.OnnxRuntime()]):
        return lookalike(path)


def openvino(path, precision="int8"):
    """DINOv2-small's class token and LogisticRegressionCV. Converting and calibrating are free."""
    from sklearn.linear_model import LogisticRegressionCV

    from benchmarks import openvino_peer

    dataset, framing = lk.load_dataset(path), Framing(SIDE, SIDE)
    labels, is_test = dataset.labels, dataset.splits == TEST
    model = openvino_peer.converted("dinov2-small")
    if precision == "int8":
        training = framing.stack(dataset.take(np.flatnonzero(~is_test)).samples)
        model = openvino_peer.quantised("dinov2-small", training, path.stem)
    network = openvino_peer.compiled(model, precision)

    def work():
        images = (framing.frame(dataset.samples.read(row)) for row in range(len(labels)))
        vectors = openvino_peer.embed(network, images)
        classifier = LogisticRegressionCV(n_jobs=-1).fit(vectors[~is_test], labels[~is_test])
        return classifier.score(vectors[is_test], labels[is_test])

    return timed(work)


def resnet(path):
    """ResNet-18 from ImageNet, all of it fine-tuned: AdamW, one cycle, no augmentation."""
    import torch
    from transformers import AutoModelForImageClassification

    torch.manual_seed(0)
    dataset = lk.load_dataset(path)
    pixels = torch.from_numpy(Framing(SIDE, SIDE).stack(dataset.samples))
    labels, is_test = torch.from_numpy(dataset.labels), torch.from_numpy(dataset.splits == TEST)
    model = AutoModelForImageClassification.from_pretrained(
        "microsoft/resnet-18", num_labels=len(dataset.classes), ignore_mismatched_sizes=True
    )
    model = model.to(memory_format=torch.channels_last).train()

    def scores(rows):
        inputs = (pixels[rows] - torch.from_numpy(MEAN)) / torch.from_numpy(DEVIATION)
        with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
            return model(inputs.permute(0, 3, 1, 2)).logits

    training, test = (torch.nonzero(mask)[:, 0] for mask in (~is_test, is_test))
    optimiser = torch.optim.AdamW(model.parameters())
    steps = EPOCHS * -(-len(training) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, steps)
    for _ in range(EPOCHS):
        for rows in training[torch.randperm(len(training))].split(BATCH):
            torch.nn.functional.cross_entropy(scores(rows), labels[rows]).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
    model.eval()
    with torch.inference_mode():
        answers = torch.cat([scores(rows).argmax(1) for rows in test.split(BATCH)])
    return (answers == labels[test]).float().mean().item()


METHODS = {
    "normal": lookalike,
    "quick": lambda path: lookalike(path, effort="quick"),
    "float32": lambda path: lookalike(path, float32=True),
    "onnxruntime": onnxruntime,
    "openvino": openvino,
    "openvino-float32": lambda path: openvino(path, "f32"),
    "resnet": lambda path: timed(lambda: resnet(path)),
}


def sets_in(folder):
    """Those that come with a test split."""
    for path in sorted(Path(folder).iterdir()):
        if path.is_dir() or path.suffix == ".zip":
            dataset = lk.load_dataset(path)
            if (dataset.splits == TEST).any():
                yield path


def warm_up():
    """Compile the kernels outside the clock."""
    images = np.random.default_rng(0).integers(0, 256, (300, 40, 40, 3), np.uint8)
    lk.train(images, np.arange(300) % 3, size=28, classifier=list(CLASSIFIERS), save=False)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    paths = list(sets_in(sys.argv[1]))
    row = table("method", *(path.stem for path in paths), "mean")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LOOKALIKE_CACHE"] = cache
        warm_up()
        names = sys.argv[2:] or list(METHODS)
        by_set = [[METHODS[name](path) for name in names] for path in paths]
        for name, runs in zip(names, zip(*by_set, strict=True), strict=True):
            cells = [*runs, np.mean(runs, axis=0)]
            row(name, *(f"{100 * accuracy:.1f}, {seconds:.1f} s" for seconds, accuracy in cells))
