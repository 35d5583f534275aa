"""Threads that share objects, Ctrl-C, and the background thread."""

import contextlib
import functools
import gc
import random
import signal
import sys
import sysconfig
import threading
import weakref
from pathlib import Path

import pytest

import tenure
from kinds import KINDS, UsersResource, ready
from outside import cuda_warnings, on_threads
from support import N, Owner, settle
from tenure.testing import count_calls, fail

THREADS = 4


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free-threaded Python")
def test_the_gil_stays_off():
    assert not sys._is_gil_enabled()


@pytest.mark.parametrize("name", KINDS)
def test_threads_may_use_and_close_one_object_at_once(rig, name):
    kind = KINDS[name]

    def use(made):
        rig.device.set_current()
        try:
            for _ in range(3):
                kind.use(rig, made)
        except RuntimeError as error:
            return None if "closed" in str(error) else error

    for _ in range(3):
        made = kind.make(rig)
        users = [functools.partial(use, made)] * 2
        assert on_threads(*users, made.close, functools.partial(made.close, wait=True)) == [None] * 4
        rig.device.sync()


def test_of_the_threads_that_close_at_once_one_gets_the_failure(rig):
    def close(stream):
        with contextlib.suppress(tenure.CUDAError):
            return stream.close()
        return "raised"

    with fail("cuStreamDestroy", times=THREADS):
        results = on_threads(*[functools.partial(close, rig.device.create_stream())] * THREADS)
    assert results.count("raised") == 1


def test_threads_that_share_launch_drop_and_collect_lose_nothing(rig):
    slots, owners = [rig.result] * 4, []

    def replace(stream, slot):
        owner = Owner(rig.device.allocate(4 * N, stream=stream))
        stream.sync()
        owners.append(weakref.ref(owner))
        slots[slot] = owner.cycle = tenure.Buffer.from_handle(owner.memory.handle, 4 * N, owner=owner)

    steps = [
        replace,
        lambda stream, slot: rig.launch(stream, "fill", slots[slot], 1),
        lambda stream, slot: rig.launch(rig.b, "fill", slots[slot][:], 1),
        lambda stream, slot: stream.callback(slots[slot].__repr__),
        lambda stream, slot: stream.wait(rig.b),
        lambda stream, slot: gc.collect(),
        lambda stream, slot: tenure.report(),
        lambda stream, slot: tenure.drain(),
    ]

    def work(seed):
        choices, stream = random.Random(seed), rig.device.create_stream()
        for _ in range(150):
            choices.choice(steps)(stream, choices.randrange(len(slots)))

    with cuda_warnings() as seen:
        on_threads(*[functools.partial(work, seed) for seed in range(THREADS)])
        slots.clear()
        rig.device.sync()
        assert (settle(), seen) == ([], [])
    assert [owner() for owner in owners] == [None] * len(owners)


def test_each_threads_sync_releases_what_waited_for_it(rig):
    def work():
        stream, late = rig.device.create_stream(), 0
        resource = UsersResource(rig.device.memory_resource)
        for _ in range(50):
            rig.launch(stream, "fill", resource.allocate(4 * N, stream=stream), 1)
            stream.sync()
            late += len(resource.lent)
        return late

    assert on_threads(*[work] * THREADS) == [0] * THREADS


@pytest.mark.sim
def test_a_release_that_wants_the_callers_lock_holds_up_one_sync_for_a_while_and_no_others(rig):
    lock, entered, left = threading.Lock(), threading.Event(), threading.Event()

    class Locking(tenure.MemoryResource):
        def deallocate(self, ptr, size, *, stream):
            entered.set()
            with lock:
                left.set()

    def release_in_the_background():
        rig.shut(rig.b)
        rig.launch(rig.b, "fill", tenure.Buffer.from_handle(rig.result.handle, 4 * N, mr=Locking()), 1)
        rig.open()

    with lock:
        release_in_the_background()
        assert entered.wait(20)
        for _ in range(100):  # Were each held up, the test would run out of time.
            rig.a.sync()
        assert not left.is_set()
    assert left.wait(20)
    # No call waits for that release any more. It is over once the same thread has come to another.
    left.clear()
    release_in_the_background()
    assert left.wait(20)


@pytest.mark.parametrize("wait", ["stream", "device", "drain"])
def test_other_threads_run_during_a_wait(rig, wait):
    buffer = ready(rig, rig.device)
    rig.shut(rig.b)
    rig.launch(rig.b, "fill", buffer, 1)
    del buffer
    held = rig.b.record()

    def work_then_open():
        assert rig.read(rig.filled(3)) == {3}
        assert not held.is_done
        rig.open()

    on_threads({"stream": rig.b.sync, "device": rig.device.sync, "drain": tenure.drain}[wait], work_then_open)


def test_a_launch_into_a_full_queue_lets_a_callback_have_the_gil(rig):
    ran = []
    for turn in range(1500):
        rig.a.callback(functools.partial(ran.append, turn))
        rig.launch(rig.a, "fill", rig.result, turn)
    rig.a.sync()
    assert ran == list(range(1500))


def run_out_of_memory(rig):
    pool = rig.pool(32 << 20)
    block = pool.allocate(32 << 20, stream=rig.a)
    rig.b.wait(rig.a)
    rig.launch(rig.b, "fill", block, 1)
    del block
    return lambda: pool.allocate(32 << 20, stream=rig.a)


def close_and_wait(rig):
    buffer, _ = rig.owned()
    rig.launch(rig.b, "fill", buffer, 1)
    return lambda: buffer.close(wait=True)


def drain(rig):
    rig.launch(rig.b, "fill", rig.owned()[0], 1)
    return tenure.drain


def memory_whose_free_stalls():
    return tenure.LegacyManagedMemoryResource().allocate(64)


def drain_a_free_that_stalls(_):
    memory_whose_free_stalls()
    return tenure.drain


# Each is called behind the gate, and returns what waits for it.
WAITS = {
    "stream": lambda rig: rig.b.sync,
    "event": lambda rig: rig.b.record().sync,
    "blocking event": lambda rig: rig.b.record(options={"blocking_sync": True}).sync,
    "device": lambda rig: rig.device.sync,
    "drain": drain,
    "drain of a free that stalls": drain_a_free_that_stalls,
    "close": close_and_wait,
    "close with a free that stalls": lambda _: functools.partial(memory_whose_free_stalls().close, wait=True),
    "allocation": run_out_of_memory,
}


@pytest.mark.parametrize("name", WAITS)
def test_ctrl_c_interrupts_a_wait_and_loses_nothing(rig, name):
    rig.shut(rig.b)
    wait, held = WAITS[name](rig), rig.b.record()
    interrupter = threading.Timer(0.03, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            interrupter.start()
            wait()
    finally:
        interrupter.join()
    assert not held.is_done
    rig.open()
    wait()


def test_a_short_wait_costs_one_query_more_than_the_drivers(rig):
    rig.a.sync()
    with count_calls() as calls:
        rig.a.sync()
    assert (calls["cuStreamQuery"], calls["cuStreamSynchronize"], calls["cuEventRecord"]) == (1, 1, 0)


def test_the_background_thread_ends_up_asleep_without_a_timer(rig):
    rig.shut(rig.b)
    rig.launch(rig.b, "fill", rig.owned()[0], 1)
    rig.open()
    assert tenure.drain() == []

    def status():
        for task in Path("/proc/self/task").iterdir():
            with contextlib.suppress(OSError):
                if (task / "comm").read_text() == "tenure-reaper\n":
                    lines = (task / "status").read_text().splitlines()
                    return [line for line in lines if line.startswith(("State", "voluntary"))]
        return ["not started"]

    def slept_through_25_polls():
        before = status()
        threading.Event().wait(0.05)
        return "sleeping" in before[0] and status() == before

    # It may still be on its way to sleep, but one that polls never passes.
    assert any(slept_through_25_polls() for _ in range(100))
