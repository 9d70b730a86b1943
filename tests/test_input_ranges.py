"""A model's input is fixed once: an image's answer depends on that image and the model alone."""

import io
import random

import numpy as np
import pytest
import tifffile
from PIL import Image

import lookalike as lk
from lookalike.data import load_dataset, load_inputs
from lookalike.errors import LookalikeError
from tests.data.files import encoded, noise, pixels_of, smooth, write
from tests.data.test_decoding import STORED, png_16

MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
RANGES = {
    "bytes": lambda x: np.rint(x).astype(np.uint8),
    "whole numbers": lambda x: np.rint(x).astype(np.int64),
    "floats to 255": lambda x: x.astype(np.float32),
    "0 to 1": lambda x: x / 255,
    "0 to 1, from bytes": lambda x: (np.rint(x) / 255).astype(np.float16),
    "-1 to 1": lambda x: (x / 127.5 - 1).astype(np.float32),
    "normalised": lambda x: (x / 255 - MEAN[: x.shape[-1]]) / DEVIATION[: x.shape[-1]],
    "12 bits": lambda x: np.rint(x * (4095 / 255)).astype(np.uint16),
    "16 bits": lambda x: np.rint(x * 257).astype(np.uint16),
}
FEATURES = ["pixels", "hog", "dinov2-small"]


def scenes(count, seed, channels=3, side=16):
    """Floats from 0 to 255, in three classes by the place of a bright band."""
    labels = np.arange(count) % 3
    values = np.random.default_rng(seed).uniform(0, 120, (count, side, side, channels))
    for image, label in zip(values, labels, strict=True):
        image[4 * label : 4 * label + 4] += 135
    return values, labels


def trained(images, labels, features="pixels"):
    size = 28 if features.startswith("dino") else None
    return lk.train(
        images, labels, features=features, size=size, classifier="ridge", C=1e-5, save=False
    ).model


def tiff(values, **options):
    tifffile.imwrite(stream := io.BytesIO(), values, **options)
    return stream.getvalue()


def as_file(image):
    return tiff(image.squeeze(), photometric="rgb" if image.shape[2] == 3 else "minisblack")


@pytest.mark.parametrize("name", RANGES)
@pytest.mark.parametrize("channels", [1, 3])
def test_an_answer_depends_on_the_image_and_the_model_alone(name, channels, tmp_path, hub_model):
    rng, convert = random.Random(f"{name}{channels}"), RANGES[name]
    if (features := rng.choice(FEATURES)) == FEATURES[-1]:
        hub_model("facebook/dinov2-small")
    orders = [
        lambda x: x,
        lambda x: np.moveaxis(x, 3, 1),
        lambda x: x.squeeze(3) if channels == 1 else x,
    ]
    values, labels = scenes(24, 0, channels, side := rng.choice([16, 70]))
    lk.save(
        trained(rng.choice(orders)(convert(values)), labels, features), tmp_path / "a.safetensors"
    )
    model = lk.load(tmp_path / "a.safetensors")
    gains = np.array([1, 1, 1, 0.7, 0.3, 0.1, 0.04, 0])[:, None, None, None]
    images = convert(scenes(8, 1, channels, side)[0] * gains)
    paths = [write(tmp_path / f"{n}.tif", as_file(image)) for n, image in enumerate(images)]
    routes = [
        *(lambda rows, order=order: order(images[rows]) for order in orders),
        *(lambda rows, order=order: list(order(images[rows])) for order in orders),
        lambda rows: [paths[row] for row in rows],
        lambda rows: load_dataset(images[rows], rows),
        lambda rows: load_dataset([paths[row] for row in rows], rows),
    ]
    alone = [model.predict_proba(images[[row]])[0] for row in range(len(images))]
    assert np.argmax(alone[:3], axis=1).tolist() == [0, 1, 2] or features != "pixels"
    for route in routes:
        for size in range(1, 6):
            rows = rng.sample(range(len(images)), size)
            answers = [list(each.probabilities.values()) for each in model.classify(route(rows))]
            np.testing.assert_allclose(
                answers, [np.sort(alone[row])[::-1] for row in rows], atol=1e-6
            )
            np.testing.assert_allclose(
                model.predict_proba(route(rows)), [alone[r] for r in rows], atol=1e-6
            )


@pytest.mark.parametrize("own", RANGES)
def test_inputs_in_another_range_are_read_rightly_or_refused(own, tmp_path):
    values, labels = scenes(24, 0)
    model, new = trained(RANGES[own](values), labels), scenes(6, 1)[0]
    expected, accepted = model.embed(RANGES[own](new)).astype(int), set()
    for other, convert in RANGES.items():
        images = convert(new)
        paths = [write(tmp_path / f"{n}.tif", as_file(image)) for n, image in enumerate(images)]
        for given in (images, images[:1], paths, paths[:1], load_dataset(images, np.arange(6))):
            try:
                vectors = model.embed(given)
            except LookalikeError as error:
                assert "their range" in str(error)
            else:
                assert np.abs(vectors - expected[: len(vectors)]).max() <= 1, other
                accepted.add(other)
    assert own in accepted and ("bytes" in accepted) == (own != "normalised")
    assert own != "bytes" or accepted >= {"0 to 1", "floats to 255", "whole numbers", "16 bits"}


def test_an_unsigned_model_refuses_signed_images():
    values, labels = scenes(24, 0)
    model = trained(RANGES["16 bits"](values), labels)
    with pytest.raises(LookalikeError, match="bring it to their range"):
        model.predict((values[:1] - values[:1].mean()).astype(np.int16))


def test_12_bit_files_stay_refused_beside_a_16_bit_one():
    values, labels = scenes(24, 0)
    model = trained(RANGES["bytes"](values), labels)
    files = [png_16(RANGES[name](values[0])) for name in ("12 bits", "16 bits")]
    assert [each.label for each in model.classify(files)] == [None, 0]
    assert model.classify(files[:1])[0].label is None


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("damaged", [slice(1), slice(None)])
@pytest.mark.parametrize(
    ("convert", "wild"),
    [(lambda x: np.uint16(x * 4), 65535), (lambda x: x / 255, -9999), (lambda x: x / 255, 1e30)],
)
def test_a_few_wild_pixels_do_not_set_the_scale(convert, wild, damaged, as_list):
    values, labels = scenes(12, 0, 1)
    clean = convert(values)
    spotted = clean.copy()
    spotted[damaged, 1, 1:8:2] = wild
    found = pixels_of(load_dataset(list(spotted) if as_list else spotted, labels))
    assert (found[:, 2:] == pixels_of(load_dataset(clean, labels))[:, 2:]).all()


@pytest.mark.filterwarnings("ignore::lookalike.errors.LookalikeWarning")
def test_neither_a_test_file_nor_a_stray_one_sets_the_scale(tmp_path):
    values, labels = scenes(12, 0, 1)
    for n, (image, label) in enumerate(zip(values, labels, strict=True)):
        write(tmp_path / f"train/{label}/{n}.png", png_16(np.uint16(image * 4)))
    write(tmp_path / "test/0/brighter.png", png_16(np.uint16(values[0] * 6)))
    write(tmp_path / "train/0/stray.png", png_16(np.uint16(values[0] * 257)))
    dataset = load_dataset(tmp_path)
    assert dataset.samples.scale.white == 1023
    assert "train/0/stray.png" in [each.path for each in dataset.skipped]
    x = np.uint16(values * 4)
    assert load_dataset(x, labels, test=(x + 100, labels)).samples.scale.white == 1023


@pytest.mark.parametrize("features", ["pixels", "hog"])
def test_one_answer_for_each_image_or_none(features):
    values, labels = scenes(24, 0)
    colour, grey = np.uint8(values), np.uint8(values[..., 0])
    first = np.moveaxis(colour, 3, 1)
    models = [trained(x, labels, features) for x in (grey, colour, first)]
    assert [len(models[0].predict(grey[:count])) for count in (1, 2, 3, 4)] == [1, 2, 3, 4]
    assert len(models[2].predict(first[0])) == len(models[0].predict(grey[0])) == 1
    for model, array in ((models[1], grey[:3]), (models[1], first[0]), (models[0], grey[[0] * 3])):
        with pytest.raises(LookalikeError, match="one image or three"):
            model.predict(array)
    for model in models:
        for rows in (grey.reshape(24, -1), colour.reshape(24, -1)[:2], grey[0].ravel()):
            with pytest.raises(LookalikeError, match="flattened"):
                model.predict(rows)


@pytest.mark.parametrize(
    ("name", "alpha"),
    [("12 bits", 4095), ("12 bits", 65535), ("floats to 255", 1), ("0 to 1", 255)],
)
def test_opacity_has_a_range_of_its_own(name, alpha):
    colour = RANGES[name](scenes(1, 0)[0])
    opaque = np.concatenate([colour, np.full_like(colour[..., :1], alpha)], axis=3)
    assert (pixels_of(load_dataset(opaque, [0])) == pixels_of(load_dataset(colour, [0]))).all()


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("orientation", STORED)
def test_planar_16_bit_tiff(tmp_path, orientation, compression):
    pixels = noise(0, (20, 30, 3))
    planes = np.moveaxis(STORED[orientation](pixels) * np.uint16(257), 2, 0)
    tags = [(274, "H", 1, orientation)]
    data = tiff(
        planes, photometric="rgb", planarconfig="separate", compression=compression, extratags=tags
    )
    assert (lk.read_image(write(tmp_path / "a.tif", data)) == pixels).all()


def test_files_that_are_not_one_picture_name_the_true_cause(tmp_path):
    bands = np.uint16(noise(0, (20, 20, 13)))
    files = {
        "pages.tif": tiff(noise(0, (5, 20, 20)), photometric="minisblack"),
        "bands.tif": tiff(bands, photometric="minisblack", planarconfig="contig"),
        "a.NEF": tiff(noise(0)),
        "renamed.tif": tiff(noise(0), extratags=[(50706, "B", 4, (1, 4, 0, 0))]),
    }
    errors = load_inputs([write(tmp_path / name, data) for name, data in files.items()]).errors
    for position, cause in enumerate(["several pages", "13 bands", "camera RAW", "camera RAW"]):
        assert cause in errors[position]


def test_a_tiff_with_a_thumbnail_is_one_picture(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(noise(0))
        file.write(noise(0)[::2, ::2], subfiletype=1)
    assert (lk.read_image(tmp_path / "a.tif") == noise(0)).all()


def test_heic_under_the_general_brand(tmp_path):
    pillow_heif, pixels = pytest.importorskip("pillow_heif"), smooth(0, 96, 128)
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(stream := io.BytesIO(), quality=90)
    data = stream.getvalue()
    avif = encoded(pixels, "AVIF")
    for content in (data[:8] + b"mif1" + data[12:], avif[:8] + b"mif1" + avif[12:]):
        assert (
            np.abs(lk.read_image(write(tmp_path / "a.heic", content)) - np.int16(pixels)).mean() < 4
        )


def test_vectors_made_under_other_settings_are_refused(tmp_path, hub_model):
    hub_model("facebook/dinov2-small")
    values, labels = scenes(12, 0)
    settings = {
        "own": {},
        "larger": {"size": 42},
        "cropped": {"crop": True},
        "exact": {"float32": True},
    }
    for name, options in settings.items():
        lk.embed((np.uint8(values), labels), tmp_path / f"{name}.npz", **{"size": 28} | options)
    own, *others = (tmp_path / f"{name}.npz" for name in settings)
    model = lk.load(lk.train(own, classifier="ridge", output=tmp_path / "run").folder)
    assert len(model.predict(own)) == 12
    for other in others:
        for use in (model.predict, lambda path: lk.train(own, test=path, save=False)):
            with pytest.raises(LookalikeError, match="same settings"):
                use(other)
