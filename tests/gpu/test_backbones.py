import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

import lookalike as lk
from lookalike.compute.workers import Workers
from lookalike.features.vit.checkpoints import read_weights
from lookalike.features.vit.spec import Recipe
from tests.features.support import TINY, cosines, photo, write_encoder, write_tiny_dinov2
from tests.features.test_dinov2 import naive_network

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize("size", [14, 56, 154])
@pytest.mark.parametrize("float32", [False, True])
def test_the_network_matches_a_naive_one(tmp_path, size, float32):
    from lookalike.compute.cuda import upload
    from lookalike.features.vit.runtimes.pytorch import TorchTransformer

    weights = read_weights(write_tiny_dinov2(tmp_path / "tiny"), TINY, size)
    images = np.stack([photo(size, size, seed) for seed in range(4)])
    images[3] = 0
    vectors = (
        TorchTransformer(weights, Recipe((1,), float32), "cuda")(upload(images, Workers()))
        .cpu()
        .numpy()
    )
    expected = np.stack([naive_network(weights, image, (1,)) for image in images])
    errors = np.linalg.norm(vectors - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert errors.max() < (1e-4 if float32 else 0.01)


def test_dinov2_gives_the_vectors_of_the_cpu(hub_model):
    hub_model("facebook/dinov2-small")
    photos = load_sample_images().images
    exact, usual = (lk.Embedder(float32=flag).transform(photos) for flag in (True, False))
    vectors = lk.Embedder(device="cuda").transform(photos)
    assert cosines(vectors, exact).min() > 0.9995
    assert cosines(vectors, usual).mean() > 0.99
    assert not np.array_equal(vectors, usual)  # not served from the CPU's cache
    in_float32 = lk.Embedder(float32=True, device="cuda").transform(photos)
    np.testing.assert_allclose(in_float32, exact, atol=2e-3)


def test_a_vector_depends_on_neither_batch_nor_threads(hub_model):
    hub_model("facebook/dinov2-small")
    images = lk.load_dataset([photo(32, 32, seed) for seed in range(300)], [0, 1] * 150).samples
    features = lk.Embedder().fit(images).features_
    together = features.extract_once(images, Workers(4, "cuda"))
    for row in range(0, 300, 23):
        alone = features.extract_once(images.take([row]), Workers(1, "cuda"))
        np.testing.assert_array_equal(alone[0], together[row])


@pytest.mark.parametrize("resample", list(Image.Resampling))
@pytest.mark.parametrize("shape", [(32, 32), (1, 64), (64, 1), (17, 56), (64, 63)])
def test_enlarging_gives_the_bytes_of_pillow(shape, resample):
    from lookalike.compute.cuda import upload
    from lookalike.features.cuda import enlarge

    images = np.random.default_rng(0).integers(0, 256, (3, *shape, 3), np.uint8)
    for height, width in ((140, 140), (64, 70), (224, 64)):
        expected = [Image.fromarray(x).resize((width, height), resample) for x in images]
        found = enlarge(upload(images, Workers()), height, width, resample)
        np.testing.assert_array_equal(found.cpu().numpy(), np.stack(expected))


@pytest.mark.parametrize("shape", [(32, 32, 3), (28, 20)])
def test_a_vector_is_the_same_wherever_its_image_is_framed(hub_model, shape):
    hub_model("facebook/dinov2-small")
    small = list(np.random.default_rng(0).integers(0, 256, (4, *shape), np.uint8))
    alike, mixed = (
        lk.load_dataset([*map(Image.fromarray, x)], [0, 0, 1, 1]).samples
        for x in (small, [*small[:3], photo(90, 70)])
    )
    features = lk.Embedder().fit(alike).features_
    vectors = (features.extract_once(x, Workers(1, "cuda"))[:3] for x in (alike, mixed))
    np.testing.assert_array_equal(*vectors)


def test_extra_processes_change_no_vector(hub_model, tmp_path):
    hub_model("facebook/dinov2-small")
    for seed in range(20):
        (folder := tmp_path / f"class{seed % 2}").mkdir(exist_ok=True)
        Image.fromarray(photo(200 + seed, 300, seed)).save(folder / f"{seed}.jpg")
    images, rows = lk.load_dataset(tmp_path).samples, np.arange(2000) % 20
    features = lk.Embedder().fit(images).features_
    many = features.extract_once(images.take(rows), Workers(3, "cuda"))
    np.testing.assert_array_equal(many, features.extract_once(images, Workers(1, "cuda"))[rows])


@pytest.fixture
def tiny_hub(tmp_path):
    """The environment in which hf:tiny/resnet has been downloaded."""
    transformers = pytest.importorskip("transformers")
    transformers.set_seed(0)
    folder, revision = tmp_path / "hub" / "models--tiny--resnet", "0" * 40
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
    transformers.ResNetModel(config).save_pretrained(folder / "snapshots" / revision)
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 56}, crop_pct=0.875)
    processor.save_pretrained(folder / "snapshots" / revision)
    (folder / "refs").mkdir()
    (folder / "refs" / "main").write_text(revision)
    return {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}


@pytest.mark.parametrize("features", ["pixels,hog", "dinov2-small", "hf:tiny/resnet", "own.onnx"])
def test_a_model_trained_on_the_gpu_predicts_without_one(features, tmp_path, hub_model, request):
    environment = dict(os.environ)
    if features == "dinov2-small":
        hub_model("facebook/dinov2-small")
    elif features == "own.onnx":
        write_encoder(tmp_path / features)
    elif features.startswith("hf:"):
        environment |= request.getfixturevalue("tiny_hub")

    def command(*arguments, **settings):
        words = [sys.executable, "-m", "lookalike", *arguments]
        done = subprocess.run(words, cwd=tmp_path, env=environment | settings, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    rng = np.random.default_rng(0)
    for name, scene in zip(("temple", "flower"), load_sample_images().images, strict=True):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for i, (top, left) in enumerate(rng.integers(0, 150, (20, 2))):
            part = Image.fromarray(scene[top : top + 270, left : left + 400])
            part.save(tmp_path / "photos" / name / f"{i}.jpg")

    command("train", "photos", "-o", "run", "--features", features, "--device", "cuda")
    answers = json.loads(command("predict", "run", "photos", "--json", CUDA_VISIBLE_DEVICES=""))
    assert len(answers) == 40
    assert all(answer["label"] in answer["path"] for answer in answers)

    for device in ("cuda", "cpu"):
        last = features.split(",")[-1]
        command("embed", "photos", "-o", f"{device}.npz", "--features", last, "--device", device)
    vectors = (lk.load_dataset(tmp_path / f"{d}.npz").samples.array for d in ("cuda", "cpu"))
    assert cosines(*vectors).mean() > 0.99


def test_fine_tuning_learns(hub_model):
    hub_model("facebook/dinov2-small")
    X, y = load_digits(return_X_y=True)
    images = (15 * X[:600]).astype(np.uint8).reshape(-1, 8, 8)
    result = lk.train(images, y[:600], effort="best", size=56, device="cuda", save=False)
    assert result.fine_tuning.tuned_merit > 0.9 and result.test.accuracy > 0.9
