"""The loops of native.cpp: in C over the driver, and in C++ over Tenure."""

import ctypes
from collections.abc import Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy

import tenure
from bench import peers, work
from bench.cublas import Cublas
from bench.timing import Stopwatch
from bench.work import Allocations, Launch

LAUNCH = numpy.dtype([(field, "f4" if field == "a" else "i4") for field in Launch._fields])


@cache
def load() -> ctypes.CDLL:
    """The library that the build puts beside the package."""
    path = Path(tenure.__file__).parent.parent / "bench" / "libtenure_bench.so"
    if not path.exists():
        raise ModuleNotFoundError(f"{path} has not been built; `make bench` builds it")
    library = ctypes.CDLL(str(path))
    call("bench_open", peers.SOURCE.encode(), library=library)
    return library


def call(name: str, *arguments: object, library: ctypes.CDLL | None = None) -> None:
    """Calls a function of the library, which returns null or the text of an error."""
    function = getattr(library or load(), name)
    function.restype = ctypes.c_char_p
    if error := function(*arguments):
        raise RuntimeError(f"{name}: {error.decode()}")


def pack(items: Sequence[Any], dtype: Any = "i4") -> tuple[bytes, int]:
    """The two arguments that stand for an array: its contents and its length."""
    return numpy.array(items, dtype).tobytes(), len(items)


def time_loop(name: str, finish: str, items: tuple[bytes, int], timed: Stopwatch) -> None:
    with timed(partial(call, finish)):
        call(name, *items)


class Cpp:
    def launch(self, launches: list[Launch], timed: Stopwatch) -> None:
        time_loop("cpp_launch", "cpp_sync", pack(launches, LAUNCH), timed)

    def launch_threads(self, launches: list[Launch], timed: Stopwatch) -> None:
        time_loop("cpp_launch_threads", "cpp_sync", pack(launches, LAUNCH), timed)


class C:
    def __init__(self) -> None:
        for launches in work.graph_contents():
            call("c_instantiate", *pack(launches, LAUNCH))

    @cached_property
    def cublas(self) -> Cublas:
        stream = ctypes.c_void_p()
        call("c_get_stream", ctypes.byref(stream))
        return Cublas(stream.value)

    def launch(self, launches: list[Launch], timed: Stopwatch) -> None:
        time_loop("c_launch", "c_sync", pack(launches, LAUNCH), timed)

    # C has no configuration object and no tensors, so its plain launch is the baseline for those too.
    launch_new_config = launch_torch = launch_torch_our_stream = launch_addresses = launch

    def launch_threads(self, launches: list[Launch], timed: Stopwatch) -> None:
        time_loop("c_launch_threads", "c_sync", pack(launches, LAUNCH), timed)

    def launch_sync(self, launches: list[Launch], timed: Stopwatch) -> None:
        time_loop("c_launch_sync", "c_sync", pack(launches, LAUNCH), timed)

    def record(self, records: list[tuple[int, int]], timed: Stopwatch) -> None:
        time_loop("c_record", "c_sync", pack(records), timed)

    def graph_launch(self, order: list[int], timed: Stopwatch) -> None:
        time_loop("c_graph_launch", "c_sync", pack(order), timed)

    def define(self, launches: list[Launch], timed: Stopwatch) -> None:
        time_loop("c_define", "c_destroy_graph", pack(launches, LAUNCH), timed)

    def capture(self, launches: list[Launch], timed: Stopwatch) -> None:
        self.capture_groups([launches], lambda: None, timed)

    def capture_cublas(self, groups: list[list[Launch]], timed: Stopwatch) -> None:
        """The cuBLAS calls come from Python, so that they cost what the other contenders' do."""
        self.capture_groups(groups, self.cublas.multiply_sample, timed)

    def capture_groups(self, groups: list[list[Launch]], between: Any, timed: Stopwatch) -> None:
        packed = [pack(group, LAUNCH) for group in groups]
        with timed(partial(call, "c_destroy_graph")):
            call("c_begin_capture")
            try:
                for launches in packed:
                    call("c_launch", *launches)
                    between()
            finally:
                call("c_end_capture")

    def allocate(self, sizes: Allocations, timed: Stopwatch) -> None:
        call("c_allocate", *pack(list(enumerate(sizes.initial))))
        time_loop("c_allocate", "c_sync", pack(sizes.replacements), timed)
        call("c_free_all")
        call("c_sync")

    def allocate_one_size(self, sizes: list[int], timed: Stopwatch) -> None:
        time_loop("c_allocate_and_free", "c_sync", pack(sizes), timed)
