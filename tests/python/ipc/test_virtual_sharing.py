"""Virtual memory between processes, and the pickles that name devices."""

import os
import pickle
import threading

import pytest

import tenure
from outside import on_threads
from remote import open_files
from support import N, run_python
from tenure import Buffer, VirtualMemoryBuffer, VirtualMemoryFdBufferDescriptor, VirtualMemoryResource
from tenure.testing import fail

SIZE = 4 * N


@pytest.fixture
def resource(rig):
    return VirtualMemoryResource(rig.device)


def filled(rig, buffer, value):
    buffer.fill(value.to_bytes(4, "little"), stream=rig.a)
    rig.a.sync()
    return buffer


def ends_of(rig, buffer):
    return rig.read(buffer[:SIZE]) | rig.read(buffer[-SIZE:])


def test_a_grown_buffer_crosses_whole_and_outlives_its_exporter(rig, resource, other):
    buffer = resource.allocate(1)
    buffer = filled(rig, resource.modify_allocation(buffer, 2 * buffer.size), 3)
    assert (type(buffer), len(buffer.ipc_descriptor.sizes)) == (VirtualMemoryBuffer, 2)
    facts = "type(buffer).__name__, buffer.size, buffer.is_mapped"
    assert other(facts, buffer=buffer) == ("VirtualMemoryBuffer", buffer.size, True)
    other(f"buffer[-{SIZE}:].fill((4).to_bytes(4, 'little'), stream=rig.a); rig.a.sync()")
    assert ends_of(rig, buffer) == {3, 4}
    buffer.close(wait=True)
    assert other(f"rig.read(buffer[:{SIZE}]) | rig.read(buffer[-{SIZE}:])") == {3, 4}


def test_a_buffer_can_be_exported_while_another_thread_grows_it(rig, resource):
    buffer, grown = resource.allocate(1), threading.Event()
    granule = buffer.size

    def grow():
        try:
            rig.device.set_current()
            for count in range(2, 12):
                resource.modify_allocation(buffer, count * granule)
        finally:
            grown.set()

    def export():
        rig.device.set_current()
        while not grown.is_set():
            descriptor = buffer.ipc_descriptor
            assert descriptor.size == sum(descriptor.sizes)

    on_threads(export, grow, export)
    assert buffer.ipc_descriptor.sizes == (granule,) * 11


def test_a_descriptor_keeps_the_memory_and_an_importer_can_pass_it_on(rig, resource, other):
    descriptor = filled(rig, resource.allocate(1), 5).ipc_descriptor
    tenure.drain()
    returned = other("descriptor", descriptor=descriptor)
    del descriptor
    assert ends_of(rig, Buffer.from_ipc_descriptor(resource, returned, stream=rig.a)) == {5}


def test_file_descriptors_of_ones_own_stay_ones_own_and_none_leaks(rig, resource):
    buffer = filled(rig, resource.allocate(1), 6)
    Buffer.from_ipc_descriptor(resource, buffer.ipc_descriptor, stream=rig.a).close(wait=True)
    before = open_files()
    exported = buffer.ipc_descriptor
    own = [os.dup(fd) for fd in exported.fds]
    descriptor = VirtualMemoryFdBufferDescriptor.from_fds(own, exported.sizes, size=SIZE)
    for fd in own:
        os.close(fd)
    with Buffer.from_ipc_descriptor(resource, descriptor, stream=rig.a) as imported:
        assert (imported.size, rig.read(imported)) == (SIZE, {6})
    del exported, descriptor
    assert open_files() == before


def test_an_import_stays_mapped_under_its_work(rig, resource):
    imported = Buffer.from_ipc_descriptor(
        resource, filled(rig, resource.allocate(1), 7).ipc_descriptor, stream=rig.b
    )
    rig.shut(rig.a)
    imported[:SIZE].copy_to(rig.result, stream=rig.a)
    imported.close()
    rig.open()
    rig.a.sync()
    assert rig.results() == {7}


def test_an_import_can_grow_but_cannot_be_exported(rig, resource):
    imported = Buffer.from_ipc_descriptor(
        resource, filled(rig, resource.allocate(1), 8).ipc_descriptor, stream=rig.a
    )
    grown = resource.modify_allocation(imported, 2 * imported.size)
    assert (grown.is_mapped, rig.read(grown[:SIZE])) == (True, {8})
    with pytest.raises(RuntimeError, match="cannot be exported again"):
        pickle.dumps(grown)


@pytest.mark.parametrize(
    "call",
    [
        "cuMemImportFromShareableHandle",
        "cuMemGetAllocationPropertiesFromHandle",
        "cuMemMap",
        "cuMemSetAccess",
    ],
)
def test_an_import_that_fails_leaves_nothing(rig, resource, call):
    descriptor = resource.allocate(1).ipc_descriptor
    before = open_files()
    with fail(call), pytest.raises(tenure.CUDAError, match=call):
        Buffer.from_ipc_descriptor(resource, descriptor, stream=rig.a)
    assert open_files() == before


def test_a_resource_without_handles_neither_exports_nor_imports(rig, resource):
    private = VirtualMemoryResource(rig.device, {"handle_type": None})
    assert (resource.is_ipc_enabled, private.is_ipc_enabled) == (True, False)
    with pytest.raises(RuntimeError, match="not IPC-enabled"):
        pickle.dumps(private.allocate(1))
    with pytest.raises(RuntimeError, match="not IPC-enabled"):
        Buffer.from_ipc_descriptor(private, resource.allocate(1).ipc_descriptor, stream=rig.a)


@pytest.mark.sim
def test_memory_is_not_imported_as_another_devices(rig, resource):
    with pytest.raises(ValueError, match="is on device 0, and the resource is for device 1"):
        Buffer.from_ipc_descriptor(
            VirtualMemoryResource(1), resource.allocate(1).ipc_descriptor, stream=rig.a
        )


@pytest.mark.sim
def test_pickles_find_their_devices_under_other_numbers(rig):
    buffer = VirtualMemoryResource(0, {"peers": [1]}).allocate(1)
    script = """
        import pickle, sys
        device, buffer = pickle.loads(bytes.fromhex(sys.argv[1]))
        print(device.device_id, buffer.device_id, *buffer.memory_resource.config.peers)
    """
    done = run_python(script, pickle.dumps((rig.device, buffer)).hex(), CUDA_VISIBLE_DEVICES="1,0")
    assert done.stdout.split() == ["1", "1", "0"], done.stderr


def test_a_pickle_of_a_device_that_is_not_visible_says_so(rig):
    data = pickle.dumps(rig.device).replace(rig.device.uuid.encode(), b"f" * 36)
    with pytest.raises(
        RuntimeError, match="does not see the device with UUID f+. Check CUDA_VISIBLE_DEVICES"
    ):
        pickle.loads(data)


def test_pickles_from_before_devices_had_uuids_and_launches_priorities_load(rig):
    assert pickle.loads(b"ctenure._core\nDevice\n(I0\ntR.") is rig.device
    config = pickle.loads(b"ctenure._core\nLaunchConfig\n((I2\nI1\nI1\ntN(I3\nI1\nI1\ntI0\nI00\nI00\ntR.")
    assert config == tenure.LaunchConfig(grid=2, block=3)


@pytest.mark.sim
def test_fabric_handles_are_plain_bytes_that_keep_nothing():
    script = """
        import pickle, pytest, tenure
        from support import N, Rig, run_python
        rig = Rig()
        resource = tenure.VirtualMemoryResource(0, {"handle_type": "fabric"})
        buffer = resource.allocate(1)
        buffer.fill((9).to_bytes(4, "little"), stream=rig.a)
        rig.a.sync()
        data = pickle.dumps(buffer)
        child = f"import pickle, support; print(support.Rig().read(pickle.loads({data})[:{4 * N}]))"
        print(run_python(child).stdout, buffer.ipc_descriptor.owner_uuid == rig.device.uuid)
        of_files = tenure.VirtualMemoryResource(0)
        with pytest.raises(ValueError, match="different handle types"):
            tenure.Buffer.from_ipc_descriptor(of_files, buffer.ipc_descriptor, stream=rig.a)
        buffer.close(wait=True)
        with pytest.raises(tenure.CUDAError, match="cuMemImportFromShareableHandle"):
            pickle.loads(data)
    """
    done = run_python(script, TENURE_SIM_FABRIC="1")
    assert (done.returncode, done.stdout.split()) == (0, ["{9}", "True"]), done.stderr
