"""The enums of tenure.system. A call takes a member or its value.

``DeviceArch`` and ``FieldId`` are those of ``cuda.bindings.nvml``. The others are strings, whose numbers are
looked up there by name.
"""

from enum import Enum, auto
from typing import Any

from tenure.system._nvml import attribute_of_bindings

__all__ = [
    "AddressingMode",
    "AffinityScope",
    "ClockId",
    "ClockType",
    "ClocksEventReasons",
    "CoolerControl",
    "CoolerTarget",
    "EventType",
    "FanControlPolicy",
    "GpuP2PCapsIndex",
    "GpuP2PStatus",
    "GpuTopologyLevel",
    "InforomObject",
    "SystemEventType",
    "TemperatureThresholds",
    "ThermalController",
    "ThermalTarget",
]


def __getattr__(name: str) -> Any:
    if name not in ("DeviceArch", "FieldId"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return attribute_of_bindings(name)


class _Named(str, Enum):
    __str__ = str.__str__

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[Any]) -> str:
        return name.lower()


class AddressingMode(_Named):
    """How a device reaches memory from ``malloc``: by mirrored page tables, or by the host's own."""

    HMM = auto()
    ATS = auto()


class AffinityScope(_Named):
    """Whether nearness is judged by NUMA node or by processor socket."""

    NODE = auto()
    SOCKET = auto()


class ClockId(_Named):
    """Which of a clock's rates to read."""

    CURRENT = auto()
    CUSTOMER_BOOST_MAX = auto()


class ClockType(_Named):
    """A device's clocks."""

    GRAPHICS = auto()
    SM = auto()
    MEMORY = auto()
    VIDEO = auto()


class ClocksEventReasons(_Named):
    """What can hold a device's clocks down."""

    NONE = auto()
    GPU_IDLE = auto()
    APPLICATIONS_CLOCKS_SETTING = auto()
    SW_POWER_CAP = auto()
    HW_SLOWDOWN = auto()
    SYNC_BOOST = auto()
    SW_THERMAL_SLOWDOWN = auto()
    HW_THERMAL_SLOWDOWN = auto()
    HW_POWER_BRAKE_SLOWDOWN = auto()
    DISPLAY_CLOCK_SETTING = auto()
    BOARD_LIMIT = auto()
    RELIABILITY = auto()


class CoolerControl(_Named):
    """Whether a cooler is only on or off, or has levels."""

    TOGGLE = auto()
    VARIABLE = auto()


class CoolerTarget(_Named):
    """What a cooler cools."""

    NONE = auto()
    GPU = auto()
    MEMORY = auto()
    POWER_SUPPLY = auto()


class EventType(_Named):
    """What can happen to a device."""

    NONE = auto()
    SINGLE_BIT_ECC_ERROR = auto()
    DOUBLE_BIT_ECC_ERROR = auto()
    PSTATE = auto()
    XID_CRITICAL_ERROR = auto()
    CLOCK = auto()
    POWER_SOURCE_CHANGE = auto()
    MIG_CONFIG_CHANGE = auto()
    SINGLE_BIT_ECC_ERROR_STORM = auto()
    DRAM_RETIREMENT_EVENT = auto()
    DRAM_RETIREMENT_FAILURE = auto()
    NON_FATAL_POISON_ERROR = auto()
    FATAL_POISON_ERROR = auto()
    GPU_UNAVAILABLE_ERROR = auto()
    GPU_RECOVERY_ACTION = auto()


class FanControlPolicy(_Named):
    """What sets a fan's speed."""

    TEMPERATURE_CONTROLLED = auto()
    MANUAL = auto()


class GpuP2PCapsIndex(_Named):
    """What one device may be able to do with another."""

    READ = auto()
    WRITE = auto()
    NVLINK = auto()
    ATOMICS = auto()
    PCI = auto()
    PROP = auto()
    UNKNOWN = auto()


class GpuP2PStatus(_Named):
    """Whether two devices can work as peers, or why not."""

    OK = auto()
    CHIPSET_NOT_SUPPORTED = "chipset not supported"
    GPU_NOT_SUPPORTED = "GPU not supported"
    IOH_TOPOLOGY_NOT_SUPPORTED = "IOH topology not supported"
    DISABLED_BY_REGKEY = "disabled by regkey"
    NOT_SUPPORTED = "not supported"
    UNKNOWN = auto()


class GpuTopologyLevel(_Named):
    """What lies between two devices, from the nearest to the farthest."""

    INTERNAL = auto()
    SINGLE = auto()
    MULTIPLE = auto()
    HOSTBRIDGE = auto()
    NODE = auto()
    SYSTEM = auto()


class InforomObject(_Named):
    """The parts of a board's InfoROM."""

    OEM = auto()
    ECC = auto()
    POWER = auto()
    DEN = auto()


class SystemEventType(_Named):
    """A device's leaving or joining the driver."""

    UNBIND = auto()
    BIND = auto()


class TemperatureThresholds(_Named):
    """The temperatures at which a device takes action."""

    SHUTDOWN = auto()
    SLOWDOWN = auto()
    MEM_MAX = auto()
    GPU_MAX = auto()
    ACOUSTIC_MIN = auto()
    ACOUSTIC_CURR = auto()
    ACOUSTIC_MAX = auto()
    GPS_CURR = auto()


class ThermalController(_Named):
    """The chip that reads a thermal sensor."""

    GPU_INTERNAL = auto()
    ADM1032 = auto()
    ADT7461 = auto()
    MAX6649 = auto()
    MAX1617 = auto()
    LM99 = auto()
    LM89 = auto()
    LM64 = auto()
    G781 = auto()
    ADT7473 = auto()
    SBMAX6649 = auto()
    VBIOSEVT = auto()
    OS = auto()
    NVSYSCON_CANOAS = auto()
    NVSYSCON_E551 = auto()
    MAX6649R = auto()
    ADT7473S = auto()
    UNKNOWN = auto()


class ThermalTarget(_Named):
    """What a thermal sensor measures."""

    NONE = auto()
    GPU = auto()
    MEMORY = auto()
    POWER_SUPPLY = auto()
    BOARD = auto()
    VCD_BOARD = auto()
    VCD_INLET = auto()
    VCD_OUTLET = auto()
    ALL = auto()
