"""The AVX2 kernels as cached machine code, which loads without Numba.

Importing Numba and waking its own cache takes longer than all the rest of a prediction.
"""

import ctypes
import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np

from lookalike.arrays import Array
from lookalike.features.network import built_once

ROWS, COLUMNS = 6, 16  # of a tile
BAND = 8 * ROWS  # rows that meet each panel of weights while it is in the first-level cache
AS_IS, NORMALISED, GELU = range(3)  # what `linear` does to its input first
ENTRIES = ("linear", "multiply", "attend")


@cache
def machine_code() -> bytes:
    """An object file, or nothing on a CPU that ONNX Runtime serves better."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    host = llvm.get_process_triple(), llvm.get_host_cpu_name(), _features()
    overrides = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    return built_once((host, overrides, sources), ".o", _compile)


class Kernels:
    """The functions of `kernels`, which run without the GIL for as long as this object lives."""

    def __init__(self) -> None:
        code = llvm.ObjectFileRef.from_data(machine_code())
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target())
        self.engine.add_object_file(code)
        self.engine.finalize_object()
        self.functions = {
            name: ctypes.CFUNCTYPE(None)(self.engine.get_function_address(name)) for name in ENTRIES
        }

    def bind(self, name: str, *arguments: Array | int) -> Callable[[], None]:
        """A call that is ready to make. A `data_as` pointer keeps its array alive."""
        words = [
            x.ctypes.data_as(ctypes.c_void_p) if isinstance(x, np.ndarray) else ctypes.c_int64(x)
            for x in arguments
        ]
        return partial(self.functions[name], *words)


def _compile() -> bytes:
    from lookalike.jit import cpu_has

    if not cpu_has("avx2", "fma") or cpu_has("avxvnni") or cpu_has("avx512vnni"):
        return b""
    from lookalike.features.dinov2 import kernels

    linked = llvm.parse_assembly("")
    for name in ENTRIES:
        function = getattr(kernels, name)
        linked.link_in(llvm.parse_assembly(function.inspect_llvm()))
        linked.get_function(function.native_name).name = name
    # With all else private, LLVM sees that nothing raises, and drops the calls into Python.
    for function in linked.functions:
        if not function.is_declaration and function.name not in ENTRIES:
            function.linkage = llvm.Linkage.internal
    passes = llvm.create_pass_builder(_target(), llvm.create_pipeline_tuning_options(2))
    passes.getModulePassManager().run(linked, passes)
    if any(f.is_declaration and not f.name.startswith("llvm.") for f in linked.functions):
        return b""  # this Numba left a call into its own runtime, which a later run would lack
    return _target().emit_object(linked)


def _features() -> str:
    return llvm.get_host_cpu_features().flatten()


def _target() -> llvm.TargetMachine:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(llvm.get_host_cpu_name(), _features(), opt=3, jit=True)
