"""The class that ``report()`` and ``drain()`` return."""

import tenure


class Report(list["tenure.ResourceInfo"]):
    """A list of resources that prints as a table, in a notebook too. ``Report(some)`` shows a selection."""

    __module__ = "tenure"
    __slots__ = ()

    def __repr__(self) -> str:
        return tenure._core.to_table(self)

    def _repr_html_(self) -> str:
        return tenure._core.to_html(self)

    def to_dot(self) -> str:
        """Who holds whom, for Graphviz. Parked resources are dashed, and cached ones dotted."""
        return tenure._core.to_dot(self)
