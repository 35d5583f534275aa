"""Programs that know nothing of Tenure run under `tenure run --sim`."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tenure
from compiling import CALLEE, CALLER, DOUBLE

pytestmark = pytest.mark.sim

LIBRARIES = Path(tenure.__file__).parent / "lib"


def run(*program, **environment):
    command = [sys.executable, "-m", "tenure", "run", "--sim", *map(str, program)]
    return subprocess.run(command, env={**os.environ, **environment}, capture_output=True, text=True)


@pytest.fixture
def output_of(tmp_path):
    def output_of(script, *arguments, **environment):
        (tmp_path / "script.py").write_text(textwrap.dedent(script))
        result = run(tmp_path / "script.py", *arguments, **environment)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return output_of


def require(package):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"needs {package}")


def test_cubins_that_cuda_core_compiles_and_links_run(output_of):
    require("cuda.core")
    script = """
        import ctypes, sys
        from cuda.core import *

        whole, caller, callee = sys.argv[1:]
        device = Device()
        device.set_current()
        stream, out = device.create_stream(), LegacyPinnedMemoryResource().allocate(4)

        def compile(source, target, **options):
            return Program(source, "c++", ProgramOptions(arch="sm_90", **options)).compile(target)

        def link(targets, **options):
            parts = [
                compile(source, target, relocatable_device_code=True, **options)
                for source, target in zip((caller, callee), targets)
            ]
            return Linker(*parts, options=LinkerOptions(arch="sm_90", **options)).link("cubin")

        optimized = link(["ltoir", "ltoir"], link_time_optimization=True)
        for x, code in enumerate([compile(whole, "cubin"), link(["ptx", "cubin"]), optimized], 1):
            launch(stream, LaunchConfig(grid=1, block=1), code.get_kernel("store"), out, ctypes.c_float(x))
            stream.sync()
            print(ctypes.c_int.from_address(int(out.handle)).value)
        print("tenure" in sys.modules)
    """
    assert output_of(script, DOUBLE, CALLER, CALLEE).split() == ["2", "4", "6", "False"]


def test_each_name_of_the_library_is_the_same_driver(output_of):
    script = """
        import ctypes, os
        folder = os.environ["LD_LIBRARY_PATH"].split(":")[0]
        names = ["libcuda.so", "libcuda.so.1"]
        libraries = [ctypes.CDLL(name) for name in names + [f"{folder}/{name}" for name in names]]
        print(len({ctypes.cast(library.cuInit, ctypes.c_void_p).value for library in libraries}))
    """
    assert output_of(script) == "1\n"


def test_no_library_beside_the_runtime_hides_the_real_driver():
    assert list(LIBRARIES.glob("libcuda*")) == []


NATIVE = r"""
#include <dlfcn.h>
#include <stdio.h>

extern "C" int cuInit(unsigned);
extern "C" int cuDeviceComputeCapability(int*, int*, int);
extern "C" int cuGetExportTable(const void**, const char*);

int main(int, char** arguments) {
  int major = 0, minor = 0;
  const void* table;
  cuInit(0);
  cuDeviceComputeCapability(&major, &minor, 0);
  cuGetExportTable(&table, "\x6b\xd5\xfb\x6c\x5b\xf4\xe7\x4a\x89\x87\xd9\x39\x12\xfd\x9d\xf9");
  // The simulator is next after the program. Searched from within the preloaded hooks, it would be missed.
  printf("%s %d.%d %d", arguments[1], major, minor, dlsym(RTLD_NEXT, "cuInit") != nullptr);
  return 7;
}
"""


def test_a_native_program_runs_and_is_told_that_the_runtime_library_cannot(tmp_path):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    (tmp_path / "native.cpp").write_text(NATIVE)
    subprocess.run(
        ["c++", "native.cpp", "-o", "native", LIBRARIES / "libtenure_sim.so", "-ldl"],
        cwd=tmp_path,
        check=True,
    )
    result = run(tmp_path / "native", "two words")
    assert (result.returncode, result.stdout) == (7, "two words 9.0 1")
    assert "libcudart" in result.stderr


def test_a_command_on_the_path_runs_with_the_usual_signals():
    assert run("sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


@pytest.mark.parametrize(
    ("visible", "buses"),
    [
        ("2,0", [3, 1]),
        ("1, 2,7,0", [2, 3]),
        ("GPU-74656e75-7265-2d73-696d-756c61746502", [2]),
        ("GPU-8932f937-d72c-4106-c12f-20bd9faed9f6", [1, 2, 3]),
        ("", None),
        ("-1", None),
        ("0,0", None),
    ],
)
def test_cuda_visible_devices_chooses_and_orders_the_devices(visible, buses):
    script = """if True:
        import ctypes, sys
        cuda, count, bus = ctypes.CDLL(sys.argv[1]), ctypes.c_int(), ctypes.c_int()
        NO_DEVICE, PCI_BUS_ID = 100, 33
        if cuda.cuInit(0) == NO_DEVICE:
            sys.exit(print(None))
        cuda.cuDeviceGetCount(ctypes.byref(count))
        devices = range(count.value)
        print([cuda.cuDeviceGetAttribute(ctypes.byref(bus), PCI_BUS_ID, i) or bus.value for i in devices])
    """
    # This copy of the name needs no preloading.
    command = [sys.executable, "-S", "-c", script, LIBRARIES / "simulator" / "libcuda.so"]
    environment = {**os.environ, "TENURE_SIM_DEVICES": "3", "CUDA_VISIBLE_DEVICES": visible}
    assert subprocess.check_output(command, env=environment, text=True) == f"{buses}\n"


def test_numba_runs_a_kernel_that_synchronizes_its_grid(output_of):
    require("numba_cuda")
    script = """
        import numpy as np
        from numba import cuda

        @cuda.jit
        def rotate(x):
            i, grid = cuda.grid(1), cuda.cg.this_grid()
            for _ in range(3):
                value = x[(i + 40) % x.size]
                grid.sync()
                x[i] = value
                grid.sync()

        x = np.arange(160)
        rotate[4, 40](x)
        print((x == np.roll(np.arange(160), -120)).all())
    """
    assert output_of(script) == "True\n"


def test_tinygrad_multiplies_halves_on_tensor_cores(output_of, tmp_path):
    require("tinygrad")
    script = """
        import numpy as np
        from tinygrad import Tensor, TinyJit

        a, b = np.random.default_rng(0).integers(-4, 4, (2, 64, 64)).astype("f2")
        twice = TinyJit(lambda x, y: ((x @ y).contiguous() * 2).realize())
        print([(twice(Tensor(a + i).realize(), Tensor(b).realize()).numpy() == 2 * (a + i) @ b).all().item()
               for i in range(4)])
    """
    output = output_of(script, DEV="CUDA", DEBUG="4", CACHEDB=str(tmp_path / "cache.db"))
    assert "mma.sync" in output
    assert "[True, True, True, True]" in output
