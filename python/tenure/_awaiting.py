"""Waits for an event in asyncio.

A wait first polls between the loop's other tasks, which is quickest for short work. After that it sleeps, and
one thread polls for all the waits of all loops.
"""

import asyncio
import itertools
import threading
from collections.abc import Generator
from contextlib import suppress
from time import perf_counter
from typing import Any

from tenure._core import Event, _next_watched_event, _unwatch_event, _watch_event
from tenure._errors import CUDAError

# About twice what it costs to sleep and be woken by another thread.
POLLING_SECONDS = 200e-6
CUDA_ERROR_ASSERT = 710

_keys = itertools.count()
_sleepers: dict[int, asyncio.Future[None]] = {}
_lock = threading.Lock()  # Guards _keys and _thread.
_thread: threading.Thread | None = None


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


def _wake(key: int) -> None:
    future = _sleepers.pop(key, None)
    if future is not None:
        with suppress(RuntimeError):  # The loop has been closed.
            future.get_loop().call_soon_threadsafe(_resolve, future)


def _watch() -> None:
    while True:
        _wake(_next_watched_event())


def _sleep(loop: asyncio.AbstractEventLoop, event: Event) -> Generator[Any, None, None]:
    global _thread
    with _lock:
        key = next(_keys)
        if _thread is None:
            thread = threading.Thread(target=_watch, name="tenure-await", daemon=True)
            thread.start()
            _thread = thread
    future = _sleepers[key] = loop.create_future()
    try:
        _watch_event(key, event)
        yield from future.__await__()
    finally:
        _sleepers.pop(key, None)
        _unwatch_event(key)


def wait_for(event: Event) -> Generator[Any, None, None]:
    loop = asyncio.get_running_loop()
    deadline = perf_counter() + POLLING_SECONDS
    yield  # A bare yield gives the other tasks one turn.
    try:
        while not event.is_done:
            if perf_counter() < deadline:
                yield
            else:
                yield from _sleep(loop, event)
    except CUDAError as error:
        # Only a synchronization makes the driver print the assertion that failed.
        if error.code == CUDA_ERROR_ASSERT:
            with suppress(CUDAError):
                event.sync()
        raise
    event.sync()  # This returns at once, and releases what was waiting for the work.
