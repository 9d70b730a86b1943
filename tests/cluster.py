"""A real Dask cluster on loopback: one `dask scheduler` and single-threaded `dask worker`s."""

import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

PATIENCE_SECONDS = 300


@dataclass
class Cluster:
    address: str
    client: object  # a distributed.Client
    workers: list[subprocess.Popen]

    def kill_worker(self):
        worker = self.workers.pop()
        worker.kill()
        worker.wait()


@contextmanager
def start_cluster(workers=2):
    from distributed import Client

    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        contact = Path(folder) / "scheduler.json"

        def start(*arguments):
            common = ["--host", "127.0.0.1", "--scheduler-file", contact, "--no-dashboard"]
            process = subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    "dask",
                    *arguments,
                    *common,
                    "--dashboard-address",
                    "127.0.0.1:0",
                ],
                cwd=folder,
                stderr=subprocess.DEVNULL,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        options = ["--nthreads", "1", "--no-nanny", "--local-directory", folder]
        processes = [start("worker", *options) for _ in range(workers)]
        client = Client(scheduler_file=str(contact), timeout=PATIENCE_SECONDS, set_as_default=False)
        stack.enter_context(client)
        client.wait_for_workers(workers, timeout=PATIENCE_SECONDS)
        yield Cluster(json.loads(contact.read_text())["address"], client, processes)


@pytest.fixture
def cluster():
    """A cluster of two workers for this test alone. Import it into the test's module."""
    pytest.importorskip("distributed", reason="needs the cluster extra")
    with start_cluster() as started:
        yield started
