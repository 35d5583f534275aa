"""An executable keeps its operand, by whichever route that got there, and no longer than it must."""

import ctypes

import pytest

from graphs import SIZE, alive, alive_behind_gate, building, captured, defined, read_into, run
from producers import InterfaceArray, VersionedArray
from support import Owner, host
from tenure.graph import GraphBuilder, GraphDefinition

# Each takes a buffer, and returns an executable that is its only holder, and that copies it to the results.
ROUTES = {}


def route(function):
    ROUTES[function.__name__.replace("_", " ")] = function
    return function


@route
def kernel_node(rig, buffer):
    return defined(rig, buffer).instantiate()


@route
def slice_as_argument(rig, buffer):
    return defined(rig, buffer[:]).instantiate()


@route
def dlpack_array(rig, buffer):
    return defined(rig, VersionedArray(buffer, rig.a)).instantiate()


@route
def memcpy_node(rig, buffer):
    return GraphDefinition().memcpy(rig.result, buffer, SIZE).graph.instantiate()


@route
def memcpy_of_an_array(rig, buffer):
    return GraphDefinition().memcpy(rig.result, InterfaceArray(buffer, rig.a), SIZE).graph.instantiate()


@route
def memcpy_with_an_owner(rig, buffer):
    return (
        GraphDefinition().memcpy(rig.result, buffer.handle, SIZE, src_owner=Owner(buffer)).graph.instantiate()
    )


@route
def memcpy_with_a_buffer_as_owner(rig, buffer):
    with buffer:
        return GraphDefinition().memcpy(rig.result, buffer.handle, SIZE, src_owner=buffer).graph.instantiate()


@route
def memcpy_destination(rig, buffer):
    node = GraphDefinition().memcpy(buffer, rig.owned(7)[0], SIZE)
    return read_into(node, rig, buffer.handle).graph.instantiate()


@route
def memset_node(rig, buffer):
    return read_into(
        GraphDefinition().memset(buffer, ctypes.c_int(7), 4), rig, buffer.handle
    ).graph.instantiate()


@route
def memset_with_an_owner(rig, buffer):
    node = GraphDefinition().memset(buffer.handle, 7, 1, dst_owner=Owner(buffer))
    return read_into(node, rig, buffer.handle).graph.instantiate()


@route
def callback_closure(rig, buffer):
    return read_into(GraphDefinition().callback(lambda: buffer), rig, buffer.handle).graph.instantiate()


@route
def function_pointer(rig, buffer):
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda data: buffer)
    return read_into(GraphDefinition().callback(function), rig, buffer.handle).graph.instantiate()


@route
def child_graph(rig, buffer):
    return GraphDefinition().embed(defined(rig, buffer)).graph.instantiate()


@route
def grandchild_graph(rig, buffer):
    return GraphDefinition().embed(GraphDefinition().embed(defined(rig, buffer)).graph).graph.instantiate()


@route
def node_added_to_a_child(rig, buffer):
    node = GraphDefinition().embed(GraphDefinition())
    read_into(node.child_graph, rig, buffer)
    return node.graph.instantiate()


@route
def conditional_body(rig, buffer):
    definition = GraphDefinition()
    read_into(definition.if_then(definition.create_condition(1)).then, rig, buffer)
    return definition.instantiate()


@route
def switch_within_an_else(rig, buffer):
    definition = GraphDefinition()
    inner = definition.if_else(definition.create_condition(0)).else_
    read_into(inner.switch(inner.create_condition(2), 3).branches[2], rig, buffer)
    return definition.instantiate()


@route
def captured_launch(rig, buffer):
    return captured(rig, buffer).complete()


@route
def global_capture(rig, buffer):
    return captured(rig, buffer, "global").complete()


@route
def captured_copy(rig, buffer):
    builder = building(rig, "thread_local")
    buffer.copy_to(rig.result, stream=builder)
    return builder.end_building().complete()


@route
def captured_fill(rig, buffer):
    builder = building(rig)
    buffer.fill(ctypes.c_int(7), stream=builder)
    rig.launch(builder, "copy", rig.result, buffer.handle)
    return builder.end_building().complete()


@route
def captured_callback(rig, buffer):
    builder = building(rig)
    builder.callback(lambda: buffer)
    rig.launch(builder, "copy", rig.result, buffer.handle)
    return builder.end_building().complete()


@route
def use_recorded_in_a_capture(rig, buffer):
    builder = building(rig)
    buffer.record_use(builder)
    rig.launch(builder, "copy", rig.result, buffer.handle)
    return builder.end_building().complete()


@route
def branch_of_a_split(rig, buffer):
    first, second = building(rig).split(2)
    rig.launch(second, "copy", rig.result, buffer)
    return GraphBuilder.join(first, second).end_building().complete()


@route
def stream_drawn_into_a_capture(rig, buffer):
    builder, stream = building(rig), rig.device.create_stream()
    stream.wait(builder)
    rig.launch(stream, "copy", rig.result, buffer)
    builder.stream.wait(stream)
    return builder.end_building().complete()


@route
def embedded_builder(rig, buffer):
    builder = building(rig)
    builder.embed(captured(rig, buffer))
    return builder.end_building().complete()


@route
def captured_body(rig, buffer):
    builder = building(rig)
    body = builder.if_then(builder.create_condition(1)).begin_building()
    rig.launch(body, "copy", rig.result, buffer)
    body.end_building()
    return builder.end_building().complete()


@route
def body_defined_within_a_capture(rig, buffer):
    builder = building(rig)
    read_into(builder.if_then(builder.create_condition(1)).graph_definition, rig, buffer)
    return builder.end_building().complete()


@route
def updated_node(rig, buffer):
    node = read_into(GraphDefinition(), rig, rig.flag)
    node.update(args=(rig.result, buffer))
    node.update(config=rig.config)
    return node.graph.instantiate()


@route
def other_end_of_an_updated_copy(rig, buffer):
    node = GraphDefinition().memcpy(rig.flag, buffer, 4)
    buffer.close()
    node.update(dst=rig.result, size=SIZE)
    return node.graph.instantiate()


@route
def updated_child(rig, buffer):
    node = GraphDefinition().embed(GraphDefinition())
    node.update(defined(rig, buffer))
    return node.graph.instantiate()


@route
def update_of_the_whole(rig, buffer):
    graph = captured(rig, rig.owned()[0]).complete()
    graph.update(captured(rig, buffer))
    return graph


@route
def updated_executable_node(rig, buffer):
    node = GraphDefinition().memcpy(rig.result, rig.owned()[0], SIZE)
    graph = node.graph.instantiate()
    graph[node].update(dst=rig.result, src=buffer, size=SIZE)
    return graph


@route
def updated_executable_child(rig, buffer):
    node = GraphDefinition().embed(defined(rig, rig.owned()[0]))
    graph = node.graph.instantiate()
    graph[node].update(defined(rig, buffer))
    return graph


@route
def definition_whose_handle_was_read(rig, buffer):
    definition = defined(rig, buffer)
    assert definition.handle != 0
    return definition.instantiate()


every_route = pytest.mark.parametrize("make", ROUTES.values(), ids=list(ROUTES))


@every_route
def test_an_executable_keeps_its_operand_until_it_is_dropped(rig, make):
    buffer, owner = rig.owned(7)
    graph = make(rig, buffer)
    del buffer
    assert alive(owner) == [True]
    assert run(rig, graph) == {7}
    assert alive(owner) == [True]
    del graph
    assert alive(owner) == [False]


@every_route
def test_a_launch_keeps_the_operand_of_a_closed_graph_until_sync_returns(rig, make):
    buffer, owner = rig.owned(7)
    graph = make(rig, buffer)
    del buffer
    run(rig, graph)
    host(rig.result)[0] = 0
    rig.shut(rig.b)
    graph.launch(rig.b)
    graph.close()
    assert alive_behind_gate(rig, owner) == [True]
    rig.open()
    rig.b.sync()
    assert owner() is None
    assert rig.results() == {7}
