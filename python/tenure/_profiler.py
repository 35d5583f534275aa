"""NVTX ranges."""

from contextlib import ContextDecorator

from tenure._core import _pop_range, _push_range


class profiler_range(ContextDecorator):
    """Marks a ``with`` block or a function with an NVTX range, which NVIDIA's profilers show.

    Ranges nest, and each belongs to its thread, so one should not contain an ``await``.
    """

    __module__ = "tenure"

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a range's name must be a str, got {type(name).__name__}")
        self._name = name

    def __enter__(self) -> None:
        _push_range(self._name)

    def __exit__(self, *exception: object) -> None:
        _pop_range()
