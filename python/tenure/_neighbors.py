"""The live sets behind a graph node's ``pred`` and ``succ``."""

from collections.abc import Iterable, Iterator, MutableSet
from itertools import chain
from typing import Any, TypeVar

from tenure._core import GraphNode, connect, count_neighbors, disconnect, has_neighbor, neighbors

T = TypeVar("T")


class Neighbors(MutableSet[GraphNode]):
    """The nodes on one side of a node, as they are now. A change edits the graph: wholly, or not at all."""

    def __init__(self, node: GraphNode, forward: bool) -> None:
        self._node, self._forward = node, forward

    @classmethod
    def _from_iterable(cls, nodes: Iterable[T]) -> set[T]:
        return set(nodes)

    def __iter__(self) -> Iterator[GraphNode]:
        return iter(neighbors(self._node, self._forward))

    def __len__(self) -> int:
        return count_neighbors(self._node, self._forward)

    def __contains__(self, node: object) -> bool:
        return isinstance(node, GraphNode) and has_neighbor(self._node, self._forward, node)

    def __repr__(self) -> str:
        return "{" + ", ".join(map(repr, self)) + "}"

    def add(self, value: GraphNode) -> None:
        """Add an edge, unless it is there."""
        self.update([value])

    def update(self, *others: GraphNode | Iterable[GraphNode]) -> None:
        """Add edges to all the nodes."""
        groups = ([other] if isinstance(other, GraphNode) else other for other in others)
        connect(self._node, self._forward, chain.from_iterable(groups))

    def discard(self, value: GraphNode) -> None:
        """Remove an edge, if it is there."""
        if isinstance(value, GraphNode):
            disconnect(self._node, self._forward, [value])

    def clear(self) -> None:
        """Remove all the edges."""
        disconnect(self._node, self._forward, self)

    def __ior__(self, nodes: Iterable[Any]) -> "Neighbors":  # type: ignore[misc]
        self.update(nodes)
        return self

    def __isub__(self, nodes: Iterable[Any]) -> "Neighbors":
        disconnect(self._node, self._forward, nodes)
        return self
