"""Whether the simulator is quick enough for tests, and what its race checks cost: python -m bench.simulator.

Each figure comes from a process of its own. Times are CPU time, and memory is how far the peak rose.
"""

import importlib.util
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import tenure

# Each kernel's `n` at the usual size, and at ten times the work.
SIZES = {"saxpy": (1_000_000, 10_000_000), "product": (96, 208), "histogram": (250_000, 2_500_000)}
# numba's simulator starts a Python thread for each of a kernel's threads, so it gets far fewer.
NUMBA_SIZES = (1_024, 10_240)
BLOCK = 256


def median_seconds(action: Callable[[], object], runs: int, clock: Callable[[], float]) -> float:
    samples = []
    for _ in range(runs):
        start = clock()
        action()
        samples.append(clock() - start)
    return statistics.median(samples)


def measure(action: Callable[[], object]) -> tuple[float, float]:
    """The seconds and the MiB that it takes."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = median_seconds(action, 3, time.process_time)
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def on_simulator(name: str, n: int) -> tuple[float, float]:
    device = tenure.Device()
    stream = device.create_stream()
    source = Path(__file__).with_suffix(".cu").read_text()
    kernel = tenure.Program(source, "c++").compile("cubin").get_kernel(name)
    elements = n * n if name == "product" else n
    config = tenure.LaunchConfig(grid=-(-elements // BLOCK), block=BLOCK)

    def run() -> None:
        buffers = [device.allocate(4 * elements, stream=stream) for _ in range(2)]
        for buffer in buffers:
            buffer.fill(0, stream=stream)
        tenure.launch(stream, config, kernel, *buffers, n)
        stream.sync()

    return measure(run)


def on_numba(n: int) -> tuple[float, float]:
    numpy, cuda = importlib.import_module("numpy"), importlib.import_module("numba.cuda")
    # numba's simulator swaps the module for its own in the kernel's globals.
    globals()["cuda"] = cuda
    out, source = numpy.zeros((2, n), "float32")
    return measure(lambda: cuda.jit(numba_saxpy)[n // BLOCK, BLOCK](out, source))


def numba_saxpy(out: list[float], source: list[float]) -> None:
    i = globals()["cuda"].grid(1)
    out[i] += 2 * source[i]


def in_child(name: str, n: int, **environment: str) -> list[float]:
    command = [sys.executable, "-m", "bench.simulator", name, str(n)]
    figures: list[float] = json.loads(subprocess.check_output(command, env={**os.environ, **environment}))
    return figures


def process(script: str) -> float:
    command = [sys.executable, "-c", script]
    return median_seconds(lambda: subprocess.run(command, check=True), 7, time.perf_counter)


def main() -> None:
    os.environ["TENURE_DRIVER"] = "sim"
    print("| Kernel | `n` | Checks off | Checks on | Ratio | Memory, off | Memory, on |\n" + "|---" * 7 + "|")
    for name, sizes in SIZES.items():
        for n in sizes:
            off, on = (in_child(name, n, TENURE_SIM_CHECK=check) for check in ("", "races"))
            times = f"{off[0] * 1e3:.0f} ms | {on[0] * 1e3:.0f} ms | {on[0] / off[0]:.1f}"
            print(f"| {name} | {n:,} | {times} | {off[1]:.0f} MiB | {on[1]:.0f} MiB |", flush=True)
    for n in NUMBA_SIZES if importlib.util.find_spec("numba") else ():
        seconds, _ = in_child("numba", n, NUMBA_ENABLE_CUDASIM="1")
        print(f"saxpy of {n:,} elements on numba's simulator: {seconds * 1e3:.0f} ms")
    start, empty = process("import tenure; tenure.Device().create_stream().sync()"), process("pass")
    print(f"a process that syncs a stream: {start * 1e3:.0f} ms, {start / empty:.1f} times an empty Python's")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["numba", size]:
            print(json.dumps(on_numba(int(size))))
        case [kernel_name, size]:
            print(json.dumps(on_simulator(kernel_name, int(size))))
        case _:
            main()
