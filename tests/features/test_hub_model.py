import sys

import numpy as np
import pytest
from PIL import Image

import lookalike as lk
from lookalike.features import restore_features
from tests.features.support import photo

transformers = pytest.importorskip("transformers")
torch = pytest.importorskip("torch")

REVISION = "0" * 40
IMAGES = [photo(90, 150), photo(130, 70, seed=1)]
VIT = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "image_size": 32,
    "patch_size": 16,
    "initializer_range": 0.3,
}


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Put a model into a private hub cache, as if it had been downloaded."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    torch.manual_seed(0)

    def publish(name, *parts):
        folder = tmp_path / f"models--tiny--{name}"
        for part in parts:
            part.save_pretrained(folder / "snapshots" / REVISION)
        (folder / "refs").mkdir()
        (folder / "refs" / "main").write_text(REVISION)
        return f"hf:tiny/{name}"

    return publish


def test_a_cnn_gets_its_own_crop_and_then_needs_no_torch(publish, monkeypatch):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
    model = transformers.ResNetForImageClassification(config).eval()
    processor = transformers.ConvNextImageProcessorPil(size={"shortest_edge": 56}, crop_pct=0.875)
    name = publish("resnet", model, processor)
    expected = model.resnet(**processor(IMAGES, return_tensors="pt")).pooler_output.flatten(1)
    embedder = lk.Embedder(name)
    np.testing.assert_allclose(embedder.transform(IMAGES), expected.detach(), atol=2e-3)

    monkeypatch.setitem(sys.modules, "lookalike.features.networks.torch_export", None)
    settings, arrays = embedder.features_.state()
    assert settings["revision"] == REVISION
    assert lk.Embedder(name).fit(IMAGES).features_ == restore_features(settings, arrays)
    with pytest.raises(lk.LookalikeError, match="torch extra"):
        lk.Embedder(name, size=64).fit(IMAGES)


def test_a_vit_without_a_trained_pooler_gives_its_class_token(publish):
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**VIT)).eval()
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    expected = model.vit(**processor(IMAGES, return_tensors="pt")).last_hidden_state[:, 0]
    embedder = lk.Embedder(publish("vit", model, processor))
    np.testing.assert_allclose(embedder.transform(IMAGES), expected.detach(), atol=1e-4)

    features = embedder.features_  # and as the GPU runs it
    frames = torch.tensor(np.stack([features.framing.frame(Image.fromarray(x)) for x in IMAGES]))
    vectors = features.network.forward("cpu")(frames)
    np.testing.assert_allclose(vectors.detach(), expected.detach(), atol=1e-4)


def test_the_layers_of_a_vit_follow_its_class_token(publish):
    config = transformers.ViTConfig(**VIT | {"num_hidden_layers": 4, "patch_size": 8})
    model = transformers.ViTForImageClassification(config).eval()
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    embedder = lk.Embedder(publish("layered", model, processor) + "+layers")
    token, *parts = np.split(embedder.transform(IMAGES), 13, axis=1)
    with torch.no_grad():
        output = model.vit(**processor(IMAGES, return_tensors="pt"), output_hidden_states=True)
    np.testing.assert_allclose(token, output.last_hidden_state[:, 0], atol=1e-3)
    for block in (1, 2, 3):
        patches = torch.nn.functional.layer_norm(output.hidden_states[block][:, 1:], [16]).numpy()
        np.testing.assert_allclose(parts[4 * block - 4], patches.mean(axis=1), atol=1e-3)
        np.testing.assert_allclose(parts[4 * block - 2], patches.std(axis=1), atol=1e-3)
    assert restore_features(*embedder.features_.state()) == embedder.features_


def test_a_text_model_is_refused(publish):
    config = transformers.BertConfig(vocab_size=9, **VIT)
    with pytest.raises(lk.LookalikeError, match="choose another image model"):
        lk.Embedder(publish("bert", transformers.BertModel(config))).fit(IMAGES)
