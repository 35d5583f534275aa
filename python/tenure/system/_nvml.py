"""The way to ``cuda.bindings.nvml``, which is optional, and is imported and started only when it is used."""

import os
from collections.abc import Iterable
from dataclasses import fields
from enum import Enum
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

T = TypeVar("T")
E = TypeVar("E", bound=Enum)

MODULE = "cuda.bindings.nvml"
# NVML's names for the enums and members of tenure.system.typing, where more than a prefix differs.
_RENAMED = {
    "AddressingMode": "DeviceAddressingModeType",
    "ClockType.MEMORY": "MEM",
    "FanControlPolicy.TEMPERATURE_CONTROLLED": "TEMPERATURE_CONTINUOUS_SW",
}


def bindings() -> Any:
    """The module, for its types. This does not need a driver."""
    try:
        return import_module(MODULE)
    except ImportError as error:
        raise ImportError(
            f"this needs {MODULE}, which cannot be imported ({error}). Install it with: "
            "pip install 'tenure[system]'",
            name=MODULE,
        ) from error


def attribute_of_bindings(name: str) -> Any:
    """For a module's ``__getattr__``, which has to raise AttributeError."""
    try:
        return getattr(bindings(), name)
    except ImportError as error:
        raise AttributeError(f"{name}: {error}") from error


@cache
def _started(module: Any, process: int) -> Any:
    module.init_v2()
    return module


def nvml() -> Any:
    """The module, for its functions. NVML is started once in each process, a forked child included."""
    return _started(bindings(), os.getpid())


def _number_if_known(member: Enum) -> int | None:
    kind = type(member).__name__
    theirs = getattr(bindings(), _RENAMED.get(kind, kind)).__members__
    name = _RENAMED.get(f"{kind}.{member.name}", member.name)
    matches = [other for other in theirs if f"_{other}".endswith(f"_{name}")]
    return int(theirs[min(matches, key=len)]) if matches else None


def to_number(kind: type[E], value: E | str) -> int:
    """NVML's number for a member of one of our enums, or for that member's value."""
    try:
        member = kind(value)
    except ValueError:
        choices = ", ".join(repr(member.value) for member in kind)
        raise ValueError(f"{value!r} is no {kind.__name__}; give one of {choices}") from None
    if (number := _number_if_known(member)) is None:
        raise ValueError(f"{member!r} needs a newer cuda-bindings")
    return number


def to_mask(kind: type[E], values: E | str | Iterable[E | str]) -> int:
    if isinstance(values, str | Enum):
        return to_number(kind, values)
    return sum({to_number(kind, value) for value in values})


def find_member(kind: type[E], number: int) -> E | None:
    return next((member for member in kind if _number_if_known(member) == number), None)


def to_member(kind: type[E], number: int) -> E:
    if (member := find_member(kind, number)) is None:
        raise ValueError(f"NVML has reported {number}, which is no {kind.__name__} that Tenure knows")
    return member


def to_members(kind: type[E], mask: int) -> list[E]:
    """The members whose bits are set. A bit that a newer driver has added is passed over."""
    return [member for member in kind if (_number_if_known(member) or 0) & mask]


def to_record(kind: type[T], struct: object, **given: object) -> T:
    """A dataclass whose fields are ``given``, or else are the struct's integers of the same names."""
    names = (field.name for field in fields(kind) if field.name not in given)  # type: ignore[arg-type]
    return kind(**given, **{name: int(getattr(struct, name)) for name in names})
