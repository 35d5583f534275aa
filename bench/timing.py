"""Times contenders in interleaved rounds, so that whatever drifts during a run falls on all of them alike."""

import gc
import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Contender:
    """`run(count)` does the work, and may return its own time. `finish()` waits for the device."""

    run: Callable[[int], float | None]
    finish: Callable[[], object] = lambda: None


@dataclass(frozen=True)
class Target:
    """`subject` is to take at most `ratio` times what `baseline` takes."""

    subject: str
    baseline: str
    ratio: float
    to_completion: bool = False


@dataclass(frozen=True)
class Row:
    """One kind of work. Times are for `unit` of the `count` operations that a round does."""

    title: str
    contenders: dict[str, Contender]
    target: Target
    count: int
    unit: int = 1
    rounds: int | None = None


@dataclass
class Samples:
    """Seconds, for each round."""

    host: list[float] = field(default_factory=list)
    completion: list[float] = field(default_factory=list)


def summary(samples: list[float]) -> dict[str, float]:
    """The median, and the quartiles around it."""
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    return {"median": median, "low": low, "high": high}


def measure(row: Row, rounds: int) -> dict[str, Samples]:
    """Runs one more round than it keeps, to warm up.

    Each round has an order of its own, since a contender inherits the caches and the heap of the one before.
    """
    shuffler = random.Random(0)
    names = list(row.contenders)
    samples = {name: Samples() for name in names}
    gc.collect()
    for index in range(-1, min(row.rounds or rounds, rounds)):
        for name in shuffler.sample(names, len(names)):
            contender = row.contenders[name]
            start = time.perf_counter()
            own = contender.run(row.count)
            queued = time.perf_counter()
            contender.finish()
            ended = time.perf_counter()
            if index >= 0:
                samples[name].host.append((own or queued - start) * row.unit / row.count)
                samples[name].completion.append((own or ended - start) * row.unit / row.count)
    return samples


def result(row: Row, rounds: int) -> dict[str, object]:
    """A row's figures. Each ratio is the median of the ratios within the rounds."""
    samples, target = measure(row, rounds), row.target
    ratios = {}
    if target.baseline in samples:
        for kind in ("host", "completion"):
            pairs = zip(
                getattr(samples[target.subject], kind), getattr(samples[target.baseline], kind), strict=True
            )
            ratios[kind] = summary([subject / baseline for subject, baseline in pairs])
    return {
        "title": row.title,
        "subject": target.subject,
        "baseline": target.baseline,
        "target": target.ratio,
        "judged_by": "completion" if target.to_completion else "host",
        "ratio": ratios,
        "seconds": {
            name: {"host": summary(own.host), "completion": summary(own.completion)}
            for name, own in samples.items()
        },
    }
