"""The paths that this CPU doesn't take: run where they can be, and compiled for their own CPUs."""

import os
import re
import subprocess
import sys

import pytest

from lookalike.compute import simd
from lookalike.compute.jit import cpu_has
from lookalike.neighbors.screen import exact, tile
from tests.support import assembly

PROGRAM = """
import sys, pytest
from lookalike.compute import simd
{setup}
assert simd.instruction_set() == {expected}
tests = "tests/neighbors/test_exactness.py"
sys.exit(pytest.main(["-qx", "-p", "no:cacheprovider", tests, "-k", "any_array or longest"]))
"""
WIDE = "simd.InstructionSet(simd.AVX512.width, simd.AVX512.height)"
PATHS = {
    "portable": ("generic", "", "", "simd.PORTABLE"),
    "wide": (
        "generic",
        "",
        f"simd.PORTABLE = {WIDE}",
        WIDE,
    ),  # AVX-512's shape, with portable steps
}
if cpu_has("avx512bw"):
    PATHS["avx2"] = ("haswell", "+avx,+avx2,+fma,+bmi,+popcnt", "", "simd.AVX2")


@pytest.mark.parametrize("path", PATHS)
def test_each_path_matches_the_oracle(path, pytestconfig, tmp_path):
    cpu, features, setup, expected = PATHS[path]
    cache = getattr(pytestconfig, "cache", None)
    settings = {
        "NUMBA_CPU_NAME": cpu,
        "NUMBA_CPU_FEATURES": features,
        "NUMBA_CACHE_DIR": str(cache.mkdir(f"numba-{path}") if cache else tmp_path),
        "LOOKALIKE_TEST_DEVICE": "cpu",
        "LOOKALIKE_TEST_EXAMPLES": "30",
    }
    command = [sys.executable, "-c", PROGRAM.format(setup=setup, expected=expected)]
    subprocess.run(command, env=os.environ | settings, cwd=pytestconfig.rootpath, check=True)


@pytest.mark.parametrize(
    ("isa", "triple", "cpu", "differences", "products"),
    [
        (simd.AVX512, "x86_64", "znver4", "vpsadbw.*zmm", "vpdpwssd.*zmm"),
        (simd.AVX512, "x86_64", "skylake-avx512", "vpsadbw.*zmm", "vpmaddwd.*zmm"),
        (simd.AVX2, "x86_64", "haswell", "vpsadbw.*ymm", "vpmaddwd.*ymm"),
        (simd.PORTABLE, "aarch64", "apple-m1", "uabd", "[su]m(lal|ull)"),
    ],
)
def test_each_cpu_gets_its_own_instructions(isa, triple, cpu, differences, products):
    tiles = assembly(tile._emit_sift, "ippiipppppipp", isa, triple, cpu)
    sums = assembly(exact._emit_sums, "iiiipppi", isa, triple, cpu)
    for instruction in (differences, products):
        assert len(re.findall(instruction, tiles)) >= 2 * isa.height
        assert re.search(instruction, sums)
    assert triple == "aarch64" or len(re.findall("vpmaddubsw", tiles)) >= 2 * isa.height
    assert not re.search("fmadd|fmla", sums)
