"""When a graph lets go where others have a say: callbacks, cycles, a blocked thread and other libraries."""

import ctypes
import gc
import sys
import threading
import weakref

import pytest

import tenure
from graphs import SIZE, alive, alive_behind_gate, building, defined, read_into, run
from outside import call, on_threads
from producers import ForeignCapture
from support import Owner
from tenure.graph import GraphDefinition


class Model:
    """Its graph calls its own method."""

    def __init__(self, rig, how):
        self.steps = []
        if how == "captured":
            self.builder = building(rig)
            self.builder.callback(self.step)
            self.graph = self.builder.end_building().complete()
            return
        self.node = GraphDefinition().callback(int if how == "updated" else self.step)
        source = GraphDefinition().embed(self.node.graph) if how == "embedded" else self.node
        self.graph = source.graph.instantiate()
        if how == "updated":
            self.view = self.graph[self.node]
            self.view.update(self.step)

    def step(self):
        self.steps.append("ran")


@pytest.mark.parametrize("how", ["defined", "captured", "embedded", "updated"])
def test_a_cycle_through_a_callback_is_collected_but_not_while_it_may_run(rig, how):
    model = Model(rig, how)
    steps, reference = model.steps, weakref.ref(model)
    run(rig, model.graph)
    rig.shut(rig.b)
    model.graph.launch(rig.b)
    del model
    gc.collect()
    assert alive_behind_gate(rig, reference) == [True]
    rig.open()
    rig.b.sync()
    gc.collect()
    assert (steps, reference()) == (["ran", "ran"], None)


def test_a_cycle_through_an_operands_owner_is_collected(rig):
    owner = Owner(rig.owned()[0])
    owner.node = GraphDefinition().memset(owner.memory.handle, 0, 4, dst_owner=owner)
    graph, reference = owner.node.graph.instantiate(), weakref.ref(owner)
    del owner
    gc.collect()
    assert alive(reference) == [True]
    del graph
    gc.collect()
    assert alive(reference) == [False]


class Witness(Owner):
    """Notes the thread that finalizes it."""

    def __init__(self, memory, threads, done):
        super().__init__(memory)
        self.threads, self.done = threads, done

    def __del__(self):
        self.threads.append(threading.get_native_id())
        self.done.set()


def witnessed(rig):
    """A buffer, the threads that have finalized its owner, and an event for that."""
    memory, made, threads, done = rig.owned(7)[0], [], [], threading.Event()
    # Without the GIL, a finalizer waits for the thread that made its object, unless that has ended.
    on_threads(
        lambda: made.append(
            tenure.Buffer.from_handle(memory.handle, SIZE, owner=Witness(memory, threads, done))
        )
    )
    return made.pop(), threads, done


def test_a_callback_may_drop_its_own_graph_and_no_finalizer_runs_on_its_thread(rig):
    (buffer, finalizers, done), held, drivers = witnessed(rig), [], []

    def drop():
        drivers.append(threading.get_native_id())
        for holder in held:
            holder.close()

    node = read_into(GraphDefinition().callback(drop), rig, buffer)
    held += [node.graph, node.graph.instantiate(), building(rig), buffer]
    del node, buffer
    rig.shut(rig.b)
    held[1].launch(rig.b)
    assert not done.is_set()
    rig.open()
    rig.b.sync()
    held.clear()
    tenure.drain()
    assert (rig.results(), len(finalizers), len(drivers)) == ({7}, 1, 1)
    assert finalizers != drivers


def release_with_no_call(rig):
    """Whether an operand was kept behind a gate, and whether it went by itself afterwards."""
    buffer, _, done = witnessed(rig)
    graph = defined(rig, buffer).instantiate()
    rig.shut(rig.b)
    graph.launch(rig.b)
    del buffer, graph
    kept = not done.is_set()
    rig.open()
    return kept, done.wait(20)


def test_release_goes_on_while_the_main_thread_is_blocked(rig):
    assert on_threads(lambda: release_with_no_call(rig)) == [(True, True)]


def test_release_goes_on_while_the_queue_of_pending_calls_is_full(rig):
    add = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(
        ("Py_AddPendingCall", ctypes.pythonapi)
    )
    harmless, outcomes = ctypes.pythonapi.PyErr_CheckSignals, []

    # No pending call runs within another, so the queue stays full for as long as this one lasts.
    @ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
    def with_a_full_queue(_):
        full = any(add(harmless, None) != 0 for _ in range(10_000))
        outcomes.append((full, *release_with_no_call(rig), add(harmless, None)))
        return 0

    assert add(with_a_full_queue, None) == 0
    on_threads(int)
    assert outcomes == [(True, True, True, -1)]


def test_a_callback_that_raises_or_calls_cuda_is_reported_and_the_graph_goes_on(rig, monkeypatch):
    (buffer, owner), raised = rig.owned(7), []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: raised.append(repr(report.exc_value)))
    other = defined(rig, rig.flag)
    node = GraphDefinition().callback(lambda: 1 / 0)
    for function in (other.empty, other.instantiate, rig.a.sync, rig.a.create_graph_builder().begin_building):
        node = node.join().callback(function)
    graph = read_into(node, rig, buffer).graph.instantiate()
    del buffer, node
    assert (run(rig, graph), alive(owner)) == ({7}, [True])
    assert raised[0].startswith("ZeroDivisionError")
    assert [text.startswith("RuntimeError") and "callback" in text for text in raised[1:]] == [True] * 4
    del graph
    assert owner() is None


def instantiate_elsewhere(handle):
    executable = ctypes.c_void_p()
    call("cuGraphInstantiateWithFlags", ctypes.byref(executable), handle, 0)
    return executable


def test_another_librarys_graph_keeps_our_arguments_until_its_launched_executable_is_gone(rig):
    buffer, finalizers, done = witnessed(rig)
    with ForeignCapture(rig.b) as capture:
        rig.launch(rig.b, "copy", rig.result, buffer)
    executable = instantiate_elsewhere(capture.graph.value)
    capture.destroy()
    del buffer
    assert "foreign graph" in [info.kind for info in tenure.drain()]
    call("cuGraphLaunch", executable, rig.b.handle)
    rig.b.sync()
    assert (rig.results(), finalizers) == ({7}, [])
    call("cuGraphExecDestroy", executable)
    assert done.wait(20)


@pytest.mark.parametrize("added", ["before", "after", "by an update", "in a child"])
def test_what_others_instantiate_from_our_handle_keeps_the_operands(rig, added):
    (buffer, owner), (old, old_owner), definition = rig.owned(7), rig.owned(), GraphDefinition()
    if added == "before":
        read_into(definition, rig, buffer)
    handle = definition.handle
    if added == "after":
        read_into(definition, rig, buffer)
    elif added == "by an update":
        read_into(definition, rig, old).update(args=(rig.result, buffer))
    elif added == "in a child":
        definition.embed(defined(rig, buffer))
    definition.instantiate()
    executable = instantiate_elsewhere(handle)
    del buffer, old, definition
    assert alive(owner, old_owner) == [True, False]
    call("cuGraphExecDestroy", executable)
    assert alive(owner) == [False]
