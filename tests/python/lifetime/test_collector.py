"""Python's collector sees through our objects, and running out of memory is the last resort."""

import gc
import threading
import weakref

import numpy
import pytest

import tenure
from kinds import ForeignStream, UsersResource, fill, launch_behind_b, ready
from outside import call
from support import N, Owner, settle
from tenure.testing import count_calls, fail
from tenure.utils import StridedMemoryView

BLOCK = 32 << 20


@pytest.fixture(autouse=True)
def no_automatic_collections():
    gc.disable()
    yield
    gc.enable()


def owned_by(rig, holder):
    holder.memory = ready(rig, rig.device)
    return tenure.Buffer.from_handle(holder.memory.handle, 4 * N, owner=holder)


def from_a_resource_of(rig, holder):
    resource = UsersResource(rig.device.memory_resource)
    resource.holder = holder
    return ready(rig, resource)


def stream_of(rig, holder):
    foreign = ForeignStream(rig.device.create_stream())
    foreign.holder = holder
    return rig.device.create_stream(foreign)


def array_of(rig, holder):
    holder.memory = ready(rig, rig.device)
    holder.__cuda_array_interface__ = {
        "shape": (N,),
        "typestr": "<i4",
        "data": (holder.memory.handle, False),
        "version": 3,
    }
    return StridedMemoryView.from_cuda_array_interface(holder, -1)


# How an object of ours comes to keep `holder`, and how to put work that uses it behind stream b.
CYCLES = {
    "owner": (owned_by, fill),
    "slice": (lambda rig, holder: owned_by(rig, holder)[:], fill),
    "view": (lambda rig, holder: owned_by(rig, holder).view("int32"), fill),
    "memory resource": (from_a_resource_of, fill),
    "wrapped stream": (stream_of, launch_behind_b),
    "another library's array": (array_of, fill),
}


def cycle(rig, name):
    """Our object, in a cycle, and a weak reference to the user's part of that."""
    holder = Owner(None)
    holder.ours = CYCLES[name][0](rig, holder)
    return holder.ours, weakref.ref(holder)


@pytest.mark.parametrize("name", CYCLES)
def test_a_cycle_is_collected_once_it_is_garbage_and_its_work_has_ended(rig, name):
    settle()
    before = len(tenure.report())
    ours, holder = cycle(rig, name)
    CYCLES[name][1](rig, ours)
    rig.device.sync()
    gc.collect()
    assert holder().ours is ours
    rig.shut(rig.b)
    CYCLES[name][1](rig, ours)
    del ours
    gc.collect()
    assert not getattr(holder().ours, "is_closed", False)
    rig.open()
    rig.device.sync()
    gc.collect()
    assert holder() is None
    assert (settle(), len(tenure.report())) == ([], before)


def test_a_cycle_goes_when_its_work_has_ended_unseen(rig):
    ours, holder = cycle(rig, "owner")
    fill(rig, ours)
    del ours
    call("cuStreamSynchronize", rig.b.handle)
    gc.collect()
    assert holder() is None


def test_a_cycle_stays_whole_while_another_object_or_library_needs_its_memory(rig):
    holder = Owner(rig.pinned())
    holder.ours = tenure.Buffer.from_handle(holder.memory.handle, 4 * N, owner=holder)
    needs, alive = [holder.ours[:4], numpy.from_dlpack(holder.ours)], weakref.ref(holder)
    del holder
    while needs:
        gc.collect()
        assert not alive().ours.is_closed
        needs.pop(0)
    gc.collect()
    assert alive() is None


def test_a_pending_callback_keeps_its_cycle_and_then_lets_it_go(rig):
    ran, holder = [], Owner(rig.device.create_stream())
    rig.shut(rig.b)
    holder.memory.wait(rig.b)
    holder.memory.callback(lambda holder=holder: ran.append(holder.memory.is_closed))
    alive = weakref.ref(holder)
    del holder
    gc.collect()
    rig.open()
    rig.device.sync()
    assert (ran, alive()) == ([False], None)


def test_a_resource_in_the_same_garbage_as_its_buffer_is_whole_when_it_gets_that_back(rig):
    returned = []

    class Keeping(UsersResource):
        def deallocate(self, ptr, size, *, stream):
            returned.append(self.lent.pop(ptr).size)

    resource = Keeping(rig.device.memory_resource)
    resource.buffer = ready(rig, resource)
    del resource
    gc.collect()
    assert returned == [4 * N]


@pytest.mark.parametrize("need", ["a free", "a recorded use"])
def test_a_foreign_stream_is_not_finalized_with_garbage_whose_release_needs_it(rig, need):
    class Destroying(ForeignStream):
        def __del__(self):
            self.stream.close()

    foreign = Destroying(rig.device.create_stream())
    stream, alive = rig.device.create_stream(foreign), weakref.ref(foreign)
    garbage = [stream, rig.pool().allocate(4 * N, stream=stream if need == "a free" else rig.a)]
    if need == "a recorded use":
        garbage[1].record_use(stream)
    garbage.append(garbage)
    rig.device.sync()
    del foreign, stream, garbage
    assert (settle(), alive()) == ([], None)


def test_automatic_collections_find_cycles_too(rig):
    collected = weakref.finalize(cycle(rig, "owner")[1](), int)
    gc.enable()
    survivors = []
    while collected.alive and len(survivors) < 2_000_000:
        survivors.append([])
    assert not collected.alive


def test_memory_in_a_cache_is_given_up_before_an_allocation_fails(rig):
    pool = rig.pool(BLOCK)
    pool.allocate(BLOCK, stream=rig.a)
    assert ("cached", BLOCK) in {(info.state, info.bytes) for info in tenure.report()}
    assert pool.allocate(BLOCK - 1024, stream=rig.b).size == BLOCK - 1024


@pytest.mark.parametrize("through_us", [False, True], ids=["plain", "through an owner"])
def test_memory_in_a_cycle_is_collected_before_an_allocation_fails(rig, through_us):
    pool = rig.pool(BLOCK)
    holder = Owner(pool.allocate(BLOCK, stream=rig.a))
    holder.cycle = (
        tenure.Buffer.from_handle(holder.memory.handle, BLOCK, owner=holder) if through_us else holder
    )
    rig.a.sync()
    del holder
    assert pool.allocate(BLOCK, stream=rig.b).size == BLOCK


def test_a_free_in_a_streams_order_is_waited_for_before_an_allocation_fails(rig):
    buffer = rig.device.allocate(BLOCK, stream=rig.b)
    rig.shut(rig.b)
    held = rig.b.record()
    buffer.close()
    opener = threading.Timer(0.2, rig.open)
    opener.start()
    with fail("cuMemCreate", "CUDA_ERROR_OUT_OF_MEMORY", times=2):
        tenure.VirtualMemoryResource(rig.device).allocate(1024)
    assert held.is_done
    opener.join()


def test_only_a_lack_of_memory_is_tried_again_and_it_is_raised_in_the_end(rig):
    pool = rig.pool()
    for error, tries in [("CUDA_ERROR_OUT_OF_MEMORY", 3), ("CUDA_ERROR_UNKNOWN", 1)]:
        injection = fail("cuMemAllocFromPoolAsync", error, times=99)
        with count_calls() as calls, injection, pytest.raises(tenure.CUDAError, match=error):
            pool.allocate(1024, stream=rig.a)
        assert calls["cuMemAllocFromPoolAsync"] == tries
