"""A GPU as NVML sees it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import tenure
from tenure.system._events import DeviceEvents
from tenure.system._nvml import bindings, find_member, nvml, to_member, to_members, to_number, to_record
from tenure.system._parts import (
    PSTATES,
    ClockInfo,
    FanInfo,
    InforomInfo,
    NvlinkInfo,
    Part,
    PciInfo,
    Temperature,
)
from tenure.system._readings import (
    BAR1MemoryInfo,
    CoolerInfo,
    DeviceAttributes,
    FieldValue,
    FieldValues,
    GpuDynamicPstatesUtilization,
    MemoryInfo,
    ProcessInfo,
    RepairStatus,
    Utilization,
)
from tenure.system.typing import (
    AddressingMode,
    AffinityScope,
    ClocksEventReasons,
    ClockType,
    CoolerControl,
    CoolerTarget,
    EventType,
    GpuP2PCapsIndex,
    GpuP2PStatus,
    GpuTopologyLevel,
)

_WORD_BITS = 64
# How the words of NVML's constants are spelled in a brand's name, where that is not in capitals.
_BRAND_WORDS = {
    word.upper(): word
    for word in "Cloud Gaming GeForce Quadro Tesla Titan Unknown vApps vGameDev vGaming".split()  # noqa: SIM905
}


def _text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else value


class Device(Part):
    """A GPU of this machine, or a MIG device within one, whether or not CUDA can see it.

    Name it by one of ``index``, ``uuid`` and ``pci_bus_id``. NVML's indices need not be CUDA's. What a device
    does not have raises NotSupportedError, and most changes need root.
    """

    def __init__(
        self,
        *,
        index: int | None = None,
        uuid: bytes | str | None = None,
        pci_bus_id: bytes | str | None = None,
    ) -> None:
        if [index, uuid, pci_bus_id].count(None) != 2:
            raise ValueError("give exactly one of index, uuid and pci_bus_id")
        if uuid is not None:
            handle = nvml().device_get_handle_by_uuid(_text(uuid))
        elif pci_bus_id is not None:
            handle = nvml().device_get_handle_by_pci_bus_id_v2(_text(pci_bus_id))
        else:
            handle = nvml().device_get_handle_by_index_v2(index)
        super().__init__(handle)

    @classmethod
    def _from_handle(cls, handle: int) -> "Device":
        device = cls.__new__(cls)
        Part.__init__(device, int(handle))
        return device

    def __eq__(self, other: object) -> bool:
        return self._handle == other._handle if isinstance(other, Device) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._handle)

    @classmethod
    def get_device_count(cls) -> int:
        """How many GPUs the machine has."""
        return int(nvml().device_get_count_v2())

    @classmethod
    def get_all_devices(cls) -> Iterator["Device"]:
        """Each of the machine's GPUs."""
        return (cls(index=index) for index in range(cls.get_device_count()))

    @classmethod
    def get_all_devices_with_cpu_affinity(cls, cpu_index: int) -> Iterator["Device"]:
        """The GPUs that are near a processor."""
        return map(cls._from_handle, nvml().system_get_topology_gpu_set(cpu_index))

    def to_cuda_device(self) -> tenure.Device:
        """The same device for CUDA. Raises RuntimeError if CUDA does not offer it to this process."""
        uuid = self.uuid_without_prefix
        for device in tenure.Device.get_all_devices():
            if device.uuid == uuid:
                return device
        raise RuntimeError(f"CUDA offers no device with the UUID {uuid}; see CUDA_VISIBLE_DEVICES")

    # Identity

    @property
    def index(self) -> int:
        """Its number in NVML."""
        return int(self._call("get_index"))

    @property
    def uuid(self) -> str:
        """Its UUID, which begins with ``GPU-`` or ``MIG-``."""
        return str(self._call("get_uuid"))

    @property
    def uuid_without_prefix(self) -> str:
        """Its UUID as CUDA spells it."""
        return self.uuid.removeprefix("GPU-").removeprefix("MIG-")

    @property
    def name(self) -> str:
        """The product's name."""
        return str(self._call("get_name"))

    @property
    def serial(self) -> str:
        """The serial number of its board."""
        return str(self._call("get_serial"))

    @property
    def module_id(self) -> int:
        """Its place on a baseboard that has several GPUs."""
        return int(self._call("get_module_id"))

    @property
    def minor_number(self) -> int:
        """The N of its file ``/dev/nvidiaN``."""
        return int(self._call("get_minor_number"))

    @property
    def brand(self) -> str:
        """The product's line, such as ``"GeForce"``, or ``"Unknown"``."""
        number = self._call("get_brand")
        names = [
            name
            for name, value in bindings().BrandType.__members__.items()
            if value == number and "COUNT" not in name
        ]
        words = (names or ["UNKNOWN"])[-1].removeprefix("BRAND_").split("_")
        return " ".join(_BRAND_WORDS.get(word, word) for word in words)

    @property
    def arch(self) -> Any:
        """Its architecture, a ``typing.DeviceArch``."""
        number, kind = self._call("get_architecture"), bindings().DeviceArch
        return kind(number) if number in kind.__members__.values() else kind.UNKNOWN

    @property
    def cuda_compute_capability(self) -> tuple[int, int]:
        """Its compute capability, such as ``(9, 0)``."""
        major, minor = self._call("get_cuda_compute_capability")
        return major, minor

    @property
    def attributes(self) -> DeviceAttributes:
        """A MIG device's share of its GPU."""
        return to_record(DeviceAttributes, self._call("get_attributes_v2"))

    # Modes

    @property
    def addressing_mode(self) -> AddressingMode | None:
        """How it reaches memory from ``malloc``, or None if it cannot."""
        return find_member(AddressingMode, self._call("get_addressing_mode").value)

    @property
    def is_c2c_enabled(self) -> bool:
        """Whether its chip-to-chip link to the processor is on."""
        return bool(self._call("get_c2c_mode_info_v").is_c2c_enabled)

    @property
    def is_display_connected(self) -> bool:
        """Whether a display is plugged into it."""
        return bool(self._call("get_display_mode"))

    @property
    def is_display_active(self) -> bool:
        """Whether it has memory set aside for a display."""
        return bool(self._call("get_display_active"))

    @property
    def is_persistence_mode_enabled(self) -> bool:
        """Whether the driver stays loaded while no process uses it."""
        return bool(self._call("get_persistence_mode"))

    @is_persistence_mode_enabled.setter
    def is_persistence_mode_enabled(self, enabled: bool) -> None:
        self._call("set_persistence_mode", int(bool(enabled)))

    @property
    def mig(self) -> "MigInfo":
        """Its division into MIG devices."""
        return MigInfo(self._handle)

    # Load

    @property
    def memory_info(self) -> MemoryInfo:
        """How much of its memory is in use, by all processes."""
        return to_record(MemoryInfo, self._call("get_memory_info_v2"))

    @property
    def bar1_memory_info(self) -> BAR1MemoryInfo:
        """How much of its window on the PCI bus is in use."""
        found = self._call("get_bar1_memory_info")
        return BAR1MemoryInfo(free=found.bar1_free, total=found.bar1_total, used=found.bar1_used)

    @property
    def utilization(self) -> Utilization:
        """How busy it has lately been."""
        return to_record(Utilization, self._call("get_utilization_rates"))

    @property
    def compute_running_processes(self) -> list[ProcessInfo]:
        """The processes that have a context on it."""
        found, is_mig = self._call("get_compute_running_processes_v3"), self.mig.is_mig_device
        return [
            to_record(
                ProcessInfo, p, _instance_ids=(p.gpu_instance_id, p.compute_instance_id) if is_mig else None
            )
            for p in (found[index] for index in range(len(found)))
        ]

    def get_field_values(self, field_ids: Sequence[int | tuple[int, int]]) -> FieldValues:
        """Read several fields at once. Each is a ``typing.FieldId``, or a tuple of one and its scope."""
        if not field_ids:
            return FieldValues()
        found = self._call("get_field_values", list(field_ids))
        return FieldValues(FieldValue(found[index]) for index in range(len(field_ids)))

    def clear_field_values(self, field_ids: Sequence[int | tuple[int, int]]) -> None:
        """Reset counters, which are named as for ``get_field_values``."""
        if field_ids:
            self._call("clear_field_values", list(field_ids))

    # Clocks

    def get_clock(self, clock_type: ClockType | str) -> ClockInfo:
        """One of its clocks."""
        return ClockInfo(self._handle, clock_type)

    @property
    def is_auto_boosted_clocks_enabled(self) -> tuple[bool, bool]:
        """Whether it raises its clocks by itself: now, and by default."""
        now, default = self._call("get_auto_boosted_clocks_enabled")
        return bool(now), bool(default)

    @property
    def current_clock_event_reasons(self) -> list[ClocksEventReasons]:
        """What holds its clocks down now."""
        return to_members(ClocksEventReasons, self._call("get_current_clocks_event_reasons"))

    @property
    def supported_clock_event_reasons(self) -> list[ClocksEventReasons]:
        """The reasons that it can report."""
        return to_members(ClocksEventReasons, self._call("get_supported_clocks_event_reasons"))

    @property
    def performance_state(self) -> int | None:
        """From 0, the fastest, to 15, or None if it is not known."""
        state = int(self._call("get_performance_state"))
        return state if state in PSTATES else None

    @property
    def supported_pstates(self) -> list[int]:
        """The performance states that it has."""
        return [int(state) for state in self._call("get_supported_performance_states") if state in PSTATES]

    @property
    def dynamic_pstates_info(self) -> list[GpuDynamicPstatesUtilization]:
        """The loads by which it chooses its performance state."""
        found = self._call("get_dynamic_pstates_info").utilization
        parts = (found[index] for index in range(len(found)))
        return [to_record(GpuDynamicPstatesUtilization, p, is_present=bool(p.b_is_present)) for p in parts]

    # Cooling and health

    @property
    def temperature(self) -> Temperature:
        """Its temperatures."""
        return Temperature(self._handle)

    @property
    def cooler(self) -> CoolerInfo:
        """What cools it."""
        found = self._call("get_cooler_info")
        return CoolerInfo(
            find_member(CoolerControl, found.signal_type), to_members(CoolerTarget, found.target)
        )

    @property
    def num_fans(self) -> int:
        """How many fans it has."""
        return int(self._call("get_num_fans"))

    def get_fan(self, fan: int = 0) -> FanInfo:
        """One of its fans."""
        if fan not in range(count := self.num_fans):
            raise ValueError(f"the device has {count} fans, so there is no fan {fan!r}")
        return FanInfo(self._handle, fan)

    @property
    def inforom(self) -> InforomInfo:
        """Its board's own data."""
        return InforomInfo(self._handle)

    @property
    def repair_status(self) -> RepairStatus:
        """Whether a part of it awaits repair."""
        found = self._call("get_repair_status")
        return RepairStatus(bool(found.b_channel_repair_pending), bool(found.b_tpc_repair_pending))

    def get_supported_event_types(self) -> list[EventType]:
        """The events that it can report."""
        return to_members(EventType, self._call("get_supported_event_types"))

    def register_events(self, events: EventType | str | Iterable[EventType | str]) -> DeviceEvents:
        """Start to record its events of these types. The result has ``wait()``."""
        return DeviceEvents(self._handle, events)

    # Topology

    @property
    def pci_info(self) -> PciInfo:
        """Its place on the PCI bus. A MIG device has none, and raises RuntimeError."""
        try:
            found = self._call("get_pci_info_ext")
        except bindings().InvalidArgumentError as error:
            raise RuntimeError(
                "only a whole GPU is on the PCI bus; for a MIG device, ask mig.parent"
            ) from error
        return to_record(
            PciInfo,
            found,
            _part=self,
            bus_id=found.bus_id,
            device=found.device_,
            vendor_id=found.pci_device_id & 0xFFFF,
            device_id=found.pci_device_id >> 16,
            subsystem_id=found.pci_sub_system_id,
        )

    @property
    def pci_bus_id(self) -> str:
        """Its address on the PCI bus."""
        return self.pci_info.bus_id

    @property
    def numa_node_id(self) -> int:
        """The NUMA node that its own memory forms, where it forms one."""
        return int(self._call("get_numa_node_id"))

    def _affinity(self, function: str, scope: AffinityScope | str) -> list[int]:
        # Processors that are offline have numbers too, and no machine has more nodes than processors.
        count = -(-os.sysconf("SC_NPROCESSORS_CONF") // _WORD_BITS)
        words = self._call(function, count, to_number(AffinityScope, scope))
        mask = sum(int(word) << index * _WORD_BITS for index, word in enumerate(words))
        return [bit for bit in range(mask.bit_length()) if mask >> bit & 1]

    def get_cpu_affinity(self, scope: AffinityScope | str = AffinityScope.NODE) -> list[int]:
        """The processors that are nearest to it."""
        return self._affinity("get_cpu_affinity_within_scope", scope)

    def get_memory_affinity(self, scope: AffinityScope | str = AffinityScope.NODE) -> list[int]:
        """The NUMA nodes that are nearest to it."""
        return self._affinity("get_memory_affinity", scope)

    def set_cpu_affinity(self) -> None:
        """Bind the calling thread to the processors that are nearest to it."""
        self._call("set_cpu_affinity")

    def clear_cpu_affinity(self) -> None:
        """Let the calling thread run on any processor."""
        self._call("clear_cpu_affinity")

    def get_topology_nearest_gpus(self, level: GpuTopologyLevel | str) -> Iterator["Device"]:
        """The GPUs that are no farther from it than ``level``."""
        handles = self._call("get_topology_nearest_gpus", to_number(GpuTopologyLevel, level))
        return map(Device._from_handle, handles)

    def get_nvlink_count(self) -> int:
        """How many NVLinks it has."""
        return int(self.get_field_values([bindings().FieldId.DEV_NVLINK_LINK_COUNT])[0].value)

    def get_nvlink(self, link: int) -> NvlinkInfo:
        """One of its NVLinks."""
        if link not in range(count := self.get_nvlink_count()):
            raise ValueError(f"the device has {count} NVLinks, so there is no link {link!r}")
        return NvlinkInfo(self, link)

    def get_nvlinks(self) -> Iterator[NvlinkInfo]:
        """Each of its NVLinks."""
        return (NvlinkInfo(self, link) for link in range(self.get_nvlink_count()))


class MigInfo(Part):
    """How a GPU is divided into MIG devices."""

    @property
    def is_mig_device(self) -> bool:
        """Whether the device is a part of a GPU."""
        return bool(self._call("is_mig_device_handle"))

    @property
    def mode(self) -> bool:
        """Whether the GPU can be divided now. A change may wait in ``pending_mode`` for a reset."""
        return bool(self._call("get_mig_mode")[0])

    @mode.setter
    def mode(self, mode: bool) -> None:
        self._call("set_mig_mode", int(bool(mode)))

    @property
    def pending_mode(self) -> bool:
        """What ``mode`` will be after the next reset."""
        return bool(self._call("get_mig_mode")[1])

    @property
    def device_count(self) -> int:
        """The most MIG devices that the GPU can have."""
        return int(self._call("get_max_mig_device_count"))

    @property
    def parent(self) -> Device:
        """The GPU that a MIG device is a part of."""
        return Device._from_handle(self._call("get_device_handle_from_mig_device_handle"))

    def get_device_by_index(self, index: int) -> Device:
        """One of the GPU's MIG devices. Raises NotFoundError if that place is empty."""
        return Device._from_handle(self._call("get_mig_device_handle_by_index", index))

    def get_all_devices(self) -> Iterator[Device]:
        """Each MIG device that the GPU has now."""
        for index in range(self.device_count):
            try:
                device = self.get_device_by_index(index)
            except bindings().NotFoundError:
                continue
            yield device


def get_topology_common_ancestor(device1: Device, device2: Device) -> GpuTopologyLevel:
    """The nearest thing that connects two devices."""
    return to_member(GpuTopologyLevel, device1._call("get_topology_common_ancestor", device2._handle))


def get_p2p_status(device1: Device, device2: Device, index: GpuP2PCapsIndex | str) -> GpuP2PStatus:
    """Whether two devices can do with each other what ``index`` names."""
    status = device1._call("get_p2p_status", device2._handle, to_number(GpuP2PCapsIndex, index))
    return find_member(GpuP2PStatus, status) or GpuP2PStatus.UNKNOWN
