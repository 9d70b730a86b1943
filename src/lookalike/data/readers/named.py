"""The data sets that go by a name."""

# ruff: noqa: E501

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from lookalike.compute.workers import Progress
from lookalike.data.assemble import Part, from_parts
from lookalike.data.dataset import Dataset, Options
from lookalike.disk import cache_folder, replacing
from lookalike.errors import LookalikeError

TIMEOUT_SECONDS = 8
ATTEMPTS = 3


@dataclass(frozen=True)
class Download:
    base_url: str
    checksums: dict[str, str]  # SHA-256 by file name


DOWNLOADS = {
    "cifar10": Download(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-10-python.tar.gz": "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce"},
    ),
    "cifar100": Download(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-100-python.tar.gz": "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7"},
    ),
    "mnist": Download(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        {
            "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        },
    ),
    "fashion-mnist": Download(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        {
            "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        },
    ),
}  # fmt: skip
DATASET_NAMES = ("digits", *DOWNLOADS)


def dataset_named(text: str) -> str | None:
    """The name that `CIFAR-10` or `fashion_mnist` stands for."""
    spelling = text.lower().replace("-", "").replace("_", "")
    return next((name for name in DATASET_NAMES if name.replace("-", "") == spelling), None)


def read_digits(options: Options) -> Dataset:
    """scikit-learn's digits, from its data file: importing the package would take a second."""
    package = find_spec("sklearn")
    assert package and package.origin
    path = Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"
    table = np.loadtxt(path, np.uint8, delimiter=",")
    # Ink runs from 0 to 16. A whole factor keeps every distance in proportion, and every tie.
    part = Part("digits", table[:, :-1].reshape(-1, 8, 8) * np.uint8(15), table[:, -1])
    return from_parts([part], "scikit-learn's digits", options)


def fetch(name: str, progress: Progress | None) -> Path:
    """The data set's archive or folder in the cache, downloaded and checked if it is missing."""
    import pooch

    download, folder = DOWNLOADS[name], cache_folder(f"datasets/{name}")
    for file, checksum in download.checksums.items():
        path, url = folder / file, download.base_url + file
        if path.exists() and pooch.file_hash(str(path)) == checksum:
            continue
        downloader = pooch.HTTPDownloader(
            progressbar=_Bar(f"Downloading {file}", progress) if progress else False,
            chunk_size=2**16,
            timeout=TIMEOUT_SECONDS,
        )
        for attempts_left in reversed(range(ATTEMPTS)):
            try:
                with replacing(path) as partial:
                    downloader(url, str(partial), None)
                    if pooch.file_hash(str(partial)) != checksum:
                        raise OSError("wrong checksum")
                break
            except OSError as error:
                if not attempts_left:
                    cause = (
                        "its checksum is wrong"
                        if "checksum" in str(error)
                        else type(error).__name__
                    )
                    raise LookalikeError(
                        f"Can't download {url} ({cause}): get it another way and put it in {folder}."
                    ) from error
    return path if len(download.checksums) == 1 else folder


@dataclass
class _Bar:
    """The part of tqdm's interface that pooch calls, passed on to our own progress display."""

    step: str
    progress: Progress
    total: int = 0
    done: int = 0

    def update(self, count: int) -> None:
        self.done = min(self.done + count, self.total)
        self.progress(self.step, self.done, self.total)

    def reset(self) -> None:
        pass

    def close(self) -> None:
        pass
