"""The examples in the README, the docs and examples/ run as written."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support import cli, picture

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.fixture
def readers_folder(tmp_path, hub_model):
    hub_model("facebook/dinov2-small")
    rng = np.random.default_rng(0)
    for label, name in enumerate(["cats", "dogs"]):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(8):
            Image.fromarray(picture(label, rng, 40)).save(tmp_path / f"photos/{name}/{number}.jpg")
    return tmp_path


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, readers_folder):
    script = "\n".join(blocks(page, "python"))
    done = subprocess.run([sys.executable, "-c", script], cwd=readers_folder, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_the_commands_page_runs(readers_folder):
    lines = "".join(blocks(ROOT / "docs" / "commands.md", "sh")).splitlines()
    assert len(lines) > 5
    for line in lines:
        assert cli(*shlex.split(line)[1:], cwd=readers_folder).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_course_example(tmp_path):
    script = ROOT / "examples" / "cs231n.py"
    done = subprocess.run(
        [sys.executable, script, "digits", tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "own training images: 100.00%" in done.stdout and "Rings, 5-NN: 100%" in done.stdout
    helped = subprocess.run([sys.executable, script, "--help"], capture_output=True, text=True)
    assert helped.returncode == 0 and helped.stdout.startswith("usage:")
    shown = {path.name for path in (ROOT / "docs" / "course").iterdir()}
    assert {path.name for path in tmp_path.iterdir()} == shown
