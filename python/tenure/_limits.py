"""Reading a user's iterable that may be absurdly long, or endless."""

from collections.abc import Iterable
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

# More than any machine has of devices and NUMA nodes, or any device of multiprocessors.
MAX_HARDWARE_UNITS = 4096


def read_at_most(limit: int, values: Iterable[T], what: str) -> tuple[T, ...]:
    """The values as a tuple. Raises a ValueError that names ``what`` as soon as there are too many."""
    items = tuple(islice(values, limit + 1))
    if len(items) > limit:
        raise ValueError(f"{what} must have at most {limit} entries")
    return items
