"""``tenure info``: what Tenure finds on this machine."""

import argparse
import platform
from collections.abc import Iterator
from pathlib import Path

import tenure
from tenure import _core


def print_row(label: str, text: object) -> None:
    print(f"{label:<12}{text}", flush=True)


def describe(device: tenure.Device) -> str:
    major, minor = device.compute_capability
    return f"{device.name}, compute capability {major}.{minor}"


def _driver() -> Iterator[tuple[str, str]]:
    path, version = _core.driver_info()
    yield "Driver", f"CUDA {version // 1000}.{version % 1000 // 10}, {path}"
    for device in tenure.Device.get_all_devices():
        multiprocessors = device.properties.multiprocessor_count
        yield f"Device {device.device_id}", f"{describe(device)}, {multiprocessors} multiprocessors"


def _compiler(label: str) -> Iterator[tuple[str, str]]:
    path, (major, minor) = getattr(_core, f"{label.lower()}_info")()
    yield label, f"{major}.{minor}, {path}"


def main(_: argparse.Namespace) -> int:
    print_row("Tenure", f"{tenure.__version__}, {Path(tenure.__file__).parent}")
    print_row("Python", platform.python_version())
    status = 0
    for part, rows in (
        ("Driver", _driver()),
        *((name, _compiler(name)) for name in ("NVRTC", "nvJitLink", "NVVM")),
    ):
        try:
            for label, text in rows:
                print_row(label, text)
        except (tenure.CUDAError, RuntimeError) as error:
            optional = part == "NVVM"
            print_row(part, str(error).partition(" Looked for")[0] if optional else error)
            status |= not optional
    if status == 0:
        # Python warns if a module that it runs as a program has been imported by its package.
        from tenure._cli import fit

        for problem in fit.problems():
            print_row("Problem", problem)
            status = 1
    return status
