"""Asking for a GPU that isn't there. These run anywhere."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import lookalike as lk


def test_the_command_fails_before_it_reads_anything(tmp_path):
    command = [sys.executable, "-m", "lookalike", "train", "missing", "--device", "cuda"]
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    message = " ".join(done.stderr.split())
    assert done.returncode == 2
    assert "use --device cpu" in message or "needs the gpu extra" in message
    assert not list(tmp_path.iterdir())


def test_without_pytorch_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(lk.LookalikeError, match=r"pip install .*\[gpu\]"):
        lk.NeighborIndex(np.eye(3), device="cuda")


def test_an_old_card_is_named(monkeypatch):
    card = SimpleNamespace(
        is_available=lambda: True,
        get_device_capability=lambda: (7, 5),
        get_device_name=lambda: "T4",
    )
    torch = SimpleNamespace(cuda=card, version=SimpleNamespace(cuda="13.0"))
    monkeypatch.setitem(sys.modules, "torch", torch)
    with pytest.raises(lk.LookalikeError, match="T4 is too old"):
        lk.NeighborIndex(np.eye(3), device="cuda")


def test_a_gpu_and_a_cluster_are_not_combined():
    with pytest.raises(lk.LookalikeError, match="leave out --scheduler"):
        lk.NeighborIndex(np.eye(3), device="cuda", scheduler=object())
