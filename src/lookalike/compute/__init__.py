"""How work runs: threads, compiled kernels, vector code, the GPU's memory, and principal axes.

This is the only package that imports Numba or llvmlite. Kernels stay with their users.
"""
