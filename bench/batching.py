"""Batching, timed to completion: against C, a graph captured by hand, and the same work unbatched."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from random import Random
from typing import Any

import numpy

import tenure
from bench import batching_cpp as cpp
from bench import peers, work
from bench.batching_cpp import BLOCK, SOURCE, UNKNOWNS, check_solution
from bench.cublas import Cublas
from bench.timing import Contender, Row, Stopwatch
from bench.transformer import model
from bench.transformer.backends import CoreBackend
from bench.transformer.decoder import Decoder
from bench.work import Launch

PERIODS = (3, 17, 88, 300)


def loops(random: Random, count: int) -> list[Launch]:
    """A loop of each period in turn. Its kernels and shapes repeat, and its scalars and buffers do not."""
    drawn: list[Launch] = []
    for period in PERIODS:
        body = itertools.cycle(work.launches(Random(period), period))
        drawn += [
            fresh._replace(kernel=same.kernel, block=same.block, n=same.n)
            for fresh, same in zip(work.launches(random, count // len(PERIODS)), body, strict=False)
        ]
    return drawn


def groups(random: Random, count: int) -> list[list[Launch]]:
    return [work.launches(random, random.randint(1, 3)) for _ in range(count)]


class Launcher:
    """Launches on a stream of its own, which batches or does not."""

    def __init__(self, batch: bool) -> None:
        self.core = peers.get("Tenure")
        self.stream = self.core.device.create_stream(options={"batch": batch})

    def launch(self, launches: list[Launch], timed: Stopwatch) -> None:
        launch, stream, calls = tenure.launch, self.stream, self.core.bind(launches)
        with timed(stream.sync):
            for config, kernel, out, x, y, a, n in calls:
                launch(stream, config, kernel, out, x, y, a, n)

    def launch_groups(self, drawn: list[list[Launch]], after: Callable[[], object], timed: Stopwatch) -> None:
        launch, stream, bound = tenure.launch, self.stream, [self.core.bind(group) for group in drawn]
        with timed(stream.sync):
            for calls in bound:
                for config, kernel, out, x, y, a, n in calls:
                    launch(stream, config, kernel, out, x, y, a, n)
                after()


def launching(batch: bool) -> Callable[[list[Launch], Stopwatch], None]:
    return Launcher(batch).launch


def synchronizing(batch: bool) -> Callable[[list[list[Launch]], Stopwatch], None]:
    launcher = Launcher(batch)
    return lambda drawn, timed: launcher.launch_groups(drawn, launcher.stream.sync, timed)


def with_cublas(batch: bool) -> Callable[[list[list[Launch]], Stopwatch], None]:
    launcher = Launcher(False)
    stream = launcher.stream
    cublas = Cublas(int(stream.handle))

    def flush_and_multiply() -> None:
        stream.flush()
        cublas.multiply_sample()

    def run(drawn: list[list[Launch]], timed: Stopwatch) -> None:
        if not batch:
            return launcher.launch_groups(drawn, cublas.multiply_sample, timed)
        with stream.batch(will_flush=True):
            launcher.launch_groups(drawn, flush_and_multiply, timed)

    return run


def long_kernels(batch: bool) -> Callable[[int, Stopwatch], None]:
    launcher = Launcher(batch)
    stream, spin = launcher.stream, launcher.core.compile(SOURCE).get_kernel("spin")
    config = tenure.LaunchConfig(grid=1, block=1)

    def run(count: int, timed: Stopwatch) -> None:
        with timed(stream.sync):
            for index in range(count):
                tenure.launch(stream, config, spin, 50_000 + index)

    return run


class ConjugateGradients:
    """Solves a tridiagonal system with three launches for each iteration, and checks the residual."""

    def __init__(self, iterations: int, as_graph: bool) -> None:
        core, self.iterations = peers.get("Tenure"), iterations
        self.stream = stream = core.device.create_stream(options={"batch": not as_graph})
        self.kernels = list(map(core.compile(SOURCE).get_kernel, ("start", "apply", "move", "turn")))
        self.vectors = [core.device.allocate(8 * UNKNOWNS, stream=stream) for _ in range(4)]
        self.sums = core.device.allocate(16 * (iterations + 1), stream=stream)
        self.solution = numpy.zeros(UNKNOWNS)
        self.solve = self.queue
        if as_graph:
            builder = stream.create_graph_builder().begin_building()
            self.queue()
            self.solve = partial(builder.end_building().complete().launch, stream)

    def queue(self) -> None:
        launch, stream, sums = tenure.launch, self.stream, self.sums
        (start, apply, move, turn), (x, r, p, q) = self.kernels, self.vectors
        config = tenure.LaunchConfig(grid=UNKNOWNS // BLOCK, block=BLOCK)
        sums.fill(0, stream=stream)
        launch(stream, config, start, sums, x, r, p)
        for step in range(self.iterations):
            launch(stream, config, apply, sums, step, q, p)
            launch(stream, config, move, sums, step, x, r, p, q)
            launch(stream, config, turn, sums, step, p, r)

    def __call__(self, _: None, timed: Stopwatch) -> None:
        with timed(self.stream.sync):
            self.solve()
        x = self.vectors[0].copy_to(self.solution, stream=self.stream)
        self.stream.sync()
        check_solution(x, self.iterations)


def decoder(shape: model.Shape, batch: bool, use_graph: bool) -> Decoder:
    return Decoder(CoreBackend("Tenure", batch=batch), shape, use_cublas=False, use_graph=use_graph)


Maker = Callable[[], Contender]


def in_both(
    name: str, title: str, in_python: dict[str, Maker], in_cpp: dict[str, Maker], **fields: Any
) -> Iterator[Row]:
    """The same row from Python and from C++. The last contender is the baseline."""
    for suffix, where, contenders in (("", "", in_python), ("-cpp", ", from C++", in_cpp)):
        yield Row(
            f"batch-{name}{suffix}",
            title + where,
            contenders,
            list(contenders)[-1],
            shown="completion",
            **fields,
        )


def rows(small: bool) -> Iterator[Row]:
    scale = 25 if small else 1
    count, in_c = 4800 // scale, partial(peers.method, "C", "launch")
    for name, title, draw in (
        ("loop", "batched loops of 3 to 300 launches", loops),
        ("random", "batched launches that never repeat", work.launches),
    ):
        yield from in_both(
            name,
            title,
            {"Tenure": partial(launching, True), "unbatched": partial(launching, False), "C": in_c},
            {"Tenure C++": cpp.launching, "C": in_c},
            draw_work=partial(draw, count=count),
            operations=count,
            most_rounds=15,
        )

    shape = model.SMALL if small else model.Shape()
    batched, unbatched, graph = (
        partial(decoder, shape, *form) for form in ((True, False), (False, False), (False, True))
    )
    yield from in_both(
        "transformer",
        "a transformer's token, batched",
        {"Tenure": batched, "unbatched": unbatched, "its graph": graph},
        {"Tenure C++": partial(cpp.decoder, shape), "its graph": graph},
        operations=shape.tokens,
        most_rounds=11,
    )

    iterations = 150 // scale
    batched, graph = (partial(ConjugateGradients, iterations, as_graph) for as_graph in (False, True))
    yield from in_both(
        "solver",
        "conjugate gradients, 451 launches, batched",
        {"Tenure": batched, "its graph": graph},
        {"Tenure C++": partial(cpp.solver, iterations), "its graph": graph},
    )

    count = 200 // scale
    few = partial(groups, count=count)
    for name, title, in_python, in_cpp, draw_work in (
        ("sync", "batched, with sync() after each 1 to 3 launches", synchronizing, cpp.synchronizing, few),
        ("cublas", "batched, with cuBLAS after each 1 to 3 launches", with_cublas, cpp.with_cublas, few),
        ("long", "batched kernels of 50 µs", long_kernels, cpp.long_kernels, lambda _: count),
    ):
        yield from in_both(
            name,
            title,
            {"Tenure": partial(in_python, True), "unbatched": partial(in_python, False)},
            {"Tenure C++": partial(in_cpp, True), "unbatched": partial(in_cpp, False)},
            draw_work=draw_work,
            operations=count,
            most_rounds=15,
        )
