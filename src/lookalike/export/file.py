"""Join the resize, the features and the classifier, and write the file."""

import json
from collections.abc import Sequence
from pathlib import Path

import onnx

from lookalike.disk import write_whole
from lookalike.errors import LookalikeError
from lookalike.export.classifier import probabilities
from lookalike.export.hog import hog
from lookalike.export.resize import framed, pixels
from lookalike.features import Features
from lookalike.features.backbone import Backbone
from lookalike.features.graph import BYTE, DOUBLE, FLOAT, OPSET, Graph
from lookalike.features.hog import Hog
from lookalike.features.networks.base import MOST_BYTES
from lookalike.features.pixels import Pixels
from lookalike.features.standardised import Standardised
from lookalike.model import Model
from lookalike.selection.candidates import Candidate


def export_onnx(model: Model, path: Path, candidates: Sequence[Candidate] = ()) -> None:
    """Write the file. If that can't be done, the error names the best `candidates` that can."""
    g = Graph("model")
    image = g("Cast", g.input("image", BYTE, ("height", "width", 3)), to=FLOAT)
    features = model.features
    vector = g("Concat", *(_vector(g, image, part) for part in features.parts), axis=1)
    if model.classifier.votes:
        rows = model.rows.vectors
        if g.model.ByteSize() + rows.nbytes + 16 * len(rows) > MOST_BYTES:
            linear = [c for c in candidates if not c.kind.votes]
            reason = f"These {len(rows):,} neighbours don't fit the 2 GB of an ONNX file"
            raise _refusal(reason, linear, features.name)
    output = probabilities(g, vector, model)
    exported = g.finish("probabilities", output, (len(model.classes),), DOUBLE)
    metadata = {
        "classes": json.dumps([str(label) for label in model.classes], ensure_ascii=False),
        "features": features.describe(),
        "classifier": json.dumps({"kind": model.classifier.name, **model.params}),
    }
    if (scale := model.spec.scale).deep:
        metadata["white"] = str(scale.black or scale.white)
    onnx.helper.set_model_props(exported, metadata)
    write_whole(path, exported.SerializeToString())


def _vector(g: Graph, image: str, features: Features) -> str:
    """(1, length)."""
    raw = features.raw
    if isinstance(raw, Pixels):
        vector = pixels(g, image, raw)
    elif isinstance(raw, Backbone):
        frame = g("Cast", g("Unsqueeze", framed(g, image, raw.framing), [0]), to=BYTE)
        vector = g.include(_encoder(raw), frame)
    elif isinstance(raw, Hog):
        vector = hog(g, image, raw)
    else:
        raise LookalikeError(
            "A model trained on ready-made vectors has no way from an image to its vector, so it "
            "can't be exported: train on the images, with --features dinov2-small or FILE.onnx."
        )
    vector = g("Reshape", vector, [1, -1])
    if not isinstance(features, Standardised):
        return vector
    fitted = features.standardiser
    vector = g("Mul", g("Sub", vector, fitted.mean), fitted.scale)
    return vector if fitted.axes is None else g("MatMul", vector, fitted.axes.T)


def _encoder(features: Backbone) -> onnx.ModelProto:
    """The backbone's graph, in an operator set that the rest of the file can share."""
    encoder = features.network.exported()
    if all(opset.version >= OPSET for opset in encoder.opset_import if not opset.domain):
        return encoder
    try:
        return onnx.version_converter.convert_version(encoder, OPSET)
    except RuntimeError as error:
        raise LookalikeError(
            f"The operators of {features.name} are too old to export: "
            f"save that encoder with opset {OPSET} or later, and train again."
        ) from error


def _refusal(reason: str, exportable: list[Candidate], usual_features: str) -> LookalikeError:
    if not exportable:
        return LookalikeError(
            f"{reason}: train again with --features {usual_features} --classifier softmax."
        )
    best = max(exportable, key=lambda candidate: candidate.validation_accuracy or 0)
    score = (
        f", which validated at {best.validation_accuracy:.1%}" if best.validation_accuracy else ""
    )
    return LookalikeError(
        f"{reason}: train again with --features {best.features} --classifier {best.classifier}, "
        f"the best that can be exported{score}."
    )
