"""Pinned and managed pools, peer access and batches."""

import ctypes
import pickle

import pytest

import tenure
from support import N, host, run_python, settle
from tenure import Buffer, Device, Host, ManagedBuffer, ManagedMemoryResource, PinnedMemoryResource
from tenure.testing import count_calls, fail
from tenure.typing import ManagedMemoryLocationType
from tenure.utils import (
    CopyOptions,
    MemcpyOverlapMode,
    MemcpySrcAccessOrder,
    copy_batch,
    discard_batch,
    discard_prefetch_batch,
    prefetch_batch,
)

# Advice is kept for whole pages, which are at most this large.
PAGE = 2 << 20
POOLS = {
    "pinned": lambda: PinnedMemoryResource(tenure.PinnedMemoryResourceOptions(max_size=1 << 26)),
    "pinned on a node": lambda: PinnedMemoryResource({"numa_id": 0, "max_size": 1 << 26}),
    "managed": lambda: ManagedMemoryResource(tenure.ManagedMemoryResourceOptions()),
}


@pytest.fixture(params=POOLS)
def pool(request, rig):
    return POOLS[request.param]()


@pytest.fixture
def managed(rig):
    buffer = ManagedMemoryResource({}).allocate(PAGE, stream=rig.a)
    rig.a.sync()
    return buffer


@pytest.fixture
def advisable(rig):
    return tenure.LegacyManagedMemoryResource().allocate(PAGE)


@pytest.fixture
def peer(rig):
    devices = Device.get_all_devices()
    if len(devices) < 2 or not devices[1].can_access_peer(rig.device):
        pytest.skip("needs two devices that reach each other")
    return devices[1]


# Pools


def test_the_host_and_kernels_see_the_same_bytes(rig, pool):
    buffer = pool.allocate(4 * N, stream=rig.a)
    rig.launch(rig.a, "fill", buffer, 5)
    rig.a.sync()
    assert set(host(buffer)) == {5}
    assert (buffer.is_host_accessible, buffer.is_device_accessible, buffer.device_id) == (True, True, -1)
    assert buffer.is_managed == pool.is_managed == isinstance(pool, ManagedMemoryResource)
    assert buffer.memory_resource is pool


def test_a_pool_gets_all_its_memory_back(rig, pool):
    buffers = [pool.allocate(size, stream=rig.a) for size in (0, 1, 4096, PAGE)]
    assert pool.attributes.used_mem_current > PAGE
    del buffers
    settle()
    assert pool.attributes.used_mem_current == 0
    with count_calls() as calls:
        pool.close()
    assert calls["cuMemPoolDestroy"] == 1


def test_host_memory_is_not_handed_out_while_its_own_stream_reads_it(rig, pool):
    buffer, spare = (pool.allocate(4 * N, stream=rig.b) for _ in range(2))
    rig.launch(rig.b, "fill", buffer, 7)
    rig.b.sync()
    rig.shut(rig.b)
    rig.launch(rig.b, "copy", rig.result, buffer)
    address = buffer.handle
    del buffer, spare
    successor = pool.allocate(4 * N, stream=rig.b)
    assert successor.handle != address
    rig.open()
    rig.b.sync()
    assert rig.results() == {7}


@pytest.mark.parametrize("kind", [PinnedMemoryResource, ManagedMemoryResource])
def test_the_drivers_own_pool_never_closes(rig, kind):
    pool = kind()
    pool.close()
    assert (pool.is_handle_owned, pool == kind()) == (False, True)
    buffer = pool.allocate(4 * N, stream=rig.a)
    rig.launch(rig.a, "fill", buffer, 2)
    assert rig.read(buffer) == {2}


def test_a_pinned_pool_knows_its_node(rig):
    assert [PinnedMemoryResource(options).numa_id for options in (None, {"numa_id": 0})] == [-1, 0]
    with pytest.raises(ValueError, match="numa_id must not be negative"):
        PinnedMemoryResource({"numa_id": -1})
    with pytest.raises(TypeError, match="numa_id"):
        PinnedMemoryResource({"numa_id": "0"})


def test_a_pool_that_cannot_be_finished_is_destroyed(rig):
    with count_calls() as calls, fail("cuMemPoolExportToShareableHandle"), pytest.raises(tenure.CUDAError):
        PinnedMemoryResource({"ipc_enabled": True, "max_size": 1 << 26})
    assert calls["cuMemPoolCreate"] == calls["cuMemPoolDestroy"] == 1


@pytest.mark.parametrize(
    ("given", "preferred", "device_id"),
    [
        ((None, None), None, -1),
        ((0, None), ("device", 0), 0),
        ((-1, None), ("host", None), -1),
        ((0, ManagedMemoryLocationType.DEVICE), ("device", 0), 0),
        ((None, "host"), ("host", None), -1),
        ((0, "host_numa"), ("host_numa", 0), -1),
    ],
)
def test_a_managed_pool_has_a_preferred_location(rig, given, preferred, device_id):
    pool = ManagedMemoryResource(tenure.ManagedMemoryResourceOptions(*given))
    assert (pool.preferred_location, pool.device_id) == (preferred, device_id)


@pytest.mark.parametrize("given", [(-2, None), (None, "device"), (0, "host"), (-1, "host_numa"), (0, "moon")])
def test_a_preferred_location_must_fit_its_type(rig, given):
    with pytest.raises(ValueError, match=r"preferred_location must be|ManagedMemoryLocationType"):
        ManagedMemoryResource(tenure.ManagedMemoryResourceOptions(*given))


# Managed buffers


def test_equal_hosts_are_one_object():
    hosts = [Host(), Host(numa_id=1), Host.numa_current()]
    assert [(h.numa_id, h.is_numa_current) for h in hosts] == [(None, False), (1, False), (None, True)]
    assert all(eval(repr(h)) is h is pickle.loads(pickle.dumps(h)) for h in hosts)
    for bad in {"numa_id": -1}, {"numa_id": True}, {"numa_id": 0, "is_numa_current": True}:
        with pytest.raises(ValueError, match="numa_id"):
            Host(**bad)


def test_whatever_comes_from_managed_memory_is_a_managed_buffer(rig, managed):
    wrapped = ManagedBuffer.from_handle(managed.handle, managed.size, owner=managed)
    made = [managed, managed[:16], managed.copy_to(stream=rig.a), wrapped]
    previous, rig.device.memory_resource = rig.device.memory_resource, managed.memory_resource
    made.append(rig.device.allocate(16, stream=rig.a))
    rig.device.memory_resource = previous
    assert {(type(buffer), buffer.is_managed) for buffer in made} == {(ManagedBuffer, True)}


def test_a_cycle_through_a_managed_buffers_owner_is_collected(managed):
    class Owner:
        def __del__(self):
            collected.append(True)

    collected, owner = [], Owner()
    owner.buffer = ManagedBuffer.from_handle(managed.handle, 16, owner=owner)
    del owner
    settle()
    assert collected


def test_advice_is_read_back(rig, advisable):
    assert (advisable.read_mostly, advisable.preferred_location) == (False, None)
    for value in True, False:
        advisable.read_mostly = value
        assert advisable.read_mostly is value
    for location in rig.device, Host(), None:
        advisable.preferred_location = location
        assert advisable.preferred_location is location
    with pytest.raises(TypeError, match="a Device or a Host"):
        advisable.preferred_location = 0


def test_accessed_by_is_a_live_set(rig, advisable):
    live = advisable.accessed_by
    live.add(rig.device)
    assert advisable.accessed_by == {rig.device}
    advisable.accessed_by = [Host()]
    assert [member in live for member in (Host(), rig.device, 0)] == [True, False, False]
    assert repr(live) == "AccessedBy([Host()])"
    with pytest.raises(ValueError, match="NUMA"):
        advisable.accessed_by = [rig.device, Host(numa_id=0)]
    with pytest.raises(TypeError, match="a Device or a Host"):
        live.add(0)
    assert live == {Host()}
    live.discard(Host())
    assert len(live) == 0


@pytest.mark.parametrize("name", ["read_mostly", "preferred_location", "accessed_by"])
def test_a_pools_refusal_of_advice_names_the_way_out(rig, managed, name):
    value = {"read_mostly": True, "preferred_location": rig.device, "accessed_by": [rig.device]}[name]
    with pytest.raises(tenure.CUDAError, match="NOT_SUPPORTED.*from a LegacyManagedMemoryResource"):
        setattr(managed, name, value)


def test_a_pools_buffer_prefers_what_the_pool_does(rig):
    buffer = ManagedMemoryResource({"preferred_location": 0}).allocate(PAGE, stream=rig.a)
    rig.a.sync()
    assert buffer.preferred_location is rig.device


def test_legacy_managed_memory_is_usable_at_once_from_both_sides(rig):
    resource = tenure.LegacyManagedMemoryResource()
    buffers = [resource.allocate(4 * N), resource.allocate(4 * N, stream=rig.b), resource.allocate(0)]
    assert {(type(b), b.is_managed, b.is_host_accessible, b.device_id) for b in buffers} == {
        (ManagedBuffer, True, True, -1)
    }
    assert buffers[0].memory_resource is resource
    host(buffers[1])[:] = [8] * N
    assert rig.read(buffers[1]) == {8}


def test_a_dropped_legacy_managed_buffer_is_freed_later_and_passes_on_no_advice(rig):
    resource = tenure.LegacyManagedMemoryResource()
    settle()
    with count_calls() as calls:
        resource.allocate(PAGE).read_mostly = True
        second = resource.allocate(PAGE)
    assert (calls["cuMemAllocManaged"], calls["cuMemFree"], second.read_mostly) == (2, 0, False)
    with count_calls() as calls:
        rig.device.sync()
    assert calls["cuMemFree"] == 1


def test_a_buffer_tells_where_it_was_last_prefetched_to(rig):
    buffer = tenure.LegacyManagedMemoryResource().allocate(2 * PAGE)
    assert buffer.last_prefetch_location is None
    for location in rig.device, Host():
        buffer.prefetch(location, stream=rig.a)
        rig.a.sync()
        assert buffer.last_prefetch_location == location


def test_a_prefetch_keeps_the_contents_and_a_discard_the_memory(rig, managed):
    rig.launch(rig.a, "fill", managed, 3)
    for location in Host(), Host.numa_current(), rig.device:
        managed.prefetch(location, stream=rig.a)
    assert rig.read(managed) == {3}
    managed.discard(stream=rig.a)
    managed.discard_prefetch(rig.device, stream=rig.a)
    rig.launch(rig.a, "fill", managed, 4)
    assert rig.read(managed) == {4}


@pytest.mark.parametrize(
    ("function", "call"),
    [
        (
            "cuMemPrefetchBatchAsync",
            lambda stream, buffers: prefetch_batch(stream, buffers, [Host(), Device(0)]),
        ),
        ("cuMemDiscardBatchAsync", discard_batch),
        (
            "cuMemDiscardAndPrefetchBatchAsync",
            lambda stream, buffers: discard_prefetch_batch(stream, buffers, Device(0)),
        ),
    ],
)
def test_a_managed_batch_is_one_call(rig, managed, function, call):
    buffers = [managed, managed.copy_to(stream=rig.a)]
    with count_calls() as calls:
        call(rig.a, buffers)
    assert calls[function] == 1


@pytest.mark.sim  # A real driver may carry a prefetch out on the calling thread, behind the gate.
def test_a_prefetch_owns_its_buffer(rig, managed):
    attributes = managed.memory_resource.attributes
    rig.shut(rig.b)
    managed.prefetch(rig.device, stream=rig.b)
    managed.close()
    assert attributes.used_mem_current == PAGE
    rig.open()
    rig.b.sync()
    assert attributes.used_mem_current == 0


def test_managed_calls_refuse_what_they_cannot_do(rig, managed):
    plain = rig.filled(0)
    with pytest.raises(ValueError, match="this buffer is not"):
        prefetch_batch(rig.a, [managed, plain], Host())
    with pytest.raises(ValueError, match="this buffer is not"):
        ManagedBuffer.from_handle(plain.handle, plain.size).read_mostly = True
    with pytest.raises(ValueError, match="length of locations is 1"):
        prefetch_batch(rig.a, [managed, managed], [Host()])
    with pytest.raises(ValueError, match="location is required"):
        managed.prefetch(None, stream=rig.a)
    with pytest.raises(TypeError, match="must be a sequence"):
        discard_batch(rig.a, managed)
    with pytest.raises(TypeError, match="legacy default stream"):
        managed.discard(stream=tenure.LEGACY_DEFAULT_STREAM)
    managed.close()
    for name in "read_mostly", "preferred_location", "accessed_by":
        with pytest.raises(RuntimeError, match="closed"):
            getattr(managed, name)


# Peers


def test_a_peer_reaches_a_pool_once_it_is_let_in(rig, peer):
    pool = rig.pool()
    buffer, stream = pool.allocate(4 * N, stream=rig.a), peer.create_stream()
    rig.a.sync()
    pool.peer_accessible_by = [peer, rig.device]
    assert pool.peer_accessible_by == {peer}
    rig.launch(stream, "fill", buffer, 6)
    stream.sync()
    assert rig.read(buffer) == {6}
    pool.close()
    buffer.close()
    assert rig.pool().peer_accessible_by == set()


def test_each_change_of_peers_is_at_most_one_call(rig, peer):
    peers = rig.pool().peer_accessible_by
    for change, expected, count in (
        (lambda: peers.add(1), {peer}, 1),
        (lambda: peers.update([peer], [0, 1]), {peer}, 0),
        (lambda: peers.__iand__({1}), {peer}, 0),
        (lambda: peers.__ixor__({1}), set(), 1),
        (lambda: peers.__ior__({peer}), {peer}, 1),
        (lambda: peers.__isub__({0}), {peer}, 0),
        (peers.clear, set(), 1),
    ):
        with count_calls() as calls:
            change()
        assert (set(peers), 1 in peers, calls["cuMemPoolSetAccess"]) == (expected, bool(expected), count)


def test_a_peer_must_be_a_device(rig):
    pool = rig.pool()
    pool.peer_accessible_by.add(rig.device)
    with pytest.raises(TypeError, match="a Device or its number"):
        pool.peer_accessible_by = [None]
    with pytest.raises(ValueError, match="99"):
        pool.peer_accessible_by.add(99)
    assert pool.peer_accessible_by == set()


# Copies


@pytest.mark.parametrize(
    "options",
    [
        None,
        CopyOptions(overlap_mode=MemcpyOverlapMode.PREFER_OVERLAP_WITH_COMPUTE),
        [CopyOptions("any"), CopyOptions(), CopyOptions(MemcpySrcAccessOrder.DURING_API_CALL, Host())],
    ],
)
def test_a_batch_of_copies_is_one_call(rig, options):
    sources = [rig.pinned(), rig.pinned(0), rig.pinned()]
    host(sources[0])[:], host(sources[2])[:] = [1] * N, [2] * N
    destinations = [rig.device.allocate(source.size, stream=rig.a) for source in sources]
    rig.a.sync()
    with count_calls() as calls:
        copy_batch(rig.a, sources, destinations, options=options)
    assert (calls["cuMemcpyBatchAsync"], calls["cuMemcpyAsync"]) == (1, 0)
    assert (rig.read(destinations[0]), rig.read(destinations[2])) == ({1}, {2})


def test_a_batch_owns_its_buffers(rig):
    copy_batch(rig.a, [rig.filled(0)], [rig.result])
    source, owner = rig.owned(7)
    rig.shut(rig.b)
    copy_batch(rig.b, [source], [rig.result])
    del source
    assert owner() is not None
    rig.open()
    rig.b.sync()
    assert (rig.results(), owner()) == ({7}, None)


def test_a_single_copy_takes_options(rig):
    options = CopyOptions(dst_location_hint=rig.device)
    with count_calls() as calls:
        first = rig.filled(3).copy_to(stream=rig.a, options=options)
        second = first.copy_to(rig.filled(0), stream=rig.a, options=options)
        rig.result.copy_from(second, stream=rig.a, options=options)
    rig.a.sync()
    assert (rig.results(), calls["cuMemcpyBatchAsync"]) == ({3}, 3)


def test_a_bad_batch_copies_nothing(rig):
    one, small = rig.filled(1), Buffer.from_handle(rig.result.handle, ctypes.sizeof(ctypes.c_int))
    closed = rig.filled(2)
    closed.close()
    with count_calls() as calls:
        for arguments, options, error, reason in (
            (([one], []), None, ValueError, "1 sources and 0 destinations"),
            (([], []), None, ValueError, "empty"),
            (([one, one], [rig.result, small]), None, ValueError, "source 1 has"),
            (([one, closed], [rig.result] * 2), None, RuntimeError, "closed"),
            ((one, [rig.result]), None, TypeError, "srcs must be a sequence"),
            (([one], [rig.result]), [], ValueError, "length of options is 0"),
            (([one], [rig.result]), [{}], TypeError, "must be CopyOptions"),
        ):
            with pytest.raises(error, match=reason):
                copy_batch(rig.a, *arguments, options=options)
        with pytest.raises(TypeError, match="legacy default stream"):
            copy_batch(tenure.LEGACY_DEFAULT_STREAM, [one], [rig.result])
    assert calls["cuMemcpyBatchAsync"] == 0
    with pytest.raises(ValueError, match="invalid src_access_order"):
        CopyOptions("never")


def test_a_users_host_memory_is_given_back_in_a_process_without_a_context():
    script = """
        import tenure

        class Host(tenure.MemoryResource):
            def deallocate(self, ptr, size, *, stream):
                print(ptr, size)

        tenure.Buffer.from_handle(4096, 8, mr=Host()).close()
    """
    result = run_python(script, MALLOC_PERTURB_="165")
    assert (result.returncode, result.stdout, result.stderr) == (0, "4096 8\n", "")
