"""The API of builders, which capture a stream."""

import dataclasses

import pytest

import tenure
from graphs import SIZE, building, captured, run
from outside import call, on_threads
from tenure.graph import GraphBuilder, GraphDebugPrintOptions, GraphDefinition


def test_a_builder_goes_through_its_stages_once(rig):
    builder = rig.a.create_graph_builder()
    assert (builder.stream, builder.__cuda_stream__()) == (rig.a, rig.a.__cuda_stream__())
    assert not builder.is_building
    for action in (builder.end_building, builder.create_condition, lambda: builder.split(2)):
        with pytest.raises(RuntimeError, match="not building"):
            action()
    with pytest.raises(ValueError, match="mode must be"):
        builder.begin_building("strict")
    assert builder.begin_building() is builder
    assert builder.is_building
    for words, action in [
        ("already building", builder.begin_building),
        ("already being captured", rig.a.create_graph_builder().begin_building),
        ("not finished", builder.complete),
        ("not finished", lambda: builder.graph_definition),
        ("is capturing", lambda: GraphDefinition().instantiate().launch(builder)),
    ]:
        with pytest.raises(RuntimeError, match=words):
            action()
    assert builder.end_building() is builder
    with pytest.raises(RuntimeError, match="cannot resume"):
        builder.begin_building()
    builder.close()
    with pytest.raises(RuntimeError, match="GraphBuilder has been closed"):
        rig.launch(builder, "fill", rig.result, 1)
    assert repr(builder) == "<GraphBuilder closed>"


def test_a_builder_outlives_its_closed_stream(rig):
    with rig.device.create_stream() as stream:
        builder = stream.create_graph_builder().begin_building()
    rig.launch(builder, "fill", rig.result, 2)
    assert run(rig, builder.end_building().complete()) == {2}


def test_splits_make_branches_and_joins_close_them(rig):
    builder = building(rig)
    first, second, third = builder.split(3)
    assert (first is builder, first.is_join_required, second.is_join_required) == (True, False, True)
    for branch in (first, second, third):
        branch.callback(int)
    for error, words, action in [
        (ValueError, "at least 2", lambda: builder.split(1)),
        (ValueError, "at least 2", lambda: GraphBuilder.join(first)),
        (TypeError, "GraphBuilder", lambda: GraphBuilder.join(first, rig.a)),
        (ValueError, "another graph", lambda: GraphBuilder.join(first, building(rig))),
        (RuntimeError, "branch of a split", second.end_building),
    ]:
        with pytest.raises(error, match=words):
            action()
    assert GraphBuilder.join(GraphBuilder.join(second, third), first) is builder
    assert (second.is_closed, third.is_closed) == (True, True)
    builder.callback(int)
    nodes = builder.end_building().graph_definition.nodes()
    assert sorted(len(node.pred) for node in nodes) == [0, 0, 0, 3]


@pytest.mark.parametrize(
    ("kind", "value", "result"), [("if", 1, 1), ("if", 0, 2), ("switch", 2, 3), ("switch", 3, 0)]
)
def test_a_captured_conditional_runs_the_body_that_its_value_selects(rig, kind, value, result):
    builder, buffer = building(rig), rig.owned()[0]
    condition = builder.create_condition(value)
    for number, body in enumerate(
        builder.if_else(condition) if kind == "if" else builder.switch(condition, 3)
    ):
        rig.launch(body.begin_building(), "fill", buffer, number + 1)
        body.end_building()
    rig.launch(builder, "copy", rig.result, buffer)
    assert run(rig, builder.end_building().complete()) == {result}


def test_a_graph_is_not_complete_while_a_body_is_being_built(rig):
    builder = building(rig)
    body = builder.if_then(builder.create_condition(1)).begin_building()
    rig.launch(body, "fill", rig.result, 2)
    with pytest.raises(RuntimeError, match="still capturing"):
        builder.end_building().complete()
    body.end_building()
    assert run(rig, builder.complete()) == {2}


def test_an_invalidated_capture_says_so(rig):
    builder = rig.a.create_graph_builder().begin_building()
    with pytest.raises(tenure.CUDAError):
        rig.a.sync()
    with pytest.raises(RuntimeError, match="invalidated"):
        assert builder.is_building
    with pytest.raises(tenure.CUDAError, match="invalidated"):
        builder.end_building()
    assert rig.read(rig.filled(1)) == {1}


def test_a_capture_that_is_not_relaxed_ends_only_on_its_own_thread(rig):
    builder = building(rig, "thread_local")

    def end():
        with pytest.raises(tenure.CUDAError, match="thread where it began"):
            builder.end_building()

    on_threads(end)
    assert builder.end_building().graph_definition.is_valid


def test_another_librarys_captured_work_is_a_node_like_ours(rig):
    builder, buffer = building(rig), rig.owned()[0]
    call("cuMemsetD8Async", buffer.handle, 1, SIZE, builder.stream.handle)
    rig.launch(builder, "copy", rig.result, buffer)
    ((theirs, ours),) = builder.end_building().graph_definition.edges()
    assert (theirs.dptr, ours.kernel) == (buffer.handle, rig.kernel("copy"))
    graph = builder.complete()
    graph[theirs].update(dst=buffer, value=2, width=SIZE)
    assert run(rig, graph) == {0x02020202}


def test_a_graph_is_written_for_graphviz(rig, tmp_path):
    builder, path = captured(rig, rig.flag), tmp_path / "graph.dot"
    everything = GraphDebugPrintOptions(*[True] * len(dataclasses.fields(GraphDebugPrintOptions)))
    for source, options in ((builder, None), (builder.graph_definition, everything)):
        source.debug_dot_print(path, options)
        assert path.read_text().startswith("digraph")
        assert "copy" in path.read_text()
        path.unlink()
    with pytest.raises(tenure.CUDAError):
        builder.debug_dot_print(tmp_path / "missing" / "graph.dot")
