"""Builds, captures, embeds, updates, launches, closes and drops at random, beside a simple model."""

import itertools
from dataclasses import dataclass

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from graphs import building, read_into
from tenure.graph import GraphDefinition

picks = st.integers(0, 99)


@dataclass
class Chain:
    """A definition whose nodes follow one another. Each entry of `reads` is a buffer's number, or a list."""

    definition: GraphDefinition
    nodes: list
    reads: list


@dataclass
class Executable:
    graph: object
    chain: int  # The id of its definition.
    shape: int  # How many nodes that had.
    reads: list


def flat(reads):
    return [number for read in reads for number in (flat(read) if isinstance(read, list) else [read])]


def having(*names):
    return precondition(lambda self: all(getattr(self, name) for name in names))


class Graphs(RuleBasedStateMachine):
    """Stream b is shut from a launch to the next sync, so the model knows which launches are pending."""

    def __init__(self, rig):
        super().__init__()
        self.rig, self.ids = rig, itertools.count()
        self.owners, self.buffers, self.chains, self.executables = [], {}, {}, []
        self.pending, self.launched, self.expected = set(), [], None

    def pick(self, items, pick):
        return list(items)[pick % len(items)]

    def buffer(self, pick):
        """One that is still there, or a new one, which holds its own number."""
        if pick % 3 == 0 or not self.buffers:
            self.buffers[len(self.owners)], owner = self.rig.owned(len(self.owners))
            self.owners.append(owner)
        return self.pick(self.buffers, pick)

    def add_chain(self, definition, reads):
        nodes = [node for node in definition.nodes() if not node.pred]
        while nodes[-1].succ:
            nodes.extend(nodes[-1].succ)
        self.chains[next(self.ids)] = Chain(definition, nodes, reads)

    def define(self, reads):
        point = definition = GraphDefinition()
        for read in reads:
            if isinstance(read, list):
                point = point.embed(self.define(read))
            else:
                point = read_into(point, self.rig, self.buffers[read])
        return definition

    def like(self, read, pick):
        return [self.like(inner, pick + 1) for inner in read] if isinstance(read, list) else self.buffer(pick)

    @rule(chosen=st.lists(picks, min_size=1, max_size=3), capture=st.booleans())
    def build(self, chosen, capture):
        reads = [self.buffer(pick) for pick in chosen]
        if not capture:
            return self.add_chain(self.define(reads), reads)
        builder = building(self.rig)
        for read in reads:
            self.rig.launch(builder, "copy", self.rig.result, self.buffers[read])
        self.add_chain(builder.end_building().graph_definition, reads)

    @having("chains")
    @rule(outer=picks, inner=picks)
    def embed(self, outer, inner):
        parent, child = (self.pick(self.chains.values(), pick) for pick in (outer, inner))
        if parent is not child and len(flat(child.reads)) < 6:
            parent.nodes.append(parent.nodes[-1].embed(child.definition))
            parent.reads.append(list(child.reads))

    @having("chains")
    @rule(which=picks, position=picks, pick=picks)
    def update_a_node(self, which, position, pick):
        chain = self.pick(self.chains.values(), which)
        at = position % len(chain.nodes)
        read = chain.reads[at] = self.like(chain.reads[at], pick)
        if isinstance(read, list):
            chain.nodes[at].update(self.define(read))
        else:
            chain.nodes[at].update(args=(self.rig.result, self.buffers[read]))

    @having("chains")
    @rule(which=picks)
    def destroy_the_last_node(self, which):
        chain = self.pick(self.chains.values(), which)
        if len(chain.nodes) > 1:
            chain.nodes.pop().destroy()
            chain.reads.pop()
            for executable in self.executables:
                if self.chains.get(executable.chain) is chain:
                    executable.shape = min(executable.shape, len(chain.nodes))

    @having("chains")
    @rule(which=picks)
    def instantiate(self, which):
        key = self.pick(self.chains, which)
        chain = self.chains[key]
        self.executables.append(
            Executable(chain.definition.instantiate(), key, len(chain.nodes), [*chain.reads])
        )

    def replace(self, executable, numbers):
        if any(executable is launched for launched in self.launched):
            self.pending.update(numbers)

    @having("executables")
    @rule(which=picks, position=picks, pick=picks)
    def update_a_node_of_an_executable(self, which, position, pick):
        executable, rig = self.pick(self.executables, which), self.rig
        if executable.chain not in self.chains:
            return
        at = position % executable.shape
        view = executable.graph[self.chains[executable.chain].nodes[at]]
        self.replace(executable, flat([executable.reads[at]]))
        read = executable.reads[at] = self.like(executable.reads[at], pick)
        if isinstance(read, list):
            view.update(self.define(read))
        else:
            view.update(config=rig.config, kernel=rig.kernel("copy"), args=(rig.result, self.buffers[read]))

    @having("executables")
    @rule(which=picks, pick=picks)
    def update_an_executable(self, which, pick):
        executable = self.pick(self.executables, which)
        self.replace(executable, flat(executable.reads))
        executable.reads = self.like(executable.reads, pick)
        executable.graph.update(self.define(executable.reads))

    @having("executables")
    @rule(which=picks)
    def launch(self, which):
        executable = self.pick(self.executables, which)
        if not self.launched:
            self.rig.shut(self.rig.b)
        executable.graph.launch(self.rig.b)
        self.launched.append(executable)
        self.expected = flat(executable.reads)[-1]

    @having("launched")
    @rule()
    def sync(self):
        self.rig.open()
        self.rig.b.sync()
        assert self.rig.results() == {self.expected}
        self.pending.clear()
        self.launched.clear()

    @rule(
        kind=st.sampled_from(["buffers", "buffers", "chains", "executables"]), pick=picks, close=st.booleans()
    )
    def let_go(self, kind, pick, close):
        items = getattr(self, kind)
        if not items:
            return
        item = items.pop(pick % len(items) if kind == "executables" else self.pick(items, pick))
        if kind == "executables":
            self.replace(item, flat(item.reads))
            item.graph, item = None, item.graph
        if close:
            (item.definition if kind == "chains" else item).close()

    @invariant()
    def exactly_what_is_needed_is_alive(self):
        self.rig.a.sync()
        needed = {*self.buffers, *self.pending}
        needed.update(*(flat(chain.reads) for chain in self.chains.values()))
        needed.update(*(flat(executable.reads) for executable in self.executables))
        assert {number for number, owner in enumerate(self.owners) if owner() is not None} == needed

    def teardown(self):
        self.rig.open()
        self.buffers, self.chains, self.executables, self.launched = {}, {}, [], []
        self.rig.b.sync()
        assert [owner() for owner in self.owners] == [None] * len(self.owners)


@pytest.mark.sim
def test_what_is_alive_is_what_the_model_needs(rig):
    run_state_machine_as_test(
        lambda: Graphs(rig), settings=settings(max_examples=100, stateful_step_count=40)
    )
