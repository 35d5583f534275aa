"""cuda.bindings: the driver's own calls, from Python. The timed calls' error codes go unchecked."""

import ctypes
from functools import cached_property
from typing import Any

from cuda.bindings import driver

from bench import peers, work
from bench.timing import Stopwatch
from bench.work import Allocations, Launch

PARAMETER_TYPES = (*[ctypes.c_void_p] * 3, ctypes.c_float, ctypes.c_int)


def checked(result: tuple[Any, ...]) -> Any:
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"the driver returned {result[0]!r}")
    return result[-1]


class Bindings:
    def __init__(self) -> None:
        # cuda.core lends its kernels and buffers, but no timed call goes through it.
        owner = peers.get("cuda.core")
        self.functions = [checked(driver.cuKernelGetFunction(int(kernel.handle))) for kernel in owner.kernels]
        self.addresses = [int(buffer.handle) for buffer in owner.buffers]
        flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
        self.streams = [checked(driver.cuStreamCreate(flags)) for _ in range(work.RECORD_STREAMS)]
        self.stream = self.streams[0]

    @cached_property
    def graphs(self) -> list[Any]:
        graphs, relaxed = [], driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        for launches in work.graph_contents():
            checked(driver.cuStreamBeginCapture(self.stream, relaxed))
            for function, block, arguments in self.bind(launches):
                checked(driver.cuLaunchKernel(function, 1, 1, 1, block, 1, 1, 0, self.stream, arguments, 0))
            graphs.append(
                checked(driver.cuGraphInstantiate(checked(driver.cuStreamEndCapture(self.stream)), 0))
            )
        return graphs

    def bind(self, launches: list[Launch]) -> list[tuple[Any, ...]]:
        at = self.addresses
        return [
            (self.functions[kernel], block, ((at[out], at[x], at[y], a, n), PARAMETER_TYPES))
            for kernel, block, out, x, y, a, n in launches
        ]

    def sync(self) -> None:
        checked(driver.cuStreamSynchronize(self.stream))

    def launch(self, launches: list[Launch], timed: Stopwatch) -> None:
        launch, stream, calls = driver.cuLaunchKernel, self.stream, self.bind(launches)
        with timed(self.sync):
            for function, block, arguments in calls:
                launch(function, 1, 1, 1, block, 1, 1, 0, stream, arguments, 0)

    launch_new_config = launch

    def launch_sync(self, launches: list[Launch], timed: Stopwatch) -> None:
        launch, stream, calls = driver.cuLaunchKernel, self.stream, self.bind(launches)
        synchronize = driver.cuStreamSynchronize
        with timed(self.sync):
            for function, block, arguments in calls:
                launch(function, 1, 1, 1, block, 1, 1, 0, stream, arguments, 0)
                synchronize(stream)

    def record(self, records: list[tuple[int, int]], timed: Stopwatch) -> None:
        """Records the slot's event again, as the C loop does."""
        flags = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
        record, live = driver.cuEventRecord, [checked(driver.cuEventCreate(flags)) for _ in range(work.LIVE)]
        calls = [(live[slot], self.streams[stream]) for slot, stream in records]
        with timed(lambda: [checked(driver.cuStreamSynchronize(stream)) for stream in self.streams]):
            for event, stream in calls:
                record(event, stream)
        for event in live:
            checked(driver.cuEventDestroy(event))

    def graph_launch(self, order: list[int], timed: Stopwatch) -> None:
        launch, stream, graphs = driver.cuGraphLaunch, self.stream, [self.graphs[index] for index in order]
        with timed(self.sync):
            for graph in graphs:
                launch(graph, stream)

    def allocate(self, sizes: Allocations, timed: Stopwatch) -> None:
        allocate, free, stream = driver.cuMemAllocAsync, driver.cuMemFreeAsync, self.stream
        live = [checked(allocate(size, stream)) for size in sizes.initial]
        with timed(self.sync):
            for slot, size in sizes.replacements:
                address = allocate(size, stream)[1]
                free(live[slot], stream)
                live[slot] = address
        for address in live:
            checked(free(address, stream))
        self.sync()

    def allocate_one_size(self, sizes: list[int], timed: Stopwatch) -> None:
        allocate, free, stream = driver.cuMemAllocAsync, driver.cuMemFreeAsync, self.stream
        with timed(self.sync):
            for size in sizes:
                free(allocate(size, stream)[1], stream)
