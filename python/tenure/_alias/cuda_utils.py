"""What programs import from cuda.core._utils.cuda_utils."""

import sys
from importlib import import_module
from typing import Any

from tenure._errors import CUDAError, CUDAOutOfMemoryError, NVRTCError
from tenure._tuples import ComputeCapability

__all__ = ["CUDAError", "CUDAOutOfMemoryError", "ComputeCapability", "NVRTCError", "handle_return"]

_BINDINGS = ("driver", "nvrtc", "runtime")
_OUT_OF_MEMORY = 2  # In both CUresult and cudaError_t.


def __getattr__(name: str) -> Any:
    if name not in _BINDINGS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name not in globals():
        globals()[name] = import_module(f"cuda.bindings.{name}")
    return globals()[name]


def resolve_bindings() -> None:
    for name in _BINDINGS:
        if f"cuda.bindings.{name}" in sys.modules:
            __getattr__(name)


def _program_log(program: object) -> str:
    nvrtc = __getattr__("nvrtc")
    log: bytes = b" " * handle_return(nvrtc.nvrtcGetProgramLogSize(program))
    handle_return(nvrtc.nvrtcGetProgramLog(program, log))
    return log.rstrip(b"\0").decode(errors="replace")


def handle_return(result: tuple[Any, ...], handle: object = None) -> Any:
    """The values that a function of cuda.bindings returned after its status, or an exception for that status.

    ``handle`` is an NVRTC program whose log belongs in the exception.
    """
    status, *values = result
    kind = type(status).__name__
    if kind not in ("CUresult", "cudaError_t", "nvrtcResult"):
        raise RuntimeError(f"expected a status of CUDA's or NVRTC's, got {status!r}")
    if int(status) == 0:
        return tuple(values) if len(values) > 1 else values[0] if values else None
    if kind == "nvrtcResult":
        raise NVRTCError(
            status.name + (f"\n{_program_log(handle)}" if handle is not None else ""), int(status)
        )
    if kind == "CUresult":
        _, description = __getattr__("driver").cuGetErrorString(status)
    else:
        _, description = __getattr__("runtime").cudaGetErrorString(status)
    error = CUDAOutOfMemoryError if int(status) == _OUT_OF_MEMORY else CUDAError
    raise error(f"{status.name}: {(description or b'unknown error').decode()}", int(status))
