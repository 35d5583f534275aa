"""Facts about the machine's GPUs and their driver.

All but ``get_num_devices`` and ``get_user_mode_driver_version`` need NVML: ``pip install 'tenure[system]'``.
``CUDA_BINDINGS_NVML_IS_COMPATIBLE`` says whether that is installed. NVML's exceptions are here too, as
``NvmlError`` and its subclasses. ``import *`` leaves them out, since two have the names of built-in ones.
"""

import sys
from contextlib import suppress
from typing import Any

from tenure import _core
from tenure.system import _nvml
from tenure.system import typing as typing
from tenure.system._device import Device, get_p2p_status, get_topology_common_ancestor
from tenure.system._events import register_events
from tenure.system._parts import NvlinkInfo

__all__ = [
    "Device",
    "NvlinkInfo",
    "get_driver_branch",
    "get_kernel_mode_driver_version",
    "get_num_devices",
    "get_nvml_version",
    "get_p2p_status",
    "get_process_name",
    "get_topology_common_ancestor",
    "get_user_mode_driver_version",
    "register_events",
]

_IS_COMPATIBLE = "CUDA_BINDINGS_NVML_IS_COMPATIBLE"
# Second names for the exceptions that would hide built-in ones.
_PREFIXED = {"NvmlMemoryError": "MemoryError", "NvmlTimeoutError": "TimeoutError"}


def __getattr__(name: str) -> Any:
    if name == _IS_COMPATIBLE:
        try:
            return _nvml.bindings() is not None
        except ImportError:
            return False
    if not name.endswith("Error"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _nvml.attribute_of_bindings(_PREFIXED.get(name, name))


def __dir__() -> list[str]:
    errors = [name for name in dir(sys.modules.get(_nvml.MODULE)) if name.endswith("Error")]
    return sorted([*__all__, _IS_COMPATIBLE, "typing", *errors, *(_PREFIXED if errors else ())])


def _version(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(".")))


def get_num_devices() -> int:
    """The number of devices that CUDA offers this process."""
    return len(_core.Device.get_all_devices())


def get_user_mode_driver_version() -> tuple[int, ...]:
    """The latest CUDA version that the driver supports, such as ``(13, 0)``."""
    _, version = _core.driver_info()
    return version // 1000, version % 1000 // 10


def get_kernel_mode_driver_version() -> tuple[int, ...]:
    """The version of the driver's kernel module, such as ``(580, 65, 6)``."""
    return _version(_nvml.nvml().system_get_driver_version())


def get_nvml_version() -> tuple[int, ...]:
    """The version of NVML's library."""
    return _version(_nvml.nvml().system_get_nvml_version())


def get_driver_branch() -> str:
    """The name of the driver's line of releases."""
    return str(_nvml.nvml().system_get_driver_branch())


def get_process_name(pid: int) -> str:
    """The name of a process, such as one of ``Device.compute_running_processes``."""
    # Some drivers can name a process only after they have listed it.
    for device in Device.get_all_devices():
        with suppress(_nvml.bindings().NvmlError):
            device._call("get_compute_running_processes_v3")
    return str(_nvml.nvml().system_get_process_name(pid))


def _from_cuda_device(device: _core.Device) -> Device:
    try:
        return Device(uuid=f"GPU-{device.uuid}")
    except _nvml.bindings().NotFoundError:
        return Device(uuid=f"MIG-{device.uuid}")
