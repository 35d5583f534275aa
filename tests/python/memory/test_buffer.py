import contextlib
import ctypes
import warnings
import weakref

import numpy
import pytest

import tenure
from support import N, host, run_python, settle
from tenure import Buffer
from tenure.testing import count_calls, fail


class Recording(tenure.MemoryResource):
    """Hands out memory from a pool, and notes what comes back."""

    is_device_accessible, is_host_accessible, device_id = True, False, 0

    def __init__(self, pool):
        self.pool, self.blocks, self.returned = pool, {}, []

    def allocate(self, size, *, stream):
        block = self.pool.allocate(size, stream=stream)
        self.blocks[block.handle] = block
        return Buffer.from_handle(block.handle, size, mr=self, stream=stream)

    def deallocate(self, ptr, size, *, stream):
        self.returned.append((size, stream.handle))
        self.blocks.pop(ptr).close(stream)


def test_copies_go_both_ways(rig):
    source = rig.pinned()
    host(source)[:] = range(N)
    on_device = rig.device.allocate(4 * N, stream=rig.a)
    on_device.copy_from(source, stream=rig.a)
    twin = on_device.copy_to(stream=rig.a)
    assert twin.copy_to(rig.result, stream=rig.a) is rig.result
    rig.a.sync()
    assert list(host(rig.result)) == list(range(N))
    assert twin.memory_resource is rig.device.memory_resource


@pytest.mark.parametrize(
    ("value", "word"),
    [(1, 0x01010101), (b"\x01\x02", 0x02010201), (numpy.int32(-5), -5), (ctypes.c_int16(3), 0x00030003)],
)
def test_fill_repeats_a_pattern(rig, value, word):
    rig.result.fill(value, stream=rig.a)
    rig.a.sync()
    assert rig.results() == {word}


BAD_CALLS = {
    "negative size": (
        lambda rig: rig.device.allocate(-1, stream=rig.a),
        ValueError,
        "size must not be negative",
    ),
    "negative pinned size": (lambda rig: rig.pinned(-1), OverflowError, "size must not be negative"),
    "fractional size": (lambda rig: rig.pinned(1.5), TypeError, "size must be an integer"),
    "no stream": (lambda rig: rig.device.allocate(1, stream=None), TypeError, "stream"),
    "unequal sizes": (
        lambda rig: rig.result[:8].copy_to(rig.flag, stream=rig.a),
        ValueError,
        "has 8 .* 1024",
    ),
    "no resource": (
        lambda rig: Buffer.from_handle(8, 8).copy_to(stream=rig.a),
        ValueError,
        "no memory resource",
    ),
    "large byte": (lambda rig: rig.result.fill(256, stream=rig.a), OverflowError, "0 to 255"),
    "long pattern": (lambda rig: rig.result.fill(b"abc", stream=rig.a), ValueError, "1, 2 or 4 bytes"),
    "float pattern": (lambda rig: rig.result.fill(1.0, stream=rig.a), TypeError, "float"),
    "odd size": (lambda rig: rig.result[:3].fill(b"ab", stream=rig.a), ValueError, "divisible by 2"),
    "strided slice": (lambda rig: rig.result[::2], ValueError, "step of 1"),
    "two owners": (lambda rig: Buffer.from_handle(8, 8, rig.pool(), rig), ValueError, "not both"),
}


@pytest.mark.parametrize("case", BAD_CALLS)
def test_bad_input_names_its_cause_and_queues_nothing(rig, case):
    call, error, cause = BAD_CALLS[case]
    with count_calls() as calls, pytest.raises(error, match=cause):
        call(rig)
    assert not [name for name in calls if name.endswith("Async")]


def test_a_buffer_says_where_it_is(rig):
    def place(buffer):
        return buffer.is_device_accessible, buffer.is_host_accessible, buffer.is_managed

    on_device, pageable = rig.filled(0), ctypes.create_string_buffer(8)
    assert place(on_device) == place(Buffer.from_handle(on_device.handle, 8)) == (True, False, False)
    assert place(rig.result) == place(Buffer.from_handle(rig.result.handle, 8)) == (True, True, False)
    borrowed = Buffer.from_handle(ctypes.addressof(pageable), 8, owner=pageable)
    assert (place(borrowed), borrowed.device_id, borrowed.memory_resource) == ((False, True, False), -1, None)
    assert (borrowed.owner, on_device.owner, on_device.device_id) == (pageable, None, 0)


def test_an_empty_buffer_works_like_any_other(rig):
    empty = rig.device.allocate(0, stream=rig.a)
    empty.fill(0, stream=rig.a)
    empty.copy_from(rig.pinned(0), stream=rig.a)
    assert (empty.size, empty.handle, empty.is_closed) == (0, 0, False)


def test_a_slice_is_those_bytes(rig):
    rig.result.fill(0, stream=rig.a)
    rig.result[8:][:-8].fill(ctypes.c_int(7), stream=rig.a)
    rig.a.sync()
    assert list(host(rig.result)) == [0, 0, *[7] * (N - 4), 0, 0]
    assert rig.result[4:8] == rig.result[4:][:4] != rig.result
    assert hash(rig.result[:]) == hash(rig.result)
    assert (rig.result[5:2].size, rig.result[: 1 << 40].size) == (0, 4 * N)


def test_a_closed_buffer_is_refused(rig):
    with rig.filled(1) as buffer:
        assert weakref.ref(buffer)() is buffer
    assert (buffer.is_closed, buffer.handle, buffer.size) == (True, 0, 0)
    for use in (
        lambda: buffer[:],
        lambda: buffer.fill(0, stream=rig.a),
        lambda: buffer.copy_to(rig.result, stream=rig.a),
        lambda: buffer.copy_from(rig.result, stream=rig.a),
        lambda: buffer.record_use(rig.a),
        lambda: buffer.set_deallocation_stream(rig.a),
    ):
        with pytest.raises(RuntimeError, match="closed"):
            use()


def test_a_users_resource_is_called_after_the_work_with_a_stream_that_works(rig):
    resource, stream = Recording(rig.pool()), rig.device.create_stream()
    buffer, handle = resource.allocate(4 * N, stream=stream), stream.handle
    assert (buffer.memory_resource, buffer.device_id, buffer.is_host_accessible) == (resource, 0, False)
    rig.shut(stream)
    rig.launch(stream, "fill", buffer, 1)
    stream.close()
    buffer.close()
    assert resource.returned == []
    rig.open()
    settle()
    assert resource.returned == [(4 * N, handle)]


@pytest.mark.parametrize("choose", [Buffer.close, Buffer.set_deallocation_stream])
def test_the_deallocation_stream_can_be_chosen(rig, choose):
    resource = Recording(rig.pool())
    buffer = resource.allocate(8, stream=rig.a)
    choose(buffer, rig.b)
    del buffer
    assert resource.returned == [(8, rig.b.handle)]


def test_a_device_allocates_from_the_resource_that_it_is_given(rig):
    original, resource = rig.device.memory_resource, Recording(rig.pool())
    rig.device.memory_resource = resource
    try:
        assert rig.device.allocate(8, stream=rig.a).memory_resource is resource
    finally:
        rig.device.memory_resource = original
    assert len(resource.returned) == 1
    assert not original.is_handle_owned


def test_a_resource_that_defines_nothing_says_so(rig):
    with pytest.raises(TypeError, match="does not define allocate"):
        tenure.MemoryResource().allocate(1, stream=rig.a)
    with pytest.raises(TypeError, match="device_id"):
        _ = tenure.MemoryResource().device_id


def test_a_buffer_outlives_its_closed_pool(rig):
    with rig.pool() as pool:
        buffer, attributes = pool.allocate(4 * N, stream=rig.a), pool.attributes
    rig.launch(rig.a, "fill", buffer, 3)
    assert rig.read(buffer) == {3}
    assert buffer.memory_resource is pool
    assert attributes.used_mem_current > 0
    with pytest.raises(RuntimeError, match="closed"):
        pool.allocate(1, stream=rig.a)


@pytest.mark.parametrize("order", [("shut", "free"), ("free", "shut")])
def test_a_pool_is_not_destroyed_while_the_stream_of_a_free_is_busy(rig, order):
    pool = rig.pool()
    steps = {"free": pool.allocate(4 * N, stream=rig.b).close, "shut": lambda: rig.shut(rig.b)}
    rig.b.sync()
    with count_calls() as calls:
        for step in order:
            steps[step]()
        pool.close()
    assert (calls["cuMemFreeAsync"], "cuMemPoolDestroy" in calls) == (1, False)
    assert [info.state for info in tenure.report() if info.kind == "DeviceMemoryResource"] == ["parked"]
    rig.open()
    rig.b.sync()
    assert not [info for info in tenure.report() if info.kind == "DeviceMemoryResource"]


def test_frees_on_an_idle_stream_leave_close_able_to_destroy_the_pool(rig):
    pool = rig.pool()
    buffers = [pool.allocate(4 * N, stream=rig.b) for _ in range(8)]
    rig.b.sync()
    with count_calls() as calls:
        for buffer in buffers:
            buffer.close()
        pool.close()
    assert (calls["cuMemFreeAsync"], calls["cuStreamSynchronize"], calls["cuMemPoolDestroy"]) == (8, 1, 1)


def test_the_cache_is_invisible_in_a_pools_statistics(rig):
    pool = rig.pool()
    for size in (1 << 20, 2 << 20, 3 << 20, 1 << 20, 2 << 20):
        pool.allocate(size, stream=rig.a)
    assert (pool.attributes.used_mem_high, pool.attributes.used_mem_current) == (3 << 20, 0)


def test_a_closed_buffers_object_never_comes_back_with_its_memory(rig):
    first = rig.pinned()
    rig.shut(rig.b)
    first.fill(0, stream=rig.b)
    first.close()
    rig.open()
    rig.b.sync()
    second = rig.pinned()
    assert (first.is_closed, second.is_closed) == (True, False)


def test_pinned_memory_that_was_closed_makes_no_allocation_wait(rig):
    # More than any host has. With no address, there is nothing to free.
    closed = Buffer.from_handle(0, 1 << 50, mr=tenure.LegacyPinnedMemoryResource())
    closed.close()
    parked, _ = rig.owned()
    settle()
    rig.shut(rig.b)
    rig.launch(rig.b, "fill", parked, 0)
    busy = rig.b.record()
    del parked
    rig.pinned(8)
    assert not busy.is_done


def test_out_of_memory_says_where_the_memory_is(rig):
    pool = rig.pool(1 << 26)
    held = pool.allocate(3 << 24, stream=rig.a)
    account = r"asked for 48.0 MiB.* 48.\d MiB in use and 0 bytes parked; device 0 has .* free"
    with pytest.raises(tenure.CUDAError, match=account) as raised:
        pool.allocate(held.size, stream=rig.a)
    assert raised.value.code == 2


def test_a_producer_that_outruns_the_device_waits_at_the_limit(rig):
    pool = rig.pool(1 << 26)
    for _ in range(64):
        buffer = pool.allocate(1 << 24, stream=rig.a)
        rig.b.wait(rig.a)
        buffer.fill(1, stream=rig.b)
    assert pool.attributes.used_mem_high <= 1 << 26


@pytest.mark.sim
@pytest.mark.parametrize("buffer", ["rig.filled(1)", "rig.pinned()"])
def test_the_cache_does_not_hide_a_use_after_free_from_the_checker(buffer):
    run = run_python(f"""
        from support import Rig
        rig = Rig()
        buffer = {buffer}
        rig.a.flush()
        address = buffer.handle
        del buffer
        rig.launch(rig.a, "fill", address, 1)
        rig.a.sync()
        """)
    assert run.returncode == 1
    assert "use after free" in run.stderr


class OtherStream:
    """Another library's stream, which asks ``get_handle`` for its handle at each use."""

    def __init__(self, get_handle):
        self.get_handle = get_handle

    def __cuda_stream__(self):
        return 0, self.get_handle()


@pytest.mark.parametrize("kind", ["ours", "exposed", "bare", "default", "foreign"])
def test_close_with_a_stream_closes_the_buffer_whichever_driver_call_fails(rig, kind):
    handle = rig.b.handle if kind != "ours" else None
    bare = tenure.Stream.from_handle(handle) if kind == "bare" else rig.b
    stream = {"default": tenure.LEGACY_DEFAULT_STREAM, "foreign": OtherStream(lambda: handle)}.get(kind, bare)
    with count_calls() as calls:
        rig.pinned().close(stream)
    assert calls
    for function in calls:
        buffer = rig.pinned()
        with warnings.catch_warnings(), contextlib.suppress(tenure.CUDAError), fail(function):
            warnings.simplefilter("ignore", tenure.CUDAWarning)
            buffer.close(stream)
        assert buffer.is_closed, function


@pytest.mark.parametrize("function", ["cuStreamGetId", "cuStreamCreateWithPriority"])
def test_close_raises_and_closes_when_taking_another_librarys_stream_fails_in_cuda(rig, function):
    # The first function fails in our conversion, and the second inside __cuda_stream__().
    device, streams = rig.b.device, []

    def new_handle():
        streams.append(device.create_stream())
        return streams[-1].handle

    buffer = rig.pinned()
    with fail(function), pytest.raises(tenure.CUDAError, match=function):
        buffer.close(OtherStream(new_handle))
    assert buffer.is_closed


def test_close_with_a_wrong_stream_leaves_the_buffer_open(rig):
    closed = rig.b.device.create_stream()
    closed.close()
    buffer = rig.pinned()
    for stream, error, message in [
        (object(), TypeError, "must be a Stream"),
        (OtherStream(lambda: "1"), TypeError, "must be an integer"),
        (closed, RuntimeError, "closed"),
        (OtherStream(lambda: closed.__cuda_stream__()[1]), RuntimeError, "closed"),
    ]:
        with pytest.raises(error, match=message):
            buffer.close(stream)
        assert not buffer.is_closed
