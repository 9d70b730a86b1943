"""Search beyond memory and beyond one process.

python -m benchmarks.search_large disk FILE.npy    # writes 7.7 GB there, unless it exists
python -m benchmarks.search_large cluster
"""

import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from benchmarks.harness import table, timed
from lookalike.arrays import spans
from lookalike.neighbors import NeighborIndex
from tests.cluster import start_cluster
from tests.neighbors import naive

ROWS, DIMS, QUERIES = 5_000_000, 384, 1000


def embeddings(rng, count):
    """Rows around 1,000 centres, with a spectrum that decays as a backbone's does."""
    centres = np.random.default_rng(0).standard_normal((1000, DIMS), np.float32)
    rows = rng.standard_normal((count, DIMS), np.float32) + centres[rng.integers(0, 1000, count)]
    return rows / np.sqrt(np.arange(10, 10 + DIMS, dtype=np.float32))


@contextmanager
def peak_anonymous_megabytes():
    """Watch the memory that the system can't page out to a file (Linux only)."""
    peak, done = [0], threading.Event()

    def watch():
        while not done.wait(0.005):
            kilobytes = Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]
            peak[0] = max(peak[0], int(kilobytes) // 1024)

    threading.Thread(target=watch).start()
    try:
        yield peak
    finally:
        done.set()


def write(path):
    rows, rng = open_memmap(path, "w+", np.float32, (ROWS, DIMS)), np.random.default_rng(1)
    for span in spans(ROWS, 50_000):
        rows[span] = embeddings(rng, span.stop - span.start)
    rows.flush()


def disk(path):
    if not Path(path).exists():
        write(path)
    X, Q = np.load(path, mmap_mode="r"), embeddings(np.random.default_rng(2), QUERIES)
    NeighborIndex(X[:50_000], "cosine").search(Q)  # loads the kernels
    row = table("rows", f"seconds for {QUERIES} queries", "peak anonymous MB")
    for count in (50_000, 500_000, ROWS):
        with peak_anonymous_megabytes() as peak:
            seconds, found = timed(lambda n=count: NeighborIndex(X[:n], "cosine").search(Q))
        row(count, f"{seconds:.2f}", peak[0])
    query = Q[0].astype(np.float64)
    apart = [
        naive.distances(X[span].astype(np.float64), query, "cosine") for span in spans(ROWS, 256)
    ]
    np.testing.assert_array_equal(np.argsort(np.hstack(apart), kind="stable")[:10], found[1][0])


def cluster():
    rng = np.random.default_rng(0)
    X, Q = (rng.standard_normal((count, DIMS), np.float32) for count in (200_000, 50_000))
    NeighborIndex(X[:20_000]).search(Q[:5000])  # compiles the kernels for the workers
    row, answers = table("single-threaded workers", "seconds"), []
    for workers in (1, 2):
        with start_cluster(workers) as started:
            seconds, found = timed(lambda: NeighborIndex(X, scheduler=started.client).search(Q))
        row(workers, f"{seconds:.1f}")
        answers.append(found)
    np.testing.assert_array_equal(*answers)


if __name__ == "__main__":
    {"disk": disk, "cluster": cluster}[sys.argv[1]](*sys.argv[2:])
