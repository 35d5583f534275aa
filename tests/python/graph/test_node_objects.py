"""A node has one Python object, and questions about its edges do not list them."""

import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

from tenure.graph import GraphDefinition


def test_every_way_to_a_node_gives_the_same_object(rig):
    definition, event = GraphDefinition(), rig.device.create_event()
    first = definition.empty()
    allocation = first.allocate(256)
    added = [
        allocation,
        first.deallocate(allocation.dptr),
        first.launch(rig.config, rig.kernel("fill"), rig.result, 1),
        first.memcpy(rig.result, rig.flag, 4),
        first.memset(rig.result, 0, 4),
        first.callback(int),
        first.record(event),
        first.wait(event),
        first.embed(GraphDefinition()),
        first.join(),
        first.if_then(definition.create_condition()),
        first.while_loop(definition.create_condition()),
    ]
    assert set(map(id, first.succ)) == set(map(id, added))
    assert set(map(id, definition.nodes())) == set(map(id, [first, *added]))
    assert all(source is first for source, _ in definition.edges())
    assert next(iter(allocation.pred)) is first


def test_a_graph_does_not_keep_its_nodes_objects(rig):
    definition = GraphDefinition()
    dropped = weakref.ref(definition.empty())
    assert dropped() is None
    (node,) = definition.nodes()
    node.destroy()
    assert definition.empty() is not node


def test_threads_that_find_and_drop_a_node_agree_on_its_object(rig):
    definition = GraphDefinition()
    definition.empty()

    def agree(_):
        return all(definition.nodes().pop() is definition.nodes().pop() for _ in range(200))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(agree, range(4)))


def test_membership_and_length_allocate_nothing_for_each_edge(rig):
    definition, edges = GraphDefinition(), 2000
    hub, stranger = definition.empty(), definition.empty()
    for _ in range(edges):
        last = hub.join()
    successors, foreign = hub.succ, GraphDefinition().empty()
    tracemalloc.start()
    try:
        answers = len(successors), [node in successors for node in (last, stranger, foreign, hub, 1)]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert answers == (edges, [True, False, False, False, False])
    assert peak < edges
    assert (hub in last.pred, last in hub.pred) == (True, False)
    last.destroy()
    assert (last in successors, hub in last.pred, len(last.pred)) == (False, False, 0)
