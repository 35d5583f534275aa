"""Sets whose members the driver stores. Each read asks the driver, and each change assigns the whole set."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, MutableSet, Set
from typing import TYPE_CHECKING, Any, TypeVar

from tenure._core import Device, DeviceMemoryResource, ManagedBuffer, accessors_of, peers_of
from tenure._host import Host
from tenure._limits import MAX_HARDWARE_UNITS, read_at_most

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")

# A change reads the set and then writes it. Without the lock, another thread's change could be lost.
_change_lock = threading.RLock()


class LiveSet(MutableSet[T]):
    """A set that is a property of another object, and changes with it."""

    @abstractmethod
    def _read(self) -> list[T]: ...

    @abstractmethod
    def _write(self, members: set[object]) -> None: ...

    def _member(self, value: object) -> object:
        """The member that a value stands for. An invalid value is returned as it is, for _write to refuse."""
        return value

    def _change(self, operation: Callable[..., set[object]], others: Iterable[Iterable[object]]) -> None:
        given = [read_at_most(MAX_HARDWARE_UNITS, other, "a set of devices or hosts") for other in others]
        operands = [[self._member(value) for value in values] for values in given]
        with _change_lock:
            self._write(operation(set(self._read()), *operands))

    @classmethod
    def _from_iterable(cls, values: Iterable[Any]) -> set[Any]:
        return set(values)

    def __contains__(self, value: object) -> bool:
        return self._member(value) in self._read()

    def __iter__(self) -> Iterator[T]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._read()})"

    def add(self, value: T | int) -> None:
        self.update([value])

    def discard(self, value: T | int) -> None:
        self.difference_update([value])

    def clear(self) -> None:
        self.intersection_update(())

    def update(self, *others: Iterable[object]) -> None:
        self._change(set.union, others)

    def difference_update(self, *others: Iterable[object]) -> None:
        self._change(set.difference, others)

    def intersection_update(self, *others: Iterable[object]) -> None:
        self._change(set.intersection, others)

    def symmetric_difference_update(self, other: Iterable[object]) -> None:
        self._change(set.symmetric_difference, [other])

    def __ior__(self, other: Set[Any]) -> "Self":  # type: ignore[misc]
        self.update(other)
        return self

    def __isub__(self, other: Set[Any]) -> "Self":
        self.difference_update(other)
        return self

    def __iand__(self, other: Set[Any]) -> "Self":
        self.intersection_update(other)
        return self

    def __ixor__(self, other: Set[Any]) -> "Self":  # type: ignore[misc]
        self.symmetric_difference_update(other)
        return self


class Peers(LiveSet[Device]):
    """The other devices that can reach a pool. A device's number may be given in its place."""

    def __init__(self, pool: DeviceMemoryResource) -> None:
        self._pool = pool

    def _read(self) -> list[Device]:
        return peers_of(self._pool)

    def _write(self, members: set[Any]) -> None:
        self._pool.peer_accessible_by = members

    def _member(self, value: object) -> object:
        return next((device for device in Device.get_all_devices() if device.device_id == value), value)


class AccessedBy(LiveSet[Device | Host]):
    """The devices and hosts that have a managed buffer's pages mapped."""

    def __init__(self, buffer: ManagedBuffer) -> None:
        self._buffer = buffer

    def _read(self) -> list[Device | Host]:
        return accessors_of(self._buffer)

    def _write(self, members: set[Any]) -> None:
        self._buffer.accessed_by = members
