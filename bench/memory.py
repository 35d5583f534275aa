"""The allocators' time and size, with each library in a process of its own.

In one process, cuda.core would keep the driver's pool warm for Tenure, and the sizes would be mixed.
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import util
from random import Random
from typing import Any

from bench import transformer, work
from bench.timing import Stopwatch, describe_failure
from bench.work import MEBIBYTE

MODULES = {"Tenure": "tenure", "CuPy": "cupy", "torch": "torch"}
ROUNDS = 9
TOUCH = 'extern "C" __global__ void touch(char* x, char* y) { *x = *y = 1; }'


class TenureLibrary:
    def __init__(self) -> None:
        import tenure

        self.api, self.device = tenure, tenure.Device()
        self.device.set_current()
        self.stream, self.pinned = self.device.create_stream(), tenure.LegacyPinnedMemoryResource()
        self.sync = self.stream.sync
        kernel = tenure.Program(TOUCH, "c++").compile("cubin").get_kernel("touch")
        self.touch = partial(tenure.launch, self.stream, tenure.LaunchConfig(grid=1, block=1), kernel)

    def replace(self, live: list[Any], sizes: list[tuple[int, int]]) -> None:
        allocate, stream = self.device.memory_resource.allocate, self.stream
        for slot, size in sizes:
            live[slot] = allocate(size, stream=stream)

    def upload(self, target: Any, size: int) -> None:
        target[:size].copy_from(self.pinned.allocate(size), stream=self.stream)

    def reserved(self, pinned: bool) -> int:
        """The pinned row's device memory never changes, and no other row gives any back."""
        on_device = self.device.memory_resource.attributes.reserved_mem_current
        return self.api.memory_stats().peak_reserved - on_device if pinned else on_device

    def empty(self) -> None:
        self.api.drain()
        self.api.reset_memory_peaks()


class CuPyLibrary:
    def __init__(self) -> None:
        import cupy

        self.api, self.stream = cupy, cupy.cuda.Stream(non_blocking=True)
        self.stream.use()
        self.sync, self.empty = self.stream.synchronize, cupy.get_default_memory_pool().free_all_blocks
        kernel = cupy.RawKernel(TOUCH, "touch").kernel
        self.touch = lambda x, y: kernel((1,), (1,), (x, y))

    def replace(self, live: list[Any], sizes: list[tuple[int, int]]) -> None:
        allocate = self.api.cuda.alloc
        for slot, size in sizes:
            live[slot] = allocate(size)

    def reserved(self, _: bool) -> int:
        return self.api.get_default_memory_pool().total_bytes()


class TorchLibrary:
    def __init__(self) -> None:
        import torch

        self.api, self.stream = torch, torch.cuda.Stream()
        torch.cuda.set_stream(self.stream)
        self.sync, self.empty = self.stream.synchronize, torch.cuda.empty_cache
        self.touch = lambda x, y: torch.neg(x[:1], out=y[:1])

    def replace(self, live: list[Any], sizes: list[tuple[int, int]]) -> None:
        empty, device, dtype = self.api.empty, self.api.device("cuda"), self.api.uint8
        for slot, size in sizes:
            live[slot] = empty(size, dtype=dtype, device=device)

    def upload(self, target: Any, size: int) -> None:
        target[:size].copy_(self.api.empty(size, dtype=self.api.uint8, pin_memory=True), non_blocking=True)

    def reserved(self, pinned: bool) -> int:
        cuda = self.api.cuda
        return cuda.host_memory_stats()["allocated_bytes.peak"] if pinned else cuda.memory_reserved()


LIBRARIES = {"Tenure": TenureLibrary, "CuPy": CuPyLibrary, "torch": TorchLibrary}


def median_seconds(library: Any, draw: Callable[[Random], list[Any]], run: Callable[[Any], object]) -> float:
    """The host's time for one item of the work. The first round warms up."""
    random, seconds = Random(0), []
    for _ in range(1 + ROUNDS):
        items = draw(random)
        start = time.perf_counter()
        run(items)
        seconds.append((time.perf_counter() - start) / len(items))
        library.sync()
    return statistics.median(seconds[1:])


def random_sizes(library: Any, count: int, smallest: int, largest: int, slots: int = work.LIVE) -> float:
    def draw(random: Random) -> list[tuple[int, int]]:
        return [(random.randrange(slots), work.log_uniform(random, smallest, largest)) for _ in range(count)]

    return median_seconds(library, draw, partial(library.replace, [None] * slots))


def two_buffers(library: Any, count: int, size: int) -> float:
    def run(steps: list[list[tuple[int, int]]]) -> None:
        for sizes in steps:
            live = [None, None]
            library.replace(live, sizes)
            library.touch(*live)
            del live
            library.sync()

    return median_seconds(library, lambda _: [[(0, size), (1, size)]] * count, run)


def uploads(library: Any, count: int, smallest: int, largest: int) -> float:
    target = [None]
    library.replace(target, [(0, largest)])
    return median_seconds(
        library,
        lambda random: [work.log_uniform(random, smallest, largest) for _ in range(count)],
        lambda sizes: [library.upload(target[0], size) for size in sizes],
    )


def tokens(name: str, small: bool) -> float:
    shape, watch = transformer.model.SMALL if small else transformer.model.Shape(), Stopwatch()
    decoder = transformer.decoder(name, shape, use_cublas=False, use_graph=False)
    for _ in range(2):
        decoder(None, watch)
    return watch.seconds["completion"][-1] / shape.tokens


def measure_library(name: str, small: bool) -> dict[str, dict[str, float] | str]:
    """Each row's figures or its failure. What a library has just after a row is that row's peak."""
    library = LIBRARIES[name]()
    count, unit = (50, MEBIBYTE // 256) if small else (2000, MEBIBYTE)
    rows: dict[str, Callable[[], float]] = {
        "256 B to 16 MiB": lambda: random_sizes(library, count, 256, 16 * unit),
        "16 to 256 MiB": lambda: random_sizes(library, count, 16 * unit, 256 * unit),
        "allocate 2 × 128 MiB, launch, drop, sync": lambda: two_buffers(library, count // 10, 128 * unit),
        "one size, repeated": lambda: random_sizes(library, count, unit, unit, slots=1),
    }
    if name != "CuPy":
        rows["pinned, 1 to 8 MiB, each copied and dropped"] = lambda: uploads(library, 32, unit, 8 * unit)
    if name != "torch":
        rows["a transformer's token"] = lambda: tokens(name, small)
    results: dict[str, dict[str, float] | str] = {}
    for title, run in rows.items():
        library.empty()
        try:
            results[title] = {"seconds": run(), "bytes": library.reserved(title.startswith("pinned"))}
        except Exception as error:
            results[title] = describe_failure(error)
    return results


def measure_scale(buffers: int, stream_count: int, count: int) -> float:
    """Tenure's time to replace one of 100 small buffers among that many, on a random one of the streams."""
    library = TenureLibrary()
    library.empty()
    allocate = library.device.memory_resource.allocate
    streams = [library.device.create_stream() for _ in range(stream_count)]
    live = [allocate(256, stream=streams[index % stream_count]) for index in range(buffers)]

    def run(steps: list[tuple[int, int, Any]]) -> None:
        for slot, size, stream in steps:
            live[slot] = allocate(size, stream=stream)

    def draw(random: Random) -> list[tuple[int, int, Any]]:
        return [
            (random.randrange(100), work.log_uniform(random, 256, 4096), random.choice(streams))
            for _ in range(count)
        ]

    return median_seconds(library, draw, run)


def measure(small: bool, alone: bool, failures: list[str]) -> dict[str, Any]:
    """By row, each library's seconds and peak bytes; and Tenure's seconds at several scales."""
    rows: dict[str, dict[str, Any]] = {}
    for name, module in MODULES.items():
        if name != "Tenure" and (alone or util.find_spec(module) is None):
            continue
        command = [sys.executable, "-m", __name__, name, *["--small"] * small]
        for title, result in json.loads(subprocess.check_output(command)).items():
            if isinstance(result, str):
                failures.append(f"{title}, {name}: {result}")
            elif name == "Tenure" or title in rows:
                rows.setdefault(title, {})[name] = result
    shapes = [(100, 1), (200, 4)] if small else [(100, 1), (1_000_000, 1), (100, 16), (100, 256)]
    scales = [(*shape, measure_scale(*shape, 20 if small else 5000)) for shape in shapes]
    return {"rows": rows, "scales": scales}


if __name__ == "__main__":
    print(json.dumps(measure_library(sys.argv[1], "--small" in sys.argv)))
