"""Kernels as cached machine code, which loads without Numba.

Importing Numba and waking its own cache takes longer than all the rest of a prediction.
"""

import ctypes
import os
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module

import llvmlite.binding as llvm
import numpy as np

from lookalike.arrays import Array
from lookalike.compute.builds import built_once, source_key


@cache
def machine_code(module: str) -> bytes:
    """An object file of the C functions that `module.compile_entries()` gives, by their names.

    It is empty where that gives none, as on a CPU that they don't suit.
    """
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    host = llvm.get_process_triple(), llvm.get_host_cpu_name(), _features()
    overrides = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    try:
        return built_once(
            (module, source_key(module), host, overrides), ".o", lambda: _compile(module)
        )
    except _NotSelfContained:  # nothing is kept, so the next process tries again
        return b""


class _NotSelfContained(Exception):
    """Numba left a call into its own runtime, which a later run would lack."""


class Library:
    """A module's machine code, which runs without the GIL for as long as this object lives."""

    def __init__(self, module: str) -> None:
        code = llvm.ObjectFileRef.from_data(machine_code(module))
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target())
        self.engine.add_object_file(code)
        self.engine.finalize_object()

    def bind(self, name: str, *arguments: Array | int) -> Callable[[], None]:
        """A call that is ready to make. A `data_as` pointer keeps its array alive."""
        words = [
            x.ctypes.data_as(ctypes.c_void_p) if isinstance(x, np.ndarray) else ctypes.c_int64(x)
            for x in arguments
        ]
        return partial(ctypes.CFUNCTYPE(None)(self.engine.get_function_address(name)), *words)


def _compile(module: str) -> bytes:
    if not (entries := import_module(module).compile_entries()):
        return b""
    linked = llvm.parse_assembly("")
    for name, function in entries.items():
        linked.link_in(llvm.parse_assembly(function.inspect_llvm()))
        linked.get_function(function.native_name).name = name
    # With all else private, LLVM sees that nothing raises, and drops the calls into Python.
    for function in linked.functions:
        if not function.is_declaration and function.name not in entries:
            function.linkage = llvm.Linkage.internal
    passes = llvm.create_pass_builder(_target(), llvm.create_pipeline_tuning_options(2))
    passes.getModulePassManager().run(linked, passes)
    if any(f.is_declaration and not f.name.startswith("llvm.") for f in linked.functions):
        raise _NotSelfContained
    return _target().emit_object(linked)


def has_bfloat16() -> bool:
    """Whether this CPU multiplies in it. Those with AMX have AVX-512's form too."""
    return "+avx512bf16" in _features().split(",")


def _features() -> str:
    return llvm.get_host_cpu_features().flatten()


def _target() -> llvm.TargetMachine:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(llvm.get_host_cpu_name(), _features(), opt=3, jit=True)
