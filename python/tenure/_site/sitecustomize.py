"""Runs as a Python process starts with this folder on its path, and turns on the requested features.

Each feature is asked for by a further entry of the path, which ``tenure._startup`` describes. Only the leak
report imports Tenure here, so a child process that uses no CUDA pays almost nothing.
"""

import os
import sys
from importlib import import_module
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from importlib.util import module_from_spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))


class _AliasFinder:
    """Installs the alias when ``cuda.core`` is first imported, and until then tells its version."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "cuda.core":
            return None
        from tenure import _alias

        _alias.install_as_cuda_core()
        return _alias.modules.Finder.find_spec(name)

    @staticmethod
    def find_distributions(context: object = None) -> list[object]:
        if "core" not in (getattr(context, "name", None) or "").lower():
            return []
        from tenure._alias.modules import Finder

        return [] if Finder in sys.meta_path else Finder.find_distributions(context)


class _SimulatedRuntimeLoader(ExtensionFileLoader):
    """Loads ``cuda.bindings.runtime``, and routes the three calls that cuda.core makes into it to the driver.

    NVIDIA's runtime library needs private interfaces of the real driver, which the simulator lacks.
    """

    def exec_module(self, module: "Any") -> None:
        super().exec_module(module)
        driver = import_module("cuda.bindings.driver")

        def count_devices() -> "tuple[Any, Any]":
            (status,) = driver.cuInit(0)
            return (status, None) if status else driver.cuDeviceGetCount()

        module.cudaGetDeviceCount = count_devices
        module.cudaDeviceSynchronize = lambda: tuple(driver.cuCtxSynchronize())
        module.cudaDeviceGetPCIBusId = driver.cuDeviceGetPCIBusId


class _SimulatedRuntimeFinder:
    @staticmethod
    def find_spec(name: str, path: "Any", target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "cuda.bindings.runtime" else None
        if spec is None or spec.origin is None:
            return None
        spec.loader = _SimulatedRuntimeLoader(name, spec.origin)
        return spec


def _remove_from_path(entry: str) -> None:
    """Remove an entry from this process's path, and from the path that its children inherit."""
    sys.path[:] = [other for other in sys.path if os.path.abspath(other) != entry]
    inherited = os.environ.pop("PYTHONPATH", "").split(os.pathsep)
    if remaining := os.pathsep.join(other for other in inherited if os.path.abspath(other) != entry):
        os.environ["PYTHONPATH"] = remaining


def _start() -> None:
    path = [os.path.abspath(entry) for entry in sys.path]
    features = {os.path.basename(entry) for entry in path if os.path.dirname(entry) == _FOLDER}
    if "simulator" in features:
        sys.meta_path.insert(0, _SimulatedRuntimeFinder)
    if "alias" in features:
        sys.meta_path.insert(0, _AliasFinder)
    if "leaks" in features:
        from tenure._leaks import print_at_exit

        print_at_exit()
        # Child processes print no report of their own.
        _remove_from_path(os.path.join(_FOLDER, "leaks"))
        if features == {"leaks"}:
            _remove_from_path(_FOLDER)

    # Python runs only the first sitecustomize on its path, so this one has to run the next.
    hidden = PathFinder.find_spec("sitecustomize", path[path.index(_FOLDER) + 1 :])
    if hidden is not None and hidden.loader is not None:
        hidden.loader.exec_module(module_from_spec(hidden))


_start()
