"""Whether the simulator is quick enough for tests: python -m bench.simulator."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import tenure
from bench.peers import SOURCE

ELEMENTS = 1_000_000


def median_seconds(action: Callable[[], object]) -> float:
    samples = []
    for _ in range(7):
        start = time.perf_counter()
        action()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def process(script: str) -> float:
    return median_seconds(lambda: subprocess.run([sys.executable, "-c", script], check=True))


def main() -> None:
    os.environ["TENURE_DRIVER"] = "sim"
    device = tenure.Device()
    stream = device.create_stream()
    kernel = tenure.Program(SOURCE, "c++").compile("cubin").get_kernel("axpy_0")
    x, y = (device.allocate(4 * ELEMENTS, stream=stream) for _ in range(2))
    config = tenure.LaunchConfig(grid=-(-ELEMENTS // 256), block=256)
    saxpy = median_seconds(
        lambda: (tenure.launch(stream, config, kernel, y, x, y, 2.0, ELEMENTS), stream.sync())
    )
    start, empty = process("import tenure; tenure.Device().create_stream().sync()"), process("pass")
    print(f"saxpy of a million elements: {saxpy * 1e3:.0f} ms")
    print(f"a process that syncs a stream: {start * 1e3:.0f} ms, {start / empty:.1f} times an empty Python's")


if __name__ == "__main__":
    main()
