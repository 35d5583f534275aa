"""Which compilers are chosen, and what is said, when the driver or the devices are older than CUDA 13."""

import os
import shutil
import subprocess
import sys

import pytest

import tenure
from support import run_python
from tenure import _core
from tenure._cli import fit

pytestmark = pytest.mark.sim

# All that `tenure info` asks of either compiler.
COMPILER = """
extern "C" int nvrtcVersion(int* major, int* minor) { *major = 12; *minor = 9; return 0; }
extern "C" int nvJitLinkVersion(int* major, int* minor) { return nvrtcVersion(major, minor); }
"""
# The simulator, but for its compute capability, which is 7.0. Attribute 75 is the major number.
VOLTA = """
#include <dlfcn.h>
#include <string.h>
static void* simulator = dlopen(SIMULATOR, RTLD_NOW);
#define REAL(name) reinterpret_cast<decltype(&name)>(dlsym(simulator, #name))
extern "C" {
int cuDriverGetVersion(int* version) { return REAL(cuDriverGetVersion)(version); }
int cuInit(unsigned flags) { return REAL(cuInit)(flags); }
static int (*real_attribute)(int*, int, int);
static int attribute(int* value, int which, int device) {
  return which == 75 ? (*value = 7, 0) : real_attribute(value, which, device);
}
int cuGetProcAddress_v2(const char* name, void** found, int version, unsigned long flags, void* status) {
  const int code = REAL(cuGetProcAddress_v2)(name, found, version, flags, status);
  if (strcmp(name, "cuDeviceGetAttribute") == 0) {
    real_attribute = reinterpret_cast<decltype(real_attribute)>(*found);
    *found = reinterpret_cast<void*>(attribute);
  }
  return code;
}
}
"""


def build_library(path, source, *flags):
    if shutil.which("c++") is None:
        pytest.skip("needs a C++ compiler")
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(
        ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", path, *flags], input=source.encode(), check=True
    )
    return str(path)


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    """The environment of each kind of machine, and under "wheels" a folder with stand-ins for CUDA 12's."""
    if _core.nvrtc_info()[1] < (13, 0):
        pytest.skip("needs NVRTC 13")
    folder = tmp_path_factory.mktemp("packages")
    for library in ("cuda_nvrtc/lib/libnvrtc.so.12", "nvjitlink/lib/libnvJitLink.so.12"):
        build_library(folder / "nvidia" / library, COMPILER)
    volta = build_library(folder / "volta.so", VOLTA, f'-DSIMULATOR="{_core.driver_info()[0]}"', "-ldl")
    return {
        "wheels": str(folder),
        "new": {},
        "old driver": {"TENURE_SIM_DRIVER_VERSION": "12040"},
        "old device": {"TENURE_DRIVER": volta},
    }


def run_module(module, *arguments, **environment):
    command = [sys.executable, "-m", module, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.parametrize(("machine", "major"), [("new", 13), ("old driver", 12), ("old device", 12)])
def test_the_compilers_that_suit_the_machine_are_found_anywhere_on_the_path(machines, machine, major):
    path = os.pathsep.join([*sys.path, machines["wheels"]])
    done = run_module("tenure", "info", PYTHONPATH=path, **machines[machine])
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"NVRTC       {major}." in done.stdout
    assert f"nvJitLink   {major}." in done.stdout
    done = run_module("tenure._cli.fit", **machines[machine])
    assert (done.stdout, done.stderr) == (f"{major}\n", "")


@pytest.mark.parametrize(
    ("driver", "nvrtc", "nvjitlink", "capability", "problem"),
    [
        ((12, 4), (13, 0), (12, 9), (9, 0), "CUDA 12.4 cannot run what NVRTC 13.0 makes. Run: pip install"),
        (
            (12, 4),
            (12, 9),
            (13, 0),
            (9, 0),
            "CUDA 12.4 cannot run what nvJitLink 13.0 makes. Run: pip install",
        ),
        ((13, 0), (13, 0), (13, 0), (7, 0), "NVRTC 13.0 cannot compile for compute capability 7.0. Run: pip"),
        (
            (12, 8),
            (12, 4),
            (12, 4),
            (10, 0),
            "NVRTC 12.4 cannot compile for compute capability 10.0. Run: pip",
        ),
        ((13, 0), (13, 2), (13, 0), (9, 0), "nvJitLink 13.0 cannot link what NVRTC 13.2 makes. Run: pip"),
        ((12, 2), (12, 2), (12, 2), (9, 0), "Upgrade the driver"),
    ],
)
def test_each_misfit_is_named_with_its_cure(monkeypatch, driver, nvrtc, nvjitlink, capability, problem):
    monkeypatch.setattr(tenure.system, "get_user_mode_driver_version", lambda: driver)
    monkeypatch.setattr(_core, "nvrtc_info", lambda: ("", nvrtc))
    monkeypatch.setattr(_core, "nvjitlink_info", lambda: ("", nvjitlink))
    monkeypatch.setattr(tenure.Device, "compute_capability", capability)
    (found,) = fit.problems()
    assert problem in found


def test_info_fails_and_names_the_wheels_when_the_compiler_is_too_new_for_the_driver():
    script = """
        import sys, tenure._cli
        tenure._core.nvrtc_info = lambda: ("libnvrtc.so.13", (13, 0))
        sys.exit(tenure._cli.main())
    """
    done = run_python(script, "info", TENURE_SIM_DRIVER_VERSION="12040")
    assert done.returncode == 1
    assert "pip install --upgrade nvidia-cuda-nvrtc-cu12 nvidia-nvjitlink-cu12" in done.stdout


def test_what_needs_a_newer_driver_says_which():
    script = """
        import pytest, tenure
        from tenure.graph import GraphDefinition

        device = tenure.Device(0)
        device.set_current()
        builder = device.create_graph_builder().begin_building()
        for graph in (GraphDefinition(), builder):
            with pytest.raises(tenure.CUDAError, match="if_else needs a driver for CUDA 12.8 .* 12.4"):
                graph.if_else(graph.create_condition())
            with pytest.raises(tenure.CUDAError, match="switch needs a driver for CUDA 12.8"):
                graph.switch(graph.create_condition(), 1)
        builder.end_building()
        groups, _ = device.resources.sm.split(tenure.SMResourceOptions(16))
        with pytest.raises(tenure.CUDAError, match="needs a driver for CUDA 12.5"):
            device.create_context(tenure.ContextOptions(groups)).create_stream()
    """
    done = run_python(script, TENURE_SIM_DRIVER_VERSION="12040")
    assert (done.returncode, done.stderr) == (0, "")
