"""Work owns what it uses, and lets go of it with no polling."""

import threading
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tenure
from support import N, Owner, compiled, settle
from tenure.testing import count_calls

USES = {
    "launch": lambda rig, buffer: rig.launch(rig.b, "copy", rig.result, buffer),
    "launch on a slice": lambda rig, buffer: rig.launch(rig.b, "copy", rig.result, buffer[:][:]),
    "copy from": lambda rig, buffer: rig.result.copy_from(buffer, stream=rig.b),
    "copy to": lambda rig, buffer: rig.result.copy_to(buffer, stream=rig.b),
    "fill": lambda rig, buffer: buffer.fill(0, stream=rig.b),
    "recorded use": lambda rig, buffer: buffer.record_use(rig.b),
}
WAITS = {
    "stream": lambda rig, event: rig.b.sync(),
    "event": lambda rig, event: event.sync(),
    "device": lambda rig, event: rig.device.sync(),
    "drain": lambda rig, event: tenure.drain(),
    "a stream that waits": lambda rig, event: (rig.a.wait(rig.b), rig.a.sync()),
}


@pytest.mark.parametrize("close", [False, True])
@pytest.mark.parametrize("use", USES)
def test_each_kind_of_work_keeps_its_buffer(rig, use, close):
    buffer, owner = rig.owned()
    rig.shut(rig.b)
    USES[use](rig, buffer)
    if close:
        buffer.close()
    else:
        del buffer
    rig.a.sync()
    assert owner() is not None
    rig.open()
    rig.b.sync()
    assert owner() is None


@pytest.mark.parametrize("wait", WAITS)
def test_each_kind_of_wait_releases(rig, wait):
    buffer, owner = rig.owned()
    rig.shut(rig.b)
    buffer.fill(0, stream=rig.b)
    event = rig.b.record()
    del buffer
    assert owner() is not None
    rig.open()
    WAITS[wait](rig, event)
    assert owner() is None


def test_an_event_releases_what_came_before_it_while_later_work_is_pending(rig):
    buffer, owner = rig.owned()
    buffer.fill(0, stream=rig.b)
    event = rig.b.record()
    rig.shut(rig.b)
    del buffer
    event.sync()
    assert owner() is None


def test_a_buffer_waits_for_the_last_of_its_streams(rig):
    buffer, owner = rig.owned()
    streams = [rig.device.create_stream() for _ in range(5)]
    for stream in streams:
        rig.launch(stream, "copy", rig.result, buffer)
        stream.record()
    rig.shut(streams[3])
    rig.launch(streams[3], "copy", rig.result, buffer)
    del buffer
    streams[0].sync()
    assert owner() is not None
    rig.open()
    rig.device.sync()
    assert owner() is None


def test_pool_memory_is_not_reused_under_another_streams_kernel(rig):
    buffer = rig.filled(7)
    rig.b.wait(rig.a)
    rig.shut(rig.b)
    rig.launch(rig.b, "copy", rig.result, buffer)
    address = buffer.handle
    del buffer
    assert address not in [other.handle for other in [rig.filled(9) for _ in range(8)]]
    rig.open()
    rig.b.sync()
    assert rig.results() == {7}


def test_a_free_that_is_ordered_after_the_work_needs_no_fence(rig):
    buffer = rig.filled(7)
    rig.b.wait(rig.a)
    rig.shut(rig.b)
    rig.launch(rig.b, "copy", rig.result, buffer)
    rig.a.wait(rig.b)
    with count_calls() as calls:
        buffer.close()
    assert (calls["cuMemFreeAsync"], calls["cuEventRecord"], calls["cuStreamWaitEvent"]) == (1, 0, 0)


def test_a_buffer_that_is_an_owner_keeps_its_memory_when_it_is_closed(rig):
    whole, owner = rig.owned(7)
    part = tenure.Buffer.from_handle(whole.handle, 4 * N, owner=whole)
    rig.shut(rig.b)
    rig.launch(rig.b, "copy", rig.result, part)
    whole.close()
    del part
    assert owner() is not None
    rig.open()
    rig.b.sync()
    assert (owner(), rig.results()) == (None, {7})
    with pytest.raises(RuntimeError, match="closed"):
        tenure.Buffer.from_handle(0, 0, owner=whole)


def test_pinned_memory_that_is_closed_on_a_stream_is_not_reused_under_its_work(rig):
    buffer = rig.pinned()
    address = buffer.handle
    rig.shut(rig.b)
    rig.launch(rig.b, "copy", rig.result, address)
    buffer.close(rig.b)
    del buffer
    assert rig.pinned().handle != address


def test_a_recorded_use_covers_work_that_is_queued_later(rig):
    buffer, owner = rig.owned(5)
    buffer.record_use(rig.b)
    rig.b.sync()
    rig.shut(rig.b)
    rig.launch(rig.b, "copy", rig.result, buffer.handle)
    del buffer
    rig.a.sync()
    assert owner() is not None
    rig.open()
    rig.b.sync()
    assert (owner(), rig.results()) == (None, {5})


def test_release_needs_no_call_and_no_main_thread(rig):
    released = threading.Event()
    # Without the GIL an owner's finalizer would wait for this thread.
    resource = type("Signal", (tenure.MemoryResource,), {"deallocate": lambda *_, stream: released.set()})()
    rig.shut(rig.b)
    tenure.Buffer.from_handle(rig.result.handle, 4 * N, mr=resource, stream=rig.b).fill(0, stream=rig.b)
    assert not released.is_set()
    rig.open()
    assert released.wait(20)


def test_dropping_managed_memory_or_code_makes_no_call_that_waits(rig):
    code = tenure.ObjectCode.from_cubin(compiled().code)
    held = [tenure.LegacyManagedMemoryResource().allocate(4 * N), code.get_kernel("fill")]
    del code
    tenure.launch(rig.a, rig.config, held[1], held[0], 1)
    rig.a.sync()
    rig.shut(rig.b)
    tenure.launch(rig.b, rig.config, held[1], rig.result, 5)
    with count_calls() as calls:
        held.clear()
    assert (calls["cuMemFree"], calls["cuLibraryUnload"]) == (0, 0)
    rig.open()
    with count_calls() as calls:
        rig.device.sync()
    assert (calls["cuMemFree"] >= 1, calls["cuLibraryUnload"] >= 1, rig.results()) == (True, True, {5})


def test_a_long_chain_of_owners_is_released_without_recursion(rig):
    buffer, owner = rig.owned()
    for _ in range(30_000):
        buffer = tenure.Buffer.from_handle(buffer.handle, 8, owner=Owner(buffer))
    del buffer
    assert owner() is None


STEPS = st.tuples(
    st.sampled_from(["use", "slice", "wait", "drop", "close"]), st.integers(0, 3), st.integers(0, 2)
)


@settings(max_examples=60)
@given(steps=st.lists(STEPS, max_size=25))
def test_whatever_the_order_a_buffer_goes_when_its_work_and_its_handle_have(rig, steps):
    buffers, owners = map(list, zip(*(rig.owned() for _ in range(4)), strict=True))
    streams = [rig.device.create_stream() for _ in range(3)]
    rig.shut(rig.b)
    for stream in streams:
        stream.wait(rig.b)
    used = set()
    for step, index, which in steps:
        if step == "wait":
            streams[which].wait(streams[index % 3])
        elif buffers[index] is None:
            continue
        elif step == "use":
            buffers[index].fill(0, stream=streams[which])
            used.add(index)
        elif step == "slice":
            buffers[index] = buffers[index][:]
        else:
            if step == "close":
                buffers[index].close()
            buffers[index] = None

    def alive():
        return {index for index, owner in enumerate(owners) if owner() is not None}

    held = {index for index, buffer in enumerate(buffers) if buffer is not None}
    try:
        assert alive() == held | used
    finally:
        rig.open()
    for stream in streams:
        stream.sync()
    assert alive() == held


def test_nothing_is_left_once_everything_is_dropped(rig):
    def census():
        settle()
        return sorted((info.kind, info.bytes) for info in tenure.report())

    before = census()
    stream, pool = rig.device.create_stream(), rig.pool()
    kept = [stream, pool, pool.allocate(64, stream=stream)[8:], stream.record(), rig.pinned()]
    references = [weakref.ref(thing) for thing in kept]
    assert census() != before
    del stream, pool, kept
    assert census() == before
    assert [reference() for reference in references] == [None] * 5


def test_a_drop_on_the_legacy_stream_makes_no_blocking_stream_wait_for_another(rig):
    first, second = (rig.device.create_stream(options={"nonblocking": False}) for _ in range(2))
    buffer, owner = rig.owned()
    rig.launch(tenure.LEGACY_DEFAULT_STREAM, "fill", buffer, 1)
    rig.shut(first)
    del buffer
    rig.launch(second, "fill", rig.result, 2)
    second.sync()
    assert (rig.results(), first.record().is_done, owner()) == ({2}, False, None)
