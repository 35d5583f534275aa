"""Dropped memory is reused, stays within its budgets, and goes back."""

import signal
import time
from random import Random

import pytest

import tenure
from outside import call, foreign_capture
from support import N, compiled, run_python, settle
from tenure.testing import count_calls, fail

MIB = 1 << 20
ALLOCATE = "cuMemAllocFromPoolAsync"


@pytest.fixture(autouse=True)
def budgets(rig):
    settle()
    before = tenure.memory_budgets()
    yield
    tenure.set_memory_budgets(cached=before.cached, parked=before.parked)


def park(rig, resource, size):
    """Drops a buffer that the work on stream b uses."""
    resource.allocate(size, stream=rig.a).record_use(rig.b)


def test_random_sizes_seldom_reach_the_driver_and_hold_little_more_than_they_need(rig):
    random, live, pool = Random(1), [None] * 32, tenure.DeviceMemoryResource(rig.device, {})
    before = tenure.memory_stats().live
    for _ in range(2):
        with count_calls() as calls:
            for _ in range(1000):
                live[random.randrange(32)] = pool.allocate(int(2 ** random.uniform(8, 24)), stream=rig.a)
    assert calls[ALLOCATE] < 15
    stats = tenure.memory_stats()
    assert stats.live - before + stats.cached <= 1.75 * pool.attributes.used_mem_high


def test_a_block_serves_a_smaller_request_but_not_a_far_smaller_one(rig):
    address = rig.device.allocate(4 * MIB, stream=rig.a).handle
    small, near = (rig.device.allocate(size, stream=rig.a) for size in (MIB // 2, 3 * MIB + 1))
    assert (small.handle != address, near.handle, near.size) == (True, address, 3 * MIB + 1)


def test_a_size_that_keeps_growing_leaves_few_blocks_behind(rig):
    pool = tenure.DeviceMemoryResource(rig.device, {})
    with count_calls() as calls:
        for size in range(MIB, 2 * MIB, 4096):
            assert pool.allocate(size, stream=rig.a).size == size
    assert (calls[ALLOCATE], pool.attributes.used_mem_high) == (5, 2 * MIB - 4096)


def test_a_new_block_is_exact_unless_a_smaller_one_is_cached(rig):
    before = tenure.memory_stats().live
    held = [rig.device.allocate(size * 1024, stream=rig.a) for size in (1025, 1026)]
    assert tenure.memory_stats().live - before == sum(buffer.size for buffer in held)


def test_an_allocation_takes_the_exact_size_if_a_larger_block_is_refused(rig):
    rig.device.allocate(MIB, stream=rig.a)
    before = tenure.memory_stats().live
    with fail(ALLOCATE, "CUDA_ERROR_OUT_OF_MEMORY"):
        buffer = rig.device.allocate(MIB + 512, stream=rig.a)
    assert tenure.memory_stats().live - before == buffer.size


def test_a_pools_statistics_count_what_was_asked_for(rig):
    pool = tenure.DeviceMemoryResource(rig.device, {})
    pool.allocate(4 * MIB, stream=rig.a)
    held = [pool.allocate(size, stream=rig.a) for size in (3 * MIB, 2 * MIB)]
    assert (pool.attributes.used_mem_current, pool.attributes.used_mem_high) == (5 * MIB, 5 * MIB)
    assert [buffer.size for buffer in held] == [3 * MIB, 2 * MIB]


def test_a_pool_with_a_max_size_loses_no_room_to_reuse(rig):
    pool = rig.pool(64 * MIB)
    pool.allocate(48 * MIB, stream=rig.a)
    held = [pool.allocate(size * MIB, stream=rig.a) for size in (20, 40)]
    assert pool.attributes.used_mem_current == sum(buffer.size for buffer in held)


def test_another_stream_gets_a_block_only_once_it_follows_the_blocks_work(rig):
    rig.shut(rig.a)
    rig.filled(7)
    with count_calls() as before:
        early = rig.device.allocate(4 * N, stream=rig.b)
    rig.b.wait(rig.a)
    with count_calls() as after:
        late = rig.device.allocate(4 * N, stream=rig.b)
    assert (before[ALLOCATE], after[ALLOCATE], early != late) == (1, 0, True)
    rig.launch(rig.b, "fill", late, 9)
    rig.open()
    rig.b.sync()
    assert rig.read(late) == {9}


def fill_as_another_library(rig, buffer, value):
    """Queues a fill on stream a that Tenure does not see."""
    call("cuMemsetD32Async", buffer.handle, value, N, rig.a.handle)


def test_a_block_leaves_its_stream_only_after_another_librarys_work_there(rig):
    buffer = rig.filled(7)
    rig.shut(rig.a)
    rig.b.wait(rig.a)
    fill_as_another_library(rig, buffer, 8)
    address = buffer.handle
    del buffer
    early = rig.device.allocate(4 * N, stream=rig.b)
    rig.b.wait(rig.a)
    late = rig.device.allocate(4 * N, stream=rig.b)
    assert (early.handle != address, late.handle) == (True, address)


def test_a_blocks_next_buffer_is_not_freed_elsewhere_under_another_librarys_work(rig):
    buffer = rig.filled(7)
    rig.a.sync()
    rig.shut(rig.a)
    fill_as_another_library(rig, buffer, 8)
    del buffer
    with count_calls() as calls:
        rig.device.allocate(4 * N, stream=rig.a).close(rig.b)
    assert (calls[ALLOCATE], calls["cuMemFreeAsync"], tenure.memory_stats().parked) == (0, 0, 4 * N)


def test_a_pinned_pools_block_serves_any_stream_once_its_own_work_has_ended(rig):
    pool = tenure.PinnedMemoryResource({})
    buffer = pool.allocate(MIB, stream=rig.a)
    rig.a.sync()
    rig.shut(rig.a)
    del buffer
    with count_calls() as calls:
        pool.allocate(MIB, stream=rig.b)
    assert calls[ALLOCATE] == 0


def test_a_block_does_not_leave_its_stream_while_a_batch_holds_its_last_use(rig):
    with rig.a.batch():
        rig.filled(0)
        rig.shut(rig.a)
        rig.filled(7)
        with count_calls() as calls:
            rig.device.allocate(4 * N, stream=rig.b)
    assert calls[ALLOCATE] == 1


def test_a_wait_after_the_drop_makes_a_block_reusable(rig):
    rig.shut(rig.b)
    with count_calls() as calls:
        for _ in range(20):
            buffer = rig.device.allocate(MIB, stream=rig.a)
            rig.b.wait(rig.a)
            rig.launch(rig.b, "fill", buffer, 1)
            del buffer
            rig.a.wait(rig.b)
    assert (calls[ALLOCATE], calls["cuStreamWaitEvent"]) == (1, 40)


def test_one_budget_holds_for_all_streams_and_kinds(rig):
    tenure.set_memory_budgets(cached=8 * MIB)
    tenure.reset_memory_peaks()
    streams = [rig.device.create_stream() for _ in range(6)]
    held = [rig.device.allocate(MIB, stream=stream) for stream in streams * 2]
    held += [rig.pinned(MIB) for _ in range(6)]
    held.clear()
    assert tenure.memory_stats().peak_cached == 8 * MIB
    tenure.set_memory_budgets(cached=MIB)
    assert tenure.memory_stats().cached <= MIB
    settle()
    assert tenure.memory_stats().cached == 0


def test_the_budget_counts_what_the_driver_gave(rig):
    tenure.set_memory_budgets(cached=64 * 512)
    held = [rig.device.allocate(1, stream=rig.a) for _ in range(200)]
    held.clear()
    assert 0 < sum(info.state == "cached" for info in tenure.report()) <= 64


def test_idle_streams_give_way_to_a_busy_one(rig):
    tenure.set_memory_budgets(cached=16 * MIB)
    idle = [rig.device.create_stream() for _ in range(4)]
    held = [rig.device.allocate(4 * MIB, stream=stream) for stream in idle]
    held.clear()
    with count_calls() as calls:
        for _ in range(50):
            rig.device.allocate(MIB, stream=rig.a)
    assert calls[ALLOCATE] == 1


@pytest.mark.parametrize("budget", ["cached", "parked"])
def test_a_wrong_budget_is_refused(budget):
    before = repr(tenure.memory_budgets())
    for value, error in (-1, (ValueError, OverflowError)), ("1G", TypeError):
        with pytest.raises(error, match=budget):
            tenure.set_memory_budgets(**{budget: value})
    assert repr(tenure.memory_budgets()) == before


def test_a_host_that_runs_ahead_waits_at_the_parked_budget(rig):
    tenure.set_memory_budgets(parked=4 * MIB)
    tenure.reset_memory_peaks()
    for _ in range(64):
        buffer = rig.device.allocate(MIB, stream=rig.a)
        rig.b.wait(rig.a)
        buffer.fill(1, stream=rig.b)
        del buffer
    # An allocation may find the budget just met while the background thread is taking a block to the cache.
    budget, being_cached, allocated = 4 * MIB, MIB, MIB
    assert tenure.memory_stats().peak_parked <= budget + being_cached + allocated


def test_the_wait_for_the_parked_budget_ends_though_the_work_does_not(rig):
    tenure.set_memory_budgets(parked=MIB)
    rig.shut(rig.b)
    gated = rig.b.record()
    park(rig, rig.device, 2 * MIB)
    held = [rig.device.allocate(64, stream=rig.a) for _ in range(100)]
    assert (len(held), gated.is_done, tenure.memory_stats().parked) == (100, False, 2 * MIB)


def test_a_signal_interrupts_the_wait_for_the_parked_budget(rig):
    tenure.set_memory_budgets(parked=MIB)
    rig.shut(rig.b)
    park(rig, rig.device, 2 * MIB)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with count_calls() as calls, pytest.raises(KeyboardInterrupt):
            rig.device.allocate(64, stream=rig.a)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert calls[ALLOCATE] == 0


@pytest.mark.parametrize("kind", ["device", "pinned pool", "legacy pinned"])
def test_drain_gives_the_pools_memory_back(rig, kind):
    resource = {
        "device": lambda: rig.device,
        "pinned pool": tenure.PinnedMemoryResource,
        "legacy pinned": tenure.LegacyPinnedMemoryResource,
    }[kind]()
    before, stream = tenure.memory_stats().reserved, rig.device.create_stream()
    held = [resource.allocate(40 * MIB, stream=stream) for _ in range(2)]
    rig.launch(stream, "fill", held[0], 1)
    assert tenure.memory_stats().reserved >= before + 48 * MIB
    del held, stream
    tenure.drain()
    assert tenure.memory_stats().reserved <= before


def test_trim_keeps_what_it_is_told_to(rig):
    pool = tenure.DeviceMemoryResource(rig.device)
    held = [pool.allocate(32 * MIB, stream=rig.a) for _ in range(6)]
    rig.a.sync()
    held.clear()
    pool.trim(min_bytes_to_keep=96 * MIB)
    assert pool.attributes.reserved_mem_current >= 96 * MIB
    with count_calls() as calls:
        pool.trim()
    assert (calls["cuMemPoolTrimTo"], tenure.memory_stats().cached) == (1, 0)
    settle()
    assert pool.attributes.reserved_mem_current <= 64 * MIB


def test_a_busy_process_gives_back_what_its_pool_has_not_used_lately(rig):
    tenure.set_memory_budgets(cached=32 * MIB)
    pool = tenure.DeviceMemoryResource(rig.device)
    before = pool.attributes.reserved_mem_current
    pool.allocate(256 * MIB, stream=rig.a)
    assert pool.attributes.reserved_mem_current >= 256 * MIB
    deadline = time.monotonic() + 20
    while pool.attributes.reserved_mem_current > before + 96 * MIB:
        assert time.monotonic() < deadline
        rig.filled(1)
        rig.a.sync()


def test_an_idle_process_gives_its_memory_back_and_then_sleeps():
    run = run_python("""
        import pathlib, time, tenure
        device = tenure.Device(0)
        device.set_current()
        stream = device.create_stream()
        held = device.allocate(64 << 20, stream=stream), tenure.LegacyPinnedMemoryResource().allocate(1 << 20)
        del held
        assert tenure.memory_stats().peak_cached == 65 << 20

        def wait_for(condition, period):
            deadline = time.monotonic() + 20
            while not condition(period):
                assert time.monotonic() < deadline

        def is_all_back(period):
            time.sleep(period)
            return tenure.memory_stats().reserved == 0

        def has_no_wake_up(period):
            [task] = [one for one in pathlib.Path("/proc/self/task").iterdir()
                      if (one / "comm").read_text().strip() == "tenure-reaper"]
            switches = lambda: [line for line in (task / "status").open() if "ctxt_switches" in line]
            before = switches()
            time.sleep(period)
            return switches() == before

        wait_for(is_all_back, 0.02)
        wait_for(has_no_wake_up, 0.5)
        """)
    assert run.returncode == 0, run.stderr


def test_pinned_memory_comes_and_goes_while_a_kernel_runs(rig):
    tenure.set_memory_budgets(cached=MIB)
    rig.shut(rig.b)
    gated = rig.b.record()
    with count_calls() as calls:
        for size in 40 * MIB, 4096, 2 * MIB:
            rig.pinned(size)
            rig.pinned(size).close()
    assert (gated.is_done, calls["cuMemFreeHost"]) == (False, 0)


def test_a_pool_of_the_host_is_trimmed_while_a_kernel_runs(rig):
    pool = tenure.PinnedMemoryResource({})
    buffer = pool.allocate(40 * MIB, stream=rig.a)
    rig.a.sync()
    rig.shut(rig.b)
    gated = rig.b.record()
    del buffer
    pool.trim()
    assert (pool.attributes.reserved_mem_current, gated.is_done) == (0, False)


def test_frees_that_stall_are_made_only_past_the_budget_and_on_an_idle_device(rig):
    tenure.set_memory_budgets(cached=16 * MIB)
    managed = tenure.LegacyManagedMemoryResource()
    with count_calls() as calls:
        for _ in range(3):
            managed.allocate(1)
        rig.shut(rig.b)
        for _ in range(6):
            managed.allocate(1)
    assert (calls["cuMemFree"], tenure.memory_stats().cached) == (0, 18 * MIB)
    rig.open()
    rig.b.sync()
    managed.allocate(1)
    assert tenure.memory_stats().cached <= 2 * MIB


OVERLAPPING = r"""
extern "C" __global__ void first(const int* x, int* out, long long cycles) {
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
  for (const long long start = clock64(); clock64() - start < cycles;) {}
  *out = *(const volatile int*)x;
}
extern "C" __global__ void second(int* y) {
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
  *(volatile int*)y = 666;
  __threadfence();
  asm volatile("griddepcontrol.wait;" ::: "memory");
}"""


@pytest.mark.gpu
@pytest.mark.parametrize("between", [0, 1])
@pytest.mark.parametrize("close", [False, True])
def test_an_overlapping_launch_does_not_overwrite_a_block_under_its_last_user(rig, close, between):
    first, second = (compiled(OVERLAPPING).get_kernel(name) for name in ("first", "second"))
    plain = tenure.LaunchConfig(grid=1, block=1)
    overlapping = tenure.LaunchConfig(grid=1, block=1, programmatic_stream_serialization=True)
    other, x = rig.filled(0), rig.filled(7)
    tenure.launch(rig.a, plain, first, other, rig.result, 0)
    tenure.launch(rig.a, overlapping, second, other)
    rig.a.sync()
    tenure.launch(rig.a, plain, first, x, rig.result, 50_000_000)
    if close:
        x.close()
    del x
    for _ in range(between):
        tenure.launch(rig.a, overlapping, second, other)
    tenure.launch(rig.a, overlapping, second, rig.device.allocate(4 * N, stream=rig.a))
    rig.a.sync()
    assert memoryview(rig.result).cast("i")[0] == 7


@pytest.mark.sim
@pytest.mark.parametrize("allocate", ["rig.device.allocate({}, stream=rig.a)", "rig.pinned({})"])
@pytest.mark.parametrize("earlier", [1024, 512], ids=["reused", "rounded"])
def test_a_buffer_in_a_larger_block_has_its_own_bounds(allocate, earlier):
    run = run_python(f"""
        from support import Rig
        rig = Rig()
        {allocate.format(earlier)}
        rig.launch(rig.a, "fill", {allocate.format(1000)}, 1)
        rig.a.sync()
        """)
    assert run.returncode == 1
    assert "out of bounds" in run.stderr


def test_reuse_can_be_turned_off():
    script = """
        import tenure
        from support import Rig
        rig = Rig()
        with tenure.testing.count_calls() as calls:
            for _ in range(5):
                rig.filled(1)
                rig.pinned()
        names = "cuMemAllocFromPoolAsync", "cuMemFreeAsync", "cuMemAllocHost"
        assert [calls[name] for name in names] == [5, 5, 5], calls
        """
    run = run_python(script, TENURE_CACHE="0")
    assert run.returncode == 0, run.stderr


@pytest.mark.sim
def test_a_device_without_pools_allocates_and_reuses():
    script = """
        import tenure
        from support import Rig
        rig = Rig()
        assert not rig.device.properties.memory_pools_supported
        assert isinstance(rig.device.memory_resource, tenure.LegacyDeviceMemoryResource)
        with tenure.testing.count_calls() as calls:
            for value in range(20):
                assert rig.read(rig.filled(value)) == {value}
                rig.a.sync()
        assert calls["cuMemAlloc"] <= 2 and calls["cuMemFree"] == 0, calls
        assert tenure.drain() == [] and tenure.memory_stats().cached == 0
        """
    run = run_python(script, TENURE_SIM_POOLS="0")
    assert run.returncode == 0, run.stderr


def test_eager_code_can_be_captured_with_its_allocations(rig):
    before = tenure.memory_stats().live
    builder = rig.a.create_graph_builder().begin_building()
    temporary = rig.device.allocate(4 * N, stream=builder)
    rig.launch(builder, "fill", temporary, 5)
    output = rig.device.allocate(4 * N, stream=builder)
    rig.launch(builder, "copy", output, temporary)
    del temporary
    graph = builder.end_building().complete()
    del builder
    bystander = rig.filled(1)
    for _ in range(2):
        rig.launch(rig.a, "fill", output, 0)
        graph.launch(rig.a)
        assert (rig.read(output), rig.read(bystander)) == ({5}, {1})
    del graph, output, bystander
    settle()
    assert tenure.memory_stats().live == before


def test_an_allocation_without_its_stream_says_how_to_give_one(rig):
    for source in rig.device, rig.device.memory_resource:
        for arguments in (16,), (16, rig.a):
            with pytest.raises(TypeError, match=r"allocate\(size, stream=stream\)"):
                source.allocate(*arguments)
        assert source.allocate(stream=rig.a, size=16).size == 16


def test_a_conditionals_body_takes_the_devices_memory_but_not_the_graphs(rig):
    def build(source):
        builder = rig.a.create_graph_builder().begin_building()
        body = builder.if_then(builder.create_condition(default_value=1)).begin_building()
        temporary = source.allocate(4 * N, stream=body)
        rig.launch(body, "fill", temporary, 5)
        rig.launch(body, "copy", rig.result, temporary)
        body.end_building()
        return builder.end_building().complete()

    build(rig.device).launch(rig.a)
    rig.a.sync()
    assert rig.results() == {5}
    with pytest.raises(tenure.CUDAError, match="In place of a GraphMemoryResource"):
        build(tenure.GraphMemoryResource(rig.device))


def test_an_allocation_does_not_break_another_librarys_capture(rig):
    with foreign_capture(rig.b):
        buffer = rig.device.allocate(4 * N, stream=rig.b)
    rig.launch(rig.a, "fill", buffer, 3)
    assert rig.read(buffer) == {3}
