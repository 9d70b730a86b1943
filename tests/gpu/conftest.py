import pytest

from lookalike.errors import LookalikeError
from lookalike.workers import check_gpu


@pytest.fixture(scope="session")
def gpu():
    try:
        check_gpu()
    except LookalikeError:
        pytest.skip("needs an NVIDIA GPU and the gpu extra")
