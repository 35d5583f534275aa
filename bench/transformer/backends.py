"""What the transformer needs of a library. Each backend queues all its work on one stream."""

import ctypes
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy

from bench import peers

SOURCE = Path(__file__).with_name("kernels.cu").read_text()


class CoreBackend:
    """Tenure or cuda.core."""

    def __init__(self, peer: str, batch: bool = False) -> None:
        core = peers.get(peer)
        self.api, self.code = core.api, core.compile(SOURCE)
        self.resource = core.device.memory_resource
        self.stream = self.allocation_stream = core.device.create_stream(
            options={"batch": True} if batch else None
        )
        self.side_stream = core.device.create_stream()
        self.pinned = core.api.LegacyPinnedMemoryResource()

    def stream_handle(self) -> int:
        return int(self.stream.handle)

    def launcher(self, name: str, grid: tuple[int, ...], block: int) -> Callable[..., None]:
        config = self.api.LaunchConfig(grid=grid, block=block)
        return partial(self.api.launch, self.stream, config, self.code.get_kernel(name))

    def empty(self, floats: int) -> Any:
        return self.resource.allocate(4 * floats, stream=self.allocation_stream)

    def address(self, buffer: Any) -> int:
        return int(buffer.handle)

    def clear(self, buffer: Any) -> None:
        buffer.fill(0, stream=self.stream)

    def upload(self, array: Any) -> Any:
        staging, buffer = self.pinned.allocate(array.nbytes), self.empty(array.size)
        ctypes.memmove(int(staging.handle), array.ctypes.data, array.nbytes)
        buffer.copy_from(staging, stream=self.stream)
        self.stream.sync()
        return buffer

    def reader(self, buffer: Any, dtype: str) -> Callable[[], Any]:
        """A function that waits for the stream and gives the buffer's contents, always in the same array."""
        staging = self.pinned.allocate(buffer.size)
        array = numpy.from_dlpack(staging).view(dtype)

        def read() -> Any:
            buffer.copy_to(staging, stream=self.stream)
            self.stream.sync()
            return array

        return read

    def capture(self, queue_work: Callable[[], None]) -> Callable[[], None]:
        """A function that launches the work as a graph. The caller keeps the work's temporaries."""
        # Memory from another stream is ordinary memory, so the graph has no allocation nodes to slow it.
        self.allocation_stream = self.side_stream
        builder = self.stream.create_graph_builder().begin_building()
        queue_work()
        graph = builder.end_building().complete()
        self.side_stream.sync()
        self.allocation_stream = self.stream
        return lambda: graph.launch(self.stream)


class CuPyBackend:
    def __init__(self) -> None:
        import cupy

        self.cupy, self.peer = cupy, peers.get("CuPy")
        self.stream, self.code = self.peer.stream, cupy.RawModule(code=SOURCE)
        self.float32 = numpy.dtype("f4")

    def stream_handle(self) -> int:
        return self.stream.ptr

    def launcher(self, name: str, grid: tuple[int, ...], block: int) -> Callable[..., None]:
        kernel, threads = self.code.get_function(name), (block,)
        return lambda *arguments: kernel(grid, threads, arguments)

    def empty(self, floats: int) -> Any:
        return self.cupy.empty(floats, self.float32)

    def address(self, array: Any) -> int:
        return array.data.ptr

    def clear(self, array: Any) -> None:
        array.data.memset_async(0, array.nbytes, self.stream)

    def upload(self, array: Any) -> Any:
        return self.cupy.asarray(array, blocking=True)

    def reader(self, source: Any, dtype: str) -> Callable[[], Any]:
        staging = self.cupy.cuda.alloc_pinned_memory(source.nbytes)
        array = numpy.frombuffer(staging, dtype, source.size)

        def read() -> Any:
            source.data.copy_to_host_async(staging.ptr, source.nbytes, self.stream)
            self.stream.synchronize()
            return array

        return read

    def capture(self, queue_work: Callable[[], None]) -> Callable[[], None]:
        graph = self.peer.instantiate(queue_work)
        return lambda: graph.launch(self.stream)
