"""Puts the simulator in the place of libcuda.so.1, for a process and its children."""

import os
from collections.abc import MutableMapping
from pathlib import Path

from tenure._startup import python_path_with

_LIBRARY = "libtenure_sim.so"
_COMPILER_HOOKS = "libtenure_sim_compilers.so"


def keep_devices_visible(variables: MutableMapping[str, str]) -> None:
    """Drop an empty CUDA_VISIBLE_DEVICES, which was set to hide the real GPUs and not the simulated ones."""
    if variables.get("CUDA_VISIBLE_DEVICES") == "":
        del variables["CUDA_VISIBLE_DEVICES"]


def environment() -> dict[str, str]:
    """This process's environment, changed so that a process started with it runs on the simulator."""
    package = Path(__file__).absolute().parent
    folder = package / "lib"
    if not (folder / _LIBRARY).is_file():
        raise FileNotFoundError(f"the simulator is missing from {folder}; reinstall tenure")
    if any(separator in str(package) for separator in ":;"):
        raise OSError(
            f"the dynamic loader cannot search {folder}; install tenure in a path without ':' or ';'"
        )
    result = dict(os.environ, TENURE_DRIVER="sim", PYTHONPATH=python_path_with("simulator"))
    # The simulator's soname is libcuda.so.1, so once it is loaded it answers every request for that name. It
    # is preloaded by its bare file name because LD_PRELOAD cannot hold a path with spaces.
    for name, first in (
        ("LD_LIBRARY_PATH", [str(folder / "simulator"), str(folder)]),
        ("LD_PRELOAD", [_LIBRARY, _COMPILER_HOOKS]),
    ):
        rest = [entry for entry in result.get(name, "").split(":") if entry and entry not in first]
        result[name] = ":".join(first + rest)
    return result
