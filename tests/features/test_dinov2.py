import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy.special import erf, softmax
from sklearn.datasets import load_sample_images

import lookalike as lk
from lookalike.compute.jit import cpu_has
from lookalike.compute.workers import Workers
from lookalike.features import runtime
from lookalike.features.networks.base import open_session
from lookalike.features.vit.checkpoints import CHECKPOINTS, read_weights
from lookalike.features.vit.quantise import quantise
from lookalike.features.vit.runtimes import geometry, x86
from lookalike.features.vit.runtimes.onnx_graph import build_graph
from lookalike.features.vit.spec import Linear, Recipe
from tests.features.support import TINY, cosines, photo, write_tiny_dinov2

needs_x86 = pytest.mark.skipif(not cpu_has("avx2", "fma"), reason="needs AVX2")


def hard_matrix(depth=128):
    """Columns that press on each bound: flat, of one sign, spiked, alternating, empty."""
    matrix = np.random.default_rng(0).normal(size=(depth, 16)).astype(np.float32)
    matrix[:, 0], matrix[:, 1], matrix[:, 2] = 1, -1, 0
    matrix[:2, 3], matrix[:2, 4], matrix[:2, 5] = 500, -500, (500, -500)
    matrix[:, 6] = np.resize([1, -1], depth)
    return matrix


def naive_network(weights, image, taps=()):
    def norm(x):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)

    def linear(layer, x):
        return (x if layer.gain is None else norm(x) * layer.gain) @ layer.matrix + layer.bias

    corners = range(0, len(image), 14)
    patches = [image[y : y + 14, x : x + 14].ravel() for y in corners for x in corners]
    x = np.vstack([np.zeros(588), *patches]) @ weights.patches + weights.positions
    middle = (np.array(corners) + 7) / len(image) - 0.5
    centre = [np.exp(-(y * y + x * x) / 0.08) for y in middle for x in middle]
    layers = []
    for done, block in enumerate(weights.blocks, 1):
        q, k, v = linear(block["qkv"], x).reshape(len(x), 3, -1, 64).transpose(1, 2, 0, 3)
        x = x + linear(block["proj"], np.hstack(softmax(q @ k.swapaxes(1, 2) / 8, axis=2) @ v))
        hidden = linear(block["fc1"], x)
        x = x + linear(block["fc2"], hidden * (1 + erf(hidden / 2**0.5)) / 2)
        if done in taps:
            tokens = norm(x[1:]) * weights.gain + weights.bias
            means = [np.average(tokens, 0, shares) for shares in (None, centre)]
            layers += means + [
                np.average((tokens - mean) ** 2, 0, shares) ** 0.5
                for mean, shares in zip(means, (None, centre), strict=True)
            ]
    return np.hstack([norm(x[0]) * weights.gain + weights.bias, *layers])


def test_no_bytes_can_saturate_a_pair_of_weights():
    codes, scales = quantise(hard_matrix())
    assert (np.abs(codes * scales - hard_matrix()) <= scales * 0.5001).all()
    pairs = codes.astype(int).reshape(-1, 2, 16)
    assert 255 * pairs.clip(min=0).sum(axis=1).max() <= 32767
    assert 255 * pairs.clip(max=0).sum(axis=1).min() >= -32768


@needs_x86
@pytest.mark.parametrize("rounding", [geometry.BY_RUN, geometry.BY_ROW, geometry.SHORTS])
def test_sums_survive_inputs_aligned_with_the_weights(rounding):
    matrix, exact = np.tile(hard_matrix(), 4), rounding == geometry.SHORTS
    weights = x86.pack_layer(Linear(matrix, np.zeros(64, np.float32)), exact)
    x = np.vstack([matrix.T, -matrix.T, np.sign(matrix.T)]).copy()
    out, spare = np.zeros((len(x) + 6, 64), np.float32), np.zeros((4, 4096), np.float32)
    arguments = x, *x.shape, geometry.AS_IS, *weights, rounding, 16, out, 64, False, *spare
    x86.library().bind("linear", *arguments)()
    largest = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(matrix, axis=0))
    share = 0.001 if exact else 0.03  # a wrap would be about 1
    assert (np.abs(out[: len(x)] - x @ matrix) <= share * largest + 1e-20).all()


@pytest.mark.parametrize("size", [14, 56, 154])
@pytest.mark.parametrize("taps", [(), (1,)])
@pytest.mark.parametrize(
    "way", ["float32", "int8", "exported", "pytorch", pytest.param("x86", marks=needs_x86)]
)
def test_each_runtime_matches_a_naive_network(tmp_path, size, taps, way):
    weights = read_weights(write_tiny_dinov2(tmp_path / "tiny"), TINY, size)
    images = np.stack([photo(size, size, seed) for seed in range(4)])
    images[3] = 0
    recipe = Recipe(taps, float32=way in ("float32", "pytorch"))
    if way == "x86":
        network = x86.Int8Transformer(x86.pack(weights, recipe), recipe)
        vectors = network(images)
        np.testing.assert_array_equal(vectors, [network(image[None])[0] for image in images])
        np.testing.assert_array_equal(vectors, network(images, Workers(3)))
    elif way == "pytorch":
        torch = pytest.importorskip("torch")
        from lookalike.features.vit.runtimes.pytorch import TorchTransformer

        vectors = TorchTransformer(weights, recipe, "cpu")(torch.tensor(images)).numpy()
    else:
        session = open_session(build_graph(weights, recipe, way != "exported").SerializeToString())
        vectors = np.vstack([session.run(None, {"image": image[None]})[0] for image in images])
    expected = np.stack([naive_network(weights, image, taps) for image in images])
    errors = np.linalg.norm(vectors - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert errors.max() < (1e-4 if recipe.float32 else 0.05)


@pytest.fixture(scope="module")
def photos(hub_model):
    hub_model("facebook/dinov2-small")
    return load_sample_images().images


def test_float32_with_a_crop_matches_transformers(photos):
    transformers = pytest.importorskip("transformers")
    inputs = transformers.AutoImageProcessor.from_pretrained("facebook/dinov2-small")
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    expected = model(**inputs(photos, return_tensors="pt")).pooler_output.detach().numpy()
    assert cosines(lk.Embedder(crop=True, float32=True).transform(photos), expected).min() > 0.9999
    square = [np.array(Image.fromarray(x).resize((224, 224))) for x in photos]
    same = inputs(square, do_resize=False, return_tensors="pt")
    expected = model(**same).pooler_output.detach().numpy()
    np.testing.assert_allclose(lk.Embedder(float32=True).transform(square), expected, atol=1e-3)


def test_int8_stays_near_float32_on_every_cpu(photos, monkeypatch):
    exact, here = (lk.Embedder(float32=flag).transform(photos) for flag in (True, False))
    monkeypatch.setattr(runtime, "RUNTIMES", [runtime.OnnxRuntime()])
    elsewhere = lk.Embedder().transform(photos)
    for a, b in ((here, exact), (elsewhere, exact), (here, elsewhere)):
        assert cosines(a, b).mean() > 0.99


def test_the_layers_are_those_of_transformers(photos):
    transformers = pytest.importorskip("transformers")
    square = [np.array(Image.fromarray(x).resize((224, 224))) for x in photos]
    inputs = transformers.AutoImageProcessor.from_pretrained("facebook/dinov2-small")
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    output = model(
        **inputs(square, do_resize=False, return_tensors="pt"), output_hidden_states=True
    )
    vectors = lk.Embedder("dinov2-small+layers", float32=True).transform(square)
    np.testing.assert_allclose(vectors[:, :384], output.pooler_output.detach(), atol=1e-3)
    for block, found in zip((5, 8, 11), np.split(vectors[:, 384:], 3, axis=1), strict=True):
        patches = model.layernorm(output.hidden_states[block])[:, 1:].detach().numpy()
        np.testing.assert_allclose(found[:, :384], patches.mean(axis=1), atol=1e-3)
        np.testing.assert_allclose(found[:, 768:1152], patches.std(axis=1), atol=1e-3)


@pytest.mark.parametrize(
    "runtimes", [runtime.RUNTIMES, [runtime.OnnxRuntime()]], ids=["own", "onnx"]
)
def test_rounding_is_small_beside_what_tells_drawings_apart(photos, runtimes, monkeypatch):
    rng, drawings = np.random.default_rng(0), [Image.new("L", (105, 105), 255) for _ in range(12)]
    for drawing in drawings:
        ImageDraw.Draw(drawing).line(rng.integers(20, 85, 10).tolist(), 0, 2)
    monkeypatch.setattr(runtime, "RUNTIMES", runtimes)
    exact, rounded = (
        lk.Embedder("dinov2-small+layers", 112, float32=flag).transform(drawings)
        for flag in (True, False)
    )
    assert np.mean((rounded - exact).var(axis=0) / exact.var(axis=0)) < 0.1


def test_one_pass_fills_the_cache_of_the_class_token_too(photos, monkeypatch):
    images = [photo(40, 40, seed) for seed in range(100, 106)]
    plain = lk.Embedder(size=56).fit(images)
    alone = plain.features_.extract_once(lk.load_dataset(images, [0] * 6).samples, Workers())
    layers = lk.Embedder("dinov2-small+layers", 56).transform(images)
    monkeypatch.setattr(runtime, "load_encoder", None)
    np.testing.assert_array_equal(plain.transform(images), alone)
    np.testing.assert_array_equal(lk.Embedder("dinov2-small+layers", 56).transform(images), layers)
    np.testing.assert_allclose(layers[:, :384], alone, rtol=1e-3, atol=1e-6)


def test_the_huge_activations_of_a_wider_network_survive_onnx_runtime(photos, hub_model):
    weights = read_weights(
        hub_model("facebook/dinov2-base") / "model.safetensors", CHECKPOINTS["dinov2-base"][1], 112
    )
    image = np.array(Image.fromarray(photos[1]).resize((112, 112)))
    session = open_session(build_graph(weights, Recipe()).SerializeToString())
    assert (
        cosines(session.run(None, {"image": image[None]})[0], naive_network(weights, image)) > 0.98
    )


def test_a_vector_depends_on_neither_batch_nor_threads(photos, tmp_path):
    images = lk.load_dataset([photo(32, 32, seed) for seed in range(6)], [0, 1] * 3).samples
    features = lk.Embedder().fit(images).features_
    together = features.extract_once(images, Workers(3))
    alone = [features.extract_once(images.take([row]), Workers()) for row in range(6)]
    np.testing.assert_array_equal(together, np.vstack(alone))


def test_a_large_jpeg_is_close_to_its_full_decoding(photos, tmp_path):
    Image.fromarray(photos[1]).resize((3000, 2000)).save(tmp_path / "large.jpg", quality=90)
    full = lk.read_image(tmp_path / "large.jpg")
    reduced, whole = lk.Embedder().transform([tmp_path / "large.jpg", full])
    assert cosines(reduced, whole) > 0.99


def run_offline(code, **environment):
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", **environment}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_a_known_network_loads_without_the_heavy_libraries(photos):
    embedder = lk.Embedder()
    expected = embedder.transform(np.zeros((1, 32, 32, 3), np.uint8))
    done = run_offline(f"""
import sys, numpy
from lookalike.data import Images
from lookalike.features import restore_features
from lookalike.compute.workers import Workers
features = restore_features(*{embedder.features_.state()})
images = Images.from_array(numpy.zeros((1, 32, 32, 3), "uint8"))
print(float(features.extract_once(images, Workers())[0, 0]))
assert not {{"onnx", "huggingface_hub", "torch", "sklearn", "numba", "scipy"}} & set(sys.modules)
""")
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == expected[0, 0]


def test_a_cpu_without_avx2_is_left_to_onnx_runtime():
    code = (
        f"from lookalike.compute.native import machine_code; print(machine_code({x86.KERNELS!r}))"
    )
    assert run_offline(code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="").stdout == "b''\n"


@pytest.mark.parametrize("name", ["dinov2-small", "hf:microsoft/resnet-50"])
def test_weights_that_cannot_be_had_name_the_way_around(tmp_path, name):
    code = f"""
import numpy
from lookalike.data import Images
from lookalike.features import choose_features
choose_features("{name}", Images.from_array(numpy.zeros((1, 32, 32, 3), "uint8")))
"""
    last_line = run_offline(code, HF_HUB_CACHE=str(tmp_path)).stderr.splitlines()[-1]
    assert "LookalikeError" in last_line and "--features pixels,hog" in last_line
