import pytest

from lookalike.compute.workers import check_gpu
from lookalike.errors import LookalikeError


@pytest.fixture(scope="session")
def gpu():
    try:
        check_gpu()
    except LookalikeError:
        pytest.skip("needs an NVIDIA GPU and the gpu extra")
