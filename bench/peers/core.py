"""Tenure and cuda.core, which run the same program."""

import asyncio
import importlib
import itertools
from functools import cached_property
from typing import Any

import numpy

from bench import peers, work
from bench.cublas import Cublas
from bench.timing import Stopwatch
from bench.work import Allocations, Launch


class Core:
    def __init__(self, module: str) -> None:
        self.api = api = importlib.import_module(module)
        self.graph_api = importlib.import_module(module + ".graph")
        self.is_tenure = module == "tenure"
        self.device = api.Device()
        self.device.set_current()
        self.streams = [self.device.create_stream() for _ in range(work.RECORD_STREAMS)]
        self.stream = self.streams[0]
        code = self.compile(peers.SOURCE)
        self.kernels = [code.get_kernel(f"axpy_{index}") for index in range(work.KERNELS)]
        self.configs = {block: api.LaunchConfig(grid=1, block=block) for block in work.BLOCKS}
        self.buffers = [
            self.device.allocate(4 * work.ELEMENTS, stream=self.stream) for _ in range(work.BUFFERS)
        ]
        self.stream.sync()

    def compile(self, source: str) -> Any:
        # The simulator runs a cubin only if Tenure compiled it.
        code_type = "ptx" if peers.ON_SIMULATOR and not self.is_tenure else "cubin"
        options = self.api.ProgramOptions(arch=f"sm_{self.device.arch}")
        return self.api.Program(source, "c++", options).compile(code_type)

    @cached_property
    def graphs(self) -> list[Any]:
        """The graphs are captured, as those of the other Python contenders are."""
        graphs = []
        for launches in work.graph_contents():
            builder = self.stream.create_graph_builder().begin_building()
            for call in self.bind(launches):
                self.api.launch(builder, *call)
            graphs.append(builder.end_building().complete())
        return graphs

    @cached_property
    def torch_stream(self) -> Any:
        return self.device.create_stream(peers.get("torch").stream)

    @cached_property
    def cupy_stream(self) -> Any:
        return self.device.create_stream(peers.get("CuPy").stream)

    @cached_property
    def buffers_by_address(self) -> dict[int, Any]:
        """These are apart from the others, because reading a buffer's address changes its costs."""
        buffers = [self.device.allocate(4 * work.ELEMENTS, stream=self.stream) for _ in range(work.BUFFERS)]
        return {int(buffer.handle): buffer for buffer in buffers}

    @cached_property
    def stream_with_cublas(self) -> tuple[Any, Cublas]:
        """This stream is apart from the others, because reading a stream's handle changes its costs."""
        stream = self.device.create_stream()
        return stream, Cublas(int(stream.handle))

    @cached_property
    def pinned_pool(self) -> Any:
        return self.api.PinnedMemoryResource()

    def bind(self, launches: list[Launch], arrays: list[Any] | None = None) -> list[tuple[Any, ...]]:
        arrays = arrays or self.buffers
        # cuda.core would pass a Python float as a double.
        real = float if self.is_tenure else numpy.float32
        return [
            (self.configs[block], self.kernels[kernel], arrays[out], arrays[x], arrays[y], real(a), n)
            for kernel, block, out, x, y, a, n in launches
        ]

    def launch_over(self, arrays: list[Any], stream: Any, launches: list[Launch], timed: Stopwatch) -> None:
        launch, calls = self.api.launch, self.bind(launches, arrays)
        with timed(stream.sync):
            for config, kernel, out, x, y, a, n in calls:
                launch(stream, config, kernel, out, x, y, a, n)

    def launch(self, launches: list[Launch], timed: Stopwatch) -> None:
        self.launch_over(self.buffers, self.stream, launches, timed)

    def launch_addresses(self, launches: list[Launch], timed: Stopwatch) -> None:
        self.launch_over(list(self.buffers_by_address), self.stream, launches, timed)

    def launch_cupy(self, launches: list[Launch], timed: Stopwatch) -> None:
        self.launch_over(peers.get("CuPy").arrays, self.cupy_stream, launches, timed)

    def launch_cupy_our_stream(self, launches: list[Launch], timed: Stopwatch) -> None:
        self.launch_over(peers.get("CuPy").arrays, self.stream, launches, timed)

    def launch_torch_our_stream(self, launches: list[Launch], timed: Stopwatch) -> None:
        self.launch_over(peers.get("torch").tensors, self.stream, launches, timed)

    def launch_new_config(self, launches: list[Launch], timed: Stopwatch) -> None:
        launch, stream, config = self.api.launch, self.stream, self.api.LaunchConfig
        calls = [(one.block, *call[1:]) for one, call in zip(launches, self.bind(launches), strict=True)]
        with timed(stream.sync):
            for block, kernel, out, x, y, a, n in calls:
                launch(stream, config(grid=1, block=block), kernel, out, x, y, a, n)

    def launch_torch(self, launches: list[Launch], timed: Stopwatch) -> None:
        launch, stream = self.api.launch, self.torch_stream
        calls = self.bind(launches, peers.get("torch").tensors)
        with timed(stream.sync):
            if self.is_tenure:
                for config, kernel, out, x, y, a, n in calls:
                    launch(stream, config, kernel, out, x, y, a, n)
            else:
                for config, kernel, out, x, y, a, n in calls:
                    launch(stream, config, kernel, out.data_ptr(), x.data_ptr(), y.data_ptr(), a, n)

    def launch_sync(self, launches: list[Launch], timed: Stopwatch) -> None:
        launch, stream, calls = self.api.launch, self.stream, self.bind(launches)
        with timed():
            for config, kernel, out, x, y, a, n in calls:
                launch(stream, config, kernel, out, x, y, a, n)
                stream.sync()

    def completion(self, stream: Any) -> Any:
        return stream

    async def round_trips(self, launches: list[Launch], timed: Stopwatch) -> None:
        launch, stream, calls = self.api.launch, self.stream, self.bind(launches)
        with timed():
            for config, kernel, out, x, y, a, n in calls:
                launch(stream, config, kernel, out, x, y, a, n)
                await self.completion(stream)

    def launch_await(self, launches: list[Launch], timed: Stopwatch) -> None:
        asyncio.run(self.round_trips(launches, timed))

    def launch_await_pending(self, launches: list[Launch], timed: Stopwatch) -> None:
        """Five other waits are pending for each launch, the same for each contender, behind a gate.

        They are spread over three streams, since a record blocks the host once its stream's queue is full.
        """

        async def run() -> None:
            with importlib.import_module("tenure.testing").Gate() as gate:
                others = self.streams[1:]
                for stream in others:
                    gate.shut(stream)
                events = [stream.record() for _, stream in zip(5 * launches, itertools.cycle(others))]
                waits = asyncio.gather(*events)
                for _ in range(5):  # The waits start, poll, and fall asleep.
                    await asyncio.sleep(0.001)
                await self.round_trips(launches, timed)
                gate.open()
                await waits

        asyncio.run(run())

    def record(self, records: list[tuple[int, int]], timed: Stopwatch) -> None:
        live = [self.stream.record() for _ in range(work.LIVE)]
        calls = [(slot, self.streams[stream]) for slot, stream in records]
        with timed(lambda: [stream.sync() for stream in self.streams]):
            for slot, stream in calls:
                live[slot] = stream.record()

    def graph_launch(self, order: list[int], timed: Stopwatch) -> None:
        stream, graphs = self.stream, [self.graphs[index] for index in order]
        with timed(stream.sync):
            for graph in graphs:
                graph.launch(stream)

    def define(self, launches: list[Launch], timed: Stopwatch) -> None:
        calls, built = self.bind(launches), []
        with timed(built.clear):
            node = self.graph_api.GraphDefinition()
            built.append(node)
            for config, kernel, out, x, y, a, n in calls:
                node = node.launch(config, kernel, out, x, y, a, n)
            del node

    def capture(self, launches: list[Launch], timed: Stopwatch) -> None:
        launch, calls, built = self.api.launch, self.bind(launches), []
        with timed(built.clear):
            builder = self.stream.create_graph_builder().begin_building()
            for config, kernel, out, x, y, a, n in calls:
                launch(builder, config, kernel, out, x, y, a, n)
            built.append(builder.end_building())
            del builder

    def capture_cublas(self, groups: list[list[Launch]], timed: Stopwatch) -> None:
        launch, (stream, cublas) = self.api.launch, self.stream_with_cublas
        bound, built = [self.bind(group) for group in groups], []
        with timed(built.clear):
            builder = stream.create_graph_builder().begin_building()
            for calls in bound:
                for config, kernel, out, x, y, a, n in calls:
                    launch(builder, config, kernel, out, x, y, a, n)
                cublas.multiply_sample()
            built.append(builder.end_building())
            del builder

    def allocate_from(self, resource: Any, sizes: Allocations, timed: Stopwatch) -> None:
        allocate, stream = resource.allocate, self.stream
        live = [allocate(size, stream=stream) for size in sizes.initial]
        with timed(stream.sync):
            for slot, size in sizes.replacements:
                live[slot] = allocate(size, stream=stream)
        live.clear()
        stream.sync()

    def allocate(self, sizes: Allocations, timed: Stopwatch) -> None:
        self.allocate_from(self.device.memory_resource, sizes, timed)

    def allocate_pinned_pool(self, sizes: Allocations, timed: Stopwatch) -> None:
        self.allocate_from(self.pinned_pool, sizes, timed)

    def allocate_pinned(self, sizes: Allocations, timed: Stopwatch) -> None:
        """The host can use this memory at once, like CuPy's and torch's, and unlike a pool's."""
        allocate = self.api.LegacyPinnedMemoryResource().allocate
        live = [allocate(size) for size in sizes.initial]
        with timed():
            for slot, size in sizes.replacements:
                live[slot] = allocate(size)

    def allocate_one_size(self, sizes: list[int], timed: Stopwatch) -> None:
        allocate, stream = self.device.memory_resource.allocate, self.stream
        with timed(stream.sync):
            for size in sizes:
                allocate(size, stream=stream)


class CallbackCore(Core):
    """Waits in asyncio for a future that a host callback resolves."""

    def completion(self, stream: Any) -> Any:
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        stream.callback(lambda: loop.call_soon_threadsafe(future.set_result, None))
        return future
