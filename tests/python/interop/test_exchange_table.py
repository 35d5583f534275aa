"""StridedMemoryView's table of DLPack's C exchange API, called as a C consumer would."""

import ctypes
import types
import weakref
from ctypes import POINTER, PYFUNCTYPE, byref, c_char_p, c_int, c_void_p, py_object

import numpy
import pytest

from support import settle
from tenure.utils import StridedMemoryView

SetError = PYFUNCTYPE(None, c_void_p, c_char_p, c_char_p)


class Table(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("previous", c_void_p),
        ("allocate", PYFUNCTYPE(c_int, c_void_p, POINTER(c_void_p), c_void_p, SetError)),
        ("export", PYFUNCTYPE(c_int, py_object, POINTER(c_void_p))),
        ("adopt", PYFUNCTYPE(c_int, c_void_p, POINTER(py_object))),
        ("lend", c_void_p),
        ("stream", PYFUNCTYPE(c_int, c_int, c_int, POINTER(c_void_p))),
    )


@pytest.fixture
def table():
    pointer_of = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    return Table.from_address(pointer_of(StridedMemoryView.__dlpack_c_exchange_api__, b"dlpack_exchange_api"))


def round_trip(table, view):
    tensor, result = c_void_p(), py_object()
    assert (table.export(view, byref(tensor)), table.adopt(tensor, byref(result))) == (0, 0)
    adopted = result.value
    ctypes.pythonapi.Py_DecRef(result)
    return adopted


def test_a_device_view_goes_out_and_comes_back_on_the_legacy_stream(rig, table):
    view, stream = rig.filled(0).view("int32", (4, 8)), c_void_p(1)
    back = round_trip(table, view)
    assert (back.ptr, back.shape, back.dtype, back.device_id) == (view.ptr, (4, 8), view.dtype, 0)
    assert (table.version[0], table.stream(2, 0, byref(stream)), stream.value) == (1, 0, None)


def test_an_exported_tensor_keeps_the_memory_until_it_is_deleted(rig, table):
    array = numpy.arange(4)
    alive, back = weakref.ref(array), round_trip(table, StridedMemoryView.from_array_interface(array))
    del array
    settle()
    assert alive() is not None
    del back
    settle()
    assert alive() is None


def test_the_table_allocates_nothing_and_says_so(table):
    errors, tensor = [], c_void_p(1)
    assert (
        table.allocate(None, byref(tensor), None, SetError(lambda _, kind, text: errors.append(kind))) == -1
    )
    assert (errors, tensor.value) == ([b"NotImplementedError"], None)


def test_an_array_on_an_unknown_kind_of_device_is_a_buffer_error_and_a_value_error():
    vulkan = types.SimpleNamespace(__dlpack_device__=lambda: (7, 0), __dlpack__=None)
    with pytest.raises(BufferError, match="device type 7") as raised:
        StridedMemoryView.from_dlpack(vulkan, -1)
    assert isinstance(raised.value, ValueError)
