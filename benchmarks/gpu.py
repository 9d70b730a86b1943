"""The GPU against PyTorch and transformers: python -m benchmarks.gpu [search] [backbone] [PHOTOS]

The search's data is made up, from a seed. PHOTOS holds a folder of photos a class.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import lookalike as lk
from benchmarks.harness import table, timed
from lookalike.arrays import spans
from lookalike.compute.workers import Workers
from lookalike.data import Images
from lookalike.features import choose_features
from lookalike.features.runtime import Cuda, best_runtime, load_encoder
from lookalike.features.vit.checkpoints import DEVIATION, MEAN

CHUNKS = (256, 1024, 4096)  # of queries, for the peer
BATCHES = (64, 256, 1024)  # of images


def made_up(count, dims, as_bytes, decay):
    """Gaussian rows on random axes, with the i-th spread as i^-decay."""
    torch.manual_seed(0)
    axes = torch.linalg.qr(torch.randn(dims, dims, device="cuda"))[0]
    spreads = torch.arange(1, dims + 1, device="cuda") ** -decay
    rows = (torch.randn(count, dims, device="cuda") * spreads) @ axes
    rows /= rows.std()
    return ((128 + 55 * rows).clamp(0, 255).byte() if as_bytes else rows).cpu().numpy()


class TorchIndex:
    """`torch.cdist` or a float32 matrix product, then `topk`. Bytes cross the bus as bytes."""

    def __init__(self, X, metric):
        self.metric, self.rows = metric, torch.from_numpy(X).cuda().float()
        if metric == "cosine":
            self.rows = torch.nn.functional.normalize(self.rows)
        elif metric == "l2":
            self.squares = self.rows.square().sum(1)

    def search(self, Q, k, chunk):
        found = [self.best(part, k) for part in torch.from_numpy(Q).cuda().float().split(chunk)]
        return [torch.cat(parts).cpu().numpy() for parts in zip(*found, strict=True)]

    def best(self, queries, k):
        if self.metric == "l1":
            return torch.cdist(queries, self.rows, p=1).topk(k, largest=False)
        if self.metric == "l2":
            return torch.addmm(self.squares, queries, self.rows.T, alpha=-2).topk(k, largest=False)
        return (queries @ self.rows.T).topk(k)


def compare(X, Q, metric, k):
    repeats = 1 if metric == "l1" and len(Q) > 100 else 3
    peer, index = TorchIndex(X, metric), lk.NeighborIndex(X, metric, device="cuda")
    peer.search(Q[:64], k, 64)
    found = index.search(Q, k)
    theirs, chunk = min((timed(partial(peer.search, Q, k, c), repeats)[0], c) for c in CHUNKS)
    ours = timed(lambda: index.search(Q, k), 5)[0]
    their_whole = timed(lambda: TorchIndex(X, metric).search(Q, k, chunk), repeats)[0]
    our_whole = timed(lambda: lk.NeighborIndex(X, metric, device="cuda").search(Q, k), 3)[0]
    expected = lk.NeighborIndex(X, metric).search(Q[:200], k)
    assert all(np.array_equal(a[:200], b) for a, b in zip(found, expected, strict=True))
    return [
        f"{1e3 * a:,.1f} ms, {1e3 * b:,.1f} ms, {a / b:.1f}x"
        for a, b in ((theirs, ours), (their_whole, our_whole))
    ]


def search():
    row = table("rows", "metric", "queries", "k", "rows on the card", "rows copied too")
    pictures, vectors = made_up(60_000, 3072, True, 0.7), made_up(1_010_000, 384, False, 0.3)
    for data, count, metric, queries, k in [
        (pictures, 50_000, "l1", 10_000, 10),
        (pictures, 50_000, "l2", 10_000, 10),
        (vectors, 1_000_000, "cosine", 10_000, 10),
        (vectors, 1_000_000, "cosine", 10_000, 100),
        (vectors, 1_000_000, "cosine", 100, 10),
        (vectors, 1_000_000, "cosine", 1, 10),
        (vectors, 50_000, "l1", 10_000, 10),
        (vectors, 5000, "l2", 1000, 10),
    ]:
        X, Q = data[:count], data[-queries:]
        row(f"{count:,} x {X.shape[1]:,} {X.dtype}", metric, queries, k, *compare(X, Q, metric, k))
        torch.cuda.empty_cache()


@torch.inference_mode()
def embed_with_transformers(model, frames, batch):
    mean, deviation = (torch.tensor(x, device="cuda") for x in (MEAN, DEVIATION))
    vectors = []
    for span in spans(len(frames), batch):
        pixels = (frames[span].cuda(non_blocking=True) - mean) / deviation
        vectors.append(model(pixels.permute(0, 3, 1, 2).to(model.dtype)).pooler_output)
    return torch.cat(vectors).cpu()


def embedding_rates(size, models, workers):
    """From framed bytes in host memory, pinned for the peer, to vectors there; then from 32 px."""
    small = np.random.default_rng(0).integers(0, 256, (4096, 32, 32, 3), np.uint8)
    images = Images.from_array(small)
    features = choose_features("dinov2-small", images, size=size)
    frames = features.framing.stack(images)
    pinned, encoder = (
        torch.from_numpy(frames).pin_memory(),
        load_encoder(features.network, features.framing, Cuda()),
    )
    batches = [
        frames[span] for span in spans(len(frames), Cuda().batch_size(features.framing, Workers()))
    ]
    seconds = [
        min(timed(partial(embed_with_transformers, model, pinned, b), 2)[0] for b in BATCHES)
        for model in models
    ]
    seconds.append(timed(lambda: workers.run(encoder, batches), 3)[0])
    seconds.append(timed(lambda: features.extract_once(images, workers), 3)[0])
    ratios = [f" ({seconds[0] / s:.1f}x)" for s in seconds]
    return [f"{len(frames) / s:,.0f}{ratio}" for s, ratio in zip(seconds, ratios, strict=True)]


def backbone():
    from transformers import AutoModel

    models = [
        AutoModel.from_pretrained("facebook/dinov2-small", dtype=dtype).cuda().eval()
        for dtype in (torch.float32, torch.float16)
    ]
    row = table("images/s", "float32 peer", "float16 peer", "ours", "ours from 32 px")
    for size in (224, 140):
        row(f"{size} px", *embedding_rates(size, models, Workers.create(device="cuda")))


def from_files(folder, count=8192):
    """Images a second with the decoding: the peer's in a DataLoader, with a process a core."""
    from transformers import AutoImageProcessor, AutoModel

    dataset, workers = lk.load_dataset(folder), Workers.create(device="cuda")
    rows = np.arange(count) % len(dataset)
    images, paths = dataset.samples.take(rows), [Path(folder, dataset.names[row]) for row in rows]
    features = choose_features("dinov2-small", images)
    model = AutoModel.from_pretrained("facebook/dinov2-small").cuda().eval()
    processor = AutoImageProcessor.from_pretrained("facebook/dinov2-small")

    def read(batch):
        return processor([Image.open(path) for path in batch], return_tensors="pt").pixel_values

    options = {"num_workers": workers.threads, "pin_memory": True, "persistent_workers": True}
    loader = torch.utils.data.DataLoader(paths, 32, collate_fn=read, **options)

    @torch.inference_mode()
    def peer():
        return torch.cat([model(x.cuda(non_blocking=True)).pooler_output for x in loader]).cpu()

    theirs, ours = timed(peer, 2)[0], timed(lambda: features.extract_once(images, workers), 2)[0]
    row = table("images/s from files", "float32 peer", "ours")
    row("224 px", f"{count / theirs:,.0f}", f"{count / ours:,.0f} ({theirs / ours:.1f}x)")


def agreement(folder):
    images = lk.load_dataset(folder).samples
    usual, exact = (choose_features("dinov2-small", images, float32=flag) for flag in (False, True))
    vectors = torch.from_numpy(usual.extract_once(images, Workers.create(device="cuda")))
    row = table(f"cosine over {len(images)} images, to the CPU's", "mean", "least")
    for name, features in (("int8", usual), ("float32", exact)):
        on_cpu = torch.from_numpy(features.extract_once(images, Workers.create()))
        cosines = torch.cosine_similarity(vectors, on_cpu)
        runtime = best_runtime(features.network, "cpu")
        row(f"{name} ({runtime})", f"{cosines.mean():.5f}", f"{cosines.min():.5f}")


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for word in sys.argv[1:] or ["search", "backbone"]:
        print()
        if word in ("search", "backbone"):
            globals()[word]()
        else:
            from_files(word)
            print()
            agreement(word)
