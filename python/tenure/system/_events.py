"""Waiting for what happens to a device or to the driver."""

import os
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tenure import system
from tenure.system._nvml import nvml, to_mask, to_member
from tenure.system.typing import EventType, SystemEventType


def _free_in_own_process(free: Callable[[int], None], event_set: int, process: int) -> None:
    if os.getpid() == process:
        free(event_set)


class _EventSet:
    """Owns one of NVML's event sets, which records events until this object is dropped."""

    def __init__(self, event_set: int, free: Callable[[int], None], register: Callable[[int], None]) -> None:
        self._event_set = event_set
        release = weakref.finalize(self, _free_in_own_process, free, event_set, os.getpid())
        # A daemon thread may still be waiting on the set at exit.
        release.atexit = False
        try:
            register(event_set)
        except BaseException:
            release()
            raise


class EventData:
    """Something that has happened to ``device``."""

    def __init__(self, struct: Any) -> None:
        self._struct = struct
        self.device = system.Device._from_handle(struct.device_)
        self.event_type = to_member(EventType, struct.event_type)

    def _detail(self, name: str) -> int:
        if self.event_type is not EventType.XID_CRITICAL_ERROR:
            raise ValueError(f"only an Xid error has {name}, and this event is {self.event_type!r}")
        return int(getattr(self._struct, name))

    @property
    def event_data(self) -> int:
        """The number of an Xid error."""
        return self._detail("event_data")

    @property
    def gpu_instance_id(self) -> int:
        """The MIG GPU instance of an Xid error."""
        return self._detail("gpu_instance_id")

    @property
    def compute_instance_id(self) -> int:
        """The MIG compute instance of an Xid error."""
        return self._detail("compute_instance_id")


class DeviceEvents(_EventSet):
    """Records a device's events for as long as it lives."""

    def __init__(self, handle: int, events: EventType | str | Iterable[EventType | str]) -> None:
        mask, library = to_mask(EventType, events), nvml()
        super().__init__(
            library.event_set_create(),
            library.event_set_free,
            lambda event_set: library.device_register_events(handle, mask, event_set),
        )

    def wait(self, timeout_ms: int = 0) -> EventData:
        """The next event. Raises NVML's TimeoutError if none comes in time."""
        return EventData(nvml().event_set_wait_v2(self._event_set, timeout_ms))


@dataclass(frozen=True)
class SystemEvent:
    """A device has left or joined the driver. ``gpu_id`` packs its PCI domain, bus and device."""

    event_type: SystemEventType
    gpu_id: int

    @property
    def device(self) -> "system.Device":
        """The device at that address."""
        domain, bus, device = self.gpu_id >> 16, self.gpu_id >> 8 & 0xFF, self.gpu_id & 0xFF
        return system.Device(pci_bus_id=f"{domain:08X}:{bus:02X}:{device:02X}.0")


class RegisteredSystemEvents(_EventSet):
    """Records the driver's events for as long as it lives."""

    def __init__(self, events: SystemEventType | str | Iterable[SystemEventType | str]) -> None:
        mask, library = to_mask(SystemEventType, events), nvml()
        super().__init__(
            library.system_event_set_create(),
            library.system_event_set_free,
            lambda event_set: library.system_register_events(mask, event_set),
        )

    def wait(self, timeout_ms: int = 0, buffer_size: int = 1) -> list[SystemEvent]:
        """Up to ``buffer_size`` events. Raises NVML's TimeoutError if none comes in time."""
        if buffer_size < 1:
            raise ValueError(f"buffer_size must be at least 1, got {buffer_size}")
        found = nvml().system_event_set_wait(self._event_set, timeout_ms, buffer_size)
        events = (found[index] for index in range(len(found)))
        return [SystemEvent(to_member(SystemEventType, e.event_type), int(e.gpu_id)) for e in events]


def register_events(
    events: SystemEventType | str | Iterable[SystemEventType | str],
) -> RegisteredSystemEvents:
    """Start to record devices' leaving and joining the driver. The result has ``wait()``."""
    return RegisteredSystemEvents(events)
