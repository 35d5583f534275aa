"""The varied work. It is drawn anew for each round from a seed, and all contenders get the same."""

import math
from random import Random
from typing import NamedTuple

# kernels.cu and native.cpp have these numbers too.
KERNELS = 16
BUFFERS = 64
ELEMENTS = 256
THREADS = 8
RECORD_STREAMS = 4
LIVE = 32

GRAPHS = 8
LAUNCHES_BETWEEN_CUBLAS_CALLS = 20
BLOCKS = range(32, ELEMENTS + 1, 32)
SMALLEST_ALLOCATION = 256
MEBIBYTE = 1 << 20


class Launch(NamedTuple):
    """One block of `block` threads. `kernel`, `out`, `x` and `y` are indices into a contender's own lists."""

    kernel: int
    block: int
    out: int
    x: int
    y: int
    a: float
    n: int


class Allocations(NamedTuple):
    """The sizes that are live at the start, and then the (slot, size) of each buffer that replaces one."""

    initial: list[int]
    replacements: list[tuple[int, int]]


def launches(random: Random, count: int) -> list[Launch]:
    def draw() -> Launch:
        out, x, y = random.sample(range(BUFFERS), 3)
        n = random.randint(1, ELEMENTS)
        return Launch(random.randrange(KERNELS), BLOCKS[(n - 1) // 32], out, x, y, random.random(), n)

    return [draw() for _ in range(count)]


def launch_groups(random: Random, count: int) -> list[list[Launch]]:
    """`count` launches, cut into the groups that a cuBLAS call follows."""
    size, drawn = LAUNCHES_BETWEEN_CUBLAS_CALLS, launches(random, count)
    return [drawn[start : start + size] for start in range(0, count, size)]


def graph_contents() -> list[list[Launch]]:
    """The launches in each of the graphs that `graph_order` chooses from: chains of one to four."""
    random = Random(0)
    return [launches(random, 1 + index % 4) for index in range(GRAPHS)]


def graph_order(random: Random, count: int) -> list[int]:
    return random.choices(range(GRAPHS), k=count)


def records(random: Random, count: int) -> list[tuple[int, int]]:
    """For each event, the slot whose event it replaces, and its stream."""
    return [(random.randrange(LIVE), random.randrange(RECORD_STREAMS)) for _ in range(count)]


def log_uniform(random: Random, smallest: int, largest: int) -> int:
    """A size for which each power of two is as likely as any other."""
    return round(2 ** random.uniform(math.log2(smallest), math.log2(largest)))


def allocations(random: Random, count: int, largest: int) -> Allocations:
    def size() -> int:
        return log_uniform(random, SMALLEST_ALLOCATION, largest)

    return Allocations(
        [size() for _ in range(LIVE)], [(random.randrange(LIVE), size()) for _ in range(count)]
    )


def repeated_size(_: Random, count: int) -> list[int]:
    return [MEBIBYTE] * count
