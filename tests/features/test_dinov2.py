import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy.special import erf, softmax
from sklearn.datasets import load_sample_images

import lookalike as lk
from lookalike.compute.jit import cpu_has
from lookalike.compute.workers import Workers
from lookalike.features import runtime
from lookalike.features.networks.base import open_session
from lookalike.features.vit.checkpoints import CHECKPOINTS, read_weights
from lookalike.features.vit.quantise import quantise
from lookalike.features.vit.runtimes import x86
from lookalike.features.vit.runtimes.onnx_graph import build_graph
from lookalike.features.vit.spec import Linear, Weights
from tests.features.support import TINY, cosines, photo, write_tiny_dinov2

has_vnni = cpu_has("avxvnni") or cpu_has("avx512vnni")
needs_avx2 = pytest.mark.skipif(not cpu_has("avx2") or has_vnni, reason="needs AVX2 without VNNI")


def hard_matrix(depth=128):
    """Columns that press on each bound: flat, of one sign, spiked, alternating, empty."""
    matrix = np.random.default_rng(0).normal(size=(depth, 16)).astype(np.float32)
    matrix[:, 0], matrix[:, 1], matrix[:, 2] = 1, -1, 0
    matrix[:2, 3], matrix[:2, 4], matrix[:2, 5] = 500, -500, (500, -500)
    matrix[:, 6] = np.resize([1, -1], depth)
    return matrix


def naive_network(weights, image):
    def norm(x):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)

    def linear(layer, x):
        return (x if layer.gain is None else norm(x) * layer.gain) @ layer.matrix + layer.bias

    corners = range(0, len(image), 14)
    patches = [image[y : y + 14, x : x + 14].ravel() for y in corners for x in corners]
    x = np.vstack([np.zeros(588), *patches]) @ weights.patches + weights.positions
    for block in weights.blocks:
        q, k, v = linear(block["qkv"], x).reshape(len(x), 3, -1, 64).transpose(1, 2, 0, 3)
        x = x + linear(block["proj"], np.hstack(softmax(q @ k.swapaxes(1, 2) / 8, axis=2) @ v))
        hidden = linear(block["fc1"], x)
        x = x + linear(block["fc2"], hidden * (1 + erf(hidden / 2**0.5)) / 2)
    return norm(x[0]) * weights.gain + weights.bias


def test_no_bytes_can_saturate_a_pair_of_weights():
    codes, scales = quantise(hard_matrix())
    assert (np.abs(codes * scales - hard_matrix()) <= scales * 0.5001).all()
    pairs = codes.astype(int).reshape(-1, 2, 16)
    assert 255 * pairs.clip(min=0).sum(axis=1).max() <= 32767
    assert 255 * pairs.clip(max=0).sum(axis=1).min() >= -32768


@needs_avx2
def test_sums_in_16_bits_survive_inputs_aligned_with_the_weights():
    from lookalike.compute import native
    from lookalike.features.vit.runtimes import geometry

    matrix, zeros = hard_matrix(), np.zeros(16, np.float32)
    blocks = [{"only": Linear(matrix, zeros)}]
    packed = x86.pack(Weights(TINY, 14, matrix, matrix, blocks, zeros, zeros))
    x = np.vstack([matrix.T, -matrix.T, np.sign(matrix.T)]).copy()
    out = np.zeros((len(x) + 6, 16), np.float32)
    weights = [packed[f"0.only.{part}"] for part in x86.LAYER_PARTS]
    spare = np.zeros((geometry.BAND, 128), np.uint8), np.zeros(1024, np.float32)
    kernels = native.Library(x86.KERNELS)
    kernels.bind("linear", x, *x.shape, geometry.AS_IS, *weights, 16, out, 16, False, *spare)()
    largest = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(matrix, axis=0))
    assert (np.abs(out[: len(x)] - x @ matrix) <= 0.03 * largest).all()  # a wrap would be about 1


@pytest.mark.parametrize("size", [14, 56, 154])
@pytest.mark.parametrize(
    "way", ["float32", "int8", "pytorch", pytest.param("avx2", marks=needs_avx2)]
)
def test_each_runtime_matches_a_naive_network(tmp_path, size, way):
    weights = read_weights(write_tiny_dinov2(tmp_path / "tiny"), TINY, size)
    images = np.stack([photo(size, size, seed) for seed in range(4)])
    images[3] = 0
    if way == "avx2":
        from lookalike.features.vit.runtimes.x86 import Int8Transformer, pack

        network = Int8Transformer(pack(weights))
        vectors = network(images)
        np.testing.assert_array_equal(vectors, [network(image[None])[0] for image in images])
    elif way == "pytorch":
        torch = pytest.importorskip("torch")
        from lookalike.features.vit.runtimes.pytorch import TorchTransformer

        vectors = TorchTransformer(weights, True, "cpu")(torch.tensor(images)).numpy()
    else:
        session = open_session(build_graph(weights, way == "float32").SerializeToString())
        vectors = np.vstack([session.run(None, {"image": image[None]})[0] for image in images])
    expected = np.stack([naive_network(weights, image) for image in images])
    errors = np.linalg.norm(vectors - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert errors.max() < (1e-4 if way in ("float32", "pytorch") else 0.05)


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


def test_the_huge_activations_of_a_wider_network_survive_onnx_runtime(photos, hub_model):
    weights = read_weights(
        hub_model("facebook/dinov2-base") / "model.safetensors", CHECKPOINTS["dinov2-base"][1], 112
    )
    image = np.array(Image.fromarray(photos[1]).resize((112, 112)))
    session = open_session(build_graph(weights, False).SerializeToString())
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
