"""CuPy, with its memory pools."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import cupy
import numpy
from cupy.cuda import runtime

from bench import peers, work
from bench.cublas import Cublas
from bench.timing import Stopwatch
from bench.work import Allocations, Launch


class CuPy:
    def __init__(self) -> None:
        self.streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(work.RECORD_STREAMS)]
        self.stream = self.streams[0]
        self.stream.use()
        self.code = cupy.RawModule(code=peers.SOURCE)
        self.kernels = [self.code.get_function(f"axpy_{index}") for index in range(work.KERNELS)]
        self.arrays = [cupy.empty(work.ELEMENTS, "f4") for _ in range(work.BUFFERS)]

    @cached_property
    def graphs(self) -> list[Any]:
        def graph_of(launches: list[Launch]) -> Any:
            return self.instantiate(lambda: [kernel((1,), *rest) for kernel, *rest in self.bind(launches)])

        return [graph_of(launches) for launches in work.graph_contents()]

    @cached_property
    def cublas(self) -> Cublas:
        return Cublas(self.stream.ptr)

    def instantiate(self, queue_work: Callable[[], object]) -> Any:
        self.stream.begin_capture()
        try:
            queue_work()
        finally:
            graph = self.stream.end_capture()
        return graph

    def bind(self, launches: list[Launch]) -> list[tuple[Any, ...]]:
        at = self.arrays
        return [
            (self.kernels[kernel], (block,), (at[out], at[x], at[y], numpy.float32(a), numpy.int32(n)))
            for kernel, block, out, x, y, a, n in launches
        ]

    def launch(self, launches: list[Launch], timed: Stopwatch) -> None:
        calls = self.bind(launches)
        with timed(self.stream.synchronize):
            for kernel, block, arguments in calls:
                kernel((1,), block, arguments)

    launch_new_config = launch_cupy = launch_cupy_our_stream = launch

    def launch_sync(self, launches: list[Launch], timed: Stopwatch) -> None:
        stream, calls = self.stream, self.bind(launches)
        with timed():
            for kernel, block, arguments in calls:
                kernel((1,), block, arguments)
                stream.synchronize()

    def record(self, records: list[tuple[int, int]], timed: Stopwatch) -> None:
        live = [self.stream.record() for _ in range(work.LIVE)]
        calls = [(slot, self.streams[stream]) for slot, stream in records]
        with timed(lambda: [stream.synchronize() for stream in self.streams]):
            for slot, stream in calls:
                live[slot] = stream.record()

    def graph_launch(self, order: list[int], timed: Stopwatch) -> None:
        stream, graphs = self.stream, [self.graphs[index] for index in order]
        with timed(stream.synchronize):
            for graph in graphs:
                graph.launch(stream)

    def capture_groups(
        self, groups: list[list[Launch]], between: Callable[[], None], timed: Stopwatch
    ) -> None:
        bound, built = [self.bind(group) for group in groups], []
        with timed(lambda: runtime.graphDestroy(built.pop())):
            self.stream.begin_capture()
            try:
                for calls in bound:
                    for kernel, block, arguments in calls:
                        kernel((1,), block, arguments)
                    between()
            finally:
                # Stream.end_capture() would also instantiate the graph, which no other contender does here.
                built.append(runtime.streamEndCapture(self.stream.ptr))

    def capture(self, launches: list[Launch], timed: Stopwatch) -> None:
        self.capture_groups([launches], lambda: None, timed)

    def capture_cublas(self, groups: list[list[Launch]], timed: Stopwatch) -> None:
        self.capture_groups(groups, self.cublas.multiply_sample, timed)

    def allocate_with(self, allocate: Callable[[int], object], sizes: Allocations, timed: Stopwatch) -> None:
        live = [allocate(size) for size in sizes.initial]
        with timed(self.stream.synchronize):
            for slot, size in sizes.replacements:
                live[slot] = allocate(size)

    def allocate(self, sizes: Allocations, timed: Stopwatch) -> None:
        self.allocate_with(cupy.cuda.alloc, sizes, timed)

    def allocate_pinned(self, sizes: Allocations, timed: Stopwatch) -> None:
        self.allocate_with(cupy.cuda.alloc_pinned_memory, sizes, timed)

    def allocate_one_size(self, sizes: list[int], timed: Stopwatch) -> None:
        allocate = cupy.cuda.alloc
        with timed(self.stream.synchronize):
            for size in sizes:
                allocate(size)
