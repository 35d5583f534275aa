"""StridedMemoryView, and Buffer.view()."""

import importlib.util
import types
import weakref

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tenure
from producers import PINNED, PRODUCERS, InterfaceArray, VersionedArray
from support import N, Rig, settle
from tenure.utils import StridedMemoryView, args_viewable_as_strided_memory

NUMBERS = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()  # noqa: SIM905


@pytest.mark.parametrize("dtype", [*map(numpy.dtype, NUMBERS)], ids=str)
def test_numpy_takes_a_typed_view_without_a_copy(rig, dtype):
    buffer = rig.pinned(96)
    for spelling in (dtype, dtype.name, dtype.type):
        view = buffer.view(spelling, (2, -1))
        assert view.dtype == dtype
        for array in (numpy.from_dlpack(view), numpy.asarray(view)):
            assert (array.dtype, array.shape) == (dtype, (2, 48 // dtype.itemsize))
            assert array.ctypes.data == buffer.handle


@pytest.mark.parametrize("dtype", [*map(numpy.dtype, ["i4,f4", ">i4", "M8[s]", "U2", "S4"])], ids=str)
def test_types_that_dlpack_lacks_go_through_the_array_interface(rig, dtype):
    view = rig.pinned(16).view(dtype)
    assert view.dtype == numpy.asarray(view).dtype == dtype
    assert StridedMemoryView.from_array_interface(numpy.zeros(2, dtype)).dtype == dtype
    assert StridedMemoryView.from_cuda_array_interface(view, -1).dtype == dtype


def test_a_narrow_float_needs_ml_dtypes_only_for_its_dtype(rig):
    view = rig.filled(0).view("bfloat16")
    assert view.shape == (2 * N,)
    if importlib.util.find_spec("ml_dtypes"):
        assert view.dtype.name == "bfloat16"
    else:
        with pytest.raises(NotImplementedError, match="ml_dtypes"):
            _ = view.dtype


@pytest.mark.parametrize(
    ("shape", "expected"), [(None, (N,)), (5, (5,)), ([4, -1], (4, 64)), ((), ()), ((0, 9), (0, 9))]
)
def test_a_view_has_the_shape_asked_for(rig, shape, expected):
    assert rig.result.view("int32", shape).shape == expected


@pytest.mark.parametrize(
    ("dtype", "shape", "error", "message"),
    [
        ("int32", N + 1, ValueError, "too small"),
        ("int32", (3, -1), ValueError, "does not divide"),
        ("int32", (0, -1), ValueError, "does not divide"),
        ("int32", (-1, -1), ValueError, "negative"),
        ("int32", (2**40, 2**40), ValueError, "64 bits"),
        ("int32", 1.5, TypeError, "shape must be"),
        ("int33", None, TypeError, "int33"),
        ("int32\0", None, TypeError, "int32"),
        ("\udcff", None, ValueError, "surrogates"),
        (object, None, TypeError, "Python objects"),
    ],
)
def test_a_bad_view_is_refused(rig, dtype, shape, error, message):
    with pytest.raises(error, match=message):
        rig.result.view(dtype, shape)


@pytest.mark.parametrize("producer", PRODUCERS)
def test_a_view_describes_any_device_array(rig, producer):
    array = producer(rig.filled(0), rig.a, shape=(2, 3), strides=(8, 2), offset=4)
    named = "from_cuda_array_interface" if producer is InterfaceArray else "from_dlpack"
    for create in (StridedMemoryView.from_any_interface, getattr(StridedMemoryView, named)):
        view = create(array, -1)
        assert (view.ptr, view.shape, view.strides, view.size) == (array.memory.handle + 4, (2, 3), (8, 2), 6)
        assert (view.dtype, view.device_id) == ("i4", 0)
        assert (view.is_device_accessible, view.readonly) == (True, False)
        assert view.exporting_obj is array
        assert f"ptr={view.ptr:#x} shape=(2, 3) strides=(8, 2) dtype=int32 device_id=0" in repr(view)
    assert StridedMemoryView.from_any_interface(producer(array.memory, rig.a), -1).strides is None


@pytest.mark.parametrize("producer", PRODUCERS)
@pytest.mark.parametrize("as_number", [False, True])
def test_the_stream_of_a_view_follows_the_producer_and_keeps_the_array(rig, producer, as_number):
    array = producer(rig.filled(1), rig.a)
    memory = weakref.ref(array.memory)
    rig.shut(rig.a)
    rig.launch(rig.a, "fill", array.memory, 7)
    view = StridedMemoryView.from_any_interface(array, rig.b.handle if as_number else rig.b)
    rig.launch(rig.b, "copy", rig.result, view.ptr)
    del array, view
    assert memory() is not None
    rig.open()
    rig.b.sync()
    settle()
    assert memory() is None
    assert rig.results() == {7}


def test_the_stream_must_be_named_unless_both_sides_reach_the_memory(rig):
    for array in (numpy.zeros(1), rig.filled(0), InterfaceArray(rig.filled(0), rig.a)):
        with pytest.raises(BufferError, match="ambiguous"):
            StridedMemoryView.from_any_interface(array)
    assert StridedMemoryView.from_dlpack(VersionedArray(rig.result, rig.a, device=(PINNED, 0))).size == N
    with pytest.raises(BufferError, match="list does not support any data exchange protocol"):
        StridedMemoryView.from_any_interface([], -1)


def test_a_view_of_any_numpy_slice_is_that_array_and_dense_as_numpy_sees_it():
    whole = numpy.arange(60, dtype="i2").reshape(3, 4, 5)

    @given(st.tuples(*map(st.slices, whole.shape)), st.permutations(range(3)))
    def check(index, order):
        array = whole[index].transpose(order)
        for view in (StridedMemoryView.from_dlpack(array, -1), StridedMemoryView.from_array_interface(array)):
            assert (view.shape, view.size, view.device_id) == (array.shape, array.size, -1)
            assert not view.is_device_accessible
            assert numpy.from_dlpack(view).tolist() == memoryview(view).tolist() == array.tolist()
        offsets = sorted(array.flatten() - array.flat[0]) if array.size else []
        staged = Rig.pinned(array.nbytes)
        if offsets == list(range(array.size)):
            staged.copy_from(array, stream=stream)
            stream.sync()
            assert list(memoryview(staged).cast("h") if array.size else []) == sorted(array.flat)
        else:
            with pytest.raises(ValueError, match="not dense"):
                staged.copy_from(array, stream=stream)

    tenure.Device(0).set_current()
    stream = tenure.Device(0).create_stream()
    check()


def test_the_constructor_is_deprecated():
    with pytest.deprecated_call():
        assert StridedMemoryView(numpy.zeros(3), -1).shape == (3,)
    with pytest.deprecated_call():
        assert StridedMemoryView().exporting_obj is None


def test_a_view_from_a_buffer_takes_strides_or_only_an_item_size(rig):
    buffer = rig.filled(0)
    view = StridedMemoryView.from_buffer(buffer, (4, 2), (1, 8), itemsize=8, is_readonly=True)
    assert (view.ptr, view.strides, view.dtype, view.readonly) == (buffer.handle, (1, 8), None, True)
    assert view.exporting_obj is buffer
    for shape, strides, options, message in [
        ((4,), None, {}, "either itemsize or dtype"),
        ((4,), None, {"itemsize": 2, "dtype": "f4"}, "does not match"),
        ((4,), (1, 1), {"itemsize": 2}, "do not go with"),
        ((4,), (-1,), {"itemsize": 2}, "before the buffer's start"),
        ((2,), (N,), {"itemsize": 4}, "too small"),
    ]:
        with pytest.raises(ValueError, match=message):
            StridedMemoryView.from_buffer(buffer, shape, strides, **options)


def test_a_view_is_viewed_with_another_type_or_layout():
    array = numpy.arange(6, dtype="i4")
    view = StridedMemoryView.from_dlpack(array, -1)
    unsigned = view.view(dtype=numpy.dtype("u4"))
    assert (unsigned.dtype, unsigned.ptr, unsigned.exporting_obj is array) == ("u4", view.ptr, True)
    columns = view.view(types.SimpleNamespace(shape=(3, 2), strides=(1, 3)))
    assert numpy.asarray(columns).tolist() == [[0, 3], [1, 4], [2, 5]]
    with pytest.raises(ValueError, match="itemsize"):
        view.view(dtype="f8")
    with pytest.raises(ValueError, match="too small"):
        view.view(types.SimpleNamespace(shape=(7,), strides=None))


def test_views_are_copied_and_wait_where_the_host_takes_part(rig):
    source, out = numpy.arange(N, dtype="i4"), rig.pinned().view("int32")
    first, second = (rig.filled(0).view("int32") for _ in range(2))
    first.copy_from(StridedMemoryView.from_dlpack(source, -1), rig.a)
    rig.shut(rig.a)
    first.copy_to(second, rig.a)
    second.copy_to(rig.result.view("int32"), rig.a, blocking=False)
    assert not rig.a.record().is_done
    rig.open()
    second.copy_to(out, rig.a)
    assert numpy.asarray(out).tolist() == source.tolist()
    assert rig.read(second) == set(range(N))


def test_a_copy_between_views_that_differ_is_refused(rig):
    def view(shape=(2, 2), strides=None, dtype="i4", **options):
        return StridedMemoryView.from_buffer(rig.result, shape, strides, dtype=dtype, **options)

    for target, error, message in [
        (view(shape=(4,)), ValueError, "shape"),
        (view(dtype="f4"), ValueError, "different types"),
        (view(is_readonly=True), ValueError, "read-only"),
        (view(strides=(1, 2)), NotImplementedError, "equal strides"),
    ]:
        with pytest.raises(error, match=message):
            target.copy_from(view(), rig.a)


def test_a_decorated_function_views_its_arguments(rig):
    @args_viewable_as_strided_memory((1,))
    def read(stream, array, *, into):
        """Reads it."""
        rig.launch(stream, "copy", into, array.view(stream.handle).ptr)
        stream.sync()
        return array.obj

    array = VersionedArray(rig.filled(7), rig.a)
    assert read(rig.b, array, into=rig.result) is array
    assert (rig.results(), read.__doc__) == ({7}, "Reads it.")
    with pytest.raises(BufferError, match="list does not support"):
        read(rig.b, [], into=rig.result)
