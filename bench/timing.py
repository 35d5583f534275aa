"""Times contenders in interleaved rounds, so that whatever drifts during a run falls on all of them alike."""

import gc
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random
from typing import Any


class Stopwatch:
    """One contender's seconds in each round: until its calls have returned, and until its work has ended."""

    def __init__(self) -> None:
        self.seconds: dict[str, list[float]] = {"host": [], "completion": []}

    @contextmanager
    def __call__(self, finish: Callable[[], object] = lambda: None) -> Iterator[None]:
        """Times the block, and then `finish`, which waits for the device or destroys what the block built."""
        start = time.perf_counter()
        yield
        queued = time.perf_counter()
        finish()
        self.add(queued - start, time.perf_counter() - start)

    def add(self, host: float, completion: float) -> None:
        self.seconds["host"].append(host)
        self.seconds["completion"].append(completion)


# A contender prepares a round's work, does it under the stopwatch once, and raises if the result is wrong.
Contender = Callable[[Any, Stopwatch], None]


@dataclass(frozen=True)
class Row:
    """One kind of work. A contender is made only when its row runs, and the first one is Tenure's."""

    name: str
    title: str
    contenders: dict[str, Callable[[], Contender]]
    baseline: str
    draw_work: Callable[[Random], object] = lambda _: None
    operations: float = 1  # A round's time is divided by this.
    most_rounds: int = sys.maxsize
    shown: str = "host"  # Which of the stopwatch's two times the tables give.


def summary(samples: list[float]) -> dict[str, float]:
    """The median, and the quartiles around it."""
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    return {"median": median, "low": low, "high": high}


def describe_failure(error: Exception) -> str:
    traceback.print_exception(error)
    return f"{type(error).__name__}: {error}".splitlines()[0]


def measure(row: Row, rounds: int) -> tuple[dict[str, Stopwatch], dict[str, str]]:
    """Returns the times of the contenders that came through, and the errors of those that failed.

    One more round runs first, to warm up. Each round has an order of its own, since a contender inherits the
    caches and the heap of the one before.
    """
    watches = {name: Stopwatch() for name in row.contenders}
    contenders: dict[str, Contender] = {}
    failures = {}
    work_random, order_random = Random(0), Random(0)
    for index in range(-1, min(rounds, row.most_rounds)):
        work = row.draw_work(work_random)
        for name in order_random.sample(list(watches), len(watches)):
            try:
                if index < 0:
                    contenders[name] = row.contenders[name]()
                contenders[name](work, Stopwatch() if index < 0 else watches[name])
            except ModuleNotFoundError as error:
                print(f"{row.name}: leaving out {name}: {error}", file=sys.stderr)
                del watches[name]
            except Exception as error:
                failures[name] = describe_failure(error)
                del watches[name]
        if index < 0:
            gc.collect()
    return watches, failures


def result(row: Row, rounds: int) -> dict[str, Any]:
    """A row's figures. Each ratio is the median of the ratios within the rounds."""
    watches, failures = measure(row, rounds)
    subject = next(iter(row.contenders))

    def ratios_to(other: Stopwatch) -> dict[str, dict[str, float]]:
        return {
            kind: summary([ours / theirs for ours, theirs in zip(own, other.seconds[kind], strict=True)])
            for kind, own in watches[subject].seconds.items()
        }

    return {
        "name": row.name,
        "title": row.title,
        "subject": subject,
        "baseline": row.baseline,
        "shown": row.shown,
        "seconds": {
            name: {
                kind: summary([one / row.operations for one in own]) for kind, own in watch.seconds.items()
            }
            for name, watch in watches.items()
        },
        "ratios": {
            name: ratios_to(watch)
            for name, watch in watches.items()
            if subject in watches and name != subject
        },
        "failures": failures,
    }
