"""How every Numba kernel is compiled: lazily, without the GIL, and once per machine."""

import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core.codegen import get_host_cpu_features


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`numba.njit` for a serial kernel that runs on the threads of `Workers`."""
    if function is None:
        return partial(kernel, **options)
    # Numba's cache looks only at the kernel's own file, and would serve stale code after an
    # intrinsic or a callee changed in the file beside it. The name is part of its key.
    function.__qualname__ += _fingerprint(Path(function.__code__.co_filename).parent)
    compile_ = partial(numba.njit, function, nogil=True, error_model="numpy", **options)
    try:
        return compile_(cache=True)
    except RuntimeError:  # no folder is writable
        return compile_()


@cache
def cpu_has(*features: str) -> bool:
    """Whether Numba may emit these LLVM features. An instruction that the CPU lacks aborts."""
    enabled = numba.config.CPU_FEATURES
    if enabled is None:
        enabled = get_host_cpu_features()
    return {f"+{feature}" for feature in features} <= set(enabled.split(","))


@cache
def _fingerprint(folder: Path) -> str:
    sources = (path.read_bytes() for path in sorted(folder.glob("*.py")))
    compiled = b"".join(text for text in sources if b"@kernel" in text or b"llvmlite" in text)
    return f"_{zlib.crc32(compiled):08x}"
