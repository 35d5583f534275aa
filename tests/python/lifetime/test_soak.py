"""The long runs of tests/soak, in small."""

import subprocess
import sys
from pathlib import Path

import pytest

SOAK = Path(__file__).parents[2] / "soak"


@pytest.mark.parametrize(("script", "count"), [("exits.py", "2"), ("operations.py", "1000")])
def test_a_long_run_passes_in_small(script, count):
    result = subprocess.run(
        [sys.executable, SOAK / script, count], capture_output=True, text=True, timeout=100
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
