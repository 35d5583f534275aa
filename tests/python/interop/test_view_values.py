"""Filling a typed view with a number, and reading it into NumPy."""

import ml_dtypes
import numpy
import pytest

from support import N
from tenure.utils import StridedMemoryView


def on_device(rig, dtype, shape):
    size = numpy.dtype(dtype).itemsize * int(numpy.prod(shape))
    return rig.device.allocate(size, stream=rig.a).view(dtype, shape)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("bool", True),
        ("int8", -3),
        ("uint16", 65535),
        ("int32", 4.0),
        ("int64", -1),
        ("uint64", 2**63 + 5),
        ("float16", 1.5),
        ("bfloat16", numpy.float16(1.5)),
        ("float8_e4m3fn", 448),
        ("float32", 2),
        ("float64", 0.1),
        ("float64", 2**70),
        ("complex64", 3),
        ("complex128", 0.1 - 2j),
    ],
)
def test_a_view_is_filled_with_a_number_of_its_dtype(rig, dtype, value):
    view = on_device(rig, dtype, (3, 7))
    view.fill(value, stream=rig.a)
    array = view.to_numpy(rig.a)
    assert (array.dtype, array.shape, set(array.ravel().tolist())) == (dtype, (3, 7), {value})


@pytest.mark.parametrize(
    ("dtype", "value", "error"),
    [
        ("uint8", -1, OverflowError),
        ("int8", 128, OverflowError),
        ("int64", 2**63, OverflowError),
        ("bool", 2, OverflowError),
        ("float16", 1e6, OverflowError),
        ("int32", 1.5, TypeError),
        ("float32", 1j, TypeError),
        ("float32", "1", TypeError),
        ("i4,i4", 0, TypeError),
    ],
)
def test_a_value_that_the_dtype_lacks_is_refused(rig, dtype, value, error):
    with pytest.raises(error, match="fill"):
        on_device(rig, dtype, 4).fill(value, stream=rig.a)


@pytest.mark.parametrize("layout", [{"strides": (2,)}, {"is_readonly": True}])
def test_a_fill_needs_a_dense_view_that_may_be_written(rig, layout):
    with pytest.raises(ValueError, match="cannot fill"):
        StridedMemoryView.from_buffer(rig.result, (4,), dtype="int32", **layout).fill(1, stream=rig.a)


def test_a_buffer_is_filled_with_the_bits_of_a_bfloat16(rig):
    rig.result.fill(ml_dtypes.bfloat16(1.5), stream=rig.a)
    assert set(rig.result.view("bfloat16").to_numpy().tolist()) == {1.5}


@pytest.mark.parametrize("strides", [(4, 1), (1, 3), (16, 2), (0, 1)])
def test_to_numpy_follows_the_strides_and_waits_for_the_device(rig, strides):
    values = numpy.arange(N, dtype="int32")
    memory = rig.device.allocate(values.nbytes, stream=rig.b)
    memory.copy_from(values, stream=rig.b)
    array = StridedMemoryView.from_buffer(memory, (3, 4), strides, dtype="int32").to_numpy()
    assert array.tolist() == [
        [row * strides[0] + column * strides[1] for column in range(4)] for row in range(3)
    ]


def test_to_numpy_copies_and_takes_any_shape(rig):
    array = rig.result.view("int32", ()).to_numpy()
    assert array.shape == () and not numpy.shares_memory(array, numpy.asarray(rig.result))  # noqa: PT018
    assert on_device(rig, "float32", (0, 2)).to_numpy().shape == (0, 2)
    backwards = numpy.arange(6)[::-2]
    assert StridedMemoryView.from_array_interface(backwards).to_numpy().tolist() == [5, 3, 1]


def test_numpy_refuses_device_memory_and_takes_pinned_memory(rig):
    buffer = rig.filled(1)
    for memory in buffer, buffer.view("int32"):
        with pytest.raises(TypeError, match="to_numpy"):
            numpy.asarray(memory)
    view = rig.result.view("int32")
    assert numpy.asarray(view).ctypes.data == view.__array__().ctypes.data == rig.result.handle
    assert view.__array__(copy=True).ctypes.data != rig.result.handle
