"""The demo's pipeline: pinned chunks go to the device on several streams, to have their bytes counted."""

import struct
from collections import deque
from collections.abc import Iterable
from itertools import cycle
from pathlib import Path

import tenure

BINS = 256
STREAMS = 4
_CHUNKS_IN_FLIGHT = 2 * STREAMS
# Each block gets enough work to outweigh the cost of adding its bins to the totals.
BYTES_PER_BLOCK = 1 << 16


class Histogram:
    """The compiled kernel and its streams, on the current device.

    What outlasts a chunk is closed, not dropped: compute-sanitizer keeps Python's frames alive.
    """

    def __init__(self, device: tenure.Device) -> None:
        source = Path(__file__).with_suffix(".cu").read_text()
        # This compiles to a cubin, because a driver cannot load PTX from an NVRTC newer than itself.
        options = tenure.ProgramOptions(arch=f"sm_{device.arch}")
        with tenure.Program(source, "c++", options) as program, program.compile("cubin") as code:
            self._kernel = code.get_kernel("histogram")
        self._device = device
        self._streams = [device.create_stream() for _ in range(STREAMS)]

    def close(self) -> None:
        self._kernel.close()
        for stream in self._streams:
            stream.close()

    def count(self, chunks: Iterable[tenure.Buffer]) -> list[int]:
        """How often each byte occurs in `chunks`, which are pinned and not empty. Few are held at once."""
        first, *others = self._streams
        totals = self._device.allocate(8 * BINS, stream=first)
        totals.fill(0, stream=first)
        for stream in others:
            stream.wait(first)

        in_flight: deque[tenure.Event] = deque()
        streams = cycle(self._streams)
        for chunk in chunks:
            stream = next(streams)
            staged = self._device.allocate(chunk.size, stream=stream)
            staged.copy_from(chunk, stream=stream)
            config = tenure.LaunchConfig(grid=-(-chunk.size // BYTES_PER_BLOCK), block=BINS)
            tenure.launch(stream, config, self._kernel, staged, chunk.size, totals)
            del chunk, staged  # The queued work keeps both for as long as it needs them.

            # This wait only bounds the memory in use, in case the source is faster than the device.
            in_flight.append(stream.record())
            if len(in_flight) == _CHUNKS_IN_FLIGHT:
                in_flight.popleft().sync()

        for stream in others:
            first.wait(stream)
        in_flight.clear()
        with totals, tenure.LegacyPinnedMemoryResource().allocate(totals.size) as result:
            totals.copy_to(result, stream=first)
            first.sync()
            return list(struct.unpack(f"{BINS}Q", result))
