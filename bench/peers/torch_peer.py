"""PyTorch. It launches only its own kernels, so 16 of its elementwise operations stand in for ours."""

from functools import cached_property
from typing import Any

import torch

from bench import work
from bench.timing import Stopwatch
from bench.work import Allocations, Launch

OPERATIONS = (
    *(torch.add, torch.sub, torch.mul, torch.div, torch.maximum, torch.minimum, torch.fmax, torch.fmin),
    *(torch.atan2, torch.hypot, torch.copysign, torch.fmod, torch.remainder, torch.pow),
    *(torch.logaddexp, torch.logaddexp2),
)


class Torch:
    def __init__(self) -> None:
        self.streams = [torch.cuda.Stream() for _ in range(work.RECORD_STREAMS)]
        self.stream = self.streams[0]
        torch.cuda.set_stream(self.stream)
        self.tensors = [torch.ones(work.ELEMENTS, device="cuda") for _ in range(work.BUFFERS)]
        # An operation's first call loads its code, which must not happen during a capture.
        for operation in OPERATIONS:
            operation(self.tensors[1], self.tensors[2], out=self.tensors[0])
        self.stream.synchronize()

    @cached_property
    def graphs(self) -> list[Any]:
        graphs = [torch.cuda.CUDAGraph() for _ in range(work.GRAPHS)]
        for graph, launches in zip(graphs, work.graph_contents(), strict=True):
            with torch.cuda.graph(graph, capture_error_mode="relaxed"):
                for operation, out, x, y in self.bind(launches):
                    operation(x, y, out=out)
        return graphs

    def bind(self, launches: list[Launch]) -> list[tuple[Any, ...]]:
        at = self.tensors
        return [(OPERATIONS[one.kernel], at[one.out], at[one.x], at[one.y]) for one in launches]

    def launch_torch(self, launches: list[Launch], timed: Stopwatch) -> None:
        calls = self.bind(launches)
        with timed(self.stream.synchronize):
            for operation, out, x, y in calls:
                operation(x, y, out=out)

    def launch_sync(self, launches: list[Launch], timed: Stopwatch) -> None:
        stream, calls = self.stream, self.bind(launches)
        with timed():
            for operation, out, x, y in calls:
                operation(x, y, out=out)
                stream.synchronize()

    def record(self, records: list[tuple[int, int]], timed: Stopwatch) -> None:
        live = [self.stream.record_event() for _ in range(work.LIVE)]
        calls = [(slot, self.streams[stream]) for slot, stream in records]
        with timed(lambda: [stream.synchronize() for stream in self.streams]):
            for slot, stream in calls:
                live[slot] = stream.record_event()

    def graph_launch(self, order: list[int], timed: Stopwatch) -> None:
        graphs = [self.graphs[index] for index in order]
        with timed(self.stream.synchronize):
            for graph in graphs:
                graph.replay()

    def allocate(self, sizes: Allocations, timed: Stopwatch) -> None:
        empty, device, dtype = torch.empty, torch.device("cuda"), torch.uint8
        live = [empty(size, dtype=dtype, device=device) for size in sizes.initial]
        with timed(self.stream.synchronize):
            for slot, size in sizes.replacements:
                live[slot] = empty(size, dtype=dtype, device=device)

    def allocate_pinned(self, sizes: Allocations, timed: Stopwatch) -> None:
        empty, dtype = torch.empty, torch.uint8
        live = [empty(size, dtype=dtype, pin_memory=True) for size in sizes.initial]
        with timed():
            for slot, size in sizes.replacements:
                live[slot] = empty(size, dtype=dtype, pin_memory=True)

    def allocate_one_size(self, sizes: list[int], timed: Stopwatch) -> None:
        empty, device, dtype = torch.empty, torch.device("cuda"), torch.uint8
        with timed(self.stream.synchronize):
            for size in sizes:
                empty(size, dtype=dtype, device=device)
