"""Waiting for streams and events in asyncio."""

import asyncio
import contextlib
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import tenure
from support import run_python
from tenure import _awaiting


async def wait(awaitable):
    await awaitable


async def asleep(*awaitables):
    """Starts a task for each, and returns the tasks once they have stopped polling."""
    tasks = [asyncio.create_task(wait(awaitable)) for awaitable in awaitables]
    loop = asyncio.get_running_loop()
    while sum(future.get_loop() is loop for future in _awaiting._sleepers.copy().values()) < len(tasks):
        assert not any(task.done() for task in tasks)
        await asyncio.sleep(0)
    return tasks


@pytest.mark.parametrize("target", [lambda stream: stream, tenure.Stream.record], ids=["stream", "event"])
def test_the_loop_runs_during_a_wait_which_then_releases_what_the_work_kept(rig, target):
    async def main():
        buffer, owner = rig.owned(7)
        rig.shut(rig.a)
        rig.launch(rig.a, "copy", rig.result, buffer)
        del buffer
        [task] = await asleep(target(rig.a))
        assert owner() is not None
        rig.open()
        await task
        assert (rig.results(), owner()) == ({7}, None)

    asyncio.run(main())


def test_many_waits_share_one_thread_and_do_not_hold_up_another_stream(rig):
    async def main():
        rig.shut(rig.a)
        tasks = await asleep(*[rig.a] * 200)
        assert [thread.name for thread in threading.enumerate()].count("tenure-await") == 1
        rig.launch(rig.b, "fill", rig.result, 3)
        await rig.b
        assert rig.results() == {3}
        assert not any(task.done() for task in tasks)
        rig.open()
        await asyncio.gather(*tasks)

    asyncio.run(main())


def test_a_wait_does_not_cover_later_work(rig):
    async def main():
        task = asyncio.create_task(wait(rig.a))
        await asyncio.sleep(0)
        rig.shut(rig.a)
        await task
        assert not rig.a.record().is_done

    asyncio.run(main())


def test_a_cancelled_wait_leaves_the_work_running_and_keeps_nothing(rig):
    async def main():
        rig.shut(rig.a)
        rig.launch(rig.a, "fill", rig.result, 5)
        [task] = await asleep(rig.a)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not _awaiting._sleepers
        rig.open()
        await rig.a
        assert rig.results() == {5}

    asyncio.run(main())


def test_closing_an_awaited_event_raises_in_the_wait(rig):
    async def main():
        rig.shut(rig.a)
        event = rig.a.record()
        [task] = await asleep(event)
        event.close()
        with pytest.raises(RuntimeError, match="closed"):
            await task

    asyncio.run(main())


def test_a_stream_that_is_capturing_cannot_be_awaited(rig):
    builder = rig.a.create_graph_builder().begin_building()
    with pytest.raises(tenure.CUDAError, match="CAPTURE"):
        asyncio.run(wait(builder.stream))
    with contextlib.suppress(tenure.CUDAError):  # The query has invalidated the capture, as sync() would.
        builder.end_building()


def test_a_wait_behind_another_follows_its_event_to_a_new_record(rig):
    async def main():
        rig.shut(rig.a)
        first, second = rig.a.record(), rig.a.record()
        tasks = await asleep(first, second)
        rig.b.record(second)
        await tasks[1]
        assert not tasks[0].done()
        rig.open()
        await tasks[0]

    asyncio.run(main())


def test_the_loops_of_several_threads_wait_and_cancel_at_once(rig):
    all_waiting = threading.Barrier(4, action=rig.open, timeout=20)

    async def main():
        tasks = await asleep(*[rig.a] * 20)
        for task in tasks[::2]:
            task.cancel()
        all_waiting.wait()
        await asyncio.gather(*tasks[1::2])
        return rig.results()

    rig.shut(rig.a)
    rig.launch(rig.a, "fill", rig.result, 6)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: asyncio.run(main()), range(4))) == [{6}] * 4
    assert not _awaiting._sleepers


def test_a_wait_in_a_closed_loop_is_let_go_and_disturbs_no_other(rig):
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)  # asyncio reports the task that never ended.
    rig.shut(rig.a)
    [task] = loop.run_until_complete(asleep(rig.a))
    abandoned = weakref.ref(task)
    del task
    loop.close()

    async def main():
        [task] = await asleep(rig.a)
        rig.open()
        await task

    asyncio.run(main())
    # The thread has seen to the older wait by the time that it has woken two later ones in turn.
    rig.a.sync()
    rig.shut(rig.a)
    asyncio.run(main())
    gc.collect()
    assert (abandoned(), _awaiting._sleepers) == (None, {})


def test_a_wait_polls_by_itself_where_python_starts_no_thread(rig, monkeypatch):
    def refuse(_):
        rig.open()
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(_awaiting, "_thread", None)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    rig.shut(rig.a)
    rig.launch(rig.a, "fill", rig.result, 4)
    asyncio.run(wait(rig.a))
    assert rig.results() == {4}


def test_a_wait_raises_in_a_forked_child_and_ends_in_an_exit_hook():
    result = run_python("""
        import asyncio, atexit, os, warnings
        from support import Rig

        async def wait(later):
            asyncio.get_running_loop().call_later(0.01, later)
            await event
            print("ended")

        def run(later):
            try:
                asyncio.run(wait(later))
            except RuntimeError as error:
                print("fork()" in str(error), flush=True)

        warnings.simplefilter("ignore", DeprecationWarning)
        rig = Rig()
        rig.shut(rig.a)
        event = rig.a.record()
        if os.fork() == 0:
            run(lambda: None)
            os._exit(0)
        os.wait()
        atexit.register(run, rig.open)
    """)
    assert (result.stdout, result.stderr) == ("True\nended\n", "")


def test_a_wait_raises_a_kernels_fault():
    result = run_python("""
        import asyncio, tenure
        from support import Rig

        async def main(rig):
            fault = rig.kernel("fault")
            fault.attributes.num_regs  # Loading code behind the gate would wait for it.
            rig.shut(rig.a)
            tenure.launch(rig.a, rig.config, fault)
            waits = asyncio.gather(rig.a.record(), rig.a.record(), return_exceptions=True)
            while len(getattr(getattr(tenure, "_awaiting", None), "_sleepers", ())) < 2 and not waits.done():
                await asyncio.sleep(0)
            rig.open()
            print([(type(error).__name__, "'fault'" in str(error)) for error in await waits])

        asyncio.run(main(Rig()))
    """)
    assert (result.stdout, result.stderr) == ("[('CUDAError', True), ('CUDAError', True)]\n", "")


def test_exit_is_quiet_with_a_wait_pending():
    result = run_python("""
        import asyncio
        from support import Rig
        from tenure import _awaiting

        async def main():
            global task
            task = asyncio.ensure_future(rig.a)
            while not _awaiting._sleepers:
                await asyncio.sleep(0)

        rig = Rig()
        rig.shut(rig.a)
        asyncio.run(main())
        rig.open()
    """)
    assert (result.returncode, result.stderr) == (0, "")
