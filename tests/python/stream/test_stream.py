"""Streams of every kind, and the events and callbacks that go into them."""

import sys
import weakref

import pytest
from cuda.bindings import driver

import tenure
from kinds import ForeignStream
from outside import on_threads
from support import N, run_python, settle
from tenure import Stream

STREAMS = {
    "own": lambda rig: rig.b,
    "legacy": lambda rig: tenure.LEGACY_DEFAULT_STREAM,
    "per thread": lambda rig: tenure.PER_THREAD_DEFAULT_STREAM,
    "null handle": lambda rig: Stream.from_handle(0),
    "bare handle": lambda rig: Stream.from_handle(driver.CUstream(rig.b.handle)),
    "wrapped": lambda rig: rig.device.create_stream(ForeignStream(rig.b)),
    "wrapped own": lambda rig: rig.device.create_stream(rig.b),
}


@pytest.fixture(params=STREAMS)
def stream(request, rig):
    return STREAMS[request.param](rig)


def test_every_kind_of_stream_keeps_what_its_work_uses(rig, stream):
    buffer, owner = rig.owned(7)
    rig.shut(stream)
    rig.launch(stream, "copy", rig.result, buffer)
    del buffer
    rig.a.sync()
    assert owner() is not None
    rig.open()
    stream.sync()
    assert owner() is None
    assert rig.results() == {7}


def test_every_kind_of_stream_gives_its_memory_back(rig, stream):
    pool = rig.pool()
    buffer = pool.allocate(4 * N, stream=stream)
    rig.launch(stream, "fill", buffer, 5)
    buffer.copy_to(rig.result, stream=stream)
    assert pool.attributes.used_mem_current >= 4 * N
    del buffer
    stream.sync()
    settle()
    assert (rig.results(), pool.attributes.used_mem_current, stream.device) == ({5}, 0, rig.device)


def test_an_object_with_the_protocol_is_a_stream(rig):
    buffer, owner = rig.owned(4)
    rig.shut(rig.b)
    rig.launch(ForeignStream(rig.b), "copy", rig.result, buffer)
    del buffer
    assert owner() is not None
    rig.open()
    rig.b.sync()
    assert owner() is None


def test_a_bare_handle_is_not_touched_after_the_call(rig):
    original = rig.device.create_stream()
    bare, pool = Stream.from_handle(original.handle), rig.pool()
    buffer = pool.allocate(4 * N, stream=bare)
    rig.shut(bare)
    rig.launch(bare, "fill", buffer, 1)
    original.close()
    del buffer, bare
    assert pool.attributes.used_mem_current > 0
    rig.open()
    settle()
    assert pool.attributes.used_mem_current == 0


def test_a_wrapper_keeps_the_foreign_stream_until_its_work_ends(rig):
    foreign = ForeignStream(rig.device.create_stream())
    alive, stream = weakref.ref(foreign), rig.device.create_stream(foreign)
    assert stream == foreign.stream
    rig.shut(stream)
    del foreign, stream
    assert alive() is not None
    rig.open()
    settle()
    assert alive() is None


def test_a_wrapper_of_our_own_stream_outlasts_a_close_of_that(rig):
    own = rig.device.create_stream()
    stream = rig.device.create_stream(ForeignStream(own))
    with tenure.testing.count_calls() as calls:
        own.close()
        assert calls["cuStreamDestroy"] == 0
        rig.launch(stream, "fill", rig.result, 3)
        stream.close(wait=True)
    assert (calls["cuStreamDestroy"], rig.results()) == (1, {3})


@pytest.mark.parametrize("given_to", ["from_handle", "set_deallocation_stream", "close"])
def test_a_foreign_stream_lasts_until_deallocate_has_been_given_it(rig, given_to):
    foreign = ForeignStream(rig.device.create_stream())
    alive, seen = weakref.ref(foreign), []

    class Resource(tenure.MemoryResource):
        def deallocate(self, ptr, size, *, stream):
            seen.append(alive() is not None and stream.handle == alive().stream.handle)

    first = foreign if given_to == "from_handle" else rig.a
    buffer = tenure.Buffer.from_handle(rig.result.handle, 8, mr=Resource(), stream=first)
    rig.shut(rig.b)
    buffer.fill(0, stream=rig.b)
    if given_to != "from_handle":
        getattr(buffer, given_to)(foreign)
    del foreign, first, buffer
    rig.open()
    settle()
    assert (seen, alive()) == ([True], None)


def test_work_on_an_ended_threads_own_stream_is_still_waited_for(rig):
    held = list(rig.owned(6))

    def work():
        rig.device.set_current()
        rig.launch(tenure.PER_THREAD_DEFAULT_STREAM, "copy", rig.result, held.pop(0))

    on_threads(work)
    settle()
    assert (held[0](), rig.results()) == (None, {6})


def test_options_reach_the_stream(rig):
    assert rig.a.is_nonblocking
    urgent = rig.device.create_stream(options=tenure.StreamOptions(nonblocking=False, priority=-1))
    assert (urgent.is_nonblocking, urgent.priority, rig.a.priority) == (False, -1, 0)
    assert rig.device.create_stream(options={"priority": -1}).priority == -1


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"options": {"priority": 1000}}, ValueError, "priority 1000"),
        ({"options": {"colour": 1}}, TypeError, "colour"),
        ({"options": 3}, TypeError, "StreamOptions"),
        ({"obj": 3}, TypeError, "__cuda_stream__"),
        ({"obj": tenure.StreamOptions()}, TypeError, "options by keyword"),
        ({"obj": 3, "options": {}}, ValueError, "not both"),
        (
            {"obj": type("New", (), {"__cuda_stream__": lambda self: (1, 0)})()},
            RuntimeError,
            r"\(0, handle\)",
        ),
    ],
)
def test_a_bad_request_for_a_stream_names_its_cause(rig, arguments, error, cause):
    with pytest.raises(error, match=cause):
        rig.device.create_stream(**arguments)


def test_a_closed_stream_finishes_its_work_and_takes_no_more(rig):
    with rig.device.create_stream() as stream:
        rig.shut(stream)
        rig.launch(stream, "fill", rig.result, 9)
    assert (stream.is_closed, stream.handle, repr(stream)) == (True, 0, "<Stream closed>")
    uses = (
        stream.sync,
        stream.record,
        stream.__cuda_stream__,
        lambda: rig.launch(stream, "fill", rig.result, 1),
    )
    for use in uses:
        with pytest.raises(RuntimeError, match="Stream has been closed"):
            use()
    rig.open()
    settle()
    assert rig.results() == {9}


def test_the_default_streams_cannot_be_closed(rig):
    tenure.LEGACY_DEFAULT_STREAM.close()
    assert rig.device.default_stream is tenure.LEGACY_DEFAULT_STREAM
    assert not rig.device.default_stream.is_closed
    script = "import tenure; print(tenure.Device().default_stream is tenure.PER_THREAD_DEFAULT_STREAM)"
    assert run_python(script, CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM="1").stdout == "True\n"


@pytest.mark.parametrize("through", ["stream", "event", "protocol"])
def test_a_stream_waits_for_another(rig, through):
    rig.shut(rig.b)
    rig.launch(rig.b, "fill", rig.result, 3)
    rig.a.wait(
        {"stream": lambda: rig.b, "event": rig.b.record, "protocol": lambda: ForeignStream(rig.b)}[through]()
    )
    done = rig.a.record()
    assert not done.is_done
    rig.open()
    done.sync()
    assert (done.is_done, rig.results()) == (True, {3})


def test_a_stream_waits_for_nothing_else(rig):
    with pytest.raises(ValueError, match="not for int"):
        rig.a.wait(3)


def test_events_time_the_work_between_them(rig):
    start = rig.device.create_event(tenure.EventOptions(timing_enabled=True, blocking_sync=True))
    assert (start.is_timing_enabled, start.is_blocking_sync, start.is_ipc_enabled) == (True, True, False)
    with pytest.raises(RuntimeError, match="record both"):
        start - start
    assert rig.a.record(start) is start
    rig.shut(rig.a)
    end = rig.a.record(options={"timing_enabled": True})
    with pytest.raises(RuntimeError, match="not done"):
        end - start
    with pytest.raises(RuntimeError, match="timing_enabled"):
        rig.a.record() - start
    rig.open()
    end.sync()
    assert end - start > 0


def test_a_new_event_is_done_even_where_pending_ones_were_dropped(rig):
    rig.shut(rig.b)
    rig.b.record()
    event = rig.device.create_event()
    assert (event.is_done, event.device, event == event, event == rig.a.record()) == (
        True,
        rig.device,
        True,
        False,
    )
    assert event.handle != 0
    event.close()
    with pytest.raises(RuntimeError, match="Event has been closed"):
        rig.a.wait(event)


def test_a_callback_runs_in_order_and_is_kept_until_then(rig):
    class Watcher:
        def __call__(self):
            seen.append(rig.results())

    seen, watcher = [], Watcher()
    alive = weakref.ref(watcher)
    rig.shut(rig.b)
    rig.launch(rig.b, "fill", rig.result, 2)
    rig.b.callback(watcher)
    del watcher
    assert (seen, alive() is None) == ([], False)
    rig.open()
    rig.b.sync()
    assert (seen, alive()) == ([{2}], None)


def test_a_callback_that_calls_cuda_gets_an_error_that_goes_to_the_hook(rig, monkeypatch):
    errors = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: errors.append(str(report.exc_value)))
    rig.b.callback(rig.a.sync)
    rig.b.sync()
    assert len(errors) == 1
    assert "host callback may not call CUDA" in errors[0]
