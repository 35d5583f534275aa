"""Whether the cost of a buffer stays flat as more are parked, and behind more streams."""

import ctypes

from bench.peers import native


class Cost(ctypes.Structure):
    _fields_ = (("seconds", ctypes.c_double), ("bytes", ctypes.c_double))


def measure_shape(buffers: int, streams: int) -> dict[str, float]:
    """`bytes` is the heap that Tenure uses for each parked buffer, beyond what the driver does."""
    driver, ours = Cost(), Cost()
    native.call("growth", buffers, streams, ctypes.byref(driver), ctypes.byref(ours))
    return {
        "buffers": buffers,
        "streams": streams,
        "seconds": ours.seconds,
        "driver_seconds": driver.seconds,
        "bytes": ours.bytes - driver.bytes,
    }


def measure(most: int) -> list[dict[str, float]]:
    few, many = most // 100, most // 10
    measure_shape(few, 256)  # This run warms up, and is not kept.
    shapes = [(few, 1), (many, 1), (most, 1), (many, 16), (few, 256), (many, 256)]
    return [measure_shape(*shape) for shape in shapes]
