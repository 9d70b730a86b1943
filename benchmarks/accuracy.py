"""Accuracy and time on a folder of data sets, each with a test split.

    python -m benchmarks.accuracy FOLDER [METHOD...]

The methods are those of METHODS. They take turns on each set, and each starts with no cached
vector or tuning. With `best`, a second table has more about its models.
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
from lookalike.compute.native import has_bfloat16
from lookalike.data import TEST
from lookalike.disk import cache_folder
from lookalike.features import choose_features, runtime
from lookalike.features.framing import Framing
from lookalike.features.vit.checkpoints import DEVIATION, MEAN

EPOCHS, SIDE = 8, 224
details = []  # a row for each run of `best`


def lookalike(path, then=None, **options):
    with tempfile.TemporaryDirectory() as folder:
        shutil.rmtree(cache_folder("vectors"))
        for checkpoint in cache_folder("networks").glob("*.tuning"):
            checkpoint.unlink()
        seconds, result = timed(lambda: lk.train(path, output=folder, **options))
        if then:
            then(result)
        return seconds, result.test.accuracy


class PyTorch(runtime.Runtime):
    """The networks on the CPU, in the precision that they are tuned in."""

    def can_run(self, network, device):
        return True

    def load(self, network, framing):
        import torch

        from lookalike.features.vit.runtimes.pytorch import TorchTransformer

        dtype = torch.bfloat16 if has_bfloat16() else torch.float32
        forward = TorchTransformer(network.weights(), network.recipe, "cpu", dtype)
        return lambda images: forward(torch.from_numpy(images)).numpy()


def note_details(result):
    """The stored model's accuracy, on the int8 engine and in PyTorch."""
    model, test = lk.load(result.folder, threads=1), result.dataset.take(result.test.rows)
    labels = np.array(test.classes)[test.labels]
    stored = np.mean(model.predict(test.samples) == labels)
    with patch.object(runtime, "RUNTIMES", [PyTorch()]):
        in_pytorch = np.mean(model.predict(test.samples) == labels)
    contest, error = result.fine_tuning, result.test.score.calibration_error
    shares = contest.frozen_merit, contest.tuned_merit, stored, in_pytorch
    chosen = f"{result.chosen.classifier}, {result.chosen.describe()}"
    details.append([test.name, chosen, *(f"{100 * x:.1f}" for x in shares), f"{error:.3f}"])
    print(*details[-1], file=sys.stderr)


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
    """ResNet-18 from ImageNet, with no augmentation."""
    return fine_tuned(lk.load_dataset(path), "microsoft/resnet-18", SIDE, batch=32, rate=1e-3)


def every_block(path):
    """DINOv2-small, with random crops, at the size that lookalike gives its frozen network.

    On a CPU, transformers' eager attention trains faster than its default.
    """
    dataset = lk.load_dataset(path)
    side = choose_features("dinov2-small", dataset.samples).framing.height
    recipe = {"batch": 16, "rate": 6e-5, "least_crop": 0.8, "attn_implementation": "eager"}
    return fine_tuned(dataset, "facebook/dinov2-small", side, **recipe)


def fine_tuned(dataset, repository, side, batch, rate, least_crop=1, **settings):
    """All of a network in plain PyTorch: AdamW, one cycle, and bfloat16 where the CPU has it."""
    import torch
    from torch.nn import functional
    from transformers import AutoModelForImageClassification

    torch.manual_seed(0)
    pixels = torch.from_numpy(Framing(side, side).stack(dataset.samples))
    labels, is_test = torch.from_numpy(dataset.labels), torch.from_numpy(dataset.splits == TEST)
    model = AutoModelForImageClassification.from_pretrained(
        repository, num_labels=len(dataset.classes), ignore_mismatched_sizes=True, **settings
    )
    model = model.to(memory_format=torch.channels_last).train()

    def cropped(image):
        height, width = (side * torch.empty(2).uniform_(least_crop, 1)).round().int().tolist()
        top, left = (int(torch.randint(side - length + 1, ())) for length in (height, width))
        part = image[None, :, top : top + height, left : left + width]
        return functional.interpolate(part, side, mode="bilinear")

    def scores(rows):
        inputs = (pixels[rows] - torch.from_numpy(MEAN)) / torch.from_numpy(DEVIATION)
        inputs = inputs.permute(0, 3, 1, 2)
        if model.training and least_crop < 1:
            inputs = torch.cat([cropped(image) for image in inputs])
        with torch.autocast("cpu", enabled=has_bfloat16()):
            return model(inputs).logits.float()

    training, test = (torch.nonzero(mask)[:, 0] for mask in (~is_test, is_test))
    groups = [{"params": part.parameters()} for part in (model.base_model, model.classifier)]
    optimiser = torch.optim.AdamW(groups, fused=True)
    steps = EPOCHS * -(-len(training) // batch)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, [rate, 1e-3], steps)
    for _ in range(EPOCHS):
        for rows in training[torch.randperm(len(training))].split(batch):
            functional.cross_entropy(scores(rows), labels[rows], label_smoothing=0.1).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1, foreach=True)
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
    model.eval()
    with torch.inference_mode():
        answers = torch.cat([scores(rows).argmax(1) for rows in test.split(batch)])
    return (answers == labels[test]).float().mean().item()


METHODS = {
    "normal": lookalike,
    "quick": lambda path: lookalike(path, effort="quick"),
    "best": lambda path: lookalike(path, note_details, effort="best"),
    "every-block": lambda path: timed(lambda: every_block(path)),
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


def measured(name, path):
    seconds, accuracy = METHODS[name](path)
    print(f"{path.stem}, {name}: {accuracy:.1%} in {seconds:.0f} s", file=sys.stderr)
    return seconds, accuracy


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
        by_set = [[measured(name, path) for name in names] for path in paths]
        for name, runs in zip(names, zip(*by_set, strict=True), strict=True):
            cells = [*runs, np.mean(runs, axis=0)]
            row(name, *(f"{100 * accuracy:.1f}, {seconds:.1f} s" for seconds, accuracy in cells))
    if details:
        validated = "validation, frozen", "validation, tuned"
        row = table("set", "chosen", *validated, "test, int8", "test, PyTorch", "calibration error")
        for cells in details:
            row(*cells)
