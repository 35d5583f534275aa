"""Turns a ctypes function pointer into a callback."""

import ctypes
from typing import Any

from tenure._host_copy import operands_of


def unpack(function: Any, user_data: Any) -> tuple[int, int, object]:
    """Return the function's address, the address of its data, and an object that keeps both valid."""
    if function.restype is not None or tuple(function.argtypes or ()) != (ctypes.c_void_p,):
        raise TypeError(
            "a function pointer must be a CUhostFn, ctypes.CFUNCTYPE(None, ctypes.c_void_p), but this one "
            f"has restype={function.restype} and argtypes={function.argtypes}"
        )
    # ctypes.cast() would put the function in a cycle, which only a collection could release.
    address = ctypes.c_void_p.from_address(ctypes.addressof(function)).value or 0
    operands = operands_of(address, user_data)
    if user_data is None or isinstance(user_data, int):
        return address, user_data or 0, function
    contents = memoryview(user_data).tobytes()
    copy = ctypes.create_string_buffer(contents)
    return address, ctypes.addressof(copy), (function, copy, operands)
