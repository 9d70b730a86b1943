"""DINOv2 against OpenVINO and transformers, all at 224 px: python -m benchmarks.backbone [NAME...]

The contenders take turns, so that a drift in the machine's speed falls on all alike. Each figure is
a median over the rounds.
"""

import sys
from functools import partial
from unittest.mock import patch

import numpy as np
from PIL import Image

from benchmarks import openvino_peer
from benchmarks.harness import data, table, timed
from benchmarks.openvino_peer import SIDE
from lookalike.compute.workers import Workers
from lookalike.data import Images
from lookalike.features import choose_features, runtime
from lookalike.features.vit.checkpoints import DEVIATION, MEAN

ROUNDS, SINGLES = 5, 6
IMAGES_A_ROUND = {"dinov2-small": 48, "dinov2-base": 16}


def transformers(name):
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(f"facebook/{name}")

    @torch.inference_mode()
    def embed(pixels):
        inputs = torch.from_numpy((pixels - MEAN) / DEVIATION).permute(0, 3, 1, 2).contiguous()
        return torch.cat([model(x).pooler_output for x in inputs.split(8)]).numpy()

    return embed


def openvino(name, precision, photos):
    """Its throughput mode for a batch, and its latency mode for one image."""
    model = openvino_peer.converted(name)
    if precision == "int8":
        model = openvino_peer.quantised(name, photos, "flowers")
    many, one = (openvino_peer.compiled(model, precision, x) for x in ("THROUGHPUT", "LATENCY"))
    return lambda pixels: openvino_peer.embed(many, pixels) if len(pixels) > 1 else one(pixels)[0]


def lookalike(name, photos, runtimes=runtime.RUNTIMES, **options):
    features = choose_features(name, Images.from_array(photos[:1]), **options)

    def embed(pixels):
        with patch.object(runtime, "RUNTIMES", runtimes):
            return features.extract_once(Images.from_array(pixels), Workers.create())

    return embed


def compare(name, photos):
    contenders = {
        "transformers, float32": transformers(name),
        **{f"OpenVINO, {x}": openvino(name, x, photos) for x in openvino_peer.precisions()},
        "lookalike": lookalike(name, photos),
        "lookalike, `+layers`": lookalike(f"{name}+layers", photos),
        "lookalike, `--float32`": lookalike(name, photos, float32=True),
        "lookalike, int8 on ONNX Runtime": lookalike(name, photos, [runtime.OnnxRuntime()]),
    }
    batch = photos[:: len(photos) // IMAGES_A_ROUND[name]][: IMAGES_A_ROUND[name]]
    rates, latencies, vectors = ({label: [] for label in contenders} for _ in range(3))
    for _ in range(ROUNDS):
        for label, embed in contenders.items():
            embed(batch[:8]), embed(batch[:1])  # each is loaded outside the clock
            latencies[label] += [timed(partial(embed, x[None]))[0] for x in batch[:SINGLES]]
            seconds, vectors[label] = timed(partial(embed, batch))
            rates[label].append(len(batch) / seconds)
    peer = max(np.median(rates[label]) for label in rates if label.startswith("OpenVINO"))
    expected = vectors["transformers, float32"]
    row = table(name, "images/s", "ratio to OpenVINO's best", "one image, ms", "mean cosine")
    for label, found in vectors.items():
        a, b = (
            x / np.linalg.norm(x, axis=1)[:, None]
            for x in (expected, found[:, : expected.shape[1]])
        )
        rate, latency = np.median(rates[label]), 1000 * np.median(latencies[label])
        row(
            label,
            f"{rate:.1f}",
            f"{rate / peer:.2f}x",
            f"{latency:.0f}",
            f"{(a * b).sum(1).mean():.4f}",
        )


if __name__ == "__main__":
    paths = sorted(data("flowers").glob("*/*.jpg"))
    photos = np.stack([Image.open(path).convert("RGB").resize((SIDE, SIDE)) for path in paths])
    for name in sys.argv[1:] or IMAGES_A_ROUND:
        compare(name, photos)
