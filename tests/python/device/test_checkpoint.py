"""A process that locks itself. The simulator counts each call that meets the lock. A GPU is only asked."""

import asyncio
import contextlib
import ctypes
import gc
import os
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import tenure
from kinds import KINDS
from outside import call, cuda_warnings, on_threads
from support import N, run_python, settle
from tenure.checkpoint import Process
from tenure.testing import fail

sim = pytest.mark.sim


@pytest.fixture
def own(rig):
    if tenure._core.driver_info()[1] < 12080:
        pytest.skip("needs a driver for CUDA 12.8")
    return Process(os.getpid())


def held_calls():
    count = ctypes.c_size_t()
    call("tenureSimCountHeldCalls", ctypes.byref(count))
    return count.value


@contextlib.contextmanager
def locked(process):
    """Fails if anything calls the driver in the block."""
    process.lock()
    before = held_calls()
    try:
        yield
        assert held_calls() == before
    finally:
        process.unlock()


def test_a_process_that_nobody_has_locked_is_running(own):
    assert (own.pid, own.state) == (os.getpid(), "running")


@sim
def test_memory_and_streams_come_through_a_checkpoint(rig, own):
    buffer, states = rig.filled(7), []
    for step in own.lock, own.checkpoint, own.restore, own.unlock:
        step()
        states.append(own.state)
    assert states == ["locked", "checkpointed", "locked", "running"]
    assert own.restore_thread_id > 0
    assert rig.read(buffer) == {7}


@sim
def test_a_lock_follows_the_work_that_a_batch_holds_back(rig, own):
    with rig.a.batch():
        for value in range(6):
            rig.launch(rig.a, "fill", rig.result, value)
        address = rig.result.handle
        with locked(own):
            assert set((ctypes.c_int * N).from_address(address)) == {5}


@sim
@pytest.mark.parametrize("elsewhere", [False, True], ids=["here", "on another thread"])
@pytest.mark.parametrize("close", [False, True], ids=["drop", "close"])
def test_every_kind_can_be_let_go_of_and_is_released_after_the_unlock(rig, own, close, elsewhere):
    settle()
    before = len(tenure.report())
    held = [kind.make(rig) for kind in KINDS.values()]
    for kind, made in zip(KINDS.values(), held, strict=True):
        kind.use(rig, made)
    del made
    buffer, owner = rig.owned()
    held.append(buffer)
    del buffer

    def let_go():
        for made in held if close else []:
            made.close()
        held.clear()
        gc.collect()
        return tenure.report()

    with cuda_warnings() as seen:
        with locked(own):
            on_threads(let_go) if elsewhere else let_go()
            assert owner() is not None
        assert (settle(), seen, owner(), len(tenure.report())) == ([], [], None, before)


@sim
def test_the_background_threads_rest_and_then_go_on_by_themselves(rig, own):
    released = threading.Event()

    class Owner:
        def __del__(self):
            released.set()

    async def wait_for(event):
        started.set()
        await event

    started = threading.Event()
    buffer = tenure.Buffer.from_handle(rig.result.handle, 4 * N, owner=Owner())
    rig.filled(1)  # A cached block turns the idle trim on.
    with rig.b.batch():
        for value in range(6):
            rig.launch(rig.b, "fill", buffer, value)
    event = rig.b.record()
    rig.b.sync()
    with ThreadPoolExecutor(1) as pool:
        with locked(own):
            del buffer
            awaited = pool.submit(asyncio.run, wait_for(event))
            started.wait()
            # That is longer than the idle trim takes to begin.
            assert not released.wait(0.9)
            assert not awaited.done()
        awaited.result(timeout=20)
    assert released.wait(20)


@sim
def test_the_locking_thread_is_refused_and_loses_nothing(rig, own):
    buffer, event = rig.filled(1), rig.a.record()
    actions = [
        lambda: rig.launch(rig.a, "fill", buffer, 2),
        lambda: rig.device.allocate(4 * N, stream=rig.a),
        lambda: event.is_done,
        lambda: rig.filled(3),
        rig.a.sync,
        rig.device.sync,
        rig.device.create_stream,
        tenure.drain,
    ]
    with cuda_warnings() as seen, locked(own):
        for action in actions:
            with pytest.raises(RuntimeError, match=r"locked the process.*unlock\(\) first"):
                action()
    assert (rig.read(buffer), seen) == ({1}, [])


@sim
def test_another_thread_waits_without_the_gil_and_goes_on(rig, own):
    buffer, started = rig.filled(1), threading.Event()

    def work():
        started.set()
        rig.device.set_current()
        rig.launch(rig.a, "fill", buffer, 2)
        return rig.read(buffer)

    with ThreadPoolExecutor(1) as pool:
        with locked(own):
            result = pool.submit(work)
            started.wait()
            own.checkpoint()
            own.restore()
            assert not result.done()
        assert result.result(timeout=20) == {2}


@sim
def test_threads_that_are_at_work_lose_nothing_to_many_locks(rig, own):
    stop = threading.Event()

    def work():
        rig.device.set_current()
        stream, result, value = rig.device.create_stream(), rig.pinned(), 0
        while value == 0 or not stop.is_set():
            value += 1
            with stream.batch():
                buffer = rig.device.allocate(4 * N, stream=stream)
                rig.launch(stream, "fill", buffer, value)
                rig.launch(stream, "copy", result, buffer)
                del buffer
            stream.sync()
            assert ctypes.c_int.from_address(result.handle).value == value

    def control():
        try:
            for _ in range(50):
                own.lock()
                own.unlock()
        finally:
            stop.set()

    with cuda_warnings() as seen:
        on_threads(work, work, control)
    assert seen == []


@sim
def test_any_thread_may_unlock(rig, own):
    own.lock()
    on_threads(own.unlock)
    assert rig.read(rig.filled(4)) == {4}


@sim
def test_an_unlock_that_comes_before_the_lock_has_returned_ends_the_pause(rig, own):
    # Asking in this way keeps the GIL, so lock() cannot return before unlock() has begun.
    get_state = ctypes.PyDLL(tenure._core.driver_info()[0]).cuCheckpointProcessGetState
    state, interval = ctypes.c_int(), sys.getswitchinterval()
    gate = tenure.testing.Gate(timeout=0.1)
    gate.shut(rig.b)
    with ThreadPoolExecutor(1) as pool:
        sys.setswitchinterval(20)
        try:
            locking = pool.submit(own.lock)
            wait([locking], timeout=0.05)
            while state.value == 0:
                assert get_state(own.pid, ctypes.byref(state)) == 0
            own.unlock()
        finally:
            sys.setswitchinterval(interval)
        locking.result()
        try:
            # A thread that has locked is refused for as long as the pause lasts.
            pool.submit(rig.a.sync).result()
        finally:
            assert own.state == "running"


@sim
@pytest.mark.parametrize("notice", [lambda own: own.state, Process.unlock])
def test_an_unlock_from_outside_is_noticed(rig, own, notice):
    own.lock()
    call("cuCheckpointProcessUnlock", own.pid, 0)
    notice(own)
    assert rig.read(rig.filled(4)) == {4}


@sim
def test_a_lock_that_fails_leaves_the_process_running(rig, own):
    rig.shut(rig.b)
    with pytest.raises(tenure.CUDAError, match="NOT_READY"):
        own.lock(timeout_ms=1)
    rig.open()
    with (
        fail("cuCheckpointProcessLock", "CUDA_ERROR_NOT_SUPPORTED"),
        pytest.raises(RuntimeError, match="cannot checkpoint"),
    ):
        own.lock()
    assert (own.state, rig.read(rig.filled(4))) == ("running", {4})


@sim
def test_steps_out_of_order_are_refused_and_keep_the_lock(rig, own):
    def refuse(*steps):
        for step in steps:
            with pytest.raises(tenure.CUDAError, match="ILLEGAL_STATE"):
                step()

    refuse(own.checkpoint, own.restore, own.unlock)
    with locked(own):
        refuse(own.lock, own.restore)
        own.checkpoint()
        refuse(own.lock, own.checkpoint, own.unlock)
        with pytest.raises(RuntimeError, match="locked the process"):
            rig.a.sync()
        own.restore()


@sim
def test_a_mapping_of_gpus_reaches_the_driver(rig, own):
    if tenure._core.driver_info()[1] < 13000:
        pytest.skip("needs a driver for CUDA 13")
    text = rig.device.uuid
    with locked(own):
        own.checkpoint()
        with pytest.raises(RuntimeError, match="cannot move to another GPU"):
            own.restore({text: "f" * 32})
        own.restore({text: uuid.UUID(text)})


@sim
def test_another_process_is_asked_without_a_pause_here(rig, own):
    # The injected failure stands in for the driver, which never hears of that process.
    with fail("cuCheckpointProcessLock"), pytest.raises(tenure.CUDAError, match="cuCheckpointProcessLock"):
        Process(own.pid + 1).lock()
    assert rig.read(rig.filled(4)) == {4}


@pytest.mark.parametrize(
    ("action", "error", "text"),
    [
        ("Process(0)", ValueError, "pid must be from 1"),
        ("Process(1 << 31)", OverflowError, "pid must be from 1"),
        ("Process(True)", TypeError, "pid must be an int"),
        ("own.lock(-1)", ValueError, "timeout_ms must be from 0"),
        ("own.lock(1.0)", TypeError, "timeout_ms must be an int"),
        ("own.restore([])", TypeError, "gpu_mapping must be a mapping"),
        ("own.restore({1: 2})", TypeError, "UUID must be a str"),
        ("own.restore({'0' * 32: '0' * 31})", ValueError, "32 hex characters"),
        ("own.restore({'0' * 31 + 'g': '0' * 32})", ValueError, "32 hex characters"),
    ],
)
def test_bad_arguments_are_named(action, error, text):
    with pytest.raises(error, match=text):
        eval(action, {"Process": Process, "own": Process(os.getpid())})


@sim
def test_ctrl_c_ends_a_wait_and_exit_is_quiet_while_locked(own):
    result = run_python("""
        import os, signal
        import tenure
        from kinds import KINDS
        from outside import on_threads
        from support import Rig

        rig = Rig()
        kept, dropped = ([kind.make(rig) for kind in KINDS.values()] for _ in range(2))
        with rig.a.batch():
            rig.filled(1)
        on_threads(tenure.checkpoint.Process(os.getpid()).lock)
        dropped.clear()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            rig.a.sync()
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "interrupted\n", "")


@sim
def test_an_old_driver_is_named():
    result = run_python(
        "import os, tenure; tenure.checkpoint.Process(os.getpid()).lock()", TENURE_SIM_DRIVER_VERSION="12040"
    )
    assert "RuntimeError: checkpointing needs a driver for CUDA 12.8" in result.stderr


@sim
def test_a_cycle_through_an_owner_is_collected_only_after_the_unlock(rig, own):
    buffer, owner = rig.owned()
    owner().buffer = buffer
    with locked(own):
        del buffer
        gc.collect()
        assert owner() is not None
    gc.collect()
    assert owner() is None
