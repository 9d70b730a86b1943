import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["SCIPY_ARRAY_API"] = "1"  # or scikit-learn skips one of its estimator checks
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOOKALIKE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """Find a real data set by its folder's name, or skip the test."""

    def find(name):
        root = os.environ.get("LOOKALIKE_DATA")
        if not root or not (Path(root) / name).exists():
            pytest.skip(f"needs {name}/ in the folder that LOOKALIKE_DATA names")
        return Path(root) / name

    return find


@pytest.fixture(scope="session")
def hub_model():
    """Download a model from Hugging Face, or skip the test."""

    def fetch(repository):
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(repository, "model.safetensors")).parent
        except OSError:
            pytest.skip(f"needs {repository} from Hugging Face")

    return fetch


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
