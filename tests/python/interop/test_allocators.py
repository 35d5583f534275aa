"""Memory among the allocators of torch and CuPy: the real ones on a GPU, and stand-ins on the simulator."""

import contextlib
import ctypes
import gc
import random
import threading
import weakref

import numpy
import pytest

import tenure
from graphs import building, run
from outside import call
from producers import VersionedArray
from support import ON_SIMULATOR, N, compiled, host, settle
from tenure.testing import count_calls
from tenure.utils import StridedMemoryView

pytestmark = pytest.mark.filterwarnings("ignore", "error::tenure.CUDAWarning")
GIBIBYTE = 1 << 30
SOURCE = """
struct Job { int* to; const int* from; };
extern "C" __global__ void run(Job job) { job.to[threadIdx.x] = job.from[threadIdx.x]; }"""

# It keeps the device behind the host, for 20 ms.
NAP = """
__device__ unsigned long long now() {
  unsigned long long time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}
extern "C" __global__ void nap(void*) {
  for (const auto end = now() + 20000000; threadIdx.x == 0 && now() < end;) __nanosleep(1000);
}"""


class Job(ctypes.Structure):
    _fields_ = (("to", ctypes.c_void_p), ("source", ctypes.c_void_p))


@pytest.fixture(autouse=True)
def keep_collections_quick():
    yield
    gc.collect()
    gc.freeze()


def tensor_of(torch, value):
    return torch.full((N,), value, dtype=torch.int32, device="cuda")


def twice(rig):
    """Yields what shuts a gate. The first does nothing, so that the libraries load their kernels."""
    for shut in (lambda stream: None, rig.shut):
        yield shut
        rig.open()
        rig.device.sync()


def replace_data(tensor, other):
    tensor.data = other


WAYS_TO_LOSE_MEMORY = {
    "del": lambda tensor, other: None,
    "data": replace_data,
    "set_": lambda tensor, other: tensor.set_(other),
    "resize_": lambda tensor, other: tensor.resize_(4 * N),
    "storage": lambda tensor, other: tensor.untyped_storage().resize_(0),
}


@pytest.mark.parametrize("way", WAYS_TO_LOSE_MEMORY)
@pytest.mark.parametrize("where", ["ours", "ours and current", "torch's", "torch's and current", "bare"])
def test_a_tensors_memory_outlasts_our_work(rig, torch, where, way):
    theirs = torch.cuda.Stream() if "torch's" in where else torch.cuda.ExternalStream(rig.b.handle)
    stream = (
        tenure.Stream.from_handle(rig.b.handle) if where == "bare" else rig.b if "ours" in where else theirs
    )
    for value, shut in enumerate(twice(rig)):
        tensor, other = tensor_of(torch, value), tensor_of(torch, 5)
        address = tensor.data_ptr()
        rig.device.sync()
        shut(stream)
        with torch.cuda.stream(theirs) if "current" in where else contextlib.nullcontext():
            rig.launch(stream, "copy", rig.result, tensor)
        WAYS_TO_LOSE_MEMORY[way](tensor, other)
        del tensor
        following = [tensor_of(torch, 9) for _ in range(8)]
        assert value == 0 or address not in [one.data_ptr() for one in following]
        rig.open()
        rig.device.sync()
        assert rig.results() == {value}


@pytest.mark.parametrize("given", ["tensor", "view", "copy"])
def test_a_tensor_from_dlpack_outlasts_our_work_after_it_gets_other_memory(rig, torch, given):
    other, stream = tensor_of(torch, 5), torch.cuda.Stream()
    buffer, owner = rig.owned(7)
    tensor = torch.from_dlpack(buffer.view("int32"))
    rig.device.sync()
    rig.shut(stream)
    with torch.cuda.stream(stream):
        if given == "copy":
            rig.result.copy_from(tensor, stream=stream)
        else:
            view = StridedMemoryView.from_any_interface(tensor, -1)
            rig.launch(stream, "copy", rig.result, tensor if given == "tensor" else view)
            del view
    tensor.data = other
    del buffer
    rig.a.sync()
    assert owner() is not None
    rig.open()
    settle()
    assert owner() is None
    assert rig.results() == {7}


def test_a_tensor_may_outlast_the_stream_that_used_it(rig, torch):
    tensor, stream = tensor_of(torch, 7), rig.device.create_stream()
    rig.launch(stream, "copy", rig.result, tensor)
    stream.close(wait=True)
    del tensor
    assert rig.read(tensor_of(torch, 8)) == {8}


def test_dropping_a_tensor_breaks_no_capture_of_the_stream_that_used_it(rig, torch):
    tensor, buffer = tensor_of(torch, 7), rig.filled(8)
    rig.launch(rig.b, "copy", rig.result, tensor)
    rig.device.sync()
    builder = rig.b.create_graph_builder().begin_building()
    del tensor
    tensor_of(torch, 9)
    rig.launch(builder, "copy", rig.result, buffer)
    assert run(rig, builder.end_building().complete()) == {8}


def test_a_tensor_is_left_to_torchs_allocator_and_not_held(rig, torch):
    tensor = tensor_of(torch, 7)
    rig.launch(rig.b, "copy", rig.result, tensor)
    rig.shut(rig.b)
    rig.launch(rig.b, "copy", rig.result, tensor)
    alive = [weakref.ref(tensor), weakref.ref(tensor.untyped_storage())]
    del tensor
    assert [reference() for reference in alive] == [None, None]


def test_a_lazily_negated_tensor_is_refused(rig, torch):
    tensor = torch._neg_view(tensor_of(torch, 7))
    for use in (
        lambda: rig.launch(torch.cuda.current_stream(), "copy", rig.result, tensor),
        lambda: rig.launch(rig.b, "copy", rig.result, tensor),
        lambda: rig.result.copy_from(tensor, stream=rig.b),
        lambda: StridedMemoryView.from_any_interface(tensor, -1),
    ):
        with pytest.raises(ValueError, match="resolve_neg"):
            use()


def test_torchs_capture_reuses_its_temporaries_and_keeps_older_tensors(rig, torch):
    first, graph, addresses = tensor_of(torch, 7), torch.cuda.CUDAGraph(), set()
    rig.launch(rig.a, "copy", rig.result, first)
    rig.device.sync()
    with torch.cuda.graph(graph):
        latest = first
        for _ in range(12):
            latest, before = torch.empty(N, dtype=torch.int32, device="cuda"), latest
            rig.launch(torch.cuda.current_stream(), "copy", latest, before)
            addresses.add(latest.data_ptr())
    assert len(addresses) <= 3
    address = first.data_ptr()
    first.data = tensor_of(torch, 5)
    assert address not in [one.data_ptr() for one in [tensor_of(torch, 9) for _ in range(8)]]
    graph.replay()
    assert rig.read(latest) == {7}
    # The driver lets go on a thread of its own, a little after the graph is gone.
    released = threading.Event()
    weakref.finalize(first, released.set)
    del first, graph
    assert released.wait(20)


def test_our_capture_keeps_a_tensors_storage(rig, torch):
    tensor = tensor_of(torch, 7)
    rig.device.sync()
    builder = building(rig)
    rig.launch(builder, "copy", rig.result, tensor)
    graph = builder.end_building().complete()
    tensor.data = tensor_of(torch, 5)
    following = [tensor_of(torch, 9) for _ in range(8)]
    rig.device.sync()
    assert run(rig, graph) == {7}
    assert rig.read(following[0]) == {9}


@pytest.mark.sim
def test_torchs_default_stream_is_that_of_its_own_device(rig, torch):
    stream = torch.cuda.default_stream(1)
    assert rig.device.create_stream(stream).device.device_id == 1
    buffer = tenure.Device(1).allocate(4 * N, stream=stream)
    rig.shut(tenure.LEGACY_DEFAULT_STREAM)
    buffer.fill(0, stream=stream)
    buffer.close(wait=True)
    assert not tenure.LEGACY_DEFAULT_STREAM.record().is_done


@pytest.mark.parametrize("where", ["ours", "current", "current and wrapped"])
def test_a_cupy_array_outlasts_our_work_whichever_stream_allocated_it(rig, cupy, where):
    theirs = cupy.cuda.Stream(non_blocking=True)
    stream = rig.b if where == "ours" else theirs if where == "current" else rig.device.create_stream(theirs)
    for value, shut in enumerate(twice(rig)):
        array = cupy.full(N, value, dtype="int32")
        address = array.data.ptr
        rig.device.sync()
        shut(stream)
        with theirs:
            rig.launch(stream, "copy", rig.result, array)
        del array
        following = [cupy.full(N, 9, dtype="int32") for _ in range(8)]
        assert value == 0 or address not in [one.data.ptr for one in following]
        rig.open()
        rig.device.sync()
        assert rig.results() == {value}
    assert "array" not in [row.kind for row in tenure.report()]


def test_a_launch_with_cupys_arrays_follows_cupys_stream(rig, cupy):
    with cupy.cuda.Stream(non_blocking=True) as theirs:
        for value, shut in enumerate(twice(rig)):
            shut(theirs)
            rig.launch(rig.b, "copy", rig.result, cupy.full(N, value, dtype="int32"))
            assert value == 0 or not rig.b.record().is_done
            rig.open()
            rig.b.sync()
            assert rig.results() == {value}


def test_a_launch_waits_for_no_event_while_cupys_stream_is_idle(rig, cupy):
    arrays = [cupy.full(N, value, dtype="int32") for value in range(4)]
    rig.device.sync()
    with count_calls() as calls:
        for step in range(8):
            rig.launch(rig.b, "copy", arrays[step % 4], arrays[(step + 1) % 4])
    assert (calls["cuLaunchKernelEx"], calls["cuStreamWaitEvent"]) == (8, 0)


@pytest.mark.sim
@pytest.mark.parametrize(("size", "most"), [(GIBIBYTE // 4, 9), (3 * GIBIBYTE, 3)])
def test_a_host_that_runs_ahead_waits_before_it_runs_cupy_out_of_memory(rig, cupy, size, most):
    cupy.pool.peak = 0
    for _ in range(24):
        tenure.launch(rig.b, rig.config, compiled(NAP).get_kernel("nap"), cupy.full(size // 4, 7, "int32"))
    assert cupy.pool.peak <= most * size


@pytest.mark.gpu
def test_a_loop_of_temporaries_stays_within_a_small_pool_of_cupys(rig, cupy):
    pool = cupy.cuda.MemoryPool()
    pool.set_limit(3 * GIBIBYTE)
    with cupy.cuda.using_allocator(pool.malloc):
        for _ in range(40):
            tenure.launch(rig.b, rig.config, compiled(NAP).get_kernel("nap"), cupy.empty(1 << 26, "int32"))
    rig.b.sync()
    assert pool.used_bytes() == 0


def test_a_host_that_runs_ahead_waits_for_the_arrays_of_any_producer(rig):
    memory, arrays, most = rig.filled(7), weakref.WeakSet(), 0
    for _ in range(12):
        arrays.add(array := VersionedArray(memory, rig.a, shape=(GIBIBYTE // 4,)))
        tenure.launch(rig.b, rig.config, compiled(NAP).get_kernel("nap"), array)
        most = max(most, len(arrays))
    assert most <= 3


@pytest.mark.sim
def test_arrays_that_the_program_still_has_make_no_launch_wait(rig, cupy):
    arrays = [cupy.full(GIBIBYTE // 4, 7, "int32") for _ in range(6)]
    rig.device.sync()
    rig.shut(rig.b)
    with count_calls() as calls:
        for array in arrays:
            rig.launch(rig.b, "copy", rig.result, array)
    assert calls["cuEventQuery"] < 100


@pytest.mark.sim
def test_the_wait_for_older_work_is_bounded_and_not_repeated(rig, cupy):
    rig.shut(rig.b)
    for _ in range(12):
        rig.launch(rig.b, "copy", rig.result, cupy.full(GIBIBYTE // 4, 7, "int32"))
    assert not rig.b.record().is_done


@pytest.mark.parametrize("side_stream", [False, True])
def test_a_pinned_buffer_is_not_reused_under_torchs_copy(rig, torch, side_stream):
    stream, target = torch.cuda.Stream() if side_stream else torch.cuda.default_stream(), tensor_of(torch, 0)
    rig.device.sync()
    pinned = rig.pinned()
    spare = [rig.pinned() for _ in range(2)]
    host(pinned)[:] = [7] * N
    address, batch = pinned.handle, torch.from_dlpack(pinned.view("int32"))
    del pinned, spare
    # Tenure is given only the handle, so that it does not come to know the stream.
    rig.shut(tenure.Stream.from_handle(stream.cuda_stream))
    with torch.cuda.stream(stream):
        target.copy_(batch, non_blocking=True)
    del batch
    assert rig.pinned().handle != address
    rig.open()
    rig.device.sync()
    assert rig.read(target) == {7}


def test_a_pinned_buffer_is_not_reused_under_cupys_copy(rig, cupy):
    target, pinned = cupy.full(N, 0, dtype="int32"), rig.pinned()
    spare = [rig.pinned() for _ in range(2)]
    rig.device.sync()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        address, batch = pinned.handle, numpy.from_dlpack(pinned.view("int32"))
        host(pinned)[:] = [7] * N
        del pinned, spare
        rig.shut(stream)
        target.set(batch, stream=stream)
    del batch
    assert rig.pinned().handle != address
    rig.open()
    rig.device.sync()
    assert rig.read(target) == {7}


class Mixer:
    """Makes memory in any library on any of its streams, gives it to work in any way, and lets go of it."""

    def __init__(self, rig, torch, cupy, seed):
        self.rig, self.torch, self.cupy, self.random = rig, torch, cupy, random.Random(seed)
        self.ours = [rig.a, rig.b, tenure.LEGACY_DEFAULT_STREAM]
        self.of_torch = [torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
        self.of_cupy = [cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)]
        self.lasting = [*self.ours, *self.of_torch, rig.device.create_stream(self.of_cupy[1])]
        self.streams = [*self.lasting, self.of_cupy[1]]
        self.run = compiled(SOURCE).get_kernel("run")
        self.spare = tensor_of(torch, 0)

    @contextlib.contextmanager
    def any_current_streams(self):
        with self.torch.cuda.stream(self.random.choice(self.of_torch)), self.random.choice(self.of_cupy):
            yield

    def make(self, kind, value):
        with self.any_current_streams():
            if kind == "torch":
                return tensor_of(self.torch, value)
            if kind == "cupy":
                return self.cupy.full(N, value, dtype="int32")
            stream = self.random.choice(self.lasting)
            buffer = self.rig.device.allocate(4 * N, stream=stream)
            self.rig.launch(stream, "fill", buffer, value)
            return self.torch.from_dlpack(buffer.view("int32")) if kind == "exported" else buffer

    def read(self, kind, memory, out):
        ways = ["launch", "copy"] + ["integer", "struct", "handle", "address_on"] * (kind == "buffer")
        way = self.random.choice(ways)
        stream = self.random.choice(self.lasting if way in ("handle", "address_on") else self.streams)
        with self.any_current_streams():
            if way in ("launch", "integer"):
                self.rig.launch(stream, "copy", out, memory if way == "launch" else memory.handle)
            elif way == "copy":
                out.copy_from(memory, stream=stream)
            elif way == "struct":
                tenure.launch(stream, self.rig.config, self.run, Job(out.handle, memory.handle))
            else:
                address = memory.handle if way == "handle" else memory.address_on(stream)
                call("cuMemcpyAsync", out.handle, address, 4 * N, stream.__cuda_stream__()[1] or 1)
        return way

    def lose(self, kind, memory):
        if kind == "buffer" and self.random.random() < 0.5:
            memory.close()
        elif kind in ("torch", "exported"):
            ways = list(WAYS_TO_LOSE_MEMORY.values())[: None if kind == "torch" else 3]
            self.random.choice(ways)(memory, self.spare)

    def play(self, results, gated):
        """Returns each read that did not see its own value."""
        kinds = [self.random.choice(["buffer", "buffer", "torch", "exported", "cupy"]) for _ in range(8)]
        memories = [self.make(kind, value) for value, kind in enumerate(kinds)]
        host(results)[:] = [-1] * (8 * N)
        self.rig.device.sync()
        for stream in self.random.sample(self.lasting, 3) if gated else []:
            self.rig.shut(stream)
        ways, following = [], []
        for value, kind in enumerate(kinds):
            memory = memories.pop(0)
            ways.append(self.read(kind, memory, results[4 * N * value : 4 * N * (value + 1)]))
            self.lose(kind, memory)
            del memory
            following += [self.make(kind, 99) for _ in range(6)]
        self.rig.open()
        self.rig.device.sync()
        seen = [set(host(results)[N * value : N * (value + 1)]) for value in range(8)]
        return [(kinds[value], ways[value], seen[value]) for value in range(8) if seen[value] != {value}]


@pytest.mark.parametrize("seed", range(3))
def test_no_mix_of_libraries_streams_and_ways_to_pass_memory_reads_stale_data(rig, torch, cupy, seed):
    mixer, results = Mixer(rig, torch, cupy, seed), rig.pinned(8 * 4 * N)
    # Each kernel is loaded first, since that waits for the whole device.
    tenure.launch(rig.a, rig.config, mixer.run, Job(results.handle, results.handle))
    cupy.full(N, 99, dtype="int32")
    mixer.spare.resize_(2 * N)
    for gated in [False] + [True] * (4 if ON_SIMULATOR else 40):
        assert mixer.play(results, gated) == []
