"""Buffers behind bare addresses: in our own work, and in work that we cannot see."""

import ctypes
import threading
import weakref

import numpy
import pytest

import tenure
from graphs import SIZE, alive, building, defined, run
from outside import call, made_elsewhere
from producers import ForeignCapture, TorchStream, consume, foreign_stream, give_back
from support import N, Owner, compiled, run_python, settle
from tenure.graph import GraphDefinition
from tenure.testing import count_calls
from tenure.texture import ResourceDescriptor

SOURCE = """
struct Job { int pad; int* to; const int* from; };
extern "C" __global__ void run(Job job) { job.to[threadIdx.x] = job.from[threadIdx.x]; }
extern "C" __global__ void range(const int* begin, const int* end) {}
__device__ int table[256] = {7};"""


class Job(ctypes.Structure):
    _fields_ = (("pad", ctypes.c_int), ("to", ctypes.c_void_p), ("source", ctypes.c_void_p))


def watched(rig, size=2 * SIZE):
    """Sevens whose address Tenure has not given out, that address, and what dies with their buffer."""
    memory = rig.device.allocate(size, stream=rig.a)
    memory.fill(ctypes.c_int(7), stream=rig.a)
    rig.a.sync()
    address, owner = memory.address_on(rig.a), Owner(memory)
    return tenure.Buffer.from_handle(address, size, owner=owner), address, weakref.ref(owner)


def foreign_copy(rig, address, handle):
    call("cuMemcpyAsync", rig.result.handle, address, SIZE, handle)


def run_job(rig, stream, address):
    tenure.launch(stream, rig.config, compiled(SOURCE).get_kernel("run"), Job(0, rig.result.handle, address))


READS = {
    "integer": lambda rig, stream, address: rig.launch(stream, "copy", rig.result, address),
    "numpy": lambda rig, stream, address: rig.launch(stream, "copy", rig.result, numpy.uint64(address)),
    "ctypes": lambda rig, stream, address: rig.launch(stream, "copy", rig.result, ctypes.c_void_p(address)),
    "struct": run_job,
    "copy": lambda rig, stream, address: rig.result.copy_from(
        tenure.Buffer.from_handle(address, SIZE), stream=stream
    ),
}
every_read = pytest.mark.parametrize("read", READS.values(), ids=READS)


@every_read
@pytest.mark.parametrize("closed", [False, True])
def test_an_address_within_a_buffer_keeps_it_for_the_work(rig, read, closed):
    buffer, address, owner = watched(rig)
    read(rig, rig.a, address)
    part = buffer[:4]
    if closed:
        buffer.close()
    rig.shut(rig.b)
    read(rig, rig.b, address + SIZE)
    del buffer, part
    rig.a.sync()
    assert owner() is not None
    rig.open()
    rig.b.sync()
    assert owner() is None
    assert rig.results() == {7}


class BareArray:
    """An array that another library has made from an address alone."""

    def __init__(self, address):
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": (N,),
            "typestr": "<i4",
            "data": (address, False),
        }


@pytest.mark.parametrize(
    "wrap", [BareArray, lambda address: tenure.Buffer.from_handle(address, SIZE, owner=object())]
)
@pytest.mark.parametrize("in_graph", [False, True])
def test_an_array_over_a_buffers_address_keeps_the_buffer(rig, wrap, in_graph):
    buffer = rig.filled(7)
    buffer.name = "behind an array"
    rig.a.sync()
    target = building(rig) if in_graph else rig.b
    rig.shut(rig.b)
    rig.launch(target, "copy", rig.result, wrap(buffer.address_on(rig.a)))
    buffer.close()
    assert "behind an array" in {info.name for info in tenure.report()}
    rig.open()
    if in_graph:
        target.end_building().complete().launch(rig.b)
        target.close()
    rig.b.sync()
    assert rig.results() == {7}
    settle()
    assert "behind an array" not in {info.name for info in tenure.report()}


def test_an_address_just_outside_a_buffer_does_not_keep_it(rig):
    memory = rig.filled(0)
    owner = Owner(memory)
    buffer, reference = tenure.Buffer.from_handle(memory.handle + 8, 8, owner=owner), weakref.ref(owner)
    rig.shut(rig.b)
    for outside in (7, 16):
        rig.launch(rig.b, "ignore", memory.handle + outside)
    del buffer, owner
    assert reference() is None


def captured(rig, address):
    builder = building(rig)
    run_job(rig, builder, address)
    return builder.end_building().complete()


def updated(rig, address):
    node = GraphDefinition().launch(rig.config, rig.kernel("copy"), rig.result, rig.flag)
    graph = node.graph.instantiate()
    node.update(args=(rig.result, address))
    graph.update(node.graph)
    return graph


def with_new_source(rig, address):
    node = GraphDefinition().memcpy(rig.result, rig.filled(0), SIZE)
    graph = node.graph.instantiate()
    graph[node].update(dst=rig.result, src=address, size=SIZE)
    return graph


GRAPHS = {
    "captured": captured,
    "defined": lambda rig, address: defined(rig, address).instantiate(),
    "updated": updated,
    "memcpy": lambda rig, address: GraphDefinition().memcpy(rig.result, address, SIZE).graph.instantiate(),
    "updated memcpy": with_new_source,
    "memset": lambda rig, address: (
        GraphDefinition().memset(address, 0, 4).memset(rig.result, ctypes.c_int(7), N).graph.instantiate()
    ),
}


@pytest.mark.parametrize("make", GRAPHS.values(), ids=GRAPHS)
def test_a_graph_keeps_the_buffer_behind_an_address(rig, make):
    buffer, address, owner = watched(rig)
    graph = make(rig, address + SIZE)
    del buffer
    assert alive(owner) == [True]
    assert run(rig, graph) == {7}
    del graph
    assert alive(owner) == [False]


def reachable_stream(rig, kind):
    """What Tenure is given for the stream, and its handle."""
    if kind == "ours":
        return rig.b, rig.b.handle
    if kind == "legacy":
        return tenure.LEGACY_DEFAULT_STREAM, 1
    theirs = TorchStream(foreign_stream())
    return rig.device.create_stream(theirs) if kind == "wrapped" else theirs, theirs.handle


@pytest.mark.parametrize("kind", ["ours", "legacy", "wrapped", "torch's"])
def test_a_buffer_whose_address_has_left_outlasts_the_work_that_others_have_queued(rig, kind):
    stream, handle = reachable_stream(rig, kind)
    buffer = rig.filled(7)
    rig.a.sync()
    rig.shut(stream)
    foreign_copy(rig, address := buffer.handle, handle)
    del buffer
    assert address not in [one.handle for one in [rig.filled(9) for _ in range(4)]]
    rig.open()
    rig.device.sync()
    assert rig.results() == {7}


@pytest.mark.parametrize("first", ["stream", "buffer"])
def test_dropping_the_stream_does_not_end_the_work_that_others_have_queued(rig, first):
    objects = {"stream": rig.device.create_stream()}
    objects["buffer"], _, owner = watched(rig)
    rig.shut(tenure.Stream.from_handle(objects["stream"].handle))
    foreign_copy(rig, objects["buffer"].handle, objects["stream"].handle)
    del objects[first]
    objects.clear()
    rig.a.sync()
    assert owner() is not None
    rig.open()
    assert alive(owner) == [False]
    assert rig.results() == {7}


def test_a_buffer_whose_address_never_left_pays_nothing_for_other_streams(rig):
    assert rig.b.handle
    rig.shut(rig.b)
    buffer = rig.filled(0)
    assert "ptr=" in repr(buffer)
    GraphDefinition().memset(buffer, 0, 4)
    with count_calls() as calls:
        del buffer
    assert calls["cuStreamQuery"] == calls["cuEventRecord"] == 0


def test_neither_an_idle_stream_nor_the_buffers_own_delays_it(rig):
    buffer = rig.filled(0)
    assert 0 not in (rig.a.handle, rig.b.handle, buffer.handle)
    rig.device.sync()
    rig.shut(rig.a)
    with count_calls() as calls:
        del buffer
    assert calls["cuEventRecord"] == 0
    assert "parked" not in [row.state for row in tenure.report()]


def test_a_presumed_use_of_the_legacy_stream_does_not_order_blocking_streams():
    script = """
        import tenure
        from support import Rig

        rig = Rig()
        held, free = (rig.device.create_stream(options={"nonblocking": False}) for _ in range(2))
        buffer = rig.filled(0)
        rig.shut(held)
        assert buffer.handle
        del buffer
        rig.launch(free, "fill", rig.result, 7)
        free.sync()
        assert not held.record().is_done
        rig.open()
        assert tenure.drain() == []
    """
    done = run_python(script)
    assert (done.returncode, done.stderr) == (0, "")


def test_work_that_never_ends_makes_no_hang_and_no_false_out_of_memory(rig):
    pool, size = rig.pool(), 48 << 20
    buffer = pool.allocate(size, stream=rig.a)
    rig.shut(rig.b)
    assert 0 not in (buffer.handle, rig.b.handle)
    del buffer
    assert size in [row.bytes for row in tenure.drain()]
    with pytest.warns(tenure.CUDAWarning, match=f"work on stream {rig.b.handle:#x} has not ended"):
        assert pool.allocate(size, stream=rig.a).size == size
    assert not rig.b.record().is_done


def test_address_on_keeps_the_buffer_for_that_stream_alone(rig):
    (used, _, used_owner), (other, _, other_owner) = watched(rig), watched(rig)
    handle = rig.b.handle
    rig.shut(rig.b)
    foreign_copy(rig, used.address_on(rig.b), handle)
    assert other[4:].address_on(rig.a) == other.address_on(rig.a) + 4
    del used, other
    rig.a.sync()
    assert (used_owner() is None, other_owner() is None) == (False, True)
    rig.open()
    assert alive(used_owner) == [False]
    assert rig.results() == {7}


def test_address_on_a_capturing_stream_gives_the_buffer_to_the_graph(rig):
    buffer, _, owner = made_elsewhere(lambda: watched(rig))
    with ForeignCapture(rig.b) as capture:
        foreign_copy(rig, buffer.address_on(rig.b), rig.b.handle)
    del buffer
    assert alive(owner) == [True]
    released = threading.Event()
    weakref.finalize(owner(), released.set)
    capture.destroy()
    assert released.wait(20)


def test_address_on_refuses_a_stream_that_may_not_last_and_a_closed_buffer(rig):
    buffer = rig.filled(0)
    with pytest.raises(ValueError, match="create_stream"):
        buffer.address_on(tenure.Stream.from_handle(rig.b.handle))
    buffer.close()
    with pytest.raises(RuntimeError, match="closed"):
        buffer.address_on(rig.b)


@pytest.mark.parametrize("state", ["cached", "parked"])
def test_a_pointer_to_a_dead_buffer_gets_a_warning(rig, state):
    buffer = rig.filled(0)
    address = buffer.handle
    if state == "parked":
        rig.b.wait(rig.a)
        rig.shut(rig.b)
        rig.launch(rig.b, "fill", buffer, 1)
    del buffer
    with pytest.warns(
        tenure.CUDAWarning, match=f"argument 1 of kernel 'ignore' .* {address + 8:#x}, .* dropped"
    ):
        rig.launch(rig.a, "ignore", address + 8)


@pytest.mark.filterwarnings("error::tenure.CUDAWarning")
def test_memory_that_may_be_valid_gets_no_warning(rig):
    memory = rig.filled(7)
    assert tenure.Buffer.from_handle(memory.handle, SIZE, owner=Owner(None)).handle
    assert rig.read(memory.handle) == {7}
    del memory
    kept = rig.filled(9)
    assert rig.read(kept.address_on(rig.a)) == {9}
    address = kept.handle
    del kept
    settle()
    rig.launch(rig.a, "ignore", address)  # By now it may be another library's.


@pytest.mark.filterwarnings("error::tenure.CUDAWarning")
def test_the_end_of_a_range_gets_no_warning_where_a_dead_buffer_starts(rig):
    dead = rig.filled(0)
    begin, end = dead.handle - SIZE, dead.handle
    live = tenure.Buffer.from_handle(begin, SIZE, owner=Owner(None))
    del dead
    tenure.launch(rig.a, rig.config, compiled(SOURCE).get_kernel("range"), live.handle, end)


def test_a_buffer_of_a_context_that_was_reset_does_not_claim_its_old_address():
    script = """
        import tenure
        from outside import call
        from support import Rig

        device = tenure.Device(0)
        device.set_current()
        old = tenure.LegacyPinnedMemoryResource().allocate(1024)
        address = old.handle
        call("cuDevicePrimaryCtxReset_v2", 0)
        rig = Rig()
        rig.launch(rig.a, "ignore", address)
        rig.a.sync()
    """
    done = run_python(script)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("route", ["buffer", "graph"])
def test_an_owner_of_our_own_is_kept_after_its_close(rig, route):
    with tenure.Program(SOURCE, "c++") as program:
        code = program.compile("cubin")
    address = code.get_global("table").handle
    if route == "buffer":
        table = tenure.Buffer.from_handle(address, SIZE, owner=code)
    else:
        graph = GraphDefinition().memcpy(rig.result, address, SIZE, src_owner=code).graph.instantiate()
    with count_calls() as calls:
        code.close()
        settle()
    assert calls["cuLibraryUnload"] == 0
    assert (rig.read(table) if route == "buffer" else run(rig, graph)) == {0, 7}


def launch_graph(rig, buffer):
    GraphDefinition().memset(buffer, ctypes.c_int(8), N).graph.instantiate().launch(rig.a)


def launch_and_update(rig, buffer):
    node = GraphDefinition().memset(buffer, ctypes.c_int(8), N)
    graph = node.graph.instantiate()
    graph.launch(rig.a)
    other = GraphDefinition().memset(rig.filled(0), ctypes.c_int(8), N)
    graph.update(other.graph)


def read_through_texture(rig, buffer):
    description = ResourceDescriptor.from_linear(buffer, format="int32", num_channels=1)
    rig.launch(rig.a, "ignore", rig.device.create_texture_object(resource=description))


@pytest.mark.parametrize("work", [launch_graph, launch_and_update, read_through_texture])
def test_an_export_follows_work_that_reaches_the_buffer_through_another_object(rig, work):
    buffer, unrelated = rig.filled(7), rig.filled(7)
    rig.a.sync()
    rig.shut(rig.a)
    work(rig, buffer)
    for exported, waits in ((unrelated, 0), (buffer, 1)):
        with count_calls() as calls:
            give_back(consume(exported.__dlpack__(stream=rig.b.handle)))
        assert min(calls["cuStreamWaitEvent"], 1) == waits
    assert not rig.b.record().is_done


@pytest.mark.parametrize(
    "dtype",
    [
        [("name", "O"), ("count", "i8")],
        [("inner", [("names", "O", 2)])],
        {"names": ["count", "name"], "formats": ["i8", "O"], "offsets": [8, 0]},
    ],
)
def test_records_with_python_objects_are_refused(rig, dtype):
    with pytest.raises(BufferError, match="Python objects"):
        rig.result[:64].copy_to(numpy.zeros(4, dtype), stream=rig.a)
