"""How every Numba kernel is compiled: lazily, without the GIL, and once per machine."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.codegen import get_host_cpu_features
from numba.core.runtime import rtsys
from numba.extending import register_jitable

from lookalike.compute.builds import source_key

# Without Numba's reference counts, which threads would contend for, a kernel can't allocate. Each
# wrapper that is left out shortens the first run's compilation.
_BARE = {"_nrt": False, "no_cfunc_wrapper": True}

callee = partial(register_jitable, **_BARE)  # a function for kernels to call
subroutine = callee(error_model="numpy", forceinline=True)
carray = numba.carray  # (pointer, shape) to an array, inside an `exported` function


def kernel(
    function: Callable[..., Any] | None = None, /, allocates: bool = False, **options: Any
) -> Any:
    """`numba.njit` for a serial kernel that runs on the threads of `Workers`."""
    if function is None:
        return partial(kernel, allocates=allocates, **options)
    # Numba's cache looks only at the kernel's own file, but the name is part of its key.
    function.__qualname__ += f"_{source_key(function.__module__)}"
    options |= _BARE | {"_nrt": allocates}
    compiled = numba.njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):  # no folder is writable
        compiled._cache = _Cache(function)
    return compiled


class _Cache(FunctionCache):
    """Numba's own, but a damaged file is compiled again, and a full disk only loses the copy."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # Numba would wake its whole compiler, which takes 0.3 s
        try:
            return self._load_overload(signature, context)
        except Exception:  # a damaged pickle raises every kind
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):
            super().save_overload(*arguments)


def exported(function: Callable[..., None]) -> Any:
    """Compile a C function for `native`. Its annotations are Floats, Ints, Bytes or int."""
    types = numba.types
    pointees = {"Floats": types.float32, "Ints": types.int32, "Bytes": types.uint8}
    parameters = [
        types.CPointer(pointees[kind]) if kind in pointees else types.int64
        for name, kind in function.__annotations__.items()
        if name != "return"
    ]
    return numba.cfunc(types.void(*parameters), fastmath=True, error_model="numpy")(function)


@cache
def cpu_has(*features: str) -> bool:
    """Whether Numba may emit these LLVM features. An instruction that the CPU lacks aborts."""
    enabled = numba.config.CPU_FEATURES
    if enabled is None:
        enabled = get_host_cpu_features()
    return {f"+{feature}" for feature in features} <= set(enabled.split(","))
