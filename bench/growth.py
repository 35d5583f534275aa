"""Whether the cost of a buffer stays flat as more are parked, and behind more streams."""

import ctypes
import statistics

REPEATS = 3


def measure(library: ctypes.CDLL, most: int) -> list[dict[str, float]]:
    """`bytes` is the heap that Tenure uses for each parked buffer, beyond what the driver does."""
    few, many = most // 100, most // 10
    shapes = [(few, 1), (many, 1), (most, 1), (many, 16), (few, 256), (many, 256)]
    results = []
    for buffers, streams in shapes:
        repeats = 1 if buffers == most else REPEATS
        runs = [(library.c_growth(buffers), library.cpp_growth(buffers, streams)) for _ in range(repeats)]
        results.append(
            {
                "buffers": buffers,
                "streams": streams,
                "seconds": statistics.median(ours.seconds for _, ours in runs),
                "driver_seconds": statistics.median(driver.seconds for driver, _ in runs),
                "bytes": statistics.median(ours.bytes - driver.bytes for driver, ours in runs),
            }
        )
    return results
