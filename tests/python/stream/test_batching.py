"""Batching changes only the time: see docs/batching.md."""

import asyncio
import random
import re
import threading

import numpy
import pytest

import tenure
import tenure.graph
from device.test_green_context import green
from outside import call, foreign_capture
from support import N, compiled, host, run_python
from tenure import LaunchConfig, launch
from tenure.testing import count_calls

VARIANTS = 6
SOURCE = (
    "".join(
        f"""extern "C" __global__ void mix{index}(unsigned* out, const unsigned* in, unsigned salt) {{
              const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
              out[i] = out[i] * {2 * index + 3}u + in[i] + salt;
            }}"""
        for index in range(VARIANTS)
    )
    + 'extern "C" __global__ void count(int* total) { atomicAdd(total, 1); }'
)
ONE = LaunchConfig(grid=1, block=1)
WORDS = 8
SHAPES = [LaunchConfig(grid=grid, block=block) for grid, block in ((1, 8), (2, 4), (1, 4), (2, 2))]


class Counter:
    """A stream, and an int in pinned memory that each launch adds one to."""

    def __init__(self, rig, stream=None):
        self.stream = stream or rig.device.create_stream()
        self.kernel, self.memory = compiled(SOURCE).get_kernel("count"), rig.pinned()
        host(self.memory)[0] = 0
        # The first two launches load the kernel and show that the driver accepts it.
        with self.stream.batch():
            self.add(2)
        self.stream.sync()
        host(self.memory)[0] = 0

    def add(self, times, config=ONE):
        for _ in range(times):
            launch(self.stream, config, self.kernel, self.memory)

    def total(self):
        self.stream.sync()
        return host(self.memory)[0]


@pytest.fixture
def counter(rig):
    return Counter(rig)


def accounted(stream):
    counters = stream.batch_counters
    return counters.batched + counters.direct


def test_a_loop_runs_in_graphs_and_each_launch_once(counter):
    with count_calls() as calls, counter.stream.batch():
        counter.add(2000)
    counters = counter.stream.batch_counters
    assert counter.total() == 2000
    assert accounted(counter.stream) == 2002
    # The calls of the timer's thread are not counted.
    assert calls.get("cuLaunchKernelEx", 0) <= counters.direct - 2
    assert 0 < calls["cuGraphLaunch"] <= counters.graphs_launched
    assert counters.batched > 1000
    assert (counters.patched, counters.direct) == (0, sum(counters.direct_by_reason.values()))


@pytest.mark.unbatched
def test_nothing_is_batched_outside_a_scope_and_scopes_nest(counter):
    scope = counter.stream.batch()
    with scope:
        with scope:
            counter.add(3)
        assert accounted(counter.stream) == 5
        counter.add(3)
    counter.add(3)
    assert (counter.total(), accounted(counter.stream)) == (9, 8)


def random_program(seed):
    """Loops that diverge at every position, with fills, copies, other buffers, new code and two streams."""
    draw = random.Random(seed)
    weights = {"launch": 30, "fill": 2, "copy": 2, "renew": 3, "swap": 2, "other": 0.3}

    def step():
        kind = draw.choices(list(weights), list(weights.values()))[0]
        return kind, draw.randrange(VARIANTS), draw.randrange(len(SHAPES)), *draw.sample(range(5), 2)

    steps = []
    for period in draw.sample([3, 5, 17, 40, 70], 2):
        body = [step() for _ in range(period)]
        for turn in range(max(period, 150 // period) if period < 20 else 5):
            steps += [step() if at == turn else same for at, same in enumerate(body)]
    steps.insert(draw.randrange(len(steps)), ("reload", 0, 0, 0, 1))
    return [(*one, draw.randrange(1 << 31) if draw.random() < 0.5 else 7) for one in steps]


def load_kernels():
    code = tenure.ObjectCode.from_cubin(compiled(SOURCE).code)
    return [code.get_kernel(f"mix{index}") for index in range(VARIANTS)]


def run_program(device, steps, batch):
    stream, other = (device.create_stream(options={"batch": batch}) for _ in range(2))
    kernels = load_kernels()

    def fresh(value):
        buffer = device.allocate(4 * WORDS, stream=stream)
        buffer.fill(numpy.uint32(value), stream=stream)
        return buffer

    buffers = [fresh(index) for index in range(5)]
    for kind, kernel, shape, out, source, salt in steps:
        if kind == "launch":
            launch(stream, SHAPES[shape], kernels[kernel], buffers[out], buffers[source], salt)
        elif kind == "fill":
            buffers[out][:8].fill(numpy.uint16(salt % 65536) if kernel % 2 else salt % 256, stream=stream)
        elif kind == "copy":
            buffers[out][: 4 + 4 * shape].copy_from(buffers[source][: 4 + 4 * shape], stream=stream)
        elif kind == "renew":
            old, buffers[out] = buffers[out], fresh(salt)
            launch(stream, SHAPES[0], kernels[kernel], buffers[out], old, 1)
            del old
        elif kind == "swap":
            buffers[out], buffers[source] = buffers[source], buffers[out]
        elif kind == "reload":
            kernels = load_kernels()
            tenure.drain()
        else:
            other.wait(stream)
            launch(other, SHAPES[shape], kernels[kernel], buffers[out], buffers[source], salt)
            stream.wait(other)
    results = [buffer.copy_to(numpy.zeros(WORDS, "u4"), stream=stream) for buffer in buffers]
    stream.sync()
    return numpy.concatenate(results).tolist(), stream.batch_counters


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_give_the_same_bytes_batched_and_direct(rig, seed):
    results = {}

    def run(index):
        steps = random_program(10 * seed + index)
        results[index] = [run_program(rig.device, steps, batch) for batch in (True, False)]

    threads = [threading.Thread(target=run, args=(index,)) for index in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [batched[0] == direct[0] for batched, direct in results.values()] == [True] * 3
    assert sum(batched[1].patched for batched, _ in results.values()) > 0


def test_threads_share_a_batching_stream(counter):
    def add():
        with counter.stream.batch():
            counter.add(300)

    threads = [threading.Thread(target=add) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counter.total() == 1200


def test_fills_device_copies_allocations_and_drops_do_not_break_a_batch(rig):
    stream, kept = rig.device.create_stream(options={"batch": True}), rig.filled(0)
    rig.a.sync()

    def step(value):
        temporary = rig.device.allocate(4 * N, stream=stream)
        temporary.fill(0, stream=stream)
        rig.launch(stream, "fill", temporary, value)
        kept.copy_from(temporary, stream=stream)

    kept_aside = rig.device.allocate(4 * N, stream=stream)
    step(0)
    stream.flush()
    with count_calls() as calls:
        step(1)
        del kept_aside
    assert [name for name in calls if re.search("Launch|Memset|Memcpy|Free|Event", name)] == []
    for value in range(300):
        step(value)
    stream.sync()
    counters = stream.batch_counters
    assert rig.read(kept) == {299}
    assert counters.direct_by_reason["unsuitable"] == 0
    assert counters.batched > 0


@pytest.mark.parametrize("kind", ["pool", "legacy"])
def test_remembered_fills_and_copies_follow_memory_that_is_freed_and_allocated_again(rig, kind):
    stream = rig.device.create_stream(options={"batch": True})
    for value, size in enumerate([4 << 20] * 5 + [4 * N, 12 << 20, 4 * N]):
        resource = rig.pool() if kind == "pool" else tenure.LegacyDeviceMemoryResource(rig.device)
        first, second = (resource.allocate(size, stream=stream) for _ in range(2))
        for _ in range(4):
            first.fill(0, stream=stream)
            second.fill(0, stream=stream)
            rig.launch(stream, "fill", first, value + 1)
            second.copy_from(first, stream=stream)
            stream.sync()
            assert rig.read(second) == {value + 1}
        first.close(wait=True)
        second.close(wait=True)
    assert stream.batch_counters.batched > 0


async def wait_for(stream):
    await stream


def run_out_of_memory(rig):
    pool = rig.pool()
    with pool.allocate(48 << 20, stream=rig.b), pytest.raises(tenure.CUDAError, match="out of memory"):
        pool.allocate(48 << 20, stream=rig.b)


OBSERVERS = {
    "flush": lambda rig, counter: counter.stream.flush(),
    "sync": lambda rig, counter: counter.stream.sync(),
    "the device's sync": lambda rig, counter: rig.device.sync(),
    "await": lambda rig, counter: asyncio.run(wait_for(counter.stream)),
    "address_on": lambda rig, counter: counter.memory.address_on(counter.stream),
    "a graph": lambda rig, counter: tenure.graph.GraphDefinition().instantiate().launch(counter.stream),
    "running out of memory": lambda rig, counter: run_out_of_memory(rig),
    "record": lambda rig, counter: counter.stream.record(),
    "another's wait": lambda rig, counter: rig.b.wait(counter.stream),
    "its wait": lambda rig, counter: counter.stream.wait(rig.b),
    "callback": lambda rig, counter: counter.stream.callback(int),
    "handle": lambda rig, counter: counter.stream.handle,
    "export": lambda rig, counter: counter.memory.__cuda_array_interface__,
    "capture": lambda rig, counter: counter.stream.create_graph_builder().begin_building(),
    "a copy to the host": lambda rig, counter: rig.device.allocate(4 * N, stream=counter.stream).copy_to(
        rig.result, stream=counter.stream
    ),
    "drain": lambda rig, counter: tenure.drain(),
    "an attribute": lambda rig, counter: setattr(
        counter.kernel.attributes, "max_dynamic_shared_size_bytes", 0
    ),
}


@pytest.mark.parametrize("name", OBSERVERS)
def test_whatever_could_see_the_difference_hands_the_held_work_over_first(rig, counter, name):
    with counter.stream.batch():
        counter.add(3)
        OBSERVERS[name](rig, counter)
        assert accounted(counter.stream) >= 5
    assert counter.total() == 3


def test_a_host_that_polls_a_flag_sees_it_set_with_no_further_call(rig, counter):
    with counter.stream.batch():
        # This kernel ends once the held launch has run, or else after 20 seconds.
        launch(rig.b, ONE, rig.kernel("gate"), counter.memory, 20)
        counter.add(1)
        rig.b.sync()
        assert host(counter.memory)[0] == 1


def test_held_work_keeps_what_it_uses_and_a_remembered_graph_keeps_nothing(rig):
    stream = rig.device.create_stream()
    buffer, owner = rig.owned(7)
    code = tenure.ObjectCode.from_cubin(compiled().code, name="batched code")
    kernel = code.get_kernel("copy")
    launch(stream, rig.config, kernel, rig.result, buffer)
    rig.shut(stream)
    with stream.batch():
        for _ in range(200):
            launch(stream, rig.config, kernel, rig.result, buffer)
        buffer.close()
        del kernel, code
        assert owner() is not None
    rig.open()
    rig.device.sync()
    assert (owner(), rig.results()) == (None, {7})
    assert stream.batch_counters.graphs_built > 0
    assert "batched code" not in [info.name for info in tenure.report()]
    tenure.drain()
    assert stream.batch_counters.cached_nodes == 0


@pytest.mark.parametrize(
    "special",
    [{"is_cooperative": True}, {"cluster": 1}, {"programmatic_stream_serialization": True}],
    ids=str,
)
def test_a_special_launch_goes_directly_and_in_its_turn(counter, special):
    with counter.stream.batch():
        counter.add(2)
        counter.add(5, LaunchConfig(grid=1, block=1, **special))
        assert (counter.stream.batch_counters.direct_by_reason["unsuitable"], accounted(counter.stream)) == (
            5,
            9,
        )
    assert counter.total() == 7


@pytest.mark.parametrize("kind", ["exposed", "blocking", "bare", "default"])
def test_a_stream_that_others_can_see_batches_nothing(kind):
    result = run_python(f"""
        import tenure
        from stream.test_batching import Counter
        from support import Rig

        rig = Rig()
        stream = rig.device.create_stream(options={{"nonblocking": {kind != "blocking"}}})
        bare = tenure.Stream.from_handle(stream.handle) if {kind in ("exposed", "bare")} else None
        others = {{"bare": bare, "default": rig.device.default_stream}}
        counter = Counter(rig, others.get({kind!r}, stream))
        with counter.stream.batch(will_flush={kind != "exposed"}):
            counter.add(200)
        print(counter.total(), counter.stream.batch_counters.direct_by_reason["stream"])
    """)
    assert (result.stdout, result.stderr) == ("200 202\n", "")


def test_an_exposed_stream_batches_for_a_scope_that_promises_to_flush(rig, counter):
    handle = counter.stream.handle
    with counter.stream.batch(will_flush=True):
        for _ in range(3):
            counter.add(200)
            counter.stream.flush()
            call("cuMemsetD32Async", counter.memory.handle, 1000, 1, handle)
        counter.add(5)
    assert counter.total() == 1005
    assert counter.stream.batch_counters.batched > 0


def test_making_and_launching_graphs_breaks_no_capture(rig, counter):
    builder = rig.b.create_graph_builder().begin_building("global")
    rig.launch(builder, "fill", rig.result, 4)
    with counter.stream.batch():
        counter.add(300)
    assert counter.stream.batch_counters.graphs_built > 0
    builder.end_building().complete().launch(rig.b)
    rig.b.sync()
    assert (counter.total(), rig.results()) == (300, {4})


def test_evicting_graphs_breaks_no_capture(rig, counter):
    with counter.stream.batch():
        counter.add(300)
    built = counter.stream.batch_counters.graphs_built
    counter.kernel.attributes.max_dynamic_shared_size_bytes = 0
    with foreign_capture(rig.b), counter.stream.batch():
        counter.add(300)
    assert (counter.total(), counter.stream.batch_counters.graphs_built > built > 0) == (600, True)


def test_no_graph_is_left_when_code_is_unloaded_or_memory_is_out(rig, counter):
    def unload():
        code = tenure.ObjectCode.from_cubin(compiled(SOURCE).code)
        code.get_kernel("count")
        del code
        rig.device.sync()

    for action in (unload, lambda: run_out_of_memory(rig)):
        with counter.stream.batch():
            counter.add(300)
        assert counter.stream.batch_counters.cached_nodes > 0
        counter.stream.sync()
        action()
        assert counter.stream.batch_counters.cached_nodes == 0


def test_a_scope_may_end_in_a_host_callback(counter):
    scope = counter.stream.batch()
    scope.__enter__()
    counter.add(3)
    counter.stream.callback(lambda: scope.__exit__(None, None, None))
    counter.add(3)
    assert counter.total() == 6


def test_an_export_to_a_stream_that_batches_hands_its_work_over(rig, counter):
    buffer, handle = rig.filled(0), counter.stream.handle
    rig.a.sync()
    with counter.stream.batch(will_flush=True):
        buffer.fill(1, stream=counter.stream)
        buffer.__dlpack__(stream=int(handle))
        assert accounted(counter.stream) == 3


@pytest.mark.gpu
def test_batched_kernels_stay_on_their_green_contexts_part(rig):
    source = """extern "C" __global__ void mark(int* seen) {
                  unsigned sm;
                  asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
                  seen[sm] = 1;
                }"""
    kernel, stream = compiled(source).get_kernel("mark"), green(rig).create_stream()
    rig.result.fill(0, stream=stream)
    with stream.batch():
        for index in range(300):
            launch(stream, LaunchConfig(grid=1000 + index, block=256), kernel, rig.result)
    stream.sync()
    assert stream.batch_counters.batched > 0
    assert 0 < sum(host(rig.result)) <= stream.resources.sm.sm_count


def test_a_loop_with_temporaries_gets_the_same_addresses_in_each_round(rig):
    def addresses():
        found, live = [], {}
        for slot in [0, 1, 2, 0, 3, 1, 0, 2]:
            live[slot] = rig.device.allocate(4 * N, stream=rig.b)
            found.append(live[slot].handle)
        return found

    addresses()
    assert addresses() == addresses() == addresses()


def test_ever_new_sequences_leave_the_remembered_graphs_bounded(rig):
    stream, draw = rig.device.create_stream(options={"batch": True}), random.Random(0)
    kernels = [compiled(SOURCE).get_kernel(f"mix{index}") for index in range(VARIANTS)]
    buffer = rig.filled(0)
    rig.a.sync()
    for _ in range(1000):
        sequence = draw.choices(kernels, k=20)
        for kernel in sequence:
            launch(stream, ONE, kernel, buffer, buffer, 0)
        stream.flush()
    counters = stream.batch_counters
    assert counters.batched > counters.direct
    assert counters.cached_nodes < 200


def test_a_stream_that_is_closed_in_its_scope_runs_its_held_work(rig, counter):
    with counter.stream.batch():
        counter.add(10)
        counter.stream.close()
    rig.device.sync()
    assert host(counter.memory)[0] == 10


@pytest.mark.parametrize(("setting", "counted"), [("1", 5), ("0", 2)])
def test_the_variable_makes_new_streams_batch_and_exit_hands_their_work_over(setting, counted):
    script = """
        from stream.test_batching import Counter
        from support import Rig

        class Last:
            def __del__(self, print=print):
                counters = self.stream.batch_counters
                print(counters.batched + counters.direct)

        counter, last = Counter(Rig()), Last()
        last.stream = counter.stream
        counter.add(3)
    """
    result = run_python(script, TENURE_BATCH=setting)
    assert (result.stdout, result.stderr) == (f"{counted}\n", "")
