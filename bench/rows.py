"""The rows of the benchmark: the work of each, and who does it."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib import util

from bench import batching, peers, pipeline, transformer, work
from bench.timing import Contender, Row, Stopwatch

CORES = ("Tenure", "cuda.core")
LAUNCHERS = (*CORES, "C", "cuda.bindings", "CuPy")


def importing(module: str) -> Contender:
    if util.find_spec(module) is None:
        raise ModuleNotFoundError(f"No module named {module!r}")
    script = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"

    def run(_: None, timed: Stopwatch) -> None:
        seconds = float(subprocess.check_output([sys.executable, "-c", script]))
        timed.add(seconds, seconds)

    return run


def all_rows(small: bool) -> list[Row]:
    """With `small`, each round has little enough work for the simulator."""

    def calls(
        name: str,
        title: str,
        draw: Callable[..., object],
        count: int,
        contenders: tuple[str, ...],
        baseline: str,
        *,
        method: str = "",
        unit: int = 1,
        most_rounds: int = sys.maxsize,
    ) -> Row:
        """A row in which each peer makes `count` calls in the row's method. A figure is for `unit`."""
        count = count // 25 if small else count
        makers = {peer: partial(peers.method, peer, method or name.replace("-", "_")) for peer in contenders}
        return Row(name, title, makers, baseline, partial(draw, count=count), count / unit, most_rounds)

    # A round has so few launches that the driver's queue never fills, which would time the device instead.
    launches = 400
    device_sizes = partial(work.allocations, largest=4 * work.MEBIBYTE)
    pinned_sizes = partial(work.allocations, largest=work.MEBIBYTE)
    modules = {"Tenure": "tenure", "cuda.core": "cuda.core", "CuPy": "cupy"}
    # fmt: off
    return [
        calls("launch", "launch, over 16 kernels and 64 buffers",
              work.launches, launches, LAUNCHERS, "C"),
        calls("launch-new-config", "launch with a new LaunchConfig",
              work.launches, launches, LAUNCHERS, "C"),
        calls("launch-cpp", "launch from C++",
              work.launches, launches, ("Tenure C++", "C"), "C", method="launch"),
        calls("launch-threads", "launch from 8 C++ threads",
              work.launches, work.THREADS * launches, ("Tenure C++", "C"), "C"),
        calls("launch-torch", "launch, over 64 torch tensors",
              work.launches, launches, (*CORES, "C", "torch", "Triton"), "C"),
        calls("launch-torch-our-stream", "launch, over 64 torch tensors, on a stream of ours",
              work.launches, launches, ("Tenure", "C"), "C"),
        calls("launch-cupy", "launch, over 64 CuPy arrays",
              work.launches, launches, ("Tenure", "CuPy"), "CuPy"),
        calls("launch-cupy-our-stream", "launch, over 64 CuPy arrays, on a stream of ours",
              work.launches, launches, ("Tenure", "CuPy"), "CuPy"),
        calls("launch-addresses", "launch, over 64 buffers given as integers",
              work.launches, launches, (*CORES, "C"), "C"),
        calls("launch-sync", "launch, then sync()",
              work.launches, 200, (*LAUNCHERS, "torch"), "C"),
        calls("await", "launch, then await the stream",
              work.launches, 200, ("Tenure", "Tenure callback"), "Tenure callback",
              method="launch_await", most_rounds=15),
        calls("await-pending", "the same with 1,000 other waits pending",
              work.launches, 200, ("Tenure", "Tenure callback"), "Tenure callback",
              method="launch_await_pending", most_rounds=9),
        calls("record", "stream.record(), over 4 streams, 32 live",
              work.records, 1000, (*LAUNCHERS, "torch"), "cuda.core"),
        calls("graph-launch", "graph launch, over 8 graphs",
              work.graph_order, 200, (*LAUNCHERS, "torch"), "C"),
        calls("define", "define 1,000 different nodes",
              work.launches, 1000, (*CORES, "C"), "cuda.core", unit=1000),
        calls("capture", "capture 1,000 different launches",
              work.launches, 1000, (*CORES, "C", "CuPy"), "cuda.core", unit=1000),
        calls("capture-cublas", "capture them with 50 cuBLAS calls between",
              work.launch_groups, 1000, (*CORES, "C", "CuPy"), "cuda.core", unit=1000),
        calls("allocate", "allocate 256 B to 4 MiB, 32 live",
              device_sizes, 1000, (*LAUNCHERS, "torch"), "CuPy"),
        calls("allocate-pinned", "allocate 256 B to 1 MiB pinned, 32 live",
              pinned_sizes, 200, (*CORES, "CuPy", "torch"), "CuPy", most_rounds=21),
        calls("allocate-pinned-pool", "allocate those from a PinnedMemoryResource",
              pinned_sizes, 500, CORES, "cuda.core"),
        calls("allocate-one-size", "allocate and drop 1 MiB repeatedly",
              work.repeated_size, 1000, (*LAUNCHERS, "torch"), "CuPy"),
        *transformer.rows(small),
        *batching.rows(small),
        pipeline.row(small),
        Row("import", "import", {name: partial(importing, module) for name, module in modules.items()},
            "cuda.core", most_rounds=3),
    ]
    # fmt: on
