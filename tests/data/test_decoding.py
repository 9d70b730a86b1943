import io
import struct
import sys
import zlib

import numpy as np
import png
import pytest
from PIL import Image, ImageFile

from lookalike.data import load_inputs, read_image
from lookalike.data.images import decode
from lookalike.data.images.small_files import decode_small_jpeg, decode_small_pngs
from lookalike.errors import LookalikeError
from tests.data.files import encoded, noise, smooth, write

# What a camera stores for each EXIF orientation, given the upright picture.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def read_bytes(tmp_path, data, name="image.png"):
    return read_image(write(tmp_path / name, data))


def difference(a, b):
    return np.abs(np.asarray(a, int) - np.asarray(b, int))


def png_16(values):
    stream = io.BytesIO()
    height, width, channels = values.shape
    writer = png.Writer(
        width, height, greyscale=channels < 3, alpha=channels in (2, 4), bitdepth=16
    )
    writer.write(stream, values.reshape(height, -1).tolist())
    return stream.getvalue()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_out_upright(tmp_path, format, orientation):
    upright = smooth(0, 40, 60)
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = write(tmp_path / "a.img", encoded(STORED[orientation](upright), format, exif=exif))
    assert difference(read_image(path), upright).mean() < 8
    for source in (path, Image.open(path)):
        images = load_inputs(source).strict()
        assert difference(images.read(0), upright).mean() < 8


def test_a_large_turned_jpeg_has_its_upright_size(tmp_path):
    upright = smooth(0, 1200, 1600)
    exif = Image.Exif()
    exif[0x0112] = 6
    images = load_inputs(write(tmp_path / "a.jpg", encoded(STORED[6](upright), "JPEG", exif=exif)))
    assert images.samples.sizes.tolist() == [[1200, 1600]]
    assert images.samples.read(0, at_least=224).size == (400, 300)
    assert images.samples.read(0, at_least=301).size == (800, 600)
    assert difference(images.samples.read(0), upright).mean() < 2


def test_real_photos_under_each_orientation(real_data):
    photos = [read_image(path) for path in sorted(real_data("exif-orientation").glob("*.jpg"))]
    assert len(photos) == 9
    assert max(difference(photo, photos[1]).mean() for photo in photos) < 4


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense here", b"Exif\0\0II*\0\xff\xff\xff\x7f"])
def test_broken_exif_is_read_as_stored(tmp_path, format, exif):
    pixels = smooth(1, 30, 40)
    assert difference(read_bytes(tmp_path, encoded(pixels, format, exif=exif)), pixels).mean() < 8


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_16_bit_grey_is_scaled(tmp_path, format):
    data = encoded(np.uint16([[0, 256, 32768, 65535]]), format)
    assert read_bytes(tmp_path, data)[0, :, 0].tolist() == [0, 1, 128, 255]


@pytest.mark.parametrize("channels", [1, 3])
def test_12_bit_data_shares_one_scale(tmp_path, channels):
    dim = np.tile(np.uint16([[[0], [500], [1000]]]), channels)
    paths = [write(tmp_path / f"{n}.png", png_16(dim * n)) for n in (1, 4)]
    images = load_inputs(paths).strict()
    assert images.scale.white == 4095
    assert [np.asarray(images.read(i))[0, :, 0].tolist() for i in (0, 1)] == [
        [0, 31, 62],
        [0, 125, 249],
    ]
    alone = load_inputs(paths[0], expect=images.spec).strict()
    assert alone.hashes[0] == images.hashes[0]


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"compression": "zlib"}])
def test_12_bit_colour_tiff_keeps_its_levels(tmp_path, options):
    import tifffile

    values = np.random.default_rng(0).integers(0, 4096, (70, 80, 3), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb", **options)
    assert (read_image(tmp_path / "a.tif") == np.rint(values * (255 / 4095))).all()


@pytest.mark.parametrize(
    ("values", "white", "expected"),
    [
        ([0, 0.2, 0.8], 1, [0, 51, 204]),
        ([0, 0.001, 0.005], 0.005, [0, 51, 255]),
        ([0, 1000.5, 5002.5], 5002.5, [0, 51, 255]),
        ([-2, 1.2, 2], -2, [0, 204, 255]),
        ([0, 17, 30], 255, [0, 17, 30]),
    ],
)
def test_float_tiff_keeps_its_contrast(tmp_path, values, white, expected):
    path = write(tmp_path / "a.tif", encoded(np.float32([values]), "TIFF"))
    images = load_inputs(path).strict()
    assert (images.scale.black or images.scale.white) == pytest.approx(white)
    assert np.asarray(images.read(0))[0, :, 0].tolist() == expected


def test_values_on_another_scale_than_the_models_are_refused():
    pixels = noise(0).astype(np.float32)
    unit = load_inputs(pixels / 255).samples.spec
    with pytest.raises(LookalikeError, match="run from 0 to 1"):
        load_inputs(pixels, expect=unit)
    assert "run from 0 to 1" in load_inputs([pixels], expect=unit).errors[0]
    with pytest.raises(LookalikeError, match="their range"):
        load_inputs([pixels / 255, np.uint16(pixels) * 257]).strict()


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_is_composited_on_white(tmp_path, mode):
    shape = np.eye(8, dtype=np.uint8)
    if mode == "P":
        image = Image.frombytes("P", (8, 8), shape.tobytes())
        image.putpalette([0, 0, 0, 0, 0, 0])
        image.info["transparency"] = 0
    else:
        image = Image.fromarray(np.dstack([0 * shape] * (len(mode) - 1) + [255 * shape]))
    path = write(tmp_path / "a.png", encoded(image))
    for pixels in (read_image(path), *map(load_inputs([path, image]).samples.read, (0, 1))):
        assert (np.asarray(pixels) == 255 * (1 - shape)[..., None]).all()


def test_cmyk_grey_sizes_and_animations_mix(tmp_path):
    colour, grey = smooth(0, 90, 70), noise(1, (9, 5))
    frames = [Image.new("RGB", (20, 20), name) for name in ("red", "blue")]
    files = [
        encoded(grey),
        encoded(Image.fromarray(colour).convert("CMYK"), "JPEG", quality=95),
        encoded(frames[0], "GIF", save_all=True, append_images=frames[1:]),
    ]
    images = load_inputs([write(tmp_path / f"{i}.img", f) for i, f in enumerate(files)]).strict()
    assert images.sizes.tolist() == [[9, 5], [90, 70], [20, 20]]
    assert not difference(images.read(0), grey[..., None]).any()
    assert difference(images.read(1), colour).mean() < 3
    assert images.read(2).getpixel((3, 3)) == (255, 0, 0)
    assert images.take([0]).grey and not images.grey


def test_every_usual_extension_is_read(tmp_path):
    formats = {"a.JPG": "JPEG", "b.jfif": "JPEG", "c.tif": "TIFF", "d.webp": "WEBP"}
    formats |= {"e.avif": "AVIF", "f.bmp": "BMP", "g.jpg": "WEBP", "no extension": "JPEG"}
    pixels = smooth(0, 48, 48)
    for name, format in formats.items():
        write(tmp_path / name, encoded(pixels, format))
    images = load_inputs(tmp_path).strict()
    assert len(images) == len(formats)
    assert max(difference(images.read(i), pixels).mean() for i in range(len(images))) < 8


def test_heic_needs_its_extra(tmp_path, monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    pixels = smooth(0, 96, 128)
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(tmp_path / "a.heic", quality=90)
    assert difference(read_image(tmp_path / "a.heic"), pixels).mean() < 4
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    decode._heif_opener.cache_clear()
    with pytest.raises(LookalikeError, match=r'pip install "\.\[heic\]"'):
        read_image(tmp_path / "a.heic")


@pytest.mark.parametrize("tolerant_pillow", [False, True])
def test_damaged_files_are_named_and_never_half_read(tmp_path, monkeypatch, tolerant_pillow):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", tolerant_pillow)
    jpeg, small_png = encoded(noise(0, (600, 600, 3)), "JPEG"), encoded(noise(0))
    half = len(jpeg) // 2
    files = [jpeg[:half], jpeg[:half] + bytes(half), small_png[:-40], b"", b"<html>", jpeg]
    paths = [write(tmp_path / f"{i}.jpg", data) for i, data in enumerate(files)]
    inputs = load_inputs([*paths, tmp_path / "missing.jpg"])
    assert inputs.errors == {
        0: "truncated",
        1: "truncated",
        2: "truncated",
        3: "empty file",
        4: "not in an image format that lookalike reads",
        6: "no such file",
    }
    assert len(inputs.samples) == 1
    with pytest.raises(LookalikeError, match=r"0\.jpg \(truncated\)"):
        inputs.strict()


def test_the_limit_on_pixels_is_above_cameras_and_checked_from_the_header(tmp_path):
    header = b"IHDR" + struct.pack(">II5B", 20_000, 20_000, 8, 2, 0, 0, 0)
    data = encoded(noise(0))
    data = data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    with pytest.raises(LookalikeError, match="20000 x 20000 is past the limit of 250,000,000"):
        read_bytes(tmp_path, data)
    phone = write(tmp_path / "a.jpg", encoded(Image.new("L", (16_320, 12_240), 90), "JPEG"))
    assert load_inputs(phone).strict().sizes.tolist() == [[12_240, 16_320]]


def independent_png(path):
    """RGB on white in 0..255, as floats, from pypng's raw samples."""
    width, height, rows, info = png.Reader(filename=str(path)).read()
    samples = np.array([list(row) for row in rows]).reshape(height, width, -1)
    top = 2 ** info["bitdepth"] - 1
    if info["planes"] == 1 and not info["greyscale"]:
        palette = np.array([(*entry, 255)[:4] for entry in info["palette"]]) / 255
        values = palette[samples[..., 0]]
    elif info["alpha"]:
        values = samples / top
    else:
        values = np.dstack([samples / top, (samples != info.get("transparent", -1)).any(axis=2)])
    colour, alpha = values[..., :-1], values[..., -1:]
    return 255 * (colour * alpha + 1 - alpha)


def test_pngsuite_matches_an_independent_decoder(real_data):
    paths = sorted(real_data("pngsuite").glob("*.png"))
    images = load_inputs(paths).strict()
    assert len(images) == 161
    for row, path in enumerate(paths):
        expected = independent_png(path)
        for pixels in (read_image(path), images.read(row)):
            assert np.abs(np.asarray(pixels) - expected).max() < 1.25, path.name


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_small_pngs_decode_together_as_pillow_decodes_each(channels):
    stack = np.array([np.dstack([smooth(i, 9, 7), noise(i, (9, 7))]) for i in range(20)])
    stack = stack[..., :channels]
    files = {i: encoded(pixels.squeeze()) for i, pixels in enumerate(stack)}
    files[3] = files[3][:60] + b"?" + files[3][61:]
    ((keys, decoded),) = decode_small_pngs(files, 64)
    assert keys == [i for i in range(20) if i != 3]
    assert (decoded == stack[keys]).all()


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"optimize": True, "subsampling": 0}]
)
def test_small_jpegs_decode_as_pillow_decodes_them(mode, options):
    picture = Image.fromarray(smooth(0, 37, 50)).convert(mode)
    data = encoded(picture, "JPEG", **options)
    assert np.array_equal(decode_small_jpeg(data, 64).squeeze(), Image.open(io.BytesIO(data)))
    assert decode_small_jpeg(data, 49) is None
    assert decode_small_jpeg(encoded(picture, "JPEG", exif=b"Exif\0\0II"), 64) is None
