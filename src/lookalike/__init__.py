"""Labelled images in, a tuned and honestly tested classifier out.

Names are imported on first use, so that `import lookalike` loads no heavy library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lookalike.api.datasets import embed as embed
    from lookalike.api.datasets import inspect as inspect
    from lookalike.api.growing import add as add
    from lookalike.api.models import compare as compare
    from lookalike.api.models import evaluate as evaluate
    from lookalike.api.models import export_onnx as export_onnx
    from lookalike.api.models import load as load
    from lookalike.api.models import save as save
    from lookalike.api.models import stress as stress
    from lookalike.api.training import train as train
    from lookalike.classifiers.losses import hinge_loss as hinge_loss
    from lookalike.classifiers.losses import softmax_loss as softmax_loss
    from lookalike.data import Dataset as Dataset
    from lookalike.data import load_dataset as load_dataset
    from lookalike.data import read_image as read_image
    from lookalike.errors import LookalikeError as LookalikeError
    from lookalike.errors import LookalikeWarning as LookalikeWarning
    from lookalike.estimators.embedder import Embedder as Embedder
    from lookalike.estimators.knn import KNNClassifier as KNNClassifier
    from lookalike.estimators.linear import LinearClassifier as LinearClassifier
    from lookalike.labelling.labeller import Labeller as Labeller
    from lookalike.model import Model as Model
    from lookalike.neighbors import NeighborIndex as NeighborIndex
    from lookalike.result import Result as Result

__version__ = "0.5.0"

_HOMES = {
    "Dataset": "data",
    "Embedder": "estimators.embedder",
    "KNNClassifier": "estimators.knn",
    "Labeller": "labelling.labeller",
    "LinearClassifier": "estimators.linear",
    "LookalikeError": "errors",
    "LookalikeWarning": "errors",
    "Model": "model",
    "NeighborIndex": "neighbors",
    "Result": "result",
    "add": "api.growing",
    "compare": "api.models",
    "embed": "api.datasets",
    "evaluate": "api.models",
    "export_onnx": "api.models",
    "hinge_loss": "classifiers.losses",
    "inspect": "api.datasets",
    "load": "api.models",
    "load_dataset": "data",
    "read_image": "data",
    "save": "api.models",
    "softmax_loss": "classifiers.losses",
    "stress": "api.models",
    "train": "api.training",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lookalike' has no attribute {name!r}")
    return getattr(import_module(f"lookalike.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
