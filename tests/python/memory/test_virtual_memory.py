"""Buffers that grow."""

import pytest

import tenure
from support import N, host, settle
from tenure import VirtualMemoryResource, VirtualMemoryResourceOptions
from tenure.testing import count_calls, fail
from tenure.typing import (
    VirtualMemoryAccessType,
    VirtualMemoryAllocationType,
    VirtualMemoryGranularityType,
    VirtualMemoryHandleType,
    VirtualMemoryLocationType,
)

GRANULE = 2 << 20
PAIRS = {"cuMemCreate": "cuMemRelease", "cuMemMap": "cuMemUnmap", "cuMemAddressReserve": "cuMemAddressFree"}


@pytest.fixture
def resource(rig):
    return VirtualMemoryResource(rig.device)


def filled(rig, buffer, value):
    rig.launch(rig.a, "fill", buffer, value)
    rig.a.sync()
    return buffer


def hemmed_in(rig):
    """A resource, a buffer of it that holds 7, and another right behind that one."""
    with VirtualMemoryResource(rig.device).allocate(1) as probe:
        free = probe.handle
    resource = VirtualMemoryResource(rig.device, {"addr_hint": free})
    buffer = resource.allocate(GRANULE)
    neighbour = VirtualMemoryResource(rig.device, {"addr_hint": buffer.handle + GRANULE}).allocate(GRANULE)
    if neighbour.handle != buffer.handle + GRANULE:
        pytest.skip("the driver did not take the hint")
    return resource, filled(rig, buffer, 7), neighbour


def test_a_buffer_is_rounded_up_and_usable_at_once(rig, resource):
    buffer = resource.allocate(1)
    assert (buffer.size, buffer.device_id, buffer.is_host_accessible) == (GRANULE, 0, False)
    assert (buffer.memory_resource is resource, resource.device) == (True, rig.device)
    assert rig.read(filled(rig, buffer, 3).copy_to(stream=rig.a)) == {3}


def test_an_address_in_the_part_that_has_grown_keeps_the_buffer(rig, resource):
    buffer = resource.allocate(GRANULE)
    added = buffer.handle + GRANULE
    assert resource.modify_allocation(buffer, 2 * GRANULE) is buffer
    filled(rig, buffer[GRANULE:], 9)
    rig.shut(rig.b)
    rig.launch(rig.b, "copy", rig.result, added)
    with count_calls() as calls:
        del buffer
    rig.open()
    rig.b.sync()
    assert ("cuMemUnmap" in calls, rig.results()) == (False, {9})


def test_a_buffer_grows_in_place(rig, resource):
    buffer = filled(rig, resource.allocate(GRANULE, stream=rig.a), 7)
    address = buffer.handle
    for size in 3 * GRANULE, 3 * GRANULE + 4 * N, 3 * GRANULE + 8 * N:
        assert resource.modify_allocation(buffer, size) is buffer
        assert (buffer.handle, buffer.size) == (address, size)
        assert rig.read(filled(rig, buffer[-4 * N :], 8)) == {8}
    assert resource.modify_allocation(buffer, 1).size == size
    assert rig.read(buffer) == rig.read(buffer.copy_to(stream=rig.a)) == {7}


def test_an_empty_buffer_grows(rig, resource):
    assert rig.read(filled(rig, resource.modify_allocation(resource.allocate(0), 4 * N), 2)) == {2}


def test_a_buffer_that_moves_leaves_its_old_address_to_those_who_use_it(rig):
    resource, buffer, _neighbour = hemmed_in(rig)
    address, part = buffer.handle, buffer[: 4 * N]
    grown = resource.modify_allocation(buffer, 2 * GRANULE)
    assert (buffer.is_closed, grown.handle == address, grown.size) == (True, False, 2 * GRANULE)
    assert rig.read(grown) == {7}
    filled(rig, grown, 8).close()
    assert rig.read(part) == {8}


def test_pending_work_keeps_the_mapping(rig, resource):
    buffer = filled(rig, resource.allocate(1), 7)
    rig.shut(rig.b)
    rig.launch(rig.b, "copy", rig.result, buffer)
    with count_calls() as calls:
        buffer.close()
    assert calls["cuMemUnmap"] == 0
    rig.open()
    rig.b.sync()
    assert rig.results() == {7}


def test_all_that_was_made_is_given_back(rig, resource):
    with count_calls() as calls:
        buffer = resource.allocate(1)
        # The last size is beyond the addresses that were set aside.
        for size in 2 * GRANULE, 70 * GRANULE:
            buffer = resource.modify_allocation(buffer, size)
        buffer.close()
    assert calls["cuMemCreate"] >= 3
    assert {made: calls[made] for made in PAIRS} == {made: calls[undone] for made, undone in PAIRS.items()}


@pytest.mark.parametrize("function", [*PAIRS, "cuMemSetAccess"])
def test_a_failing_step_undoes_those_before_it(rig, resource, function):
    with count_calls() as calls, fail(function), pytest.raises(tenure.CUDAError, match=function):
        resource.allocate(1)
    calls[function] -= 1
    assert {made: calls[made] for made in PAIRS} == {made: calls[undone] for made, undone in PAIRS.items()}


@pytest.mark.parametrize("function", ["cuMemCreate", "cuMemMap", "cuMemSetAccess"])
def test_a_failure_to_grow_leaves_the_buffer_as_it_was(rig, resource, function):
    buffer = filled(rig, resource.allocate(1), 7)
    with fail(function), pytest.raises(tenure.CUDAError, match=function):
        resource.modify_allocation(buffer, 2 * GRANULE)
    assert (buffer.size, rig.read(buffer)) == (GRANULE, {7})
    assert resource.modify_allocation(buffer, 2 * GRANULE) is buffer


def test_a_failing_close_raises_and_releases_the_rest(resource):
    buffer = resource.allocate(1)
    with count_calls() as calls, fail("cuMemRelease"), pytest.raises(tenure.CUDAError, match="cuMemRelease"):
        buffer.close()
    assert calls["cuMemUnmap"] == calls["cuMemAddressFree"] == 1


@pytest.mark.parametrize("size", [1 << 45, 1 << 61, (1 << 64) - 1])
def test_too_much_is_out_of_memory(resource, size):
    with pytest.raises(tenure.CUDAError, match=f"out of memory: .*{size} bytes"):
        resource.allocate(size)
    settle()


def test_options_are_read_back_and_replaced_by_a_growth(rig):
    config = VirtualMemoryResourceOptions(
        VirtualMemoryAllocationType.PINNED,
        VirtualMemoryLocationType.DEVICE,
        VirtualMemoryHandleType.POSIX_FD,
        VirtualMemoryGranularityType.MINIMUM,
        addr_align=4 * GRANULE,
        peers=(0,),
        self_access=VirtualMemoryAccessType.READ,
        peer_access=None,
    )
    resource = VirtualMemoryResource(0, config)
    buffer = resource.allocate(1)
    assert (resource.config, buffer.handle % config.addr_align) == (config, 0)
    resource.modify_allocation(buffer, 2 * GRANULE, {"self_access": "rw"})
    assert resource.config == VirtualMemoryResourceOptions()
    assert rig.read(filled(rig, buffer, 5)) == {5}


def test_host_memory_is_reached_by_the_host_and_by_peers(rig):
    resource = VirtualMemoryResource(0, {"location_type": "host_numa", "handle_type": None, "peers": [0]})
    assert (resource.device, resource.is_host_accessible, resource.is_device_accessible) == (None, True, True)
    buffer = filled(rig, resource.allocate(1), 4)
    assert set(host(buffer)[:N]) == {4}


def test_none_as_a_peer_is_the_current_device(rig):
    assert list(VirtualMemoryResource(0, {"peers": [None]}).config.peers) == [rig.device.device_id]


def test_bad_options_and_buffers_are_refused(rig, resource):
    for config in {"addr_align": 3}, {"location_type": "moon"}, {"self_access": "x"}, {"peers": [99]}:
        with pytest.raises(ValueError, match=r"power of two|is not a valid|99"):
            VirtualMemoryResource(0, config)
    buffer = resource.allocate(1)
    for foreign in rig.filled(0), buffer[:16], VirtualMemoryResource(0).allocate(1):
        with pytest.raises(ValueError, match="whole buffer of this"):
            resource.modify_allocation(foreign, GRANULE)
    with pytest.raises(ValueError, match="another location_type"):
        resource.modify_allocation(buffer, GRANULE, {"location_type": "host_numa"})
    with pytest.raises(TypeError, match="buf must be a Buffer"):
        resource.modify_allocation(None, GRANULE)
    buffer.close()
    with pytest.raises(RuntimeError, match="closed"):
        resource.modify_allocation(buffer, GRANULE)
