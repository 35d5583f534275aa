"""Decides which resources count as leaked, for ``tenure run --leaks`` and ``pytest --tenure-leaks``."""

import atexit
import gc
import os
import sys
from collections import defaultdict
from collections.abc import Container

from tenure import Report, ResourceInfo, report


def left_behind(known: Container[int] = ()) -> Report:
    """The resources that a handle, pending work or another library holds, directly or through one another.

    Resources whose ids are in ``known`` are skipped. So a cached block and its stream do not count as leaked,
    nor does the code that a known object has loaded.
    """
    new = [info for info in report() if info.id not in known and info.state != "cached"]
    held: defaultdict[int, list[ResourceInfo]] = defaultdict(list)
    for info in new:
        for holder in info.holders:
            held[holder].append(info)
    found = set()
    unvisited = [info for info in new if info.handles or (info.held_by and not info.holders)]
    while unvisited:
        info = unvisited.pop()
        found.add(info.id)
        unvisited += held.pop(info.id, [])
    return Report(info for info in new if info.id in found)


def print_at_exit() -> None:
    """Print the leaked resources to stderr, after the program and any exit hooks that it registers later."""
    atexit.register(_print, os.getpid())


# This does not call drain(), which would wait for ever if a kernel is stuck.
def _print(process: int) -> None:
    if os.getpid() != process:
        return
    gc.collect()
    left = left_behind()
    print(f"tenure: alive at exit:\n{left}" if left else "tenure: nothing is alive at exit", file=sys.stderr)
