"""NVIDIA's own cuda.core, unmodified, with the simulator in the place of libcuda.so.1."""

import importlib.metadata
import subprocess
import sys
import textwrap

import pytest

from support import KERNELS

pytestmark = pytest.mark.sim

PRELUDE = f"""
import ctypes
from cuda.core import Device, LaunchConfig, LegacyPinnedMemoryResource, Program, ProgramOptions, launch

assert Device.__module__.startswith("cuda.core")
device = Device()
device.set_current()
a, b = device.create_stream(), device.create_stream()
config = LaunchConfig(grid=1, block=8)

def build(target):
    return Program({KERNELS!r}, "c++", ProgramOptions(arch="sm_" + device.arch)).compile(target)

code = build("ptx")
fill, copy = code.get_kernel("fill"), code.get_kernel("copy")
result = LegacyPinnedMemoryResource().allocate(32)
buffer = device.allocate(32, stream=a)
launch(a, config, fill, buffer, ctypes.c_int(7))
b.wait(a)
"""


@pytest.fixture
def run(tmp_path):
    if not any(importlib.metadata.distributions(name="cuda-core")):
        pytest.skip("needs the package cuda-core")

    def run(script):
        (tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(script))
        command = [sys.executable, "-m", "tenure", "run", "--sim", tmp_path / "script.py"]
        return subprocess.run(command, capture_output=True, text=True, timeout=100)

    return run


def test_a_correct_program_runs_quietly_from_ptx_and_from_a_cubin(run):
    result = run("""
        builder = b.create_graph_builder().begin_building()
        launch(builder, config, copy, result, buffer)
        builder.end_building().complete().launch(b)
        device.sync()
        print(set((ctypes.c_int * 8).from_address(int(result.handle))), len(Device.get_all_devices()))
        launch(b, config, build("cubin").get_kernel("fill"), result, ctypes.c_int(8))
        b.sync()
        print(set((ctypes.c_int * 8).from_address(int(result.handle))))
    """)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == "{7} 2\n{8}\n"


def test_a_buffer_dropped_under_another_streams_kernel_fails_every_time(run):
    result = run("""
        launch(b, config, copy, result, buffer)
        del buffer
        b.sync()
    """)
    assert result.returncode == 1
    assert "tenure simulator: free not ordered after a use: the 32-byte pool allocation" in result.stderr
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in result.stderr
