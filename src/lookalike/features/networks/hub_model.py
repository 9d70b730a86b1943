"""Any image model that transformers knows. PyTorch exports it once; after that it isn't needed."""

import json
import re
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING

from lookalike.compute.builds import built_once
from lookalike.errors import LookalikeError, import_extra
from lookalike.features.base import State
from lookalike.features.framing import Framing
from lookalike.features.hub import hub_file
from lookalike.features.networks.base import RECIPE_VERSION, Network
from lookalike.features.vit.pooling import SUFFIX

if TYPE_CHECKING:
    import onnx

    from lookalike.features.networks.torch_export import HubCheckpoint
    from lookalike.features.vit.runtimes.pytorch import Forward


@dataclass(frozen=True)
class HubModel(Network):
    repository: str
    revision: str
    length: int
    height: int
    width: int

    runs_in_pytorch = True

    @property
    def name(self) -> str:
        return f"hf:{self.repository}"

    def source(self) -> "HubCheckpoint":
        return _exporter(self.name).HubCheckpoint(self.repository, self.revision)

    def graph(self) -> "onnx.ModelProto":
        return self.source().graph(self.height, self.width)

    def forward(self, device: str) -> "Forward":
        return self.source().forward(device)

    def state(self) -> State:
        return {"kind": "hf", **vars(self)}, {}


@dataclass(frozen=True)
class HubLayers(HubModel):
    plain_length: int

    @property
    def name(self) -> str:
        return super().name + SUFFIX

    @property
    def strength(self) -> int:
        return 3

    @property
    def plain(self) -> HubModel:
        return HubModel(self.repository, self.revision, self.plain_length, self.height, self.width)

    def source(self) -> "HubCheckpoint":
        return _exporter(self.name).HubCheckpoint(self.repository, self.revision, layers=True)

    def state(self) -> State:
        return {"kind": "hf+layers", **vars(self)}, {}


def choose_hub_model(name: str, size: int | None, crop: bool) -> tuple[HubModel, Framing]:
    repository = name.removesuffix(SUFFIX)
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        raise LookalikeError(
            f"hf:{repository} names no model: write hf:OWNER/MODEL, as in hf:microsoft/resnet-50."
        )
    revision = hub_file(repository, "config.json").parent.name  # this machine's, or else the newest

    def study(layers: bool) -> tuple[int, Framing]:
        def build() -> bytes:
            source = _exporter(f"hf:{name}").HubCheckpoint(repository, revision, layers)
            framing = source.framing(size, crop)
            return json.dumps([source.length(framing), vars(framing)]).encode()

        key = RECIPE_VERSION, (name if layers else repository, revision, size, crop)
        length, settings = json.loads(built_once(key, ".json", build))
        return length, Framing(**settings)

    length, framing = study(layers=False)
    network = HubModel(repository, revision, length, framing.height, framing.width)
    if name != repository:
        whole = study(layers=True)[0]
        network = HubLayers(repository, revision, whole, framing.height, framing.width, length)
    network.serialised()
    return network, framing


def _exporter(name: str) -> ModuleType:
    return import_extra("lookalike.features.networks.torch_export", "torch", f"--features {name}")
