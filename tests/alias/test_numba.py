"""numba-cuda, a real client of cuda.core, on Tenure."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from support import ON_SIMULATOR

PARTS = """
    device_arrays host_arrays layouts scalars streams objects_of_cuda_core dlpack linked_cuda_source closing
"""


@pytest.mark.skipif(importlib.util.find_spec("numba_cuda") is None, reason="needs numba-cuda")
def test_numba_runs_kernels_streams_and_device_arrays_through_the_alias():
    command = [sys.executable, "-m", "tenure", "run", "--as-cuda-core", *["--sim"] * ON_SIMULATOR]
    done = subprocess.run(
        [*command, Path(__file__).with_name("numba_program.py")], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.split()) == (0, ["cuda.core", *PARTS.split()]), done.stderr
    assert "Traceback" not in done.stderr
    assert "CUDAWarning" not in done.stderr
