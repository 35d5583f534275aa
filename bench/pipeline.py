"""The demo's pipeline on an input that is in pinned memory already, beside one bare copy of that input."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from itertools import cycle
from pathlib import Path

import numpy

import tenure
from bench import peers
from bench.timing import Contender, Row, Stopwatch
from tenure._cli import histogram

CHUNK = 8 << 20
SOURCE = Path(histogram.__file__).with_suffix(".cu").read_text()
BLOCKS = CHUNK // histogram.BYTES_PER_BLOCK

Count = Callable[[], list[int]]


def with_tenure(data: tenure.Buffer) -> Count:
    pipeline = histogram.Histogram(tenure.Device())
    return lambda: pipeline.count(data[start : start + CHUNK] for start in range(0, data.size, CHUNK))


def with_cuda_core(data: tenure.Buffer) -> Count:
    peer = peers.get("cuda.core")
    core, device, kernel = peer.api, peer.device, peer.compile(SOURCE).get_kernel("histogram")
    config, size = core.LaunchConfig(grid=BLOCKS, block=histogram.BINS), numpy.uint64(CHUNK)
    first, *others = streams = [device.create_stream() for _ in range(histogram.STREAMS)]
    chunks = [core.Buffer.from_handle(data.handle + start, CHUNK) for start in range(0, data.size, CHUNK)]
    result = core.LegacyPinnedMemoryResource().allocate(8 * histogram.BINS)

    def count() -> list[int]:
        totals = device.allocate(result.size, stream=first)
        totals.fill(0, stream=first)
        for stream in others:
            stream.wait(first)
        for chunk, stream in zip(chunks, cycle(streams), strict=False):
            staged = device.allocate(CHUNK, stream=stream)
            staged.copy_from(chunk, stream=stream)
            core.launch(stream, config, kernel, staged, size, totals)
        for stream in others:
            first.wait(stream)
        totals.copy_to(result, stream=first)
        first.sync()
        return list((ctypes.c_uint64 * histogram.BINS).from_address(int(result.handle)))

    return count


def with_cupy(data: tenure.Buffer) -> Count:
    import cupy

    kernel, size = cupy.RawKernel(SOURCE, "histogram"), numpy.uint64(CHUNK)
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(histogram.STREAMS)]

    def count() -> list[int]:
        totals = cupy.zeros(histogram.BINS, "u8")
        cupy.cuda.get_current_stream().synchronize()
        for start, stream in zip(range(0, data.size, CHUNK), cycle(streams), strict=False):
            with stream:
                staged = cupy.empty(CHUNK, "u1")
                staged.data.copy_from_host_async(data.handle + start, CHUNK, stream)
                kernel((BLOCKS,), (histogram.BINS,), (staged, size, totals))
        for stream in streams:
            stream.synchronize()
        return list(totals.get().tolist())

    return count


def row(small: bool) -> Row:
    size = CHUNK if small else 1 << 30

    @cache
    def pinned_input() -> tuple[tenure.Buffer, list[int]]:
        """The input, and how often each byte occurs in it."""
        data = tenure.LegacyPinnedMemoryResource().allocate(size)
        chunk = numpy.random.default_rng(0).integers(0, histogram.BINS, CHUNK, numpy.uint8)
        numpy.from_dlpack(data.view("uint8", (size // CHUNK, CHUNK)))[:] = chunk
        return data, (numpy.bincount(chunk, minlength=histogram.BINS) * (size // CHUNK)).tolist()

    def checked(make: Callable[[tenure.Buffer], Count]) -> Contender:
        data, expected = pinned_input()
        count = make(data)

        def run(_: None, timed: Stopwatch) -> None:
            with timed():
                counts = count()
            if counts != expected:
                raise RuntimeError("the pipeline's counts differ from the host's")

        return run

    def bare_copy() -> Contender:
        device, (data, _) = tenure.Device(), pinned_input()
        stream = device.create_stream()
        whole = device.allocate(size, stream=stream)

        def run(_: None, timed: Stopwatch) -> None:
            with timed(stream.sync):
                whole.copy_from(data, stream=stream)

        return run

    makers = {"Tenure": with_tenure, "cuda.core": with_cuda_core, "CuPy": with_cupy}
    contenders = {name: partial(checked, make) for name, make in makers.items()} | {"bare copy": bare_copy}
    title = f"the demo's pipeline, {size >> 20:,} MiB"
    return Row("pipeline", title, contenders, "bare copy", most_rounds=11, shown="completion")
