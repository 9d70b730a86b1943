"""Pillow's resizing as ONNX operators, on a float (height, width, 3) image of any size.

ONNX's own Resize rounds differently, which is enough to change a close vote among pixels.
"""

import numpy as np
from numpy import float32 as f32
from PIL.Image import Resampling

from lookalike.data.images.resize import LUMA, UNIT, resize_weights
from lookalike.data.images.survey import PREVIEW_SIDE
from lookalike.features.framing import Framing
from lookalike.features.graph import FLOAT, INTEGER, Graph, Operand
from lookalike.features.pixels import Pixels

REDUCING_GAP = 3  # as for previews; it also keeps the matrices small for a large photo
ZEROS = np.zeros(2, f32)


def framed(g: Graph, image: str, framing: Framing) -> str:
    """`Framing.frame`."""
    size, outer = _size(g, image), np.array(framing.outer, f32)
    inner = np.array([framing.height, framing.width], f32)
    resized: Operand = outer
    if framing.keep_aspect:
        matching = g("Div", g("Mul", outer[::-1], size), g("Gather", size, [1, 0]))
        resized = g("Max", outer, g("Floor", matching))
    step = g("Div", size, resized)
    corner = g("Mul", g("Floor", g("Div", g("Sub", resized, inner), f32(2))), step)
    return _resize(g, image, g.constant(inner), corner, step, Resampling(framing.resample))


def pixels(g: Graph, image: str, features: Pixels) -> str:
    """`Pixels.extract`: a preview of at most 64 x 64, then `data.resample`."""
    height, width, channels = features.image_shape
    if max(height, width) > PREVIEW_SIDE:
        image = framed(g, image, Framing(height, width, Resampling.BILINEAR))
    else:
        size = _size(g, image)
        preview = g("Min", size, f32(PREVIEW_SIDE))
        step = g("Div", size, preview)
        image = _resize(g, image, preview, g.constant(ZEROS), step, Resampling.BILINEAR)
        for axis, new in enumerate((height, width)):
            table = np.zeros((PREVIEW_SIDE + 1, new, PREVIEW_SIDE), f32)  # by the preview's side
            for old in range(1, PREVIEW_SIDE + 1):
                table[old, :, :old] = resize_weights(new, old) / UNIT
            side = g("Shape", image, start=axis, end=axis + 1)
            weights = g("Slice", g("Squeeze", g("Gather", table, side), [0]), [0], side, [1])
            image = _along(g, image, weights, axis)
        image = g("Round", image)
    return image if channels == 3 else g("Round", g("MatMul", image, LUMA[:, None]))


def _resize(g: Graph, image: str, size: str, corner: str, step: str, kind: Resampling) -> str:
    """`size` new pixels, each `step` old ones apart, starting at `corner`; all are (y, x)."""
    factor = g("Max", g("Floor", g("Div", step, f32(REDUCING_GAP))), f32(1))
    image = _reduce(g, image, factor)
    corner, step, old = g("Div", corner, factor), g("Div", step, factor), _size(g, image)
    for axis in (1, 0):
        n_old, n_new, start, stride = (
            g("Gather", x, np.int64(axis)) for x in (old, size, corner, step)
        )
        centres = g("Add", g("Mul", g("Range", f32(0.5), n_new, f32(1)), stride), start)
        offsets = g("Sub", g("Range", f32(0.5), n_old, f32(1)), g("Unsqueeze", centres, [1]))
        if kind != Resampling.NEAREST:
            offsets = g("Div", offsets, g("Max", stride, f32(1)))
        weights = _filter(g, offsets, kind)
        weights = g("Div", weights, g("ReduceSum", weights, [1]))
        image = g("Clip", _rounded(g, _along(g, image, weights, axis)), f32(0), f32(255))
    return image


def _reduce(g: Graph, image: str, factor: str) -> str:
    """`Image.reduce`: the mean of each box of `factor` pixels, those cut by an edge too."""
    size = _size(g, image)
    boxes = g("Ceil", g("Div", size, factor))
    missing = g("Cast", g("Sub", g("Mul", boxes, factor), size), to=INTEGER)
    sides = g("Gather", g("Cast", g("Concat", boxes, factor, axis=0), to=INTEGER), [0, 2, 1, 3])

    def sums(values: str) -> str:
        padded = g("Pad", values, g("Concat", [0, 0, 0], missing, [0], axis=0))
        rows = g(
            "ReduceSum", g("Reshape", padded, g("Concat", sides, [-1], axis=0)), [1], keepdims=0
        )
        return g("ReduceSum", rows, [2], keepdims=0)

    ones = g("Expand", f32(1), g("Concat", g("Shape", image, end=2), [1], axis=0))
    return _rounded(g, g("Div", sums(image), sums(ones)))


def _filter(g: Graph, x: str, kind: Resampling) -> str:
    def within(condition: str, value: str) -> str:
        return g("Where", condition, value, f32(0))

    def polynomial(*coefficients: float) -> str:
        value = g.constant(f32(coefficients[0]))
        for coefficient in coefficients[1:]:
            value = g("Add", g("Mul", value, distance), f32(coefficient))
        return value

    def sinc(angle: str) -> str:
        return g("Div", g("Sin", angle), angle)

    distance = g("Abs", x)
    angle = g("Mul", g("Max", distance, f32(1e-6)), f32(np.pi))
    match kind:
        case Resampling.BILINEAR:
            return g("Relu", polynomial(-1, 1))
        case Resampling.BICUBIC:
            tail = within(g("Less", distance, f32(2)), polynomial(-0.5, 2.5, -4, 2))
            return g("Where", g("Less", distance, f32(1)), polynomial(1.5, -2.5, 0, 1), tail)
        case Resampling.LANCZOS:
            lobes = g("Mul", sinc(angle), sinc(g("Div", angle, f32(3))))
            return within(g("Less", distance, f32(3)), lobes)
        case Resampling.HAMMING:
            window = g("Add", g("Mul", g("Cos", angle), f32(0.46)), f32(0.54))
            return within(g("Less", distance, f32(1)), g("Mul", sinc(angle), window))
    inside = g("And", g("Greater", x, f32(-0.5)), g("LessOrEqual", x, f32(0.5)))
    return g("Cast", inside, to=FLOAT)


def _along(g: Graph, image: str, weights: str, axis: int) -> str:
    """Apply (new, old) weights along one axis."""
    if axis == 0:
        return g("Einsum", weights, image, equation="ny,yxc->nxc")
    return g("Einsum", weights, image, equation="nx,yxc->ync")


def _size(g: Graph, image: str) -> str:
    return g("Cast", g("Shape", image, end=2), to=FLOAT)


def _rounded(g: Graph, values: str) -> str:
    return g("Floor", g("Add", values, f32(0.5)))
