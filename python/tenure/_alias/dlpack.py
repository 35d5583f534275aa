"""What programs import from cuda.core._dlpack."""

from enum import IntEnum
from typing import Any

from tenure import Buffer


class DLDeviceType(IntEnum):
    """DLPack's numbers for the kinds of memory that CUDA has."""

    kDLCPU = 1
    kDLCUDA = 2
    kDLCUDAHost = 3
    kDLCUDAManaged = 13


def _as_buffer(buf: Any) -> Buffer:
    return buf if isinstance(buf, Buffer) else Buffer.from_handle(buf.handle, buf.size, owner=buf)


def classify_dl_device(buf: Any) -> tuple[int, int]:
    """DLPack's type and number of the device that has the memory of ``buf``."""
    return Buffer.__dlpack_device__(_as_buffer(buf))


def make_py_capsule(buf: Any, versioned: bool) -> object:
    """A DLPack capsule that keeps ``buf``: a Buffer, or another object with ``handle`` and ``size``."""
    return Buffer.__dlpack__(_as_buffer(buf), stream=-1, max_version=(1, 0) if versioned else None)
