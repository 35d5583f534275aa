"""What cuda.core's clients rely on in its classes, beyond its documented API.

These changes are made to Tenure's own classes, so after the first ``import cuda.core`` they show under both
package names.
"""

import ctypes
import functools
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

import tenure
from tenure import _core
from tenure._alias.names import rename_classes

# Clients compare these classes' handles with those of cuda.bindings, which never equal an int.
_HANDLE_TYPES = {
    "Context": "CUcontext",
    "Event": "CUevent",
    "Graph": "CUgraphExec",
    "GraphDefinition": "CUgraph",
    "GraphNode": "CUgraphNode",
    "Kernel": "CUkernel",
    "MemoryPool": "CUmemoryPool",
    "ObjectCode": "CUlibrary",
    "Stream": "CUstream",
}


@functools.cache
def _handle_type(name: str) -> Callable[[int], object]:
    try:
        return getattr(import_module("cuda.bindings.driver"), name)  # type: ignore[no-any-return]
    except ImportError:
        return int


def resolve_handle_types() -> None:
    if "cuda.bindings.driver" in sys.modules:
        for name in [*_HANDLE_TYPES.values(), "CUgraphNodeType"]:
            _handle_type(name)


def _retype_handle(owner: Any, type_name: str) -> None:
    plain = owner.handle

    def handle(self: object) -> object:
        value = plain.__get__(self)
        if owner is tenure.ObjectCode:
            # cuda.core never unloads code, so its clients unload it themselves. Leaking the object keeps
            # Tenure from unloading the code a second time.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        return None if value is None else _handle_type(type_name)(value)

    owner.handle = owner._handle = property(handle, doc=plain.__doc__)


def _retype_node_type(owner: Any) -> None:
    plain = owner.type

    def node_type(self: object) -> object:
        value, kind = plain.__get__(self), _handle_type("CUgraphNodeType")
        return value if value is None or kind is int else kind(int(value))

    owner.type = property(node_type, doc=plain.__doc__)


def _hide_if_imported(name: str) -> None:
    """cuda.core does not know where an event of another process lives, and its users test for None."""
    plain = getattr(tenure.Event, name)

    def place(self: tenure.Event) -> object:
        value = plain.__get__(self)
        return None if _core._is_imported_event(self) else value

    setattr(tenure.Event, name, property(place, doc=plain.__doc__))


class Layout:
    """How a view's elements lie in memory."""

    def __init__(self, view: Any) -> None:
        self.shape, self.strides, self.itemsize = view.shape, view.strides, view.dtype.itemsize
        self.ndim, self.volume = len(self.shape), view.size

    @property
    def strides_in_bytes(self) -> tuple[int, ...] | None:
        return None if self.strides is None else tuple(stride * self.itemsize for stride in self.strides)

    @property
    def is_contiguous_c(self) -> bool:
        return self._is_dense_in_order(reversed(range(self.ndim)))

    @property
    def is_contiguous_f(self) -> bool:
        return self._is_dense_in_order(range(self.ndim))

    @property
    def is_contiguous_any(self) -> bool:
        return self._is_dense_in_order(sorted(range(self.ndim), key=self._stride))

    def _stride(self, axis: int) -> int:
        if self.strides is not None:
            return int(self.strides[axis])
        return functools.reduce(int.__mul__, self.shape[axis + 1 :], 1)

    def _is_dense_in_order(self, axes: Iterable[int]) -> bool:
        expected = 1
        for axis in axes:
            if self.shape[axis] != 1 and self._stride(axis) != expected:
                return bool(self.volume == 0)
            expected *= self.shape[axis]
        return True


def _make_object_code(
    module: object, code_type: str, name: str = "", symbol_mapping: dict[str, str] | None = None
) -> object:
    return getattr(tenure.ObjectCode, f"from_{code_type}")(module, name=name, symbol_mapping=symbol_mapping)


def adapt() -> None:
    if hasattr(tenure.Context, "_handle"):
        return
    for name, type_name in _HANDLE_TYPES.items():
        if hasattr(getattr(_core, name, None), "handle"):
            _retype_handle(getattr(_core, name), type_name)
    _retype_node_type(_core.GraphNode)
    for name in ("context", "device"):
        _hide_if_imported(name)
    rename_classes()
    _core.StridedMemoryView._layout = property(Layout)  # type: ignore[attr-defined]
    # cuda.core's pickles name _reduce_helper, and clients keep those pickles in their caches on disk.
    for name in ("_init", "_reduce_helper"):
        setattr(tenure.ObjectCode, name, staticmethod(_make_object_code))
