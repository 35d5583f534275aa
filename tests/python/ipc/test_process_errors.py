"""What goes wrong in sharing with another process."""

import os
import pickle
import socket
import uuid

import pytest

import tenure
from remote import SHARED, Remote, filled, kinds, open_files, used
from support import N, run_python
from tenure import Buffer, DeviceMemoryResource, Event, IPCBufferDescriptor, PinnedMemoryResource
from tenure.testing import count_calls, fail


def test_a_failing_close_raises_in_the_exporter(rig, other):
    pool = DeviceMemoryResource(rig.device, SHARED)
    buffer = filled(rig, pool, 1)
    address = buffer.handle
    other("buffer.close()", buffer=buffer, pool=pool)
    with fail("cuMemFreeAsync"), pytest.raises(tenure.CUDAError, match="cuMemFreeAsync"):
        buffer.close()
    pool.deallocate(address, 4 * N, stream=rig.a)
    with fail("cuMemPoolDestroy"), pytest.raises(tenure.CUDAError, match="cuMemPoolDestroy"):
        pool.close()
    assert buffer.is_closed
    assert pool.is_closed


def test_a_failing_close_raises_in_the_importer_and_ends_the_lease(rig, other, pool):
    buffer = filled(rig, pool, 1)
    other(
        "buffer = tenure.Buffer.from_ipc_descriptor(pool, descriptor, stream=rig.a); rig.read(buffer)",
        pool=pool,
        descriptor=buffer.ipc_descriptor,
    )
    for name, function in ("buffer", "cuMemFreeAsync"), ("pool", "cuMemPoolDestroy"):
        with pytest.raises(tenure.CUDAError, match=function):
            other(f"with tenure.testing.fail({function!r}): {name}.close()")
        assert other(f"{name}.is_closed")
    assert "importer" not in kinds()


@pytest.mark.parametrize("function", ["cuMemPoolImportFromShareableHandle", "cuMemPoolImportPointer"])
def test_a_failing_import_keeps_nothing(rig, other, pool, function):
    with pytest.raises(tenure.CUDAError, match=function):
        other(
            f"with tenure.testing.fail({function!r}): pickle.loads(data)",
            data=pickle.dumps(filled(rig, pool, 1)),
        )
    assert used(pool) == 0


def test_a_descriptor_of_a_released_buffer_is_refused(rig, other, pool):
    descriptor = filled(rig, pool, 1).ipc_descriptor
    successor = filled(rig, pool, 2)
    with pytest.raises(RuntimeError, match="has released this buffer"):
        other("tenure.Buffer.from_ipc_descriptor(pool, d, stream=rig.a)", pool=pool, d=descriptor)
    with pytest.raises(RuntimeError, match="has released this buffer"):
        Buffer.from_ipc_descriptor(pool, descriptor, stream=rig.a)
    assert successor.ipc_descriptor != descriptor


def test_an_exporter_that_is_gone_is_named_and_its_imports_still_close(rig):
    with Remote() as exporter:
        buffer, data = exporter("""
            pool = tenure.DeviceMemoryResource(0, {"ipc_enabled": True, "max_size": 1 << 26})
            buffer = pool.allocate(16, stream=rig.a)
            rig.a.sync()
            buffer, pickle.dumps(buffer)
        """)
        exporter.exit()
    with pytest.raises(RuntimeError, match="exported this buffer is gone"):
        pickle.loads(data)
    buffer.close()
    with pytest.raises(RuntimeError, match="exported this buffer is gone"):
        pickle.loads(data)


def test_a_descriptor_is_checked_before_the_driver_sees_anything(rig, pool):
    buffer, event = filled(rig, pool, 1), rig.device.create_event({"ipc_enabled": True})
    good = bytes(buffer.ipc_descriptor)
    cases = [(good[:length], "truncated") for length in range(len(good))]
    cases += [(good[:i] + bytes([good[i] ^ 1]) + good[i + 1 :], "damaged") for i in range(7, len(good))]
    cases += [
        (good + b"x", "too long"),
        (bytes(64), "not made by Tenure"),
        (good[:6] + b"\xff", "version 255"),
    ]
    cases += [(bytes(event.ipc_descriptor), "names a shared event, not a shared buffer")]
    with count_calls() as calls:
        for data, reason in cases:
            with pytest.raises(ValueError, match=reason):
                Buffer.from_ipc_descriptor(pool, IPCBufferDescriptor(data), stream=rig.a)
    assert calls == {}
    with pytest.raises(TypeError, match="IPCEventDescriptor"):
        Event.from_ipc_descriptor(buffer.ipc_descriptor)
    with pytest.raises(ValueError, match="names a shared buffer"):
        Event.from_ipc_descriptor(tenure.IPCEventDescriptor(good))


def test_a_descriptor_with_another_pool_is_refused(rig, other, pool):
    buffer = filled(rig, pool, 1)
    with pytest.raises(tenure.CUDAError, match="was given pool"):
        other(
            "tenure.Buffer.from_ipc_descriptor(wrong, descriptor, stream=rig.a)",
            wrong=DeviceMemoryResource(rig.device, SHARED),
            descriptor=buffer.ipc_descriptor,
        )
    buffer.close()
    assert used(pool) == 0
    with pytest.raises(ValueError, match="use DeviceMemoryResource"):
        PinnedMemoryResource.from_allocation_handle(pool.allocation_handle)


def socket_of(descriptor):
    """The name of its exporter's socket, which follows the header and the kind."""
    return b"\0tenure-" + bytes(descriptor)[15:31].hex().encode()


def test_a_client_that_talks_nonsense_is_dropped_and_harms_no_other(rig, other, pool):
    buffer = filled(rig, pool, 7)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client:
        client.settimeout(60)
        client.connect(socket_of(buffer.ipc_descriptor))
        assert other("rig.read(buffer)", buffer=buffer) == {7}
        client.send(b"hello")
        assert client.recv(1) == b""
    buffer.close()
    assert used(pool) == 4 * N


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_is_turned_away_by_both_sides(rig, other, pool):
    buffer = filled(rig, pool, 7)
    other("import socket; os.seteuid(65534)")
    try:
        with pytest.raises(RuntimeError, match="only processes of one user"):
            other("pickle.loads(data)", data=pickle.dumps(buffer))
        answer = other(
            """
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client:
                client.settimeout(30)
                client.connect(name)
                answer = client.recv(1)
            answer
            """,
            name=socket_of(buffer.ipc_descriptor),
        )
    finally:
        other("os.seteuid(0)")
    assert answer == b""


def test_what_is_not_shared_says_so(rig):
    pool = rig.pool()
    buffer, event = pool.allocate(16, stream=rig.a), rig.a.record()
    assert (pool.is_ipc_enabled, pool.is_mapped, pool.uuid) == (False, False, None)
    for attempt in (
        lambda: pool.allocation_handle,
        lambda: buffer.ipc_descriptor,
        lambda: event.ipc_descriptor,
        lambda: pickle.dumps(pool),
        lambda: pickle.dumps(buffer),
    ):
        with pytest.raises(RuntimeError, match="not IPC-enabled"):
            attempt()
    with pytest.raises(TypeError, match="not IPC-enabled"):
        pickle.dumps(event)


def test_what_is_closed_cannot_be_shared(rig, pool):
    handle, name = pool.allocation_handle, pool.uuid
    assert repr(handle) == f"<IPCAllocationHandle fd={handle.handle}>"
    assert not os.get_inheritable(int(handle))
    for item in filled(rig, pool, 1), rig.device.create_event({"ipc_enabled": True}), handle, pool:
        item.close()
        with pytest.raises(RuntimeError, match="closed"):
            pickle.dumps(item)
    assert (handle.handle, handle.uuid) == (-1, None)
    for unknown in name, uuid.uuid4():
        with pytest.raises(RuntimeError, match="was not found"):
            DeviceMemoryResource.from_registry(unknown)


def test_a_bad_file_descriptor_is_refused(rig):
    before = open_files()
    with pytest.raises(RuntimeError, match="Bad file descriptor"):
        DeviceMemoryResource.from_allocation_handle(0, -1)
    with pytest.raises(TypeError, match="alloc_handle"):
        DeviceMemoryResource.from_allocation_handle(0, "3")
    assert open_files() == before


def test_a_fork_and_an_exit_with_leases_are_quiet():
    result = run_python("""
        import os, pickle, sys, warnings
        import tenure
        device = tenure.Device(0)
        stream = device.create_stream()
        pool = tenure.DeviceMemoryResource(device, {"ipc_enabled": True, "max_size": 1 << 26})
        buffer = pool.allocate(16, stream=stream)
        data = pickle.dumps(buffer)
        warnings.simplefilter("ignore", DeprecationWarning)
        if (child := os.fork()) == 0:
            for attempt in lambda: pickle.loads(data), lambda: buffer.ipc_descriptor:
                try:
                    attempt()
                except RuntimeError as error:
                    print("fork" in str(error), flush=True)
            sys.exit()
        print(os.waitpid(child, 0)[1], pickle.loads(pickle.dumps(buffer)) == buffer)
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "True\nTrue\n0 True\n", "")
