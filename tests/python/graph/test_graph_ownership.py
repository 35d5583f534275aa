"""What keeps a graph, and what a graph keeps besides buffers."""

import ctypes
import weakref

import pytest

import tenure
from graphs import alive, alive_behind_gate, building, captured, defined, read_into, run
from support import compiled
from tenure.graph import GraphDefinition
from tenure.texture import ResourceDescriptor


@pytest.mark.parametrize("make", [defined, captured])
@pytest.mark.parametrize("end", ["close", "drop"])
def test_what_was_never_instantiated_keeps_a_closed_operand(rig, make, end):
    buffer, owner = rig.owned()
    source = make(rig, buffer)
    buffer.close()
    assert alive(owner) == [True]
    source = source.close() if end == "close" else None
    assert owner() is None


def test_a_node_keeps_its_graph(rig):
    buffer, owner = rig.owned(7)
    node = read_into(GraphDefinition(), rig, buffer).join()
    del buffer
    assert alive(owner) == [True]
    assert run(rig, node.graph.instantiate()) == {7}
    del node
    assert owner() is None


def test_a_body_keeps_the_graph_around_it(rig):
    buffer, owner = rig.owned()
    definition = defined(rig, buffer)
    body = definition.while_loop(definition.create_condition(0)).body
    del buffer, definition
    assert alive(owner) == [True]
    assert body.empty().is_valid
    del body
    assert owner() is None


def test_a_builders_definition_outlives_the_builder(rig):
    buffer, owner = rig.owned(7)
    with captured(rig, buffer) as builder, buffer:
        definition = builder.graph_definition
    assert alive(owner) == [True]
    assert run(rig, definition.instantiate()) == {7}
    del definition
    assert owner() is None


def test_each_executable_and_each_copy_keeps_the_operand_by_itself(rig):
    buffer, owner = rig.owned()
    child = defined(rig, buffer)
    holders = [child, child.instantiate(), child.instantiate(), GraphDefinition().embed(child)]
    del buffer, child
    while holders:
        assert alive(owner) == [True]
        del holders[0]
    assert owner() is None


def test_launches_on_two_streams_both_keep_the_operand(rig):
    buffer, owner = rig.owned()
    graph = defined(rig, buffer).instantiate()
    rig.shut(rig.b)
    graph.launch(rig.a)
    graph.launch(rig.b)
    del buffer, graph
    assert alive_behind_gate(rig, owner) == [True]
    rig.open()
    rig.b.sync()
    assert owner() is None


def count(kind):
    assert alive() == []
    return sum(info.kind == kind for info in tenure.report())


@pytest.mark.parametrize("capture", [False, True])
def test_a_graph_keeps_its_kernel_and_the_code(rig, capture):
    before = count("Kernel")
    with tenure.ObjectCode.from_cubin(compiled().code) as code:
        kernel = code.get_kernel("fill")
    if capture:
        with building(rig) as builder:
            tenure.launch(builder, rig.config, kernel, rig.result, 5)
            graph = builder.end_building().complete()
    else:
        graph = GraphDefinition().launch(rig.config, kernel, rig.result, 5).graph.instantiate()
    del kernel
    assert count("Kernel") == before + 1
    assert run(rig, graph) == {5}
    del graph
    assert count("Kernel") == before


@pytest.mark.parametrize("method", ["record", "wait"])
def test_a_graph_keeps_its_event(rig, method):
    before = count("Event")
    with rig.a.record() as event:
        graph = getattr(GraphDefinition(), method)(event).graph.instantiate()
    assert count("Event") == before + 1
    run(rig, graph)
    del graph
    assert count("Event") == before


def test_a_graph_keeps_a_texture_and_its_memory(rig):
    buffer, owner = rig.owned()
    resource = ResourceDescriptor.from_linear(buffer, format="int32", num_channels=1)
    texture = rig.device.create_texture_object(resource=resource)
    kernel = compiled('extern "C" __global__ void take(unsigned long long texture) {}').get_kernel("take")
    graph = GraphDefinition().launch(rig.config, kernel, texture).graph.instantiate()
    del buffer, resource, texture
    assert alive(owner) == [True]
    run(rig, graph)
    del graph
    assert alive(owner) == [False]


def test_a_graph_keeps_the_memory_that_a_tensor_map_had_when_it_was_added(rig):
    (first, first_owner), (second, second_owner) = rig.owned(), rig.owned()
    tiles = first.view("int32", (8, 32)).as_tensor_map(box_dim=(2, 4))
    source = """struct alignas(64) Map { int words[32]; };
        extern "C" __global__ void take(const __grid_constant__ Map map) {}"""
    graph = (
        GraphDefinition().launch(rig.config, compiled(source).get_kernel("take"), tiles).graph.instantiate()
    )
    tiles.replace_address(second.view("int32", (8, 32)))
    del first, second, tiles
    assert alive(first_owner, second_owner) == [True, False]
    run(rig, graph)
    del graph
    assert alive(first_owner) == [False]


def test_a_function_pointer_and_a_copy_of_its_data_are_kept(rig):
    seen, data = [], bytearray(b"kept\0")
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda address: seen.append(ctypes.string_at(address)))
    graph = GraphDefinition().callback(function, user_data=data).graph.instantiate()
    reference = weakref.ref(function)
    data[:4] = b"lost"
    del function, data
    assert alive(reference) == [True]
    run(rig, graph)
    del graph
    assert (seen, alive(reference)) == ([b"kept"], [False])
