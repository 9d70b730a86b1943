"""Each module times lookalike beside its peers: python -m benchmarks.NAME."""
