"""The package as C++ programs and installers see it. CI runs these on the build folder and on a wheel."""

import ctypes
import sys
from pathlib import Path

import pytest
from programs import ROOT, build, build_one_file, run, run_cpp

import tenure

PACKAGE = Path(tenure.__file__).parent

EXTENSION = """
#include <tenure/tenure.hpp>

static tenure::Buffer buffer;

extern "C" void allocate(int size) {
  const tenure::Device device{0};
  buffer = device.allocate(size, device.create_stream());
}
extern "C" void drop() { buffer = {}; }
"""


SIMULATOR_FILES = [
    f"lib/simulator/{name}" for name in ("libcuda.so", "libcuda.so.1", "libtenure_sim_compilers.so")
]


@pytest.mark.parametrize(
    "name", ["_core.pyi", "py.typed", "lib/libtenure.so", "lib/libtenure_sim.so", *SIMULATOR_FILES]
)
def test_the_package_has(name):
    assert (PACKAGE / name).is_file()


def test_the_cpp_example_builds_against_the_cmake_package_and_is_right(tmp_path):
    build(ROOT / "examples" / "cpp", tmp_path)
    assert run_cpp(tmp_path / "saxpy").endswith(": correct\n")


def test_an_extension_of_the_same_version_shares_its_objects_with_python(tmp_path):
    build_one_file(
        tmp_path, EXTENSION, "add_library(program MODULE program.cpp)", f"{tenure.__version__} EXACT"
    )
    extension, size = ctypes.CDLL(str(tmp_path / "build" / "libprogram.so")), 123_456

    def states():
        return [entry.state for entry in tenure.report() if entry.bytes == size]

    extension.allocate(size)
    assert states() == ["live"]
    extension.drop()
    tenure.drain()
    assert states() == []


def test_importing_loads_no_driver_and_no_large_library():
    script = "import sys, tenure; print(*sys.modules); print(open('/proc/self/maps').read())"
    modules, _, maps = run(sys.executable, "-c", script).partition("\n")
    assert {"tenure", "numpy", "cuda", "dataclasses"} & set(modules.split()) == {"tenure"}
    libraries = ["libtenure.so", "libcuda", "libtenure_sim", "libnvrtc"]
    assert [name for name in libraries if name in maps] == ["libtenure.so"]
