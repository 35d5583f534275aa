"""Other libraries' arrays in launches and copies."""

import ctypes
import struct
import weakref

import numpy
import pytest

import tenure
from producers import (
    LENT,
    PINNED,
    PRODUCERS,
    ExchangeArray,
    ForeignCapture,
    InterfaceArray,
    LegacyArray,
    TorchStream,
    VersionedArray,
    foreign_stream,
)
from support import N, compiled, host, run_python, settle
from tenure.testing import count_calls

every_producer = pytest.mark.parametrize("producer", PRODUCERS)
VALUES = numpy.arange(N, dtype="i4")


@pytest.fixture(autouse=True)
def every_tensor_is_given_back():
    yield
    settle()
    assert not LENT


def counting(rig):
    buffer = rig.filled(0)
    buffer.copy_from(VALUES, stream=rig.a)
    return buffer


@every_producer
@pytest.mark.parametrize("on_default_stream", [False, True])
def test_a_launch_follows_the_producers_stream(rig, producer, on_default_stream):
    stream = tenure.LEGACY_DEFAULT_STREAM if on_default_stream else rig.a
    array = producer(rig.filled(1), stream)
    rig.a.sync()
    rig.shut(stream)
    rig.launch(stream, "fill", array.memory, 7)
    rig.launch(rig.b, "copy", rig.result, array)
    assert not rig.b.record().is_done
    rig.open()
    rig.b.sync()
    assert rig.results() == {7}


@every_producer
@pytest.mark.parametrize("work", ["launch", "copy"])
def test_an_array_is_held_until_its_work_ends(rig, producer, work):
    array = producer(rig.filled(7), rig.a)
    memory = weakref.ref(array.memory)
    rig.shut(rig.b)
    if work == "launch":
        rig.launch(rig.b, "copy", rig.result, array)
    else:
        rig.result.copy_from(array, stream=rig.b)
    del array
    assert memory() is not None
    rig.open()
    rig.b.sync()
    assert memory() is None
    assert rig.results() == {7}


def own_stream(rig, kind):
    """A producer's stream, and what a launch is given for it."""
    if kind in ("ours", "default"):
        return (rig.b, rig.b) if kind == "ours" else (tenure.LEGACY_DEFAULT_STREAM,) * 2
    theirs = TorchStream(0 if kind == "torch's default" else foreign_stream())
    return theirs, rig.device.create_stream(theirs) if kind == "wrapped" else theirs


own_streams = pytest.mark.parametrize("kind", ["ours", "default", "wrapped", "torch's", "torch's default"])


@own_streams
def test_on_the_producers_own_stream_nothing_is_held(rig, kind):
    current, stream = own_stream(rig, kind)
    memory = rig.filled(7)
    rig.a.sync()
    array = ExchangeArray(memory, current)
    alive = weakref.ref(array)
    rig.shut(stream)
    rig.launch(stream, "copy", rig.result, array)
    rig.result.copy_from(array, stream=stream)
    del array
    assert alive() is None
    assert not LENT
    rig.open()
    rig.device.sync()
    assert rig.results() == {7}


def check_that_a_launch_costs_no_event_and_no_python(rig, kind):
    current, stream = own_stream(rig, kind)
    arrays = [ExchangeArray(rig.filled(value), current) for value in (1, 2)]
    rig.a.sync()
    rig.launch(stream, "copy", *arrays)
    asked = getattr(current, "asked", None)
    with count_calls() as calls:
        rig.launch(stream, "copy", *arrays)
    rig.device.sync()
    assert calls.pop("cuLaunchKernelEx") == 1
    assert set(calls) <= {"cuCtxGetCurrent", "cuCtxGetId", "cuStreamIsCapturing"}
    # One question is for all the arrays, and one for the launch.
    assert calls.get("cuStreamIsCapturing", 0) <= 2
    assert getattr(current, "asked", None) == asked


@own_streams
def test_on_the_producers_own_stream_a_launch_costs_no_event_and_no_python(rig, kind):
    if "default" not in kind:
        return check_that_a_launch_costs_no_event_and_no_python(rig, kind)
    # Once a process has created a blocking stream, each operation on the default stream is fenced.
    script = """
        import sys
        from interop.test_array_arguments import check_that_a_launch_costs_no_event_and_no_python as check
        from support import Rig

        check(Rig(), sys.argv[1])
    """
    done = run_python(script, kind)
    assert done.returncode == 0, done.stderr


def test_a_stream_that_torch_has_borrowed_is_not_trusted_to_last(rig):
    stream = TorchStream(foreign_stream(), borrowed=True)
    with count_calls() as calls:
        rig.launch(stream, "fill", rig.result, 3)
    rig.device.sync()
    assert calls["cuEventRecord"] == 1
    assert rig.results() == {3}


def test_one_wait_serves_all_the_arrays_of_a_producer(rig):
    arrays = [ExchangeArray(rig.filled(value), rig.a) for value in (1, 2)]
    with count_calls() as calls:
        rig.launch(rig.b, "copy", *arrays)
    assert calls["cuStreamWaitEvent"] == 1


@pytest.mark.parametrize("order", [1, -1])
def test_a_capture_exports_each_array_once_and_holds_those_on_its_own_stream(rig, order):
    exports = []

    class Counted(VersionedArray):
        def capsule(self, form, stream):
            exports.append(stream)
            return super().capsule(form, stream)

    own, other = ExchangeArray(rig.filled(1), rig.b), Counted(rig.filled(2), rig.a)
    rig.a.sync()
    rig.launch(rig.b, "copy", rig.result, own)
    rig.b.sync()
    builder = rig.b.create_graph_builder().begin_building()
    rig.launch(builder, "copy", *[own, other][::order])
    builder.end_building()
    assert len(exports) == 1
    memory = weakref.ref(own.memory)
    del own
    settle()
    assert memory() is not None
    builder.close()
    settle()
    assert memory() is None


@every_producer
@pytest.mark.parametrize("on_own_stream", [False, True])
def test_a_capture_holds_an_array_as_long_as_its_graph(rig, producer, on_own_stream):
    array = producer(rig.filled(7), rig.b if on_own_stream else rig.a)
    memory = weakref.ref(array.memory)
    rig.a.sync()
    with ForeignCapture(rig.b) as capture:
        rig.launch(rig.b, "copy", rig.result, array)
    del array
    settle()
    assert memory() is not None
    capture.destroy()
    settle()
    assert memory() is None


@every_producer
@pytest.mark.parametrize(
    "layout",
    [
        {"shape": (16, 16), "strides": (1, 16)},
        {"shape": (4, 1, 8, 8), "strides": (8, 999, 1, 32)},
        {"shape": (N,), "strides": (1,)},
        {"shape": ()},
    ],
)
@pytest.mark.parametrize("on_own_stream", [False, True])
def test_a_dense_array_is_taken_in_any_order(rig, producer, layout, on_own_stream):
    array = producer(counting(rig), rig.a, **layout)
    stream = rig.a if on_own_stream else rig.b
    rig.launch(stream, "copy", rig.result, array)
    stream.sync()
    assert list(host(rig.result)) == list(VALUES)


@every_producer
def test_an_offset_counts(rig, producer):
    array = producer(counting(rig), rig.a, shape=(4,), offset=40)
    for stream in (rig.a, rig.b):
        out = numpy.zeros(4, "i4")
        staged = rig.pinned(16)
        staged.copy_from(array, stream=stream)
        assert staged.copy_to(out, stream=stream) is out
        stream.sync()
        assert out.tolist() == [10, 11, 12, 13]


@every_producer
def test_an_empty_array_is_taken(rig, producer):
    array = producer(rig.device.allocate(0, stream=rig.a), rig.a, shape=(0, 3))
    with count_calls() as calls:
        array.memory.copy_from(array, stream=rig.b)
        tenure.launch(rig.b, rig.config, compiled(SOURCE).get_kernel("ignore"), array)
    assert (calls["cuLaunchKernelEx"], calls["cuMemcpyAsync"]) == (1, 0)


@every_producer
@pytest.mark.parametrize(
    "layout",
    [
        {"shape": (8,), "strides": (2,)},
        {"shape": (8,), "strides": (0,)},
        {"shape": (8,), "strides": (-1,), "offset": 28},
        {"shape": (4, 4), "strides": (8, 1)},
        {"shape": (2, 2), "strides": (1, 1)},
    ],
)
def test_an_array_with_gaps_or_overlaps_is_refused(rig, producer, layout):
    array = producer(rig.filled(0), rig.a, **layout)
    rig.a.flush()
    with count_calls() as calls:
        with pytest.raises(ValueError, match=r"argument 2 of kernel 'copy' .* not dense \(shape .* strides"):
            rig.launch(rig.a, "copy", rig.result, array)
        with pytest.raises(ValueError, match="src is an array whose elements are not dense"):
            rig.result[:32].copy_from(array, stream=rig.a)
    assert calls["cuLaunchKernelEx"] == calls["cuMemcpyAsync"] == 0


def test_a_host_array_is_refused_for_a_pointer(rig):
    for array in (VALUES, numpy.zeros(N, "i2,i2")):
        with pytest.raises(TypeError, match=r"argument 2 .* a host array \(numpy.ndarray\).* pinned"):
            rig.launch(rig.a, "copy", rig.result, array)


def test_an_array_in_pinned_memory_reaches_a_kernel(rig):
    pinned = rig.pinned()
    array = numpy.asarray(pinned.view("int32"))
    array[:] = 5
    assert rig.read(array) == {5}
    array[:] = 6
    theirs = VersionedArray(pinned, rig.a, device=(PINNED, 0))
    assert rig.read(theirs) == {6}
    assert theirs.consumer is None


@pytest.mark.sim
@every_producer
def test_an_array_of_an_unreachable_device_is_refused(rig, producer):
    other = tenure.Device(1)
    stream = other.create_stream()
    array = producer(other.allocate(4 * N, stream=stream), stream, device=(2, 1))
    with pytest.raises(ValueError, match="an array on device 1, which device 0 cannot reach"):
        rig.launch(rig.a, "copy", rig.result, array)
    array.memory.fill(ctypes.c_int(4), stream=stream)
    rig.result.copy_from(array, stream=rig.a)
    rig.a.sync()
    assert rig.results() == {4}


@every_producer
def test_an_array_is_refused_for_a_number(rig, producer):
    with pytest.raises(TypeError, match="argument 2 of kernel 'fill' takes an integer of 32 bits"):
        rig.launch(rig.a, "fill", rig.result, producer(rig.filled(0), rig.a))


def test_numpy_arrays_are_copied_both_ways_and_held(rig):
    source, buffer = VALUES.copy(), rig.filled(0)
    alive = weakref.ref(source)
    buffer.copy_from(source, stream=rig.a)
    del source
    out = buffer.copy_to(numpy.zeros(N // 2, "i4,i4"), stream=rig.a)
    rig.a.sync()
    assert alive() is None
    assert out[1].tolist() == (2, 3)


def test_a_copy_checks_its_array(rig):
    frozen = VALUES.copy()
    frozen.flags.writeable = False
    rig.result.copy_from(frozen, stream=rig.a)
    for readonly in (frozen, *(kind(rig.filled(0), rig.a, readonly=True) for kind in PRODUCERS[:2])):
        with pytest.raises(ValueError, match="dst is a read-only array"):
            rig.result.copy_to(readonly, stream=rig.a)
    with pytest.raises(ValueError, match="different sizes"):
        rig.result.copy_from(VALUES[1:], stream=rig.a)
    with pytest.raises(TypeError, match="src must be a Buffer or an array, got list"):
        rig.result.copy_from([1], stream=rig.a)
    with pytest.raises(BufferError, match="cannot view elements of type"):
        rig.result.copy_from(numpy.empty(N // 2, object), stream=rig.a)


def test_a_producer_that_fails_or_is_too_new_gets_a_clear_error(rig):
    def interface(**fields):
        valid = InterfaceArray(rig.result, rig.a).__cuda_array_interface__
        return type("Odd", (), {"__cuda_array_interface__": {**valid, **fields}})()

    future = VersionedArray(rig.filled(0), rig.a)
    future.major = 2
    no_capsule = LegacyArray(rig.result, rig.a)
    no_capsule.capsule = lambda form, stream: 3
    for array, error, message in [
        (future, ValueError, "DLPack version 2"),
        (no_capsule, TypeError, "must return an unused DLPack capsule, got 3"),
        (VersionedArray(rig.result, rig.a, device=(10, 0)), ValueError, "device type 10"),
        (VersionedArray(rig.result, rig.a, shape=(-1,)), ValueError, "negative length"),
        (VersionedArray(rig.result, rig.a, shape=(2**62, 4)), ValueError, "does not fit in 64 bits"),
        (ExchangeArray(None, rig.a), BufferError, "exchange API failed"),
        (interface(mask=1), BufferError, "mask"),
        (interface(data=None), BufferError, "is not valid"),
        (interface(typestr="\udcff"), BufferError, "is not valid"),
        (interface(data=(0, False)), ValueError, "no memory"),
        (interface(strides=(3,)), BufferError, "not multiples of its item size"),
        (interface(strides=(4, 4)), ValueError, "do not go with the shape"),
    ]:
        with pytest.raises(error, match=message):
            rig.launch(rig.a, "copy", rig.result, array)


SOURCE = """
struct Inner { short values[3]; };
struct Record { char tag; double weight; Inner inner; };
extern "C" __global__ void unpack(double* out, Record record) {
  out[0] = record.tag, out[1] = record.weight, out[2] = record.inner.values[2];
}
extern "C" __global__ void ignore(int*) {}
"""


class Inner(ctypes.Structure):
    _fields_ = (("values", ctypes.c_short * 3),)


class Record(ctypes.Structure):
    _fields_ = (("tag", ctypes.c_byte), ("weight", ctypes.c_double), ("inner", Inner))


class Overlay(ctypes.Union):
    _fields_ = (("record", Record), ("first", ctypes.c_int))


FIELDS = [("tag", "i1"), ("weight", "f8"), ("inner", [("values", "i2", 3)])]
RECORD = numpy.array((3, 2.5, ((7, 8, 9),)), numpy.dtype(FIELDS, align=True))
STRUCTURE = Record(3, 2.5, Inner((7, 8, 9)))


@pytest.mark.parametrize(
    "record", [RECORD, RECORD[()], STRUCTURE, Overlay(STRUCTURE)], ids=lambda x: type(x).__name__
)
def test_a_struct_is_passed_by_value(rig, record):
    one = tenure.LaunchConfig(grid=1, block=1)
    tenure.launch(rig.a, one, compiled(SOURCE).get_kernel("unpack"), rig.result, record)
    rig.a.sync()
    assert struct.unpack_from("3d", rig.result) == (3, 2.5, 9)


def test_a_struct_without_its_padding_is_refused(rig):
    packed = numpy.zeros((), FIELDS)[()]
    with pytest.raises(TypeError, match="takes a struct of 24 bytes, but was given a struct of 15 bytes"):
        tenure.launch(rig.a, rig.config, compiled(SOURCE).get_kernel("unpack"), rig.result, packed)
