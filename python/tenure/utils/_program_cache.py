"""Caches of compiled programs, for ``Program.compile(cache=...)``."""

import operator
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from tenure import _core
from tenure.typing import SourceCodeType

if TYPE_CHECKING:
    from tenure import ProgramOptions

_Key = bytes | str
_Value = bytes | bytearray | memoryview | _core.ObjectCode
_Cache = TypeVar("_Cache", bound="ProgramCacheResource")


class ProgramCacheResource(ABC):
    """Bytes by key. Derive from it to keep compiled programs anywhere.

    A str key stands for its UTF-8. There is no ``in``, since an entry may go at any time: use ``get``.
    """

    @abstractmethod
    def __getitem__(self, key: _Key) -> bytes:
        """The value, or a KeyError."""

    @abstractmethod
    def __setitem__(self, key: _Key, value: _Value) -> None:
        """Store bytes, or an ObjectCode's code."""

    @abstractmethod
    def __delitem__(self, key: _Key) -> None:
        """Remove the entry, or raise a KeyError."""

    @abstractmethod
    def __len__(self) -> int:
        """How many entries there are."""

    @abstractmethod
    def clear(self) -> None:
        """Remove all entries."""

    def get(self, key: _Key, default: bytes | None = None) -> bytes | None:
        """The value, or ``default``."""
        try:
            return self[key]
        except KeyError:
            return default

    def update(self, items: Mapping[Any, _Value] | Iterable[tuple[_Key, _Value]], /) -> None:
        """Store each item of a mapping, or each pair, in turn."""
        for key, value in items.items() if isinstance(items, Mapping) else items:
            self[key] = value

    def close(self) -> None:  # noqa: B027
        """Let go of connections and the like. Tenure's own caches hold none, and stay usable."""

    def __enter__(self: _Cache) -> _Cache:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def _limit(max_size_bytes: int | None) -> int | None:
    """Clamp the limit to the store's range. A negative limit becomes zero, which the store refuses."""
    return None if max_size_bytes is None else min(max(operator.index(max_size_bytes), 0), 2**63)


class _StoreCache(ProgramCacheResource):
    _store: _core._MemoryStore | _core._FileStore

    def __getitem__(self, key: _Key) -> bytes:
        value = self._store.get(key)
        if value is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: _Key, value: _Value) -> None:
        self._store.put(key, value)

    def __delitem__(self, key: _Key) -> None:
        if not self._store.erase(key):
            raise KeyError(key)

    def __len__(self) -> int:
        return self._store.size()

    def clear(self) -> None:
        """Remove all entries."""
        self._store.clear()


class InMemoryProgramCache(_StoreCache):
    """A cache for the threads of one process.

    Past ``max_size_bytes`` of values, it forgets those that were used longest ago.
    """

    def __init__(self, *, max_size_bytes: int | None = None) -> None:
        self._store = _core._MemoryStore(_limit(max_size_bytes))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} entries={len(self)}>"


class FileStreamProgramCache(_StoreCache):
    """A cache in a folder, which processes may share.

    ``path`` is ``tenure/program-cache`` in the user's cache folder by default. Past ``max_size_bytes`` of
    values, it forgets those that were used longest ago. A damaged entry is a miss. One that cannot be written
    is dropped, with a ``CUDAWarning`` the first time.
    """

    _store: _core._FileStore

    def __init__(
        self, path: str | os.PathLike[str] | None = None, *, max_size_bytes: int | None = None
    ) -> None:
        self._limit = _limit(max_size_bytes)
        self._store = _core._FileStore("" if path is None else os.fspath(path) or ".", self._limit)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_store": self._store.path}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _store=_core._FileStore(state["_store"], state["_limit"]))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._store.path!r}>"


def make_program_cache_key(
    *,
    code: str | bytes,
    code_type: str,
    options: "ProgramOptions | dict[str, Any]",
    target_type: str,
    name_expressions: Iterable[str | bytes] = (),
    extra_digest: bytes | None = None,
) -> bytes:
    """The key under which ``Program.compile(cache=...)`` keeps its result.

    It covers the source, the options, the build of the compiler and every header that the source may include.
    ``extra_digest`` stands for anything else. Without one, a precompiled header or an include that cannot be
    followed is a ValueError. So is, always, an option that writes a file.
    """
    code_type = SourceCodeType(str(code_type).lower())
    return _core._program_cache_key(code, code_type, options, target_type, name_expressions, extra_digest)
