"""A copy between host addresses that runs as a host function, without the GIL."""

import ctypes
import operator
import struct
from typing import Any

from tenure._core import Buffer, _host_copy_address

_RECORD = struct.Struct("@PPN")
_ADDRESS = _host_copy_address()

HOST_COPY_FN = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_ADDRESS)
HOST_COPY_FN.__doc__ = "A ``CUhostFn`` that copies as its ``user_data``, from ``pack_host_copy_args``, says."


class _Record(bytes):
    """The packed arguments, with the objects that their addresses point into."""

    operands: tuple[object, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (bytes(self),)


class _View(ctypes.Structure):
    """CPython's Py_buffer. ctypes has no other way to the address of read-only memory."""

    _fields_ = (("address", ctypes.c_void_p), ("rest", ctypes.c_void_p * 9))


_get_buffer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(_View), ctypes.c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release_buffer = ctypes.PYFUNCTYPE(None, ctypes.POINTER(_View))(("PyBuffer_Release", ctypes.pythonapi))
_WRITABLE, _ANY_CONTIGUOUS = 0x1, 0x98


def _require_width(number: int, what: str) -> int:
    if not 0 <= number < 1 << 64:
        raise OverflowError(f"{what} must be from 0 to 2**64 - 1, got {number}")
    return number


def _locate(operand: Any, what: str, nbytes: int) -> tuple[int, object]:
    """The operand's address, and an object that keeps it valid."""
    # These have the buffer protocol, but whoever passes one means its value.
    is_scalar = isinstance(operand, bool | ctypes._SimpleCData | ctypes._Pointer) or (
        hasattr(operand, "__index__")
        and not hasattr(operand, "__len__")
        and type(operand).__module__ == "numpy"
    )
    if is_scalar:
        raise TypeError(f"{what} is a {type(operand).__name__}; give an address as an int")
    if isinstance(operand, int):
        address, size = _require_width(operand, what), nbytes
    elif isinstance(operand, Buffer):
        if operand.is_closed:
            raise RuntimeError(f"{what} has been closed")
        if (resource := operand.memory_resource) is not None and not resource.is_host_accessible:
            raise ValueError(f"the host cannot reach the memory of {what}")
        address, size = int(operand.handle), operand.size
    else:
        view = _View()
        _get_buffer(operand, view, _ANY_CONTIGUOUS | (_WRITABLE if what == "dst" else 0))
        try:
            operand = memoryview(operand)
            address, size = view.address or 0, operand.nbytes
        finally:
            _release_buffer(view)
    if nbytes > size:
        raise ValueError(f"nbytes is {nbytes}, but {what} has {size} bytes")
    if address == 0 and nbytes > 0:
        raise ValueError(f"{what} is null")
    return address, operand


def pack_host_copy_args(dst: object, src: object, nbytes: int) -> bytes:
    """The ``user_data`` with which ``HOST_COPY_FN`` copies ``nbytes`` from ``src`` to ``dst``.

    Each is an address, a ``Buffer`` or a contiguous bytes-like object, and they must not overlap. The result
    equals ``struct.pack("@PPN", dst, src, nbytes)``. It keeps both objects, as does work that is given it.
    This calls no CUDA function, so a callback may call it.
    """
    nbytes = _require_width(operator.index(nbytes), "nbytes")
    (to, kept_dst), (origin, kept_src) = _locate(dst, "dst", nbytes), _locate(src, "src", nbytes)
    if abs(to - origin) < nbytes:
        raise ValueError("dst and src overlap")
    record = _Record(_RECORD.pack(to, origin, nbytes))
    record.operands = kept_dst, kept_src
    return record


def operands_of(function: int, user_data: Any) -> object:
    """What must outlast a call of the function at that address, if that is ``HOST_COPY_FN``."""
    if function != _ADDRESS or (isinstance(user_data, int) and user_data != 0):
        return None
    if isinstance(user_data, int | None) or memoryview(user_data).nbytes != _RECORD.size:
        raise ValueError(
            "HOST_COPY_FN needs the result of pack_host_copy_args(), or its address, as user_data"
        )
    *addresses, nbytes = _RECORD.unpack(bytes(user_data))
    if nbytes > 0 and 0 in addresses:
        raise ValueError("the record for HOST_COPY_FN has a null address")
    # A view outlives the close() of its buffer. One without an owner keeps whichever buffer has that address.
    operands = user_data.operands if isinstance(user_data, _Record) else addresses
    return [
        Buffer.from_handle(kept, nbytes)
        if isinstance(kept, int)
        else kept[:]
        if isinstance(kept, Buffer)
        else kept
        for kept in operands
    ]
