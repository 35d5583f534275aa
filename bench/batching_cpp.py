"""The contenders that run batching.cpp."""

import ctypes
from dataclasses import astuple
from functools import cache, partial
from itertools import chain
from pathlib import Path

import numpy

from bench.cublas import Cublas
from bench.peers.native import LAUNCH, call, pack, time_loop
from bench.timing import Contender, Stopwatch
from bench.transformer import backends, model
from bench.work import Launch

SOURCE = Path(__file__).with_name("batching.cu").read_text()
UNKNOWNS, BLOCK = 1024, 256  # batching.cpp has these numbers too.


@cache
def load() -> None:
    call("batching_open", SOURCE.encode())


def check_solution(x: numpy.ndarray, iterations: int) -> None:
    padded = numpy.pad(x, 1)
    # For this matrix, each iteration shrinks the error by a fifth at least.
    if not abs(2.1 * x - padded[:-2] - padded[2:] - 1).max() < max(20 * 0.8**iterations, 1e-9):
        raise AssertionError("the solution is wrong")


def launching() -> Contender:
    load()
    return lambda drawn, timed: time_loop("batching_launch", "batching_sync", pack(drawn, LAUNCH), timed)


def time_groups(name: str, batch: bool, drawn: list[list[Launch]], timed: Stopwatch, *more: object) -> None:
    (launches, _), sizes = pack(list(chain(*drawn)), LAUNCH), pack(list(map(len, drawn)))
    with timed():
        call(name, batch, launches, *sizes, *more)


def synchronizing(batch: bool) -> Contender:
    load()
    return partial(time_groups, "batching_synchronize_groups", batch)


def with_cublas(batch: bool) -> Contender:
    """The cuBLAS calls come from Python, as they do for every contender."""
    load()
    stream = ctypes.c_void_p()
    call("batching_get_shared_stream", ctypes.byref(stream))
    multiply = ctypes.CFUNCTYPE(None)(Cublas(stream.value).multiply_sample)
    return lambda drawn, timed: time_groups("batching_interleave_groups", batch, drawn, timed, multiply)


def long_kernels(batch: bool) -> Contender:
    load()

    def run(count: int, timed: Stopwatch) -> None:
        with timed():
            call("batching_spin", batch, count)

    return run


def solver(iterations: int) -> Contender:
    load()
    call("batching_open_solver", iterations)

    def run(_: None, timed: Stopwatch) -> None:
        with timed(partial(call, "batching_sync")):
            call("batching_solve", iterations)
        x = numpy.zeros(UNKNOWNS)
        call("batching_read_solution", x.ctypes)
        check_solution(x, iterations)

    return run


def decoder(shape: model.Shape) -> Contender:
    load()
    call("batching_open_decoder", backends.SOURCE.encode(), pack(astuple(shape))[0])
    *tables, layers = model.weights(shape)
    for array in chain(tables, *layers):
        call("batching_upload", array.ctypes, array.size)

    def run(_: None, timed: Stopwatch) -> None:
        tokens, logits = numpy.zeros(shape.tokens, "i4"), numpy.zeros(shape.vocabulary, "f4")
        with timed():
            call("batching_generate", tokens.ctypes)
        call("batching_read_logits", logits.ctypes)
        model.check(shape, tokens.tolist(), logits)

    return run
