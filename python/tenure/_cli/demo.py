"""``tenure demo``: a file's byte histogram, computed on the device and checked on the host."""

import argparse
import io
import os
import random
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from operator import add

import tenure
from tenure import _core, _simulator
from tenure._cli.histogram import BINS, Histogram
from tenure._cli.info import describe, print_row

_MIB = 1 << 20
_PROGRESS_SECONDS = 1.0


def _size_text(size: float) -> str:
    for unit, name in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if size >= unit:
            return f"{size / unit:.1f} {name}"
    return f"{size:.0f} B"


class _MadeUpData(io.RawIOBase):
    """Unevenly distributed bytes. Their period is a prime, so no two chunks are alike."""

    def __init__(self, size: int) -> None:
        squares = bytes(value * value // BINS for value in range(BINS))
        self._period = memoryview(random.Random(0).randbytes(1_000_003).translate(squares))
        self._position, self._size = 0, size

    def readable(self) -> bool:
        return True

    def readinto(self, target: memoryview) -> int:  # type: ignore[override]
        piece = self._period[self._position % len(self._period) :]
        size = min(len(piece), len(target), self._size - self._position)
        target[:size] = piece[:size]
        self._position += size
        return size


class _Progress:
    """Says nothing on a short run. On a terminal it keeps to one line."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._due = time.monotonic() + _PROGRESS_SECONDS
        self._start = "\r\x1b[K" if sys.stderr.isatty() else ""

    def show(self, done: int) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _PROGRESS_SECONDS
        share = f" of {_size_text(self._total)} ({done / self._total:.0%})" if done <= self._total else ""
        end = "" if self._start else "\n"
        print(f"{self._start}Read {_size_text(done)}{share}", end=end, file=sys.stderr, flush=True)

    def clear(self) -> None:
        print(self._start, end="", file=sys.stderr, flush=True)


class _Reader:
    """Reads a file into pinned chunks. It counts their bytes on the way, as a pipe can be read only once."""

    def __init__(self, file: io.BufferedIOBase, expected_size: int, chunk_size: int) -> None:
        self._file, self._expected_size, self._chunk_size = file, expected_size, chunk_size
        self.counts = [0] * BINS
        self.size = 0
        self.seconds = 0.0

    def __iter__(self) -> Iterator[tenure.Buffer]:
        pinned, progress = tenure.LegacyPinnedMemoryResource(), _Progress(self._expected_size)
        try:
            # The chunk is not kept in a variable, so that it is released as soon as the pipeline drops it.
            yield from iter(lambda: self._read(pinned, progress), None)
        finally:
            progress.clear()

    def _read(self, pinned: tenure.LegacyPinnedMemoryResource, progress: _Progress) -> tenure.Buffer | None:
        start = time.perf_counter()
        chunk = pinned.allocate(self._chunk_size)
        size = self._file.readinto(chunk)
        self.counts = list(map(add, self.counts, _core.count_bytes(chunk[:size])))
        self.size += size
        self.seconds += time.perf_counter() - start
        if size == 0:
            return None
        progress.show(self.size)
        return chunk[:size]


def _load_driver() -> bool:
    """Returns whether it is the simulator."""
    try:
        path, _ = _core.driver_info()
    except tenure.CUDAError as error:
        if os.environ.get("TENURE_DRIVER"):
            raise
        reason = str(error).partition(":")[0]
        print(f"Running on the simulator ({reason}; 'tenure info' tells more).", flush=True)
        os.environ["TENURE_DRIVER"] = "sim"
        _simulator.keep_devices_visible(os.environ)
        path, _ = _core.driver_info()
    return os.path.basename(path) == "libtenure_sim.so"


def _count(file: io.BufferedIOBase, expected_size: int, chunk_size: int) -> bool:
    device = tenure.Device(0)
    device.set_current()
    print_row("Device", describe(device))
    reader = _Reader(file, expected_size, chunk_size)
    with closing(Histogram(device)) as histogram:
        start = time.perf_counter()
        counts = histogram.count(reader)
        seconds = time.perf_counter() - start

    print_row("Input", f"{reader.size:,} bytes")
    print_row(
        "Throughput",
        f"{_size_text(reader.size / seconds)}/s "
        f"({seconds:.2f} s, of which the host spent {reader.seconds:.2f} s reading and counting)",
    )
    commonest = sorted((byte for byte in range(BINS) if counts[byte]), key=lambda byte: -counts[byte])[:3]
    print_row("Commonest", ", ".join(f"{byte:#04x} ({counts[byte]:,})" for byte in commonest) or "none")
    wrong = [byte for byte in range(BINS) if counts[byte] != reader.counts[byte]]
    if not wrong:
        print_row("Check", f"all {BINS} counts match the host's")
    for byte in wrong:
        print_row(
            "MISMATCH", f"{byte:#04x}: {counts[byte]:,} on the device, {reader.counts[byte]:,} on the host"
        )
    return not wrong


def main(arguments: argparse.Namespace) -> int:
    simulated = _load_driver()
    file: io.BufferedIOBase
    if arguments.file is None:
        size = 8 * _MIB if simulated else 1024 * _MIB
        file = io.BufferedReader(_MadeUpData(size))
    else:
        file = open(0 if arguments.file == "-" else arguments.file, "rb")  # noqa: SIM115
        size = os.fstat(file.fileno()).st_size
    with file:
        matches = _count(file, size, chunk_size=_MIB // 2 if simulated else 8 * _MIB)

    tenure.drain()
    alive = list(tenure.report())
    print_row("Still alive", ", ".join(map(repr, alive)) or "nothing")
    return 0 if matches and not alive else 1
