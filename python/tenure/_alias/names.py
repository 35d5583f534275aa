"""Makes Tenure's classes say that they are cuda.core's, since clients tell libraries apart by ``__module__``.

A pickle names a class by its ``__module__``, and such a pickle would load only under the alias. So the
objects of these classes are pickled with the classes' own names instead.
"""

from importlib import import_module
from typing import Any

from tenure._pickling import restore_call

_PARTS = ("", ".checkpoint", ".graph", ".texture", ".typing", ".utils")
# Maps each renamed class to the module of Tenure's that exports it.
_homes: dict[type, str] = {}


def _own_name(value: Any) -> str | None:
    """The name of a renamed class, or of one of its class methods, as ``"module:attribute.attribute"``."""
    if isinstance(value, type):
        return f"{_homes[value]}:{value.__name__}" if value in _homes else None
    owner = getattr(value, "__self__", None) if callable(value) else None
    return f"{name}.{value.__name__}" if isinstance(owner, type) and (name := _own_name(owner)) else None


def _pickle_by_own_name(kind: Any) -> None:
    plain = kind.__reduce_ex__

    def __reduce_ex__(self: object, protocol: int) -> object:
        reduced = plain(self, protocol)
        if isinstance(reduced, str):
            return reduced
        call = [reduced[0], *reduced[1]]
        names = {index: name for index, part in enumerate(call) if (name := _own_name(part))}
        if not names:
            return reduced
        others = (None if index in names else part for index, part in enumerate(call))
        return restore_call, (names, *others), *reduced[2:]

    kind.__reduce_ex__ = __reduce_ex__


def rename_classes() -> None:
    for part in _PARTS:
        module = import_module(f"tenure{part}")
        for name in module.__all__:
            kind = getattr(module, name)
            if isinstance(kind, type) and kind.__module__.partition(".")[0] == "tenure":
                _homes[kind] = module.__name__
                kind.__module__ = f"cuda.core{part}"
                _pickle_by_own_name(kind)
