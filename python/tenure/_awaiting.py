"""Waits for an event in asyncio.

A wait first polls between the loop's other tasks, which is quickest for short work. After that it sleeps, and
one thread polls for all the waits of all loops.
"""

import asyncio
import itertools
import threading
from collections import defaultdict
from collections.abc import Generator
from contextlib import suppress
from sys import is_finalizing
from time import perf_counter
from typing import Any

from tenure._core import Event, _next_watched_events, _unwatch_event, _watch_event
from tenure._errors import CUDAError

# About twice what it costs to sleep and be woken by another thread.
POLLING_SECONDS = 200e-6
PAUSE_WITHOUT_THREAD_SECONDS = 1e-3
CUDA_ERROR_ASSERT = 710

_keys = itertools.count()
_sleepers: dict[int, asyncio.Future[None]] = {}
_lock = threading.Lock()  # Guards _keys and _thread.
_thread: threading.Thread | None = None


def _resolve(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


def _wake(keys: list[int]) -> None:
    """Calls each loop once, because each call gives up the GIL, which a busy loop is slow to give back."""
    by_loop = defaultdict(list)
    for key in keys:
        if (future := _sleepers.pop(key, None)) is not None:
            by_loop[future.get_loop()].append(future)
    for loop, futures in by_loop.items():
        with suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(_resolve, futures)


def _watch() -> None:
    while True:
        _wake(_next_watched_events())


def _has_thread() -> bool:
    """Starts the thread if need be. Python may refuse once the main thread has ended."""
    global _thread
    with _lock, suppress(RuntimeError):
        if _thread is None and not is_finalizing():
            thread = threading.Thread(target=_watch, name="tenure-await", daemon=True)
            thread.start()
            _thread = thread
    return _thread is not None and not is_finalizing()


def _sleep(loop: asyncio.AbstractEventLoop, event: Event) -> Generator[Any, None, None]:
    if not _has_thread():
        yield from asyncio.sleep(PAUSE_WITHOUT_THREAD_SECONDS).__await__()
        return
    with _lock:
        key = next(_keys)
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
