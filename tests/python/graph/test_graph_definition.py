"""The API of definitions and their nodes."""

import ctypes

import numpy
import pytest

import tenure
from graphs import ONE, SIZE, building, count_up, defined, read_into, run
from support import N, host
from tenure import graph as graphs
from tenure.graph import GraphDefinition
from tenure.typing import GraphConditionalType, GraphNodeType


def test_every_node_is_found_again_with_its_class_and_type(rig):
    definition, event = GraphDefinition(), rig.device.create_event()
    allocation = definition.allocate(SIZE)
    nodes = {
        definition.empty(): (graphs.EmptyNode, "EMPTY"),
        read_into(definition, rig, rig.flag): (graphs.KernelNode, "KERNEL"),
        definition.memcpy(rig.result, rig.flag, 4): (graphs.MemcpyNode, "MEMCPY"),
        definition.memset(rig.filled(0), 0, 4): (graphs.MemsetNode, "MEMSET"),
        definition.callback(int): (graphs.HostCallbackNode, "HOST"),
        definition.record(event): (graphs.EventRecordNode, "EVENT_RECORD"),
        definition.wait(event): (graphs.EventWaitNode, "WAIT_EVENT"),
        definition.embed(GraphDefinition()): (graphs.ChildGraphNode, "GRAPH"),
        allocation: (graphs.AllocNode, "MEM_ALLOC"),
        allocation.deallocate(allocation.dptr): (graphs.FreeNode, "MEM_FREE"),
        definition.if_then(definition.create_condition()): (graphs.IfNode, "CONDITIONAL"),
        definition.if_else(definition.create_condition()): (graphs.IfElseNode, "CONDITIONAL"),
        definition.while_loop(definition.create_condition()): (graphs.WhileNode, "CONDITIONAL"),
        definition.switch(definition.create_condition(), 2): (graphs.SwitchNode, "CONDITIONAL"),
    }
    assert definition.nodes() == set(nodes)
    for node in [*nodes, *definition.nodes()]:
        kind, name = nodes[node]
        assert (type(node), node.type, node.graph) == (kind, GraphNodeType[name], definition)
        assert repr(node).startswith(f"<{kind.__name__} handle={node.handle:#x}")


ADDERS = {
    "launch": lambda rig, graph: (rig.config, rig.kernel("fill"), rig.result, 1),
    "memcpy": lambda rig, graph: (rig.result, rig.flag, 4),
    "memset": lambda rig, graph: (rig.filled(0), 0, 4),
    "record": lambda rig, graph: (rig.device.create_event(),),
    "wait": lambda rig, graph: (rig.device.create_event(),),
    "embed": lambda rig, graph: (GraphDefinition(),),
    "join": lambda rig, graph: (),
    "allocate": lambda rig, graph: (SIZE,),
    "if_then": lambda rig, graph: (graph.create_condition(),),
    "if_else": lambda rig, graph: (graph.create_condition(),),
    "while_loop": lambda rig, graph: (graph.create_condition(),),
    "switch": lambda rig, graph: (graph.create_condition(), 2),
}


@pytest.mark.parametrize("method", ADDERS)
def test_a_definitions_method_adds_a_root_and_a_nodes_adds_its_successor(rig, method):
    definition = GraphDefinition()
    root = getattr(definition, method)(*ADDERS[method](rig, definition))
    after = getattr(root, method)(*ADDERS[method](rig, definition))
    assert (type(after), definition.nodes(), definition.edges()) == (
        type(root),
        {root, after},
        {(root, after)},
    )


def test_a_kernel_node_shows_and_changes_its_parameters(rig):
    config = tenure.LaunchConfig(grid=(1, 2), block=N, shmem_size=16)
    node = GraphDefinition().launch(config, rig.kernel("fill"), rig.result, 3)
    assert (node.grid, node.block, node.shmem_size) == ((1, 2, 1), (N, 1, 1), 16)
    assert (node.config, node.kernel) == (config, rig.kernel("fill"))
    assert "kernel=fill" in repr(node)
    node.update(config=ONE)
    assert run(rig, node.graph.instantiate()) == {0, 3}
    node.update(config=rig.config, kernel=rig.kernel("copy"), args=[rig.result, rig.owned(5)[0]])
    assert run(rig, node.graph.instantiate()) == {5}
    with pytest.raises(ValueError, match="requires args"):
        node.update(kernel=rig.kernel("fill"))


def test_a_kernel_nodes_arguments_are_checked_as_a_launchs_are(rig):
    definition, fill, closed = GraphDefinition(), rig.kernel("fill"), rig.filled(0)
    closed.close()
    for error, words, arguments in [
        (TypeError, "takes 2 arguments", (rig.config, fill, rig.result)),
        (TypeError, "incompatible", (fill, rig.config)),
        (OverflowError, "does not fit", (rig.config, fill, rig.result, 1 << 40)),
        (RuntimeError, "argument 1 .* closed", (rig.config, fill, closed, 1)),
        (tenure.CUDAError, "max_threads_per_block", (tenure.LaunchConfig(grid=1, block=4096), fill, 0, 1)),
        (NotImplementedError, "capture", (tenure.LaunchConfig(grid=1, cluster=2, block=1), fill, 0, 1)),
    ]:
        with pytest.raises(error, match=words):
            definition.launch(*arguments)
    assert definition.nodes() == set()
    assert definition.launch(kernel=rig.kernel("fault"), config=ONE).kernel == rig.kernel("fault")


def test_memsets_and_copies_show_and_change_their_parameters(rig):
    buffer = rig.owned()[0]
    fill = GraphDefinition().memset(buffer, ctypes.c_int(9), 2, height=3, pitch=16)
    assert (fill.dptr, fill.value, fill.element_size) == (buffer.handle, 9, 4)
    assert (fill.width, fill.height, fill.pitch) == (2, 3, 16)
    copy = fill.memcpy(rig.result, buffer, 48)
    assert (copy.dst, copy.src, copy.size) == (rig.result.handle, buffer.handle, 48)
    run(rig, fill.graph.instantiate())
    assert host(rig.result)[:12] == [9, 9, 0, 0] * 3
    fill.update(value=1, width=SIZE, height=1)
    copy.update(size=SIZE)
    assert run(rig, fill.graph.instantiate()) == {0x01010101}


def test_bad_operands_are_refused(rig):
    buffer, definition = rig.owned()[0], GraphDefinition()
    node = definition.memcpy(rig.result, buffer[:8], 8)
    for error, words, action in [
        (ValueError, "its source has 8", lambda: node.update(size=12)),
        (ValueError, "src_owner requires src", lambda: node.update(src_owner=buffer)),
        (ValueError, "its destination has", lambda: definition.memset(buffer, 0, SIZE, 2, SIZE)),
        (ValueError, "pitch", lambda: definition.memset(buffer, 0, 8, 2, 4)),
        (OverflowError, "address space", lambda: definition.memset(buffer, b"four", 1 << 62)),
        (ValueError, "dst_owner cannot", lambda: definition.memset(buffer, 0, 4, dst_owner=buffer)),
        (ValueError, "read-only", lambda: definition.memcpy(numpy.frombuffer(b"constant", "u1"), buffer, 4)),
        (TypeError, "Buffer", lambda: definition.memset("here", 0, 4)),
        (TypeError, "callable", lambda: definition.callback(3)),
        (ValueError, "user_data", lambda: definition.callback(int, user_data=1)),
        (TypeError, "CUhostFn", lambda: definition.callback(ctypes.CFUNCTYPE(None)(int))),
    ]:
        with pytest.raises(error, match=words):
            action()
    assert (definition.nodes(), node.size) == ({node}, 8)


def test_callbacks_run_in_order_and_can_be_replaced(rig):
    calls = []
    pointer = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(calls.append)
    first = GraphDefinition().callback(pointer, user_data=1)
    second = first.join().callback(int)
    assert (first.callback, second.callback) == (None, int)
    second.update(lambda: calls.append(2))
    graph = first.graph.instantiate()
    run(rig, graph)
    graph[second].update(pointer, user_data=3)
    run(rig, graph)
    assert calls == [1, 2, 1, 3]


def test_event_nodes_order_a_graph_with_other_streams(rig):
    spare, reached, opened = (rig.device.create_event() for _ in range(3))
    record = GraphDefinition().record(rig.device.create_event())
    wait = record.wait(rig.device.create_event())
    for node in (record, wait):
        node.update(spare)
        assert node.event == spare
    graph = record.graph.instantiate()
    graph[record].update(reached)
    graph[wait].update(opened)
    rig.shut(rig.b)
    rig.b.record(opened)
    graph.launch(rig.a)
    assert not rig.a.record().is_done
    rig.open()
    reached.sync()


def test_edges_are_sets_that_edit_the_graph():
    definition = GraphDefinition()
    a, b, c = definition.empty(), definition.empty(), definition.empty()
    d = a.join(b, b)
    assert (d.pred, a.succ, len(d.pred), c in d.pred, 3 in d.pred) == ({a, b}, {d}, 2, False, False)
    d.pred.add(c)
    d.pred.add(c)
    d.pred -= {a}
    a.succ |= {b, c}
    a.succ.discard(d)
    assert definition.edges() == {(b, d), (c, d), (a, b), (a, c)}
    assert a.succ & {b, d} == {b}
    d.pred = [a, b]
    a.succ.remove(c)
    b.pred.clear()
    assert definition.edges() == {(a, d), (b, d)}
    assert repr(a.succ) == f"{{{d!r}}}"
    a.destroy()
    a.destroy()
    assert (a.is_valid, a.handle, a.type, a.succ, repr(a)) == (
        False,
        None,
        None,
        set(),
        "<EmptyNode invalid>",
    )
    assert definition.empty() != a
    assert definition.edges() == {(b, d)}


def test_a_bad_edge_is_named_and_changes_nothing():
    first = GraphDefinition().empty()
    second, gone, child = first.join(), first.graph.empty(), first.graph.embed(GraphDefinition())
    gone.destroy()
    for error, words, node in [
        (ValueError, "another graph", GraphDefinition().empty()),
        (ValueError, "another graph", child.child_graph.empty()),
        (RuntimeError, "destroyed", gone),
        (tenure.CUDAError, "cycle", second),
        (TypeError, "GraphNode", 3),
    ]:
        with pytest.raises(error, match=words):
            second.pred = [child, node]
        assert second.pred == {first}
    with tenure.testing.fail("cuGraphAddDependencies"), pytest.raises(tenure.CUDAError):
        second.pred = [child]
    assert second.pred == {first}
    first.pred.add(second)
    with pytest.raises(tenure.CUDAError, match="has a cycle"):
        first.graph.instantiate()


def test_a_child_is_a_copy(rig):
    child = defined(rig, rig.owned(1)[0])
    node = GraphDefinition().embed(child)
    child.nodes().pop().destroy()
    assert run(rig, node.graph.instantiate()) == {1}
    with pytest.raises(ValueError, match="in itself"):
        node.child_graph.embed(node.graph)
    with pytest.raises(ValueError, match="same outermost graph"):
        node.update(node.child_graph)
    with pytest.raises(RuntimeError, match="belongs to a node"):
        node.child_graph.close()


def test_closing_a_definition_makes_its_nodes_invalid():
    with GraphDefinition() as definition:
        node = definition.empty()
        assert "id=" in repr(definition)
    assert (definition.is_closed, definition.is_valid, definition.handle, node.is_valid) == (
        True,
        False,
        0,
        False,
    )
    with pytest.raises(RuntimeError, match="has been closed"):
        node.join()


def test_conditional_nodes_show_their_condition_and_bodies():
    definition = GraphDefinition()
    condition = definition.create_condition()
    node = definition.if_else(condition)
    assert (node.condition, node.cond_type) == (condition, GraphConditionalType.IF)
    loop, switch = (definition.create_condition() for _ in range(2))
    others = definition.while_loop(loop), definition.switch(switch, 2)
    assert [other.cond_type for other in others] == [GraphConditionalType.WHILE, GraphConditionalType.SWITCH]
    assert all(isinstance(other, graphs.ConditionalNode) for other in (node, *others))
    assert node.branches == (node.then, node.else_)
    assert node.then != node.else_
    assert f"{condition.handle:#x}" in repr(condition)
    with pytest.raises(tenure.CUDAError, match="of another graph"):
        GraphDefinition().if_then(condition)
    with pytest.raises(ValueError, match="at least one"):
        definition.switch(definition.create_condition(), 0)
    with pytest.raises(tenure.CUDAError, match="no node tests it"):
        definition.instantiate()


@pytest.mark.parametrize("capture", [False, True])
def test_a_kernel_ends_a_loop(rig, capture):
    source = building(rig) if capture else GraphDefinition()
    condition = source.create_condition(default_value=1)
    loop = source.while_loop(condition)
    if capture:
        tenure.launch(loop.begin_building(), ONE, count_up(), condition, rig.result, 5)
        loop.end_building()
    else:
        loop.body.launch(ONE, count_up(), condition, rig.result, 5)
    assert run(rig, source.end_building().complete() if capture else source.instantiate()) == {0, 5}


@pytest.mark.parametrize(
    "empty", [lambda whole: whole[8:8], lambda whole: whole[:0], lambda whole: whole[16:]]
)
def test_a_node_cannot_reach_past_an_empty_operand(rig, empty):
    whole, definition = rig.device.allocate(16, stream=rig.a), GraphDefinition()
    node = definition.memset(whole, 1, 4)
    for add in (
        lambda: definition.memset(empty(whole), 1, 4),
        lambda: definition.memcpy(empty(whole), whole, 4),
        lambda: definition.memcpy(whole, empty(whole), 4),
        lambda: node.update(dst=empty(whole)),
    ):
        with pytest.raises(ValueError, match="reaches 4 bytes, but its .* has 0"):
            add()
    assert definition.nodes() == {node}


@pytest.mark.parametrize("count", [65537, 2**31 - 1])
def test_an_absurd_number_of_branches_is_refused_at_once(rig, count):
    definition, builder = GraphDefinition(), rig.b.create_graph_builder().begin_building()
    for call in (
        lambda: builder.split(count),
        lambda: builder.switch(builder.create_condition(), count),
        lambda: definition.switch(definition.create_condition(), count),
    ):
        with pytest.raises(ValueError, match="at most 65536 branches"):
            call()
    builder.close()
