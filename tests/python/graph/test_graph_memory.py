"""Memory that graphs allocate."""

import pytest

import tenure
from graphs import SIZE, building, read_into, run
from outside import foreign_capture
from support import settle
from tenure.graph import AllocNode, FreeNode, GraphBuilder, GraphCompleteOptions, GraphDefinition
from tenure.testing import count_calls
from tenure.typing import GraphMemoryType


@pytest.fixture
def memory(rig):
    """The device's GraphMemoryResource. Afterwards, all that graphs have allocated must have been freed."""
    memory = tenure.GraphMemoryResource(rig.device)
    yield memory
    settle()
    rig.device.sync()
    memory.trim()
    assert memory.attributes.reserved_mem_current == 0


def only(builder, kind):
    (node,) = (node for node in builder.graph_definition.nodes() if isinstance(node, kind))
    return node


def ancestors(node):
    return set(node.pred).union(*map(ancestors, node.pred))


def test_nodes_allocate_and_free(rig, memory):
    node = GraphDefinition().allocate(SIZE, device=rig.device, memory_type="device")
    assert (node.bytesize, node.device_id, node.memory_type) == (SIZE, 0, GraphMemoryType.DEVICE)
    assert set(node.peer_access) <= {0}
    last = read_into(node.launch(rig.config, rig.kernel("fill"), node.dptr, 4), rig, node.dptr)
    assert last.deallocate(node.dptr).dptr == node.dptr
    graph = node.graph.instantiate()
    assert [run(rig, graph), run(rig, graph)] == [{4}, {4}]
    with pytest.raises(tenure.CUDAError, match="nothing can be removed"):
        last.destroy()
    with pytest.raises(tenure.CUDAError, match="cannot be embedded"):
        GraphDefinition().embed(node.graph)
    with pytest.raises(ValueError, match="GraphMemoryType"):
        node.allocate(SIZE, memory_type="fast")


def test_a_buffer_released_during_the_capture_is_freed_by_the_graph_after_its_slices(rig, memory):
    builder = building(rig, "global")
    buffer = memory.allocate(SIZE, stream=builder)
    part = buffer[:]
    rig.launch(builder, "fill", buffer, 6)
    buffer.close()
    rig.launch(builder, "copy", rig.result, part)
    del part
    graph = builder.end_building().complete()
    assert len(ancestors(only(builder, FreeNode))) == 3
    assert [run(rig, graph), run(rig, graph)] == [{6}, {6}]


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize("home", [0, 1])
def test_the_free_follows_the_work_of_every_branch(rig, memory, home, joined):
    branches = building(rig).split(2)
    buffer = memory.allocate(SIZE, stream=branches[home])
    rig.launch(branches[home], "fill", buffer, 6)
    branches[1 - home].stream.wait(branches[home])
    rig.launch(branches[1 - home], "copy", rig.result, buffer)
    if not joined:
        buffer.close()
    builder = GraphBuilder.join(*branches)
    buffer.close()
    graph = builder.end_building().complete()
    assert len(ancestors(only(builder, FreeNode))) == 3
    assert [run(rig, graph), run(rig, graph)] == [{6}, {6}]


def test_the_free_follows_a_conditional_whose_body_uses_the_buffer(rig, memory):
    builder = building(rig)
    with memory.allocate(SIZE, stream=builder) as buffer:
        body = builder.if_then(builder.create_condition(1)).begin_building()
        rig.launch(body, "fill", buffer, 6)
        rig.launch(body, "copy", rig.result, buffer)
        body.end_building()
    graph = builder.end_building().complete()
    assert [run(rig, graph), run(rig, graph)] == [{6}, {6}]


@pytest.mark.parametrize("first", ["buffer", "graph"])
def test_an_output_is_freed_once_both_the_buffer_and_the_graph_are_gone(rig, memory, first):
    with building(rig) as builder:
        buffer = memory.allocate(SIZE, stream=builder)
        rig.launch(builder, "fill", buffer, 6)
        graph = builder.end_building().complete(GraphCompleteOptions(auto_free_on_launch=True))
    run(rig, graph)
    if first == "buffer":
        buffer.close()
        run(rig, graph)
    else:
        graph.close()
        assert rig.read(buffer) == {6}
    with count_calls() as calls:
        del buffer, graph
    assert calls["cuMemFreeAsync"] == 1


def test_an_output_that_was_never_allocated_is_not_freed(rig, memory):
    builder = building(rig)
    buffer = memory.allocate(SIZE, stream=builder)
    assert (buffer.memory_resource, only(builder.end_building(), AllocNode).dptr) == (memory, buffer.handle)
    graph = builder.complete()
    with count_calls() as calls:
        del builder, buffer, graph
    assert "cuMemFreeAsync" not in calls


def test_a_second_launch_without_a_free_says_what_to_do(rig, memory):
    node = GraphDefinition().allocate(SIZE)
    graph = node.graph.instantiate()
    run(rig, graph)
    with pytest.raises(tenure.CUDAError, match="auto_free_on_launch"):
        graph.launch(rig.b)
    memory.deallocate(node.dptr, SIZE, stream=rig.b)


def test_a_capture_can_free_what_another_graph_allocates(rig, memory):
    node, builder = GraphDefinition().allocate(SIZE), building(rig)
    memory.deallocate(node.dptr, SIZE, stream=builder)
    graphs = [node.graph.instantiate(), builder.end_building().complete()]
    for graph in graphs * 2:
        run(rig, graph)
    assert only(builder, FreeNode).dptr == node.dptr


def test_a_definition_can_free_what_another_graph_allocates(rig, memory):
    allocation = GraphDefinition().allocate(SIZE)
    free = GraphDefinition().deallocate(allocation.dptr)
    graphs = [allocation.graph.instantiate(), free.graph.instantiate()]
    for graph in graphs * 2:
        run(rig, graph)
    assert (free.dptr, free.pred) == (allocation.dptr, set())


def test_the_resource_has_statistics_and_allocates_only_in_a_capture(rig, memory):
    assert memory is tenure.GraphMemoryResource(0)
    assert (memory.device_id, memory.is_device_accessible, memory.is_host_accessible) == (0, True, False)
    with pytest.raises(RuntimeError, match="not capturing"):
        memory.allocate(SIZE, stream=rig.a)
    memory.close()
    with building(rig) as builder:
        memory.allocate(SIZE, stream=builder)
        with builder.end_building().complete() as graph:
            run(rig, graph)
    attributes = memory.attributes
    assert attributes.reserved_mem_current >= attributes.used_mem_current
    assert min(attributes.reserved_mem_high, attributes.used_mem_high) >= SIZE
    memory.trim()
    attributes.reserved_mem_high = attributes.used_mem_high = 0
    assert (attributes.reserved_mem_high, attributes.used_mem_high) == (0, 0)
    assert "used_mem_current=0" in repr(attributes)
    with pytest.raises(AttributeError, match="only be set to zero"):
        attributes.used_mem_high = 1


@pytest.mark.sim
def test_a_launch_without_enough_memory_says_how_much_it_asked_for(rig, memory):
    node = GraphDefinition().allocate(1 << 40)
    with pytest.raises(tenure.CUDAError, match=r"asked for 1\.0 TiB"):
        node.deallocate(node.dptr).graph.instantiate().launch(rig.b)


def test_another_librarys_capture_cannot_allocate(rig, memory):
    with foreign_capture(rig.b), pytest.raises(RuntimeError, match="another library's"):
        memory.allocate(SIZE, stream=rig.b)
