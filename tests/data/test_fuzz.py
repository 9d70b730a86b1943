import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")
def test_damaged_files_end_in_data_or_a_clear_error(tmp_path):
    pytest.importorskip("pyarrow")
    command = [sys.executable, "-m", "tests.data.fuzz", tmp_path, "200"]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True) == ""
