"""Memory among the allocators of torch and CuPy: the real ones on a GPU, and stand-ins on the simulator."""

import _thread
import contextlib
import functools
import operator
import threading
import weakref

import numpy
import pytest

import tenure
from graphs import building, run
from libraries import WAYS_TO_LOSE_MEMORY, tensor_of
from outside import call, made_elsewhere
from producers import VersionedArray
from support import N, compiled, host, settle
from tenure.testing import count_calls
from tenure.utils import StridedMemoryView

pytestmark = pytest.mark.filterwarnings("ignore", "error::tenure.CUDAWarning")
GIBIBYTE = 1 << 30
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


def twice(rig):
    """Yields what shuts a gate. The first does nothing, so that the libraries load their kernels."""
    for shut in (lambda stream: None, rig.shut):
        yield shut
        rig.open()
        rig.device.sync()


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


VIEW_WORK = {
    "launch": lambda rig, view: rig.launch(rig.b, "copy", rig.result, view),
    "view of a view": lambda rig, view: rig.launch(
        rig.b, "copy", rig.result, StridedMemoryView.from_any_interface(view, -1)
    ),
    "copy": lambda rig, view: view.copy_to(rig.result.view("int32"), rig.b, blocking=False),
    "fill": lambda rig, view: view.fill(0, stream=rig.b),
}


@pytest.mark.parametrize("work", VIEW_WORK.values(), ids=VIEW_WORK)
def test_a_viewed_tensors_storage_may_be_resized_under_our_work(rig, torch, work):
    for gated, shut in enumerate(twice(rig)):
        tensor = tensor_of(torch, 7)
        address = tensor.data_ptr()
        shut(rig.b)
        work(rig, StridedMemoryView.from_any_interface(tensor, -1))
        tensor.untyped_storage().resize_(0)
        assert not gated or address not in [one.data_ptr() for one in [tensor_of(torch, 9) for _ in range(8)]]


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
    def capture():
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
        return first, latest, graph

    first, latest, graph = made_elsewhere(capture)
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


def test_torchs_capture_does_not_keep_a_storage_that_only_points_into_its_pool(rig, torch):
    graph, (buffer, owner) = torch.cuda.CUDAGraph(), made_elsewhere(rig.owned)
    with torch.cuda.graph(graph):
        rig.launch(torch.cuda.current_stream(), "fill", buffer, 0)
        temporary = torch.empty(N, dtype=torch.int32, device="cuda")
        tensor = torch.from_dlpack(tenure.Buffer.from_handle(temporary.data_ptr(), 4 * N).view("int32"))
        rig.launch(torch.cuda.current_stream(), "fill", tensor, 7)
    alive = weakref.ref(tensor)
    del tensor
    assert alive() is None
    graph.replay()
    assert rig.read(temporary) == {7}
    # The driver lets go on a thread of its own, a little after the graph is gone.
    released = threading.Event()
    weakref.finalize(owner(), released.set)
    del buffer, graph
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


@pytest.mark.sim
def test_a_wrapper_of_torchs_default_stream_stays_with_its_device(rig, torch):
    stream = rig.device.create_stream(torch.cuda.default_stream(0))
    tenure.Device(1).set_current()
    try:
        assert (stream.handle, stream.device.device_id) == (0, 0)
    finally:
        rig.device.set_current()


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
        # CuPy fills with zeros without its kernel, which the first round has to load.
        for value, shut in enumerate(twice(rig), 1):
            shut(theirs)
            rig.launch(rig.b, "copy", rig.result, cupy.full(N, value, dtype="int32"))
            assert value == 1 or not rig.b.record().is_done
            rig.open()
            rig.b.sync()
            assert rig.results() == {value}


def test_a_copy_from_a_cupy_array_follows_cupys_stream_and_leaves_ours_batching(rig, cupy):
    stream = rig.device.create_stream(options={"batch": True})
    with cupy.cuda.Stream(non_blocking=True) as theirs:
        for value, shut in enumerate(twice(rig), 1):
            shut(theirs)
            rig.result.copy_from(cupy.full(N, value, dtype="int32"), stream=stream)
            assert value == 1 or not stream.record().is_done
            rig.open()
            stream.sync()
            assert rig.results() == {value}
    rig.launch(stream, "ignore", 0)
    assert stream.batch_counters.direct_by_reason["stream"] == 0


def test_a_launch_follows_what_a_batch_holds_back_on_cupys_stream(rig, cupy):
    with cupy.cuda.Stream(non_blocking=True) as theirs:
        array, wrapped = cupy.full(N, 0, dtype="int32"), rig.device.create_stream(theirs)
        with wrapped.batch(will_flush=True):
            for value in range(8):
                rig.launch(wrapped, "fill", array, value)
                assert rig.read(array) == {value}


@pytest.mark.sim
def test_a_cupy_array_outlasts_work_on_the_per_thread_stream(rig, cupy):
    # Tenure remembers 64 streams that it does not own, so one of these takes the per-thread stream's place.
    for _ in range(64):
        with cupy.cuda.Stream(non_blocking=True) as theirs:
            array = cupy.full(N, 7, dtype="int32")
            rig.shut(rig.b)
            call("cuStreamWaitEvent", theirs.ptr, (event := rig.b.record()).handle, 0)
            rig.launch(tenure.PER_THREAD_DEFAULT_STREAM, "copy", rig.result, array)
        memory = weakref.ref(array.data.mem)
        del array, event
        rig.a.sync()
        assert memory() is not None
        rig.open()
        rig.device.sync()


def test_launches_with_cupys_arrays_are_batched_while_cupys_stream_is_idle(rig, cupy):
    arrays = [cupy.full(N, value, dtype="int32") for value in range(4)]
    rig.device.sync()
    with rig.b.batch():
        for step in range(200):
            rig.launch(rig.b, "copy", arrays[step % 4], arrays[(step + 1) % 4])
    assert rig.b.batch_counters.batched > 0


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


@pytest.mark.gpu
def test_a_loop_of_temporaries_stays_within_a_small_limit_of_torchs(rig, torch):
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved() + GIBIBYTE
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        for _ in range(20):
            tenure.launch(
                rig.b, rig.config, compiled(NAP).get_kernel("nap"), torch.empty(1 << 26, device="cuda")
            )
        assert torch.cuda.memory_allocated() < GIBIBYTE // 4
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
        torch.cuda.empty_cache()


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


@pytest.mark.sim
def test_ctrl_c_interrupts_the_wait_for_older_work_and_nothing_is_lost(rig, cupy):
    arrays = [cupy.full(GIBIBYTE // 4, 7, "int32") for _ in range(3)]
    rig.shut(rig.b)
    for _ in range(2):
        rig.launch(rig.b, "copy", rig.result, arrays.pop())
    launch = functools.partial(tenure.launch, rig.b, rig.config, rig.kernel("fill"), arrays.pop(), 9)
    with count_calls() as calls, pytest.raises(KeyboardInterrupt):
        # No Python code runs between the two, so the signal is still pending in the launch.
        list(map(operator.methodcaller("__call__"), [_thread.interrupt_main, launch]))
    assert calls["cuLaunchKernelEx"] == 0
    del launch
    rig.open()
    rig.b.sync()
    assert rig.results() == {7}
    assert "array" not in [row.kind for row in tenure.report()]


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
