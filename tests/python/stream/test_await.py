"""Waiting for streams and events in asyncio."""

import asyncio
import threading

import pytest

import tenure
from support import run_python
from tenure import _awaiting


async def wait(awaitable):
    await awaitable


async def asleep(*awaitables):
    """Starts a task for each, and returns the tasks once they have stopped polling."""
    tasks = [asyncio.create_task(wait(awaitable)) for awaitable in awaitables]
    while len(_awaiting._sleepers) < len(tasks):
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
