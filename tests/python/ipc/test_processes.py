"""Pools, buffers and events that cross to another process."""

import multiprocessing
import pickle
import signal
import threading

import pytest

import tenure
from remote import SHARED, Remote, filled, open_files, used
from support import N, host, settle
from tenure import Buffer, DeviceMemoryResource, IPCBufferDescriptor, PinnedMemoryResource

# Ways across


@pytest.mark.parametrize("kind", ["device", "pinned"])
def test_a_buffer_is_the_same_memory_on_both_sides(rig, other, kind):
    pool = DeviceMemoryResource(rig.device, SHARED) if kind == "device" else PinnedMemoryResource(SHARED)
    buffer = filled(rig, pool, 7)
    assert other("rig.read(buffer)", buffer=buffer) == {7}
    other("rig.launch(rig.a, 'fill', buffer, 8); rig.a.sync()")
    assert rig.read(buffer) == {8}
    assert other("buffer.is_mapped, buffer.size") == (True, 4 * N)
    assert other("buffer.is_host_accessible") == (kind == "pinned")
    assert other("buffer.memory_resource") is pool
    assert not buffer.is_mapped
    if kind == "pinned":
        assert other("set(host(buffer))") == set(host(buffer)) == {8}


@pytest.mark.parametrize("kind", ["device", "pinned"])
def test_a_pool_crosses_by_its_handle_and_a_buffer_by_its_descriptor(rig, other, kind):
    pool = DeviceMemoryResource(rig.device, SHARED) if kind == "device" else PinnedMemoryResource(SHARED)
    buffer = filled(rig, pool, 3)
    assert buffer.ipc_descriptor == IPCBufferDescriptor(bytes(buffer.ipc_descriptor))
    assert buffer.ipc_descriptor.size == 4 * N
    seen = other(
        """
        mapped = kind.from_allocation_handle(*where, handle)
        handle.close()
        buffer = tenure.Buffer.from_ipc_descriptor(mapped, descriptor, stream=rig.a)
        rig.read(buffer), mapped.is_mapped, mapped.uuid, buffer.memory_resource is mapped
        """,
        kind=type(pool),
        where=[0] if kind == "device" else [],
        handle=pool.allocation_handle,
        descriptor=buffer.ipc_descriptor,
    )
    assert seen == ({3}, True, pool.uuid, True)
    assert other("kind.from_registry(mapped.uuid) is mapped")
    with pytest.raises(TypeError, match="mapped pool"):
        other("mapped.allocate(16, stream=rig.a)")


def test_a_pool_mapped_from_a_bare_file_descriptor_can_be_registered(rig, other, pool):
    buffer = filled(rig, pool, 4)
    other(
        """
        fd = os.dup(int(handle))
        mapped = tenure.DeviceMemoryResource.from_allocation_handle(0, fd)
        os.close(fd)
        """,
        handle=pool.allocation_handle,
    )
    assert other("mapped.uuid") is None
    assert other("mapped.register(handle.uuid) is mapped")
    assert other("rig.read(buffer), buffer.memory_resource is mapped", buffer=buffer) == ({4}, True)


def test_a_plain_pickle_is_enough(rig, other, pool):
    data = pickle.dumps(filled(rig, pool, 5))
    assert used(pool) == 4 * N
    assert other("buffer = pickle.loads(data); rig.read(buffer)", data=data) == {5}
    other("buffer.close()")
    assert used(pool) == 0


def test_a_pool_has_one_object_however_often_it_arrives(other, pool):
    other(first=pool)
    assert other("first is second, first.is_ipc_enabled, first.device_id", second=pool) == (True, True, 0)


def test_a_slice_crosses_as_those_bytes(rig, other, pool):
    whole = pool.allocate(8 * N, stream=rig.a)
    whole.fill(0, stream=rig.a)
    rig.launch(rig.a, "fill", whole[4 * N :], 6)
    rig.a.sync()
    assert other("part.size, rig.read(part)", part=whole[4 * N :]) == (4 * N, {6})


def test_an_empty_buffer_crosses(rig, other, pool):
    assert other("buffer.size", buffer=pool.allocate(0, stream=rig.a)) == 0


def test_a_buffer_that_comes_home_is_the_original_memory(rig, other, pool):
    buffer = filled(rig, pool, 1)
    assert other("buffer", buffer=buffer) == buffer
    assert pickle.loads(pickle.dumps(buffer)) == buffer
    assert Buffer.from_ipc_descriptor(pool, buffer.ipc_descriptor, stream=rig.a) == buffer


@pytest.mark.parametrize("way", ["object", "descriptor"])
def test_an_event_orders_work_across_processes(rig, other, pool, way):
    buffer = filled(rig, pool, 1)
    other(buffer=buffer)
    event = rig.device.create_event({"ipc_enabled": True})
    rig.shut(rig.b)
    rig.launch(rig.b, "fill", buffer, 2)
    rig.b.record(event)
    if way == "object":
        other(event=event)
    else:
        other("event = tenure.Event.from_ipc_descriptor(descriptor)", descriptor=event.ipc_descriptor)
    event.close()
    assert other("rig.a.wait(event); event.is_ipc_enabled, event.is_done") == (True, False)
    rig.open()
    assert other("rig.read(buffer)") == {2}


# Leases


def holders_of(kind):
    settle()
    return {holder for entry in tenure.report() if entry.kind == kind for holder in entry.held_by}


@pytest.mark.parametrize("end", ["buffer.close()", "del buffer"])
def test_a_buffer_lives_until_its_importer_lets_go(rig, other, pool, end):
    buffer = filled(rig, pool, 7)
    other(buffer=buffer)
    buffer.close()
    successor = filled(rig, pool, 9)
    assert other("rig.read(buffer)") == {7}
    successor.close()
    assert used(pool) == 4 * N
    assert holders_of("importer") == {"that process, until it lets go or exits"}
    other(end + "; settle()")
    assert used(pool) == 0


def test_an_import_outlives_the_pool_on_both_sides(rig, other):
    pool = DeviceMemoryResource(rig.device, SHARED)
    other(buffer=filled(rig, pool, 7))
    pool.close()
    settle()
    assert other("buffer.memory_resource.close(); settle(); rig.read(buffer)") == {7}


def test_the_importers_pending_work_keeps_the_exporters_memory(rig, other, pool):
    other(
        "rig.shut(rig.b); rig.launch(rig.b, 'copy', rig.result, buffer); buffer.close()",
        buffer=filled(rig, pool, 7),
    )
    assert used(pool) == 4 * N
    assert other("rig.open(); rig.b.sync(); rig.results()") == {7}
    assert used(pool) == 0


def test_two_imports_share_one_mapping_that_the_last_removes(rig, other, pool):
    buffer = filled(rig, pool, 7)
    other(first=buffer)
    assert other("first.handle == second.handle", second=buffer)
    buffer.close()
    assert other("first.close(); settle(); rig.read(second)") == {7}
    assert used(pool) == 4 * N
    other("second.close()")
    assert used(pool) == 0


def test_the_memory_comes_back_when_the_last_importer_is_killed(rig, other, pool):
    other(buffer=filled(rig, pool, 7))
    # It is passed on by an importer, and as an argument of the new process.
    data = other("pickle.dumps(buffer)")
    other("buffer.close()")
    with Remote(buffer=pickle.loads(data)) as victim:
        assert victim("rig.read(buffer)") == {7}
        # A child that outlives it must not keep the lease open.
        ours, theirs = multiprocessing.Pipe()
        victim(
            """
            import warnings
            warnings.simplefilter("ignore", DeprecationWarning)
            if os.fork() == 0:
                pipe.send("started")
                pipe.poll(60)
                os._exit(0)
            """,
            pipe=theirs,
        )
        with ours, theirs:
            assert ours.recv() == "started"
            assert used(pool) == 4 * N
            victim.kill()
            assert used(pool) == 0


def test_the_memory_comes_back_when_an_importer_exits(rig, pool):
    with Remote() as importer:
        importer("import sys; sys.kept = buffer", buffer=filled(rig, pool, 7))
        assert used(pool) == 4 * N
        importer.exit()
        assert used(pool) == 0


def test_an_unread_pickle_keeps_its_buffer_until_the_pool_is_closed(rig, other):
    pool = DeviceMemoryResource(rig.device, SHARED)
    attributes, data = pool.attributes, pickle.dumps(filled(rig, pool, 1))
    assert holders_of("unread pickle") == {"a pickle, until it is read or its pool is closed"}
    pool.close()
    settle()
    assert attributes.used_mem_current == 0
    with pytest.raises(RuntimeError, match="has released this buffer"):
        other("pickle.loads(data)", data=data)


def test_a_stopped_exporter_holds_up_no_release_and_ctrl_c_ends_an_import(rig, other):
    # More than the socket has room for.
    buffers, data = other(
        """
        pool = tenure.DeviceMemoryResource(0, options)
        buffers = [pool.allocate(512, stream=rig.a) for _ in range(600)]
        rig.a.sync()
        buffers, pickle.dumps(buffers[0])
        """,
        options=SHARED,
    )
    other("del buffers")
    assert pickle.loads(data) == buffers[0]
    with other.stopped():
        interrupter = threading.Timer(0.03, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            interrupter.start()
            pickle.loads(data)
        interrupter.join()
        last = buffers.pop()
        del buffers
        settle()
    # Its question queues behind all that is being given back.
    pickle.loads(pickle.dumps(last))
    assert other("settle(); pool.attributes.used_mem_current") == 512


def test_threads_import_at_the_same_time(rig, other, pool):
    buffers = [filled(rig, pool, value) for value in range(4)]
    values = other(
        """
        from concurrent.futures import ThreadPoolExecutor
        def load(descriptor):
            for _ in range(20):
                buffer = tenure.Buffer.from_ipc_descriptor(pool, descriptor, stream=rig.b)
            return buffer
        with ThreadPoolExecutor(4) as threads:
            buffers = list(threads.map(load, descriptors * 2))
        [rig.read(buffer) for buffer in buffers]
        """,
        pool=pool,
        descriptors=[buffer.ipc_descriptor for buffer in buffers],
    )
    assert values == [{0}, {1}, {2}, {3}] * 2


def test_no_file_descriptor_is_left_on_either_side(rig, other):
    def share():
        with DeviceMemoryResource(rig.device, SHARED) as pool:
            event = rig.a.record(options={"ipc_enabled": True})
            other(all=[pool, pool.allocation_handle, filled(rig, pool, 1), event])
        del event
        other.forget()
        return open_files(), other("open_files()")

    assert share() == share() == share()
