"""Any image model that transformers knows. PyTorch exports it once; after that it isn't needed."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from lookalike.compute.builds import built_once
from lookalike.errors import LookalikeError, import_extra
from lookalike.features.base import State
from lookalike.features.framing import Framing
from lookalike.features.networks.base import Network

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


def choose_hub_model(repository: str, size: int | None, crop: bool) -> tuple[HubModel, Framing]:
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        raise LookalikeError(
            f"hf:{repository} names no model: write hf:OWNER/MODEL, as in hf:microsoft/resnet-50."
        )
    revision = _revision(repository)

    def study() -> bytes:
        source = _exporter(f"hf:{repository}").HubCheckpoint(repository, revision)
        framing = source.framing(size, crop)
        return json.dumps([source.length(framing), vars(framing)]).encode()

    length, settings = json.loads(built_once((repository, revision, size, crop), ".json", study))
    framing = Framing(**settings)
    network = HubModel(repository, revision, length, framing.height, framing.width)
    network.serialised()
    return network, framing


def _revision(repository: str) -> str:
    """The revision that is already on this machine, or else the newest."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        path = try_to_load_from_cache(repository, "config.json")
        if not isinstance(path, str):
            path = hf_hub_download(repository, "config.json")
    except Exception as error:  # the hub's, its HTTP client's or the disk's
        raise LookalikeError(
            f"Can't download {repository} from Hugging Face ({type(error).__name__}): check its "
            "name and the connection, or train without it, with --features pixels,hog."
        ) from error
    return Path(path).parent.name


def _exporter(name: str) -> ModuleType:
    return import_extra("lookalike.features.networks.torch_export", "torch", f"--features {name}")
