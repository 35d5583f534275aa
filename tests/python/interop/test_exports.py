"""Our memory in other libraries' hands."""

import ctypes
import gc
import sys
import threading
import types
import weakref

import numpy
import pytest

import tenure
from producers import (
    CPU,
    CUDA,
    PINNED,
    READ_ONLY,
    ForeignCapture,
    Legacy,
    TorchStream,
    Versioned,
    consume,
    foreign_stream,
    give_back,
)
from support import N, Owner, run_python, settle
from tenure.testing import count_calls
from tenure.utils import StridedMemoryView


def owned_pinned(rig):
    owner = Owner(rig.pinned())
    return tenure.Buffer.from_handle(owner.memory.handle, 4 * N, owner=owner), weakref.ref(owner)


def keep_after_reading_the_interface(buffer):
    assert buffer.__cuda_array_interface__["data"] == (buffer.handle, False)
    return buffer


@pytest.mark.parametrize(
    "export",
    [
        numpy.from_dlpack,
        numpy.asarray,
        memoryview,
        keep_after_reading_the_interface,
        lambda buffer: buffer.__dlpack__(),
        lambda buffer: buffer.__dlpack__(max_version=(1, 0)),
        lambda buffer: buffer.view("int32"),
        lambda buffer: numpy.asarray(buffer.view("i2,i2")),
        lambda buffer: numpy.from_dlpack(buffer[8:16].view("float32")),
    ],
)
def test_an_export_keeps_the_memory_past_close(rig, export):
    buffer, owner = owned_pinned(rig)
    exported = export(buffer)
    buffer.close()
    del buffer
    settle()
    assert owner() is not None
    del exported
    settle()
    assert owner() is None


def test_a_closed_buffer_exports_nothing(rig):
    buffer = rig.pinned()
    buffer.close()
    for export in (
        numpy.from_dlpack,
        memoryview,
        lambda b: b.__cuda_array_interface__,
        lambda b: b.view("i4"),
    ):
        with pytest.raises(RuntimeError, match="closed"):
            export(buffer)


@pytest.mark.parametrize(
    ("version", "form"), [(None, Legacy), ((0, 8), Legacy), ((1, 0), Versioned), ((2, 0), Versioned)]
)
def test_a_capsule_describes_the_array_in_the_version_asked_for(rig, version, form):
    buffer = rig.filled(0)
    view = buffer[64:].view("float16", (3, 8))
    managed = consume(view.__dlpack__(max_version=version))
    tensor = managed.tensor
    assert type(managed) is form
    assert view.__dlpack_device__() == (tensor.device_type, tensor.device_id) == (CUDA, 0)
    assert tensor.data + tensor.byte_offset == buffer.handle + 64
    assert (tensor.code, tensor.bits, tensor.lanes) == (2, 16, 1)
    assert (tensor.shape[: tensor.ndim], tensor.strides[: tensor.ndim]) == ([3, 8], [8, 1])
    if form is Versioned:
        assert (managed.major, managed.flags) == (1, 0)
    give_back(managed)


def test_read_only_is_passed_on_or_refused(rig):
    view = StridedMemoryView.from_buffer(rig.pinned(), (N,), dtype="int32", is_readonly=True)
    managed = consume(view.__dlpack__(max_version=(1, 0)))
    assert managed.flags == READ_ONLY
    give_back(managed)
    assert not numpy.from_dlpack(view).flags.writeable
    assert memoryview(view).readonly
    assert view.__cuda_array_interface__["data"][1]
    with pytest.raises(BufferError, match="read-only"):
        view.__dlpack__()
    with pytest.raises(TypeError, match="not writable"):
        ctypes.c_int.from_buffer(view)


def test_pinned_memory_passes_as_the_hosts_or_the_devices(rig):
    pinned = rig.pinned()
    assert pinned.__dlpack_device__() == (PINNED, 0)
    for options, expected in [({}, CPU), ({"stream": -1}, PINNED), ({"dl_device": (CUDA, 0)}, CUDA)]:
        managed = consume(pinned.__dlpack__(**options))
        assert managed.tensor.device_type == expected
        give_back(managed)


def test_what_dlpack_cannot_do_is_refused(rig):
    buffer = rig.filled(0)
    for options in [{"copy": True}, *({"dl_device": other} for other in [(CPU, 0), (CUDA, 1), (CUDA, 99)])]:
        with pytest.raises(BufferError, match="makes no copy"):
            buffer.__dlpack__(**options)
    with pytest.raises(BufferError, match="cannot describe this array's elements"):
        buffer.view("i2,i2").__dlpack__()
    with pytest.raises(ValueError, match="stream must be"):
        buffer.__dlpack__(stream=-2)


def consumer_stream(rig, kind):
    """A stream, and what DLPack calls it."""
    if kind in ("ours", "foreign"):
        handle = rig.b.handle if kind == "ours" else foreign_stream()
        return tenure.Stream.from_handle(handle), handle
    return tenure.PER_THREAD_DEFAULT_STREAM if kind == 2 else tenure.LEGACY_DEFAULT_STREAM, kind


@pytest.mark.parametrize("kind", ["ours", "foreign", None, 1, 2])
@pytest.mark.parametrize("through_a_slice", [False, True])
def test_the_consumers_stream_follows_our_work(rig, kind, through_a_slice):
    stream, number = consumer_stream(rig, kind)
    buffer = rig.filled(1)
    written = buffer[:] if through_a_slice else buffer
    rig.shut(rig.a)
    rig.launch(rig.a, "fill", written, 7)
    managed = consume(buffer.__dlpack__(stream=number))
    rig.launch(stream, "copy", rig.result, managed.tensor.data)
    assert not stream.record().is_done
    rig.open()
    stream.sync()
    give_back(managed)
    assert rig.results() == {7}


def test_a_reused_block_is_exported_after_its_earlier_work(rig):
    earlier = rig.filled(1)
    address = earlier.handle
    rig.shut(rig.a)
    rig.launch(rig.a, "fill", earlier, 2)
    del earlier
    buffer = rig.device.allocate(4 * N, stream=rig.a)
    assert buffer.handle == address
    buffer.__dlpack__(stream=rig.b.handle)
    assert not rig.b.record().is_done


def test_no_stream_waits_needlessly(rig):
    buffer, idle = rig.filled(1), rig.filled(1)
    rig.a.sync()
    rig.shut(rig.a)
    rig.launch(rig.a, "fill", buffer, 2)
    with count_calls() as calls:
        buffer.__dlpack__(stream=-1)
        buffer.__dlpack__(stream=rig.a.handle)
        idle.__dlpack__(stream=rig.b.handle)
    assert calls["cuStreamWaitEvent"] == 0


class CuPyStream:
    def __init__(self, handle):
        self.ptr = handle


@pytest.mark.parametrize("kind", ["ours", "default", "wrapped", "torch's", "CuPy's"])
def test_the_memory_outlasts_what_the_consumer_has_queued(rig, kind, monkeypatch):
    handle = rig.b.handle if kind == "ours" else 1 if kind == "default" else foreign_stream()
    wrapper = rig.device.create_stream(TorchStream(handle)) if kind == "wrapped" else None
    if kind == "torch's":
        cuda = types.SimpleNamespace(
            is_initialized=lambda: True, current_stream=lambda _: TorchStream(handle)
        )
        monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    if kind == "CuPy's":
        cuda = types.SimpleNamespace(Stream=CuPyStream, get_current_stream=lambda _: CuPyStream(handle))
        monkeypatch.setitem(sys.modules, "cupy.cuda", cuda)
    buffer, owner = rig.owned(7)
    managed = consume(buffer.__dlpack__(stream=handle))
    stream = tenure.Stream.from_handle(handle)
    del buffer, wrapper
    settle()
    rig.shut(stream)
    rig.launch(stream, "copy", rig.result, managed.tensor.data)
    give_back(managed)
    assert owner() is not None
    rig.open()
    rig.device.sync()
    settle()
    assert owner() is None
    assert rig.results() == {7}


def test_an_export_to_a_capturing_stream_lasts_as_long_as_the_graph(rig):
    buffer, owner = rig.owned()
    with ForeignCapture(rig.b) as capture:
        give_back(consume(buffer.__dlpack__(stream=rig.b.handle)))
    del buffer
    settle()
    assert owner() is not None
    capture.destroy()
    settle()
    assert owner() is None


def test_the_cuda_array_interface_names_a_stream_while_work_is_pending(rig):
    buffer = rig.filled(1)
    view = StridedMemoryView.from_buffer(buffer, (2, 3), (1, 2), dtype="float64")
    rig.a.sync()
    assert view.__cuda_array_interface__ == {
        "version": 3,
        "data": (buffer.handle, False),
        "shape": (2, 3),
        "strides": (8, 16),
        "typestr": "<f8",
        "stream": None,
    }
    rig.shut(rig.a)
    rig.launch(rig.a, "fill", buffer, 7)
    stream = tenure.Stream.from_handle(buffer.__cuda_array_interface__["stream"])
    assert not stream.record().is_done


def test_a_deleter_needs_neither_the_gil_nor_a_context(rig):
    buffer, owner = rig.owned()
    tensors = [consume(buffer.__dlpack__(max_version=(1, 0), stream=-1)) for _ in range(2)]
    del buffer
    libc, thread = ctypes.PyDLL(None), ctypes.c_ulong()
    for managed in tensors:
        assert owner() is not None
        # This thread has the GIL until the other has ended.
        assert libc.pthread_create(ctypes.byref(thread), None, managed.deleter, ctypes.byref(managed)) == 0
        assert libc.pthread_join(thread, None) == 0
    settle()
    assert owner() is None


def test_a_deleter_may_run_in_a_host_callback(rig):
    pool = rig.pool()
    managed = consume(pool.allocate(1 << 20, stream=rig.a).__dlpack__(stream=-1))
    threads = []
    rig.b.callback(lambda: (give_back(managed), threads.append(threading.get_ident())))
    rig.b.sync()
    settle()
    assert len(threads) == 1
    assert threads != [threading.get_ident()]
    assert pool.attributes.used_mem_current == 0


def test_deleters_may_run_after_python_has_gone():
    result = run_python("""
        import ctypes, sys, numpy, tenure
        from producers import VersionedArray, consume
        from support import Rig
        from tenure.utils import StridedMemoryView

        rig = Rig()
        imported = StridedMemoryView.from_dlpack(numpy.zeros(4), -1)
        for memory in (rig.filled(1), rig.owned()[0], rig.pinned(), imported):
            managed = consume(memory.__dlpack__(max_version=(1, 0)))
            ctypes.CDLL(None).__cxa_atexit(managed.deleter, ctypes.byref(managed), None)
        sys.kept = [numpy.from_dlpack(rig.pinned()), memoryview(rig.pinned()), imported]
    """)
    assert (result.returncode, result.stderr) == (0, "")


def test_host_memory_has_the_buffer_protocol(rig):
    buffer = rig.pinned(24)
    memoryview(buffer)[:] = bytes(range(24))
    assert bytes(buffer[2:5]) == b"\2\3\4"
    assert bytes(buffer[:0]) == b""
    typed = memoryview(buffer.view("uint16", (3, 4)))
    assert (typed.format, typed.shape, typed.strides, typed[1, 0]) == ("H", (3, 4), (8, 2), 0x0908)
    columns = StridedMemoryView.from_buffer(buffer, (2, 2), (1, 4), dtype="uint8")
    assert memoryview(columns).tolist() == [[0, 4], [1, 5]]
    with pytest.raises(BufferError, match="not contiguous"):
        numpy.frombuffer(columns)
    with pytest.raises(BufferError, match="no format"):
        memoryview(buffer.view("bfloat16"))


def test_memory_offers_only_the_protocols_that_can_reach_it(rig):
    buffer = rig.filled(0)
    with pytest.raises(BufferError, match="the host cannot reach"):
        memoryview(buffer)
    assert not hasattr(buffer.view("int32"), "__array_interface__")
    assert not hasattr(StridedMemoryView.from_dlpack(numpy.zeros(1), -1), "__cuda_array_interface__")


@pytest.mark.parametrize("export", [memoryview, keep_after_reading_the_interface, lambda b: b.view("int32")])
def test_a_cycle_through_an_export_is_collected(rig, export):
    buffer, owner = owned_pinned(rig)
    owner().export = export(buffer)
    del buffer
    rig.device.sync()
    gc.collect()
    settle()
    assert owner() is None
