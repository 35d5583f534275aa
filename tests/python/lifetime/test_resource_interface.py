"""What memory resources have in common, tried on each."""

import ctypes

import pytest

import tenure
from outside import call
from remote import SHARED
from support import N, settle
from tenure.testing import count_calls

SIZE = 4 * N


@pytest.mark.parametrize(
    ("make", "on_host", "managed", "device_id"),
    [
        (lambda: tenure.DeviceMemoryResource(0), False, False, 0),
        (tenure.PinnedMemoryResource, True, False, -1),
        (tenure.ManagedMemoryResource, True, True, -1),
        (tenure.LegacyPinnedMemoryResource, True, False, -1),
        (tenure.LegacyManagedMemoryResource, True, True, -1),
        (lambda: tenure.VirtualMemoryResource(0), False, False, 0),
    ],
    ids=["device", "pinned", "managed", "legacy pinned", "legacy managed", "virtual"],
)
def test_a_resource_tells_truly_who_can_reach_its_memory(rig, make, on_host, managed, device_id):
    resource = make()
    assert (resource.is_device_accessible, resource.is_host_accessible) == (True, on_host)
    assert (resource.is_managed, resource.device_id) == (managed, device_id)
    buffer = resource.allocate(SIZE, stream=rig.a)
    rig.launch(rig.a, "fill", buffer, 3)
    assert rig.read(buffer) == {3}
    if on_host:
        assert set(memoryview(buffer).cast("i")[:N]) == {3}
    else:
        with pytest.raises(BufferError):
            memoryview(buffer)


def test_the_base_class_names_what_a_subclass_has_left_out(rig):
    resource = type("Empty", (tenure.MemoryResource,), {})()
    for name in ("is_device_accessible", "is_host_accessible", "device_id"):
        with pytest.raises(TypeError, match=name):
            getattr(resource, name)
    with pytest.raises(TypeError, match=r"\ballocate"):
        resource.allocate(SIZE, stream=rig.a)
    with pytest.raises(TypeError, match="deallocate"):
        resource.deallocate(rig.result.handle, SIZE, stream=rig.a)
    assert not resource.is_managed


def test_pinned_memory_of_the_drivers_is_deallocated_after_the_work_on_its_stream(rig):
    address = ctypes.c_void_p()
    call("cuMemAllocHost_v2", ctypes.byref(address), SIZE)
    ctypes.memset(address, 1, SIZE)
    settle()
    rig.shut(rig.b)
    rig.launch(rig.b, "copy", rig.result, address.value)
    with count_calls() as calls:
        tenure.LegacyPinnedMemoryResource().deallocate(address.value, SIZE, stream=rig.b)
        assert calls["cuMemFreeHost"] == 0
        rig.open()
        rig.device.sync()
    assert (calls["cuMemFreeHost"], rig.results()) == (1, {0x01010101})


def test_virtual_memory_of_the_drivers_is_unmapped_and_its_addresses_are_freed(rig):
    size, chunk, address = 2 << 20, ctypes.c_void_p(), ctypes.c_void_p()
    pinned_on_device_0 = (ctypes.c_int * 8)(1, 0, 1, 0)  # A CUmemAllocationProp.
    call("cuMemCreate", ctypes.byref(chunk), size, pinned_on_device_0, 0)
    call("cuMemAddressReserve", ctypes.byref(address), size, 0, 0, 0)
    call("cuMemMap", address, size, 0, chunk, 0)
    call("cuMemRelease", chunk)
    with count_calls() as calls:
        tenure.VirtualMemoryResource(rig.device).deallocate(address.value, size)
    assert (calls["cuMemUnmap"], calls["cuMemAddressFree"]) == (1, 1)


@pytest.mark.parametrize(
    "make",
    [lambda: tenure.DeviceMemoryResource(0, SHARED), lambda: tenure.PinnedMemoryResource(SHARED)],
    ids=["device", "pinned"],
)
def test_the_registry_gives_the_first_pool_of_a_name(rig, make):
    with make() as first, make() as second:
        assert first.register(first.uuid) is first
        assert second.register(first.uuid) is type(first).from_registry(first.uuid) is first
