"""The API of executable graphs and their nodes."""

import ctypes

import pytest

import tenure
from graphs import SIZE, alive_behind_gate, defined, read_into, run
from support import N, host
from tenure import graph as graphs
from tenure.graph import GraphCompleteOptions, GraphDefinition


def test_an_executable_is_uploaded_and_launched_on_any_kind_of_stream(rig):
    definition = defined(rig, rig.owned(3)[0])
    graph = definition.instantiate(GraphCompleteOptions(upload_stream=rig.a, use_node_priority=True))
    graph.upload(rig.b)
    for stream in (rig.a, tenure.LEGACY_DEFAULT_STREAM, tenure.Stream.from_handle(rig.b.handle)):
        host(rig.result)[0] = 0
        graph.launch(stream=stream)
        stream.sync()
        assert rig.results() == {3}
    assert repr(graph) == f"<Graph handle={graph.handle:#x}>"
    with pytest.raises(ValueError, match="exclude each other"):
        definition.instantiate({"auto_free_on_launch": True, "device_launch": True})
    with pytest.raises(TypeError, match="stream"):
        graph.launch(3)


def test_an_executable_gives_each_node_a_class_of_its_own(rig):
    definition, event = GraphDefinition(), rig.device.create_event()
    kinds = {
        definition.memcpy(rig.result, rig.flag, 4): graphs.ExecutableMemcpyNode,
        definition.memset(rig.filled(0), 0, 4): graphs.ExecutableMemsetNode,
        definition.callback(int): graphs.ExecutableHostCallbackNode,
        definition.record(event): graphs.ExecutableEventRecordNode,
        definition.wait(event): graphs.ExecutableEventWaitNode,
        definition.embed(read_into(GraphDefinition(), rig, rig.flag).graph): graphs.ExecutableChildGraphNode,
    }
    graph = definition.instantiate()
    assert {node: type(graph[node]) for node in kinds} == kinds


@pytest.mark.parametrize("method", ["memcpy", "memset"])
def test_a_disabled_copy_or_fill_is_left_out_until_it_is_enabled(rig, method):
    buffer, definition = rig.owned()[0], GraphDefinition()
    if method == "memcpy":
        node = definition.memcpy(buffer, rig.owned(7)[0], SIZE)
    else:
        node = definition.memset(buffer, ctypes.c_int(7), N)
    graph = read_into(node, rig, buffer).graph.instantiate()
    graph[node].disable()
    assert (graph[node].is_enabled, run(rig, graph)) == (False, {0})
    graph[node].enable()
    assert (graph[node].is_enabled, run(rig, graph)) == (True, {7})


def test_an_executable_refuses_what_is_not_its_own(rig):
    node = read_into(GraphDefinition(), rig, rig.flag)
    graph, empty = node.graph.instantiate(), node.join()
    assert (type(graph[node]), graph[node].is_enabled) == (graphs.ExecutableKernelNode, True)
    assert "kernel=copy" in repr(graph[node])
    for error, words, action in [
        (tenure.CUDAError, "topology has changed", lambda: graph.update(node.graph)),
        (tenure.CUDAError, "of another graph", graph[read_into(GraphDefinition(), rig, rig.flag)].disable),
        (tenure.CUDAError, "was not in the graph", graph[read_into(node, rig, rig.flag)].enable),
        (TypeError, "cannot be changed", lambda: graph[empty]),
        (TypeError, "GraphBuilder or a GraphDefinition", lambda: graph.update(graph)),
        (ValueError, "not finished", lambda: graph.update(rig.device.create_graph_builder())),
    ]:
        with pytest.raises(error, match=words):
            action()


@pytest.mark.sim
def test_a_graph_with_a_conditional_can_be_instantiated_again_while_its_closed_executable_runs(rig):
    (buffer, owner), definition = rig.owned(7), GraphDefinition()
    read_into(definition.if_then(definition.create_condition(1)).then, rig, buffer)
    with definition.instantiate() as graph:
        with pytest.raises(tenure.CUDAError, match="one executable at a time"):
            definition.instantiate()
        run(rig, graph)
        rig.shut(rig.b)
        graph.launch(rig.b)
    definition.instantiate()
    del buffer, definition
    assert alive_behind_gate(rig, owner) == [True]
    rig.open()
    rig.b.sync()
    assert owner() is None
