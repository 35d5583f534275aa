"""Each kind of resource closes, drops and fails in the same way."""

import ctypes
import threading
import weakref

import pytest

import tenure
from kinds import KINDS
from outside import call, cuda_warnings, foreign_capture, in_foreign_host_function, on_threads
from support import N, Owner, run_python, settle
from tenure.graph import GraphDefinition
from tenure.testing import Gate, fail


def kinds(wanted=lambda kind: True):
    names = [name for name, kind in KINDS.items() if wanted(kind)]
    return pytest.mark.parametrize("kind", [KINDS[name] for name in names], ids=names)


every_kind = kinds()
released_kinds = kinds(lambda kind: kind.release)
parked_kinds = kinds(lambda kind: kind.parks)


@pytest.fixture(autouse=True)
def nothing_is_left(rig):
    settle()
    before = len(tenure.report())
    yield
    rig.open()
    settle()
    assert len(tenure.report()) == before, tenure.report()


def used(rig, kind):
    """An object whose work has ended, with nothing else waiting to be released."""
    made = kind.make(rig)
    kind.use(rig, made)
    rig.device.sync()
    tenure.drain()
    return made


def pending(rig, kind):
    """An object whose work is behind the rig's gate."""
    made = used(rig, kind)
    rig.shut(rig.b)
    kind.use(rig, made)
    return made


@every_kind
def test_a_with_block_closes_and_what_is_closed_is_refused(rig, kind):
    with used(rig, kind) as made:
        assert not made.is_closed
    assert made.is_closed
    assert "closed" in repr(made)
    with pytest.raises(RuntimeError, match="closed"):
        kind.use(rig, made)
    with tenure.testing.count_calls() as calls:
        made.close()
    assert not calls
    reference = weakref.ref(made)
    del made
    assert reference() is None


@released_kinds
def test_close_raises_a_failed_release_once_and_closes(rig, kind):
    made = used(rig, kind)
    with fail(kind.release, "CUDA_ERROR_UNKNOWN", times=2) as injection:
        with pytest.raises(
            tenure.CUDAError, match=f"{kind.release} failed with CUDA_ERROR_UNKNOWN"
        ) as raised:
            made.close()
        assert made.is_closed
        made.close()
        del made
        tenure.drain()
    assert (raised.value.code, raised.value.call, injection.failures) == (999, kind.release, 1)


@released_kinds
def test_a_drop_warns_once_of_a_failed_release(rig, kind):
    made = used(rig, kind)
    with cuda_warnings() as seen, fail(kind.release, times=2):
        del made
        tenure.drain()
    assert len(seen) == 1
    assert f"{kind.release} failed with CUDA_ERROR_INVALID_VALUE" in seen[0]


@released_kinds
def test_an_exception_in_flight_wins_over_a_failed_close_and_gets_a_note(rig, kind):
    made = used(rig, kind)
    with fail(kind.release), pytest.raises(KeyError, match="first") as raised, made:
        raise KeyError("first")
    [note] = raised.value.__notes__
    assert f"{kind.release} failed" in note
    assert made.is_closed


@parked_kinds
def test_a_failure_after_pending_work_is_a_warning_and_no_other_calls_error(rig, kind):
    made = pending(rig, kind)
    with cuda_warnings() as seen, fail(kind.release, times=2):
        made.close()
        assert seen == []
        rig.open()
        rig.device.sync()
        tenure.drain()
    assert len(seen) == 1
    assert kind.release in seen[0]


@parked_kinds
def test_a_close_that_waits_raises_the_failure_after_pending_work(rig, kind):
    made = pending(rig, kind)
    held = rig.b.record()
    opener = threading.Timer(0.03, rig.open)
    opener.start()
    with fail(kind.release), pytest.raises(tenure.CUDAError, match=kind.release):
        made.close(wait=True)
    assert held.is_done
    opener.join()


@pytest.mark.parametrize("holder", ["buffer", "graph"])
def test_a_close_that_waits_does_so_for_the_work_of_what_was_dropped_and_holds_it(rig, holder):
    pool = rig.pool()
    buffer = pool.allocate(1024, stream=rig.a)
    definition = tenure.graph.GraphDefinition()
    definition.launch(rig.config, rig.kernel("fill"), buffer, 1)
    graph = definition.instantiate()
    rig.a.sync()
    graph.launch(rig.b)
    rig.b.sync()
    rig.shut(rig.b)
    if holder == "graph":
        graph.launch(rig.b)
    else:
        buffer.fill(0, stream=rig.b)
    del buffer, definition, graph
    opener = threading.Timer(0.03, rig.open)
    opener.start()
    with fail("cuMemPoolDestroy"), pytest.raises(tenure.CUDAError, match="cuMemPoolDestroy"):
        pool.close(wait=True)
    opener.join()


def test_a_close_that_waits_does_not_where_a_child_is_still_in_use(rig):
    pool = rig.pool()
    kept, dropped = pool.allocate(1024, stream=rig.a), pool.allocate(1024, stream=rig.a)
    rig.a.sync()
    rig.shut(rig.b)
    dropped.fill(0, stream=rig.b)
    held = rig.b.record()
    del dropped
    pool.close(wait=True)
    assert (held.is_done, kept.size) == (False, 1024)


@every_kind
@pytest.mark.parametrize("close", [False, True], ids=["drop", "close"])
def test_letting_go_does_not_wait_for_pending_work(rig, kind, close):
    made = pending(rig, kind)
    held = rig.b.record()
    if close:
        made.close()
    del made
    assert not held.is_done


def in_our_callback(rig, function):
    rig.b.callback(function)
    rig.b.sync()


def during_a_capture(rig, function):
    with foreign_capture(rig.a):
        function()
        on_threads(tenure.report)


PLACES = {
    "a thread without a context": lambda rig, function: on_threads(function),
    "our callback": in_our_callback,
    "another library's callback": lambda rig, function: in_foreign_host_function(rig.b, function),
    "another library's capture": during_a_capture,
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("close", [False, True], ids=["drop", "close"])
def test_every_kind_can_be_let_go_of_anywhere(rig, place, close):
    held = [used(rig, kind) for kind in KINDS.values()]

    def let_go():
        for made in held if close else []:
            made.close()
        held.clear()

    with cuda_warnings() as seen:
        PLACES[place](rig, let_go)
        assert (held, settle(), seen) == ([], [], [])


@pytest.mark.parametrize("place", PLACES)
def test_an_owner_can_free_its_memory_wherever_its_buffer_is_dropped(rig, place):
    freed = []

    class Allocation:
        def __init__(self):
            self.address = ctypes.c_void_p()
            call("cuMemAlloc_v2", ctypes.byref(self.address), 1024)

        def __del__(self):
            call("cuMemFree_v2", self.address)
            freed.append(True)

    owner = Allocation()
    held = [tenure.Buffer.from_handle(owner.address.value, 1024, owner=owner)]
    del owner
    PLACES[place](rig, held.clear)
    settle()
    assert freed == [True]


def test_after_a_fault_that_was_raised_every_kind_goes_quietly():
    result = run_python("""
        import tenure
        from kinds import KINDS, UsersResource, ready
        from support import Rig

        class Checked(UsersResource):
            def deallocate(self, ptr, size, *, stream):
                stream.sync()

        rig = Rig()
        closed, dropped, kept = ([kind.make(rig) for kind in KINDS.values()] for _ in range(3))
        dropped.append(ready(rig, Checked(rig.pool())))
        rig.launch(rig.b, "fault")
        try:
            rig.b.sync()
        except tenure.CUDAError as error:
            print("raised", error.code > 700)
        for made in closed:
            made.close()
        dropped.clear()
        print(tenure.drain() == [])
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "raised True\nTrue\n", "")


def test_after_another_librarys_reset_no_stale_handle_reaches_the_driver():
    # The simulator prints a report of any that does.
    result = run_python("""
        import faulthandler
        import tenure
        from kinds import KINDS
        from outside import call
        from support import Rig, settle

        def refusal(action):
            try:
                action()
            except tenure.CUDAError as error:
                return "was reset or destroyed" in str(error)
            return "no error"

        faulthandler.enable()
        rig = Rig()
        # The driver refuses a reset while there is a green context.
        kinds = [kind for name, kind in KINDS.items() if name != "green context"]
        closed, dropped, kept = ([kind.make(rig) for kind in kinds] for _ in range(3))
        for kind, made in zip(kinds, kept):
            kind.use(rig, made)
        buffer, owner = rig.owned()
        pinned, event = rig.pinned(), rig.a.record()
        # With nothing parked, the background thread makes no call during the reset.
        assert settle() == []
        rig.launch(rig.b, "copy", rig.result, buffer)
        rig.filled(0), rig.pinned()
        assert "parked" not in str(tenure.report()), tenure.report()
        call("cuDevicePrimaryCtxReset_v2", 0)

        print(refusal(lambda: rig.launch(rig.a, "fill", pinned, 1)), *map(refusal, [rig.a.sync, event.sync]))
        with tenure.testing.count_calls() as calls:
            for made in closed:
                made.close()
            del buffer
            print(settle() == [], owner() is None)
        # What belongs to no context is still given back. A graph may have gone with its context.
        assert all(calls[name] for name in ("cuMemPoolDestroy", "cuLibraryUnload", "cuMemRelease")), calls
        assert calls["cuGraphDestroy"] == 0, calls

        fresh = Rig()
        print(fresh.read(fresh.filled(5)))
        print(refusal(lambda: fresh.launch(fresh.a, "fill", pinned, 1)), refusal(lambda: fresh.a.wait(event)))
        dropped.clear()
        print(settle() == [], fresh.read(fresh.filled(6)))
    """)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines() == ["True True True", "True True", "{5}", "True True", "True {6}"]


def test_close_and_wait_waits_for_what_was_parked_since_an_earlier_one(rig):
    gate = Gate(timeout=0.02)
    gate.shut(rig.b)
    rig.b.sync()
    rig.shut(rig.a)
    rig.pinned().record_use(rig.a)  # This stays parked throughout.
    for _ in range(3):
        memory = Owner(rig.pinned())
        buffer, owner = (
            tenure.Buffer.from_handle(memory.memory.handle, 4 * N, owner=memory),
            weakref.ref(memory),
        )
        definition = GraphDefinition()
        definition.launch(rig.config, rig.kernel("fill"), buffer, 1)
        graph = definition.instantiate()
        graph.upload(rig.b)
        gate.shut(rig.b)
        graph.launch(rig.b)
        del memory, definition, graph
        buffer.close(wait=True)
        assert owner() is None
