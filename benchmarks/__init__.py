"""Each module times lookalike beside its peers: python -m benchmarks.NAME.

FAISS's OpenBLAS mistakes new CPUs for very old ones, so the best kernel is named here for all.
"""

import os
from pathlib import Path

_flags = Path("/proc/cpuinfo").read_text().split() if Path("/proc/cpuinfo").exists() else []
if "avx2" in _flags:
    os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if "avx512bw" in _flags else "Haswell"
