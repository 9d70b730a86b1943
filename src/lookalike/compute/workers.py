"""The one place where tasks go to threads or to a Dask cluster."""

import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from numbers import Integral
from typing import Any, Self, TypeAlias, TypeVar

from threadpoolctl import ThreadpoolController

from lookalike.errors import LookalikeError, LookalikeWarning, check_choice, import_extra

Item = TypeVar("Item")
Output = TypeVar("Output")
Progress: TypeAlias = Callable[[str, int, int], None]  # (step, tasks done, tasks in all)

CONNECT_SECONDS = 8


@dataclass(frozen=True)
class Workers:
    """Where work runs. Tasks of about 100 ms keep progress moving and Ctrl-C prompt."""

    threads: int = 1
    device: str = "cpu"
    client: Any = None  # a dask.distributed.Client
    progress: Progress | None = None
    one_off: bool = False  # the job won't be repeated, so its small steps can't repay compiling

    @classmethod
    def create(
        cls,
        threads: int | None = None,
        device: str = "cpu",
        scheduler: Any = None,
        progress: Progress | None = None,
    ) -> Self:
        """Check the user's settings. `scheduler` is an address or a Dask client."""
        if threads is not None and (not isinstance(threads, Integral) or threads < 1):
            raise LookalikeError(f"The number of threads must be 1 or more, not {threads!r}.")
        check_choice("device", device, ("cpu", "cuda"))
        if device == "cuda":
            if scheduler is not None:
                raise LookalikeError(
                    "--device cuda uses this machine's GPU: leave out --scheduler."
                )
            check_gpu()
        client = _connect(scheduler) if isinstance(scheduler, str) else scheduler
        return cls(threads or available_cores(), device, client, progress)

    def quiet(self) -> Self:
        """The same workers, reporting no progress."""
        return replace(self, progress=None)

    def map(
        self, task: Callable[[Item], Output], items: Sequence[Item], step: str = ""
    ) -> Iterator[Output]:
        """Yield `task(item)` in order, from this machine's threads, with BLAS on one thread.

        Only a few tasks run ahead of the consumer. A task may call `map`: that runs inline.
        """
        if self.threads == 1 or len(items) == 1 or getattr(_this_thread, "in_pool", False):
            outputs: Iterable[Output] = map(task, items)
        else:
            pool = _pool(self.threads)
            outputs = _in_order(lambda item: pool.submit(task, item), items, 3 * self.threads, wait)
        with single_threaded_blas():
            yield from self._reporting(outputs, step, len(items))

    def run(self, task: Callable[[Item], object], items: Sequence[Item], step: str = "") -> None:
        """`map` for tasks that write their output in place."""
        deque(self.map(task, items, step), maxlen=0)

    def share(self, make: Callable[..., Any], *arguments: Any) -> Any:
        """`make(*arguments)`, built where `spread` runs its tasks, and to be passed to it.

        Dask sends the arguments once and keeps the recipe, so a killed worker loses nothing.
        """
        if self.client is None:
            return make(*arguments)
        import dask

        # Dask warns of large arguments and advises scattering them, but scattered data dies with
        # its worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return self.client.submit(make, *arguments, pure=False)

    def spread(
        self, task: Callable[..., Output], items: Sequence[tuple[Any, ...]], step: str = ""
    ) -> Iterator[Output]:
        """Yield `task(*item)` in order, from the cluster if there is one, else from threads."""
        if self.client is None:
            return self.map(lambda item: task(*item), items, step)
        ahead = 4 * max(2, sum(self.client.nthreads().values()))
        outputs: Iterator[Output] = _in_order(
            lambda item: self.client.submit(task, *item, pure=False), items, ahead, lambda _: None
        )
        return self._reporting(_surviving(outputs), step, len(items))

    def counting(self, items: Sequence[Item], step: str) -> Iterator[Item]:
        """The items, for a loop of the caller's own, with its progress reported."""
        return self._reporting(items, step, len(items))

    def _reporting(self, outputs: Iterable[Output], step: str, total: int) -> Iterator[Output]:
        report = self.progress if step else None
        if report:
            report(step, 0, total)
        for done, output in enumerate(outputs, 1):
            if report:
                report(step, done, total)
            yield output


def _in_order(
    submit: Callable[[Item], Any], items: Iterable[Item], ahead: int, settle: Callable[[Any], Any]
) -> Iterator[Any]:
    pending: deque[Any] = deque()
    try:
        for item in items:
            pending.append(submit(item))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        if running := [future for future in pending if not future.cancel()]:
            settle(running)


def _surviving(outputs: Iterator[Output]) -> Iterator[Output]:
    from distributed import KilledWorker

    try:
        yield from outputs
    except KilledWorker as error:
        raise OSError(
            "The cluster's workers died on one task again and again, most likely for want of "
            "memory: give them more, or leave out --scheduler."
        ) from error


def check_gpu() -> None:
    torch = import_extra("torch", "gpu", "--device cuda")
    if not torch.cuda.is_available() or torch.version.cuda is None:
        raise LookalikeError(
            f"PyTorch {torch.__version__} finds no NVIDIA GPU: use --device cpu, or check that "
            "nvidia-smi lists one and that PyTorch is a CUDA build."
        )
    if torch.cuda.get_device_capability() < (8, 0):
        raise LookalikeError(
            f"The {torch.cuda.get_device_name()} is too old for --device cuda, which needs "
            "compute capability 8.0 (Ampere) or later: use --device cpu."
        )
    import_extra("triton", "gpu", "--device cuda")


def _connect(address: str) -> Any:
    distributed = import_extra("distributed", "cluster", "--scheduler")
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise LookalikeError(
            f"No Dask scheduler answers at {address}: start one with `dask scheduler`, "
            "or leave out --scheduler."
        ) from error
    if not client.nthreads():
        message = f"The scheduler at {address} has no worker yet: start one with `dask worker`."
        warnings.warn(message, LookalikeWarning, stacklevel=1)
    return client


@cache
def available_cores() -> int:
    """Within a container's quota, too."""
    import joblib

    return joblib.cpu_count()


_this_thread = threading.local()


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "lookalike", setattr, (_this_thread, "in_pool", True))


@lru_cache(maxsize=1)
def _blas(scipy_is_loaded: bool) -> Any:  # SciPy brings a second BLAS, so look again after it
    return ThreadpoolController().select(user_api="blas")


@dataclass
class _BlasLimit:
    lock: threading.Lock = field(default_factory=threading.Lock)
    holders: int = 0
    limiters: dict[bool, Any] = field(default_factory=dict)  # by whether SciPy was loaded


_blas_limit = _BlasLimit()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread, so that sums don't depend on the machine and cores aren't shared.

    Its thread count is global: the first caller in lowers it, and the last out restores it.
    """
    limit = _blas_limit
    with limit.lock:
        if (has_scipy := "scipy.linalg" in sys.modules) not in limit.limiters:
            limit.limiters[has_scipy] = _blas(has_scipy).limit(limits=1)
        limit.holders += 1
    try:
        yield
    finally:
        with limit.lock:
            limit.holders -= 1
            while limit.limiters and not limit.holders:
                limit.limiters.popitem()[1].restore_original_limits()


def _forget_threads() -> None:
    global _blas_limit
    _blas_limit = _BlasLimit()
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):  # a forked child has none of its parent's threads
    os.register_at_fork(after_in_child=_forget_threads)
