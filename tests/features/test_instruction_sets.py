"""The transformer's kernels on other CPUs: run where they can be, and compiled for their own."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from lookalike.compute import simd
from lookalike.compute.jit import cpu_has
from lookalike.features.vit.runtimes import tiles
from lookalike.features.vit.runtimes.geometry import ROWS, tile_columns
from tests.support import assembly

PROGRAM = """
import sys, pytest
from lookalike.compute import simd
simd.instruction_set = lambda: simd.{isa!r}
tests = "tests/features/test_dinov2.py"
sys.exit(pytest.main(["-qx", "-p", "no:cacheprovider", tests, "-k", "x86 or aligned"]))
"""
SETS = {
    "avx2": simd.AVX2,
    "avx-vnni": simd.AVX_VNNI,
    "avx512": simd.AVX512,
    "avx512-vnni": simd.AVX512_VNNI,
}


@pytest.mark.skipif(not cpu_has("avx2", "fma"), reason="needs AVX2")
@pytest.mark.parametrize("name", [name for name in SETS if SETS[name] != simd.instruction_set()])
def test_each_path_matches_the_oracle(name, pytestconfig):
    isa = SETS[name]
    if not cpu_has(*isa.needs):  # its shape and arithmetic, with portable steps
        isa = replace(isa, differences="", products="", byte_products="", byte_dots="")
    command = [sys.executable, "-c", PROGRAM.format(isa=isa)]
    subprocess.run(command, env=os.environ, cwd=pytestconfig.rootpath, check=True)


@pytest.mark.parametrize(
    ("name", "cpu", "of_bytes", "of_shorts"),
    [
        ("avx512-vnni", "znver5", "vpdpbusd.*zmm", "vpdpwssd.*zmm"),
        ("avx512-vnni", "sapphirerapids", "vpdpbusd.*zmm", "vp(dpwssd|maddwd).*zmm"),
        ("avx512", "skylake-avx512", "vpmaddubsw.*zmm", "vpmaddwd.*zmm"),
        ("avx-vnni", "alderlake", "vpdpbusd.*ymm", "vp(dpwssd|maddwd).*ymm"),
        ("avx2", "znver3", "vpmaddubsw.*ymm", "vpmaddwd.*ymm"),
    ],
)
def test_the_inner_loop_has_its_instructions_and_spills_nothing(name, cpu, of_bytes, of_shorts):
    isa = SETS[name]
    sums = ROWS * tile_columns(isa.width) * 4 // isa.width
    for tile, arguments, instruction in (
        (tiles.byte_tile, "ppiipppp", of_bytes),
        (tiles.short_tile, "pipipi", of_shorts),
    ):
        code = assembly(tile.generate, arguments, isa, "x86_64", cpu)
        loops = [body for _, body in re.findall(r"(\.LBB\w+):\n((?:\t.*\n)+?)\tj\w+\t\1\n", code)]
        loops = [loop for loop in loops if re.search(instruction, loop)]
        assert len(re.findall(instruction, max(loops, key=len))) % sums == 0
        for loop in loops:  # whole vectors are only loaded, and only a step's weights at that
            moves = [line for line in loop.splitlines() if re.search(r"\(.*mm|mm.*\(", line)]
            moves = [line for line in moves if "broadcast" not in line]
            assert ROWS * len(moves) == len(re.findall(instruction, loop)), loop
