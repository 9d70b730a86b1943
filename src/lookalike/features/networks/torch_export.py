"""A transformers model and its image processor, as a `Framing` and an ONNX graph."""

import inspect
import logging
import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from PIL import Image

from lookalike.arrays import Array
from lookalike.errors import LookalikeError
from lookalike.features.framing import Framing
from lookalike.features.graph import BYTE, FLOAT, OPSET, Graph
from lookalike.features.vit.pooling import pool, regions, tapped_blocks
from lookalike.features.vit.runtimes.pytorch import Forward

_exporting = threading.Lock()  # the exporter, like the logging settings, is global


class HubCheckpoint:
    def __init__(self, repository: str, revision: str, layers: bool = False) -> None:
        self.repository = repository
        with self._explaining("load"):
            options = {"revision": revision, "trust_remote_code": False}
            self.processor = transformers.AutoImageProcessor.from_pretrained(repository, **options)
            model, report = transformers.AutoModel.from_pretrained(
                repository, dtype=torch.float32, output_loading_info=True, **options
            )
        # A classifier's checkpoint may lack the pooler, which transformers then fills at random.
        missing = [key for key in report["missing_keys"] if "mask_token" not in key]
        if untrained := [key for key in missing if "pooler" not in key]:
            raise LookalikeError(
                f"hf:{repository} has no weights for {untrained[0]}: choose another model."
            )
        self.encoder = Pooled(model, not missing, layers).eval()

    def framing(self, size: int | None, crop: bool) -> Framing:
        """The processor's resize and crop, checked against the processor on a picture."""
        with self._explaining("follow the preprocessing of"):
            wide = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8))
            wide = wide.resize((600, 400), Image.Resampling.BICUBIC)
            expected = self._process(wide)
            height, width = self._process(wide.resize((400, 400))).shape[:2]
            framing = Framing(height, width, int(self.processor.resample))
            # A processor whose output follows the picture's shape gets whole frames, squashed.
            if expected.shape[:2] == (height, width):
                framing = self._matching(framing, wide, expected)
        if size:
            framing = replace(framing, height=size, width=size)
        return replace(framing, keep_aspect=crop or framing.keep_aspect)

    def length(self, framing: Framing) -> int:
        with self._explaining("run"), torch.no_grad():
            return self.encoder(torch.zeros(1, 3, framing.height, framing.width)).shape[1]

    def graph(self, height: int, width: int) -> onnx.ModelProto:
        with self._explaining("export"):
            example = (torch.zeros(1, 3, height, width),)
            program = torch.onnx.export(self.encoder, example, opset_version=OPSET, verbose=False)
            matrix, offset = self.colour_map()
            g = Graph("hub")
            x = g("Cast", g.input("image", BYTE, (1, height, width, 3)), to=FLOAT)
            x = g("Transpose", g("Add", g("MatMul", x, matrix), offset), perm=(0, 3, 1, 2))
            return g.finish("vector", g.include(program.model_proto, x), (1, "length"))

    def forward(self, device: str) -> Forward:
        """In float32, since nothing says that an unknown model's values fit in float16."""
        matrix, offset = (torch.tensor(x, device=device) for x in self.colour_map())
        model = self.encoder.to(device)
        return lambda x: model((x.float() @ matrix + offset).permute(0, 3, 1, 2).contiguous())

    def _matching(self, squash: Framing, picture: Image.Image, expected: Array) -> Framing:
        """Processors spell their margin in many ways. The right one reproduces their output."""
        size, side = dict(self.processor.size), squash.height
        outer = {side, size.get("shortest_edge") or size.get("height") or side}
        outer.add(int(side / (getattr(self.processor, "crop_pct", None) or 1)))
        matrix, offset = self.colour_map()
        for edge in sorted(edge for edge in outer if edge >= side):
            for keep_aspect in (False, True):
                framing = replace(squash, margin=edge / side, keep_aspect=keep_aspect)
                error = np.abs(framing.frame(picture) @ matrix + offset - expected).mean()
                if error < np.abs(matrix).max():  # one level of a byte
                    return framing
        raise ValueError("it is not a resize and a centre crop")

    def colour_map(self) -> tuple[Array, Array]:
        """The processor's rescaling, normalising and channel order, as `rgb @ matrix + offset`."""
        colours = [(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255)]
        outputs = [self._process(Image.new("RGB", (64, 64), colour)) for colour in colours]
        black, *primaries = (x[x.shape[0] // 2, x.shape[1] // 2] for x in outputs)
        return (np.stack(primaries) - black) / np.float32(255), black

    def _process(self, picture: Image.Image) -> Array:
        return self.processor(picture, return_tensors="pt").pixel_values[0].permute(1, 2, 0).numpy()

    @contextmanager
    def _explaining(self, action: str) -> Iterator[None]:
        """Turn the libraries' many errors into one sentence."""
        try:
            with _quietly():
                yield
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise LookalikeError(
                f"Can't {action} hf:{self.repository} ({reason}): choose another image model, "
                "or export this one yourself and give --features FILE.onnx."
            ) from error


class Pooled(torch.nn.Module):
    """One vector an image: the model's pooled output, else its class token, else its mean."""

    def __init__(self, model: Any, use_pooler: bool, layers: bool) -> None:
        super().__init__()
        self.model, self.use_pooler, self.layers = model, use_pooler, layers
        self.has_class_token = any("cls_token" in name for name, _ in model.named_parameters())

    def forward(self, pixels: Any) -> Any:
        run = getattr(self.model, "get_image_features", self.model.forward)  # CLIP has two towers
        can_resize = "interpolate_pos_encoding" in inspect.signature(run).parameters
        options = {"interpolate_pos_encoding": can_resize, "output_hidden_states": self.layers}
        output = run(pixels, **{name: True for name, wanted in options.items() if wanted})
        parts = [self._plain(output)]
        for block in tapped_blocks(len(output.hidden_states) - 1) if self.layers else ():
            parts += self._pooled(output.hidden_states[block], pixels.shape[2] / pixels.shape[3])
        return torch.cat(parts, dim=1)

    def _pooled(self, hidden: Any, aspect: float) -> list[Any]:
        """Patches are the largest grid of the frame's shape; class and register tokens lead."""
        tokens = hidden.flatten(2).transpose(1, 2) if hidden.ndim == 4 else hidden
        count = tokens.shape[1] - self.has_class_token * (hidden.ndim == 3)
        rows = math.isqrt(int(count * aspect))
        rows, columns = hidden.shape[2:] if hidden.ndim == 4 else (rows, round(rows / aspect))
        weights = regions(rows, columns, tokens.shape[1] - rows * columns)
        tokens = torch.nn.functional.layer_norm(tokens, tokens.shape[-1:])
        return pool(tokens, torch.from_numpy(weights).to(tokens.device))

    def _plain(self, output: Any) -> Any:
        if self.use_pooler and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        hidden = output.last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        return hidden[:, 0] if self.has_class_token else hidden.mean(1)


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide load reports and the exporter's remarks: a user can do nothing about them."""
    with _exporting, warnings.catch_warnings(action="ignore"):
        level = logging.root.manager.disable
        logging.disable(logging.WARNING)
        try:
            yield
        finally:
            logging.disable(level)
