"""When a graph lets go: after edits, updates and failures."""

import weakref

import pytest

import tenure
from graphs import SIZE, alive, alive_behind_gate, building, captured, defined, read_into, run
from outside import on_threads
from support import Owner
from tenure.graph import GraphDefinition
from tenure.testing import fail


class Updatable:
    """An executable whose one node reads a buffer, and the ways to make it read another."""

    def __init__(self, rig, buffer, nested=False):
        self.rig = rig
        definition = GraphDefinition()
        self.node = definition.embed(defined(rig, buffer)) if nested else read_into(definition, rig, buffer)
        self.graph = definition.instantiate()
        self.edit(rig.flag, nested)

    def edit(self, buffer, nested=False):
        if nested:
            self.node.update(defined(self.rig, buffer))
        else:
            self.node.update(args=(self.rig.result, buffer))

    def by_node(self, buffer):
        rig = self.rig
        self.graph[self.node].update(config=rig.config, kernel=rig.kernel("copy"), args=(rig.result, buffer))

    def by_child(self, buffer):
        self.graph[self.node].update(defined(self.rig, buffer))

    def by_its_definition(self, buffer):
        self.edit(buffer)
        try:
            self.graph.update(self.node.graph)
        finally:
            self.edit(self.rig.flag)

    def by_another_definition(self, buffer):
        self.graph.update(defined(self.rig, buffer))

    def by_a_builder(self, buffer):
        builder = self.rig.a.create_graph_builder().begin_building()
        self.rig.launch(builder, "copy", self.rig.result, buffer)
        self.graph.update(builder.end_building())


WAYS = ["by_node", "by_child", "by_its_definition", "by_another_definition", "by_a_builder"]
every_way = pytest.mark.parametrize("way", WAYS)


@every_way
def test_what_an_update_replaces_goes_once_the_earlier_launches_have_ended(rig, way):
    (old, old_owner), (new, new_owner) = rig.owned(1), rig.owned(2)
    subject = Updatable(rig, old, way == "by_child")
    run(rig, subject.graph)
    rig.shut(rig.b)
    subject.graph.launch(rig.b)
    getattr(subject, way)(new)
    del old, new
    assert alive_behind_gate(rig, old_owner, new_owner) == [True, True]
    rig.open()
    rig.b.sync()
    assert (old_owner(), rig.results()) == (None, {1})
    assert run(rig, subject.graph) == {2}
    del subject
    assert new_owner() is None


@every_way
def test_a_failed_update_changes_nothing(rig, way):
    (old, old_owner), (new, new_owner) = rig.owned(1), rig.owned(2)
    subject = Updatable(rig, old, way == "by_child")
    function = "cuGraphExecNodeSetParams" if way in ("by_node", "by_child") else "cuGraphExecUpdate"
    with fail(function, "CUDA_ERROR_UNKNOWN"), pytest.raises(tenure.CUDAError, match=function):
        getattr(subject, way)(new)
    del old, new
    assert alive(old_owner, new_owner) == [True, False]
    assert run(rig, subject.graph) == {1}


@pytest.mark.parametrize("way", ["edit", "by_node", "by_child", "by_its_definition", "by_another_definition"])
def test_a_thousand_updates_leave_one_set_of_arguments(rig, way):
    memory = rig.owned()[0]
    subject, owners, records = Updatable(rig, memory, way == "by_child"), weakref.WeakSet(), []
    for step in range(1000):
        owners.add(owner := Owner(memory))
        getattr(subject, way)(tenure.Buffer.from_handle(memory.handle, SIZE, owner=owner))
        if step in (1, 999):
            records.append(len(tenure.report()))
    del owner
    assert (len(owners), records[0]) == (1, records[1])
    del subject
    assert len(owners) == 0


@pytest.mark.parametrize("way", WAYS[2:])
def test_a_node_update_releases_what_an_update_of_the_whole_has_brought(rig, way):
    (old, old_owner), (new, new_owner) = rig.owned(), rig.owned()
    subject = Updatable(rig, rig.flag)
    getattr(subject, way)(old)
    del old
    assert alive(old_owner) == [True]
    subject.by_node(new)
    del new
    assert alive(old_owner, new_owner) == [False, True]


def test_nodes_that_the_edges_do_not_tell_apart_keep_an_updates_operands_together(rig):
    def side_by_side(*buffers):
        definition = GraphDefinition()
        return [definition.memset(buffer, 0, 4) for buffer in buffers]

    spare = [rig.owned()[0] for _ in range(2)]
    buffers, owners = zip(rig.owned(), rig.owned(), strict=True)
    nodes = side_by_side(*spare)
    graph = nodes[0].graph.instantiate()
    graph.update(side_by_side(*buffers)[0].graph)
    del buffers
    for node, buffer in zip(nodes, spare, strict=True):
        assert alive(*owners) == [True, True]
        run(rig, graph)
        graph[node].update(dst=buffer, value=0, width=4)
    assert alive(*owners) == [False, False]


def test_a_node_update_leaves_the_other_nodes_of_a_rewired_definition_their_operands(rig):
    (first, first_owner), (second, second_owner) = rig.owned(1), rig.owned(2)
    early = read_into(GraphDefinition(), rig, first)
    late = read_into(early, rig, second)
    graph = early.graph.instantiate()
    late.pred, late.succ = [], [early]
    graph.update(early.graph)
    # The driver has paired the nodes by position, so the executable's last node now reads `first`.
    graph[early].update(config=rig.config, kernel=rig.kernel("fill"), args=(rig.result, 0))
    del first, second, early, late
    assert alive(first_owner, second_owner) == [True, False]
    assert run(rig, graph) == {1}
    del graph
    assert alive(first_owner, second_owner) == [False, False]


def test_a_disabled_node_keeps_its_operands(rig):
    buffer, owner = rig.owned(7)
    subject = Updatable(rig, buffer)
    del buffer
    subject.graph[subject.node].disable()
    assert (run(rig, subject.graph), alive(owner)) == ({0}, [True])
    subject.graph[subject.node].enable()
    assert run(rig, subject.graph) == {7}
    del subject
    assert owner() is None


@pytest.mark.parametrize("source", ["defined", "captured", "embedded", "copied with its parent"])
def test_destroying_a_node_releases_its_operand_once_no_executable_has_it(rig, source):
    (buffer, owner), (other, other_owner) = rig.owned(7), rig.owned(7)
    definition = captured(rig, buffer).graph_definition if source == "captured" else defined(rig, buffer)
    root = definition
    for _ in range({"embedded": 1, "copied with its parent": 2}.get(source, 0)):
        root = GraphDefinition().embed(root).graph
    definition = root
    while isinstance(node := definition.nodes().pop(), tenure.graph.ChildGraphNode):
        definition = node.child_graph
    read_into(node, rig, other)
    graph = root.instantiate()
    del buffer, other
    node.destroy()
    assert (alive(owner), run(rig, graph)) == ([True], {7})
    del graph
    assert alive(owner, other_owner) == [False, True]


@pytest.mark.parametrize("how", ["destroy", "update", "conditional"])
def test_what_lay_within_a_node_that_is_gone_is_released_and_invalid(rig, how):
    (buffer, owner), definition = rig.owned(), GraphDefinition()
    if how == "conditional":
        outer = definition.if_then(definition.create_condition())
        inner = outer.then
    else:
        outer = definition.embed(GraphDefinition())
        inner = outer.child_graph
    node = read_into(inner, rig, buffer)
    del buffer
    assert alive(owner) == [True]
    outer.update(GraphDefinition()) if how == "update" else outer.destroy()
    assert (owner(), node.is_valid, inner.is_valid, definition.is_valid) == (None, False, False, True)
    for use in (node.join, inner.nodes, lambda: node.grid):
        with pytest.raises(RuntimeError, match="invalid"):
            use()


@pytest.mark.parametrize("function", ["cuGraphAddNode", "cuGraphNodeSetParams", "cuGraphDestroyNode"])
@pytest.mark.parametrize("exposed", [False, True])
def test_a_failed_edit_changes_nothing(rig, function, exposed):
    (old, old_owner), (new, new_owner) = rig.owned(1), rig.owned(2)
    node = read_into(GraphDefinition(), rig, old)
    assert not exposed or node.graph.handle
    edits = {
        "cuGraphAddNode": lambda buffer: read_into(node, rig, buffer),
        "cuGraphNodeSetParams": lambda buffer: node.update(args=(rig.result, buffer)),
        "cuGraphDestroyNode": lambda buffer: node.destroy(),
    }
    with fail(function, "CUDA_ERROR_UNKNOWN"), pytest.raises(tenure.CUDAError):
        edits[function](new)
    del old, new
    assert alive(old_owner, new_owner) == [True, False]
    assert (node.graph.nodes(), run(rig, node.graph.instantiate())) == ({node}, {1})


@pytest.mark.parametrize("mode", ["global", "thread_local", "relaxed"])
@pytest.mark.parametrize("state", ["plain", "split", "in a body", "invalidated"])
def test_a_builder_dropped_in_mid_capture_lets_go_and_leaves_its_stream_usable(rig, mode, state):
    buffer, owner = rig.owned()
    builders = [rig.a.create_graph_builder().begin_building(mode)]
    if state == "split":
        builders.append(builders[0].split(2)[1])
    if state == "in a body":
        builders.append(builders[0].if_then(builders[0].create_condition()).begin_building(mode))
    rig.launch(builders[-1], "fill", buffer, 1)
    del buffer
    if state == "invalidated":
        with pytest.raises(tenure.CUDAError, match="CAPTURE"):
            rig.a.sync()
    assert owner() is not None
    builders.clear()
    assert owner() is None
    assert rig.read(rig.filled(3)) == {3}


def test_a_failed_capture_lets_go_while_its_builder_lives(rig):
    buffer, owner = rig.owned()
    first, second = rig.a.create_graph_builder().begin_building().split(2)
    rig.launch(second, "fill", buffer, 1)
    del buffer
    assert owner() is not None
    with pytest.raises(tenure.CUDAError, match="split was left unjoined"):
        first.end_building()
    assert owner() is None
    with pytest.raises(RuntimeError, match="capture has failed"):
        first.complete()
    assert rig.read(rig.filled(3)) == {3}


@pytest.mark.sim  # A real driver is left with a graph that points to a destroyed one.
def test_a_body_whose_capture_fails_takes_the_graph_with_it(rig):
    (buffer, owner), builder = rig.owned(), building(rig)
    rig.launch(builder, "fill", buffer, 1)
    body = builder.if_then(builder.create_condition()).begin_building()
    del buffer
    for action in (body.stream.sync, body.end_building):
        with pytest.raises(tenure.CUDAError, match="CAPTURE"):
            action()
    assert owner() is not None
    builder.end_building()
    assert owner() is None
    with pytest.raises(RuntimeError, match="capture failed"):
        builder.complete()


@pytest.mark.parametrize("capture", [False, True])
def test_nodes_that_use_one_buffer_keep_it_until_the_last_is_destroyed(rig, capture):
    before = [info.kind for info in tenure.report()].count("graph node")
    (buffer, owner), source = rig.owned(), building(rig) if capture else GraphDefinition()
    for _ in range(3):
        rig.launch(source, "copy", rig.result, buffer) if capture else read_into(source, rig, buffer)
    definition = source.end_building().graph_definition if capture else source
    buffer.close()
    with pytest.raises(RuntimeError, match="closed"):
        read_into(definition, rig, buffer)
    assert [info.kind for info in tenure.report()].count("graph node") == before + 3
    for node in definition.nodes():
        assert alive(owner) == [True]
        node.destroy()
    assert owner() is None


def test_work_from_before_a_capture_is_released_during_it(rig):
    buffer, owner = rig.owned()
    rig.shut(rig.b)
    rig.launch(rig.b, "fill", buffer, 1)
    builder = rig.b.create_graph_builder().begin_building("global")
    del buffer
    assert owner() is not None
    rig.open()
    assert alive(owner) == [False]
    assert builder.end_building().graph_definition.nodes() == set()


def test_threads_that_launch_update_and_edit_at_once_leave_one_set_of_arguments(rig):
    buffers, owners = map(list, zip(*(rig.owned(7) for _ in range(8)), strict=True))
    subject = Updatable(rig, buffers.pop())

    def update():
        while buffers:
            subject.by_node(buffers.pop())

    def edit():
        for _ in range(20):
            read_into(subject.node, rig, rig.flag).destroy()

    on_threads(update, edit, lambda: [subject.graph.launch(rig.b) for _ in range(20)])
    assert run(rig, subject.graph) == {7}
    assert alive(*owners) == [True] + [False] * 7
