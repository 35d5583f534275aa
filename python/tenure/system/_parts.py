"""The parts of a device. Each call and each property asks NVML anew."""

from dataclasses import dataclass, field
from typing import Any

from tenure.system._nvml import bindings, find_member, nvml, to_member, to_number, to_record
from tenure.system._readings import ClockOffsets, ThermalSensor
from tenure.system.typing import (
    ClockId,
    ClockType,
    FanControlPolicy,
    InforomObject,
    TemperatureThresholds,
    ThermalController,
    ThermalTarget,
)

PSTATES = range(16)


class Part:
    def __init__(self, handle: int, *selector: int) -> None:
        self._handle, self._selector = handle, selector

    def _call(self, function: str, *arguments: object) -> Any:
        """Call NVML's ``device_<function>`` for this part."""
        return getattr(nvml(), f"device_{function}")(self._handle, *self._selector, *arguments)


def _checked_pstate(pstate: int) -> int:
    if pstate not in PSTATES:
        raise ValueError(f"a performance state is from 0 to {PSTATES[-1]}, got {pstate!r}")
    return pstate


class ClockInfo(Part):
    """One of a device's clocks."""

    def __init__(self, handle: int, clock_type: ClockType | str) -> None:
        super().__init__(handle, to_number(ClockType, clock_type))

    def get_current_mhz(self, clock_id: ClockId | str = ClockId.CURRENT) -> int:
        """Its rate now, or the other rate that ``clock_id`` names."""
        return int(self._call("get_clock", to_number(ClockId, clock_id)))

    def get_max_mhz(self) -> int:
        """Its highest rate."""
        return int(self._call("get_max_clock_info"))

    def get_max_customer_boost_mhz(self) -> int:
        """The highest rate that the board's maker allows."""
        return int(self._call("get_max_customer_boost_clock"))

    def get_min_max_clock_of_pstate_mhz(self, pstate: int) -> tuple[int, int]:
        """Its range in a performance state."""
        low, high = self._call("get_min_max_clock_of_p_state", _checked_pstate(pstate))
        return low, high

    def get_offsets(self, pstate: int) -> ClockOffsets:
        """How it is shifted in a performance state."""
        found = self._call("get_clock_offsets", _checked_pstate(pstate))
        return ClockOffsets(found.clock_offset_m_hz, found.min_clock_offset_m_hz, found.max_clock_offset_m_hz)


class FanInfo(Part):
    """One of a device's fans. Speeds are percentages, unless their name says otherwise."""

    @property
    def speed(self) -> int:
        """The speed that it is told to run at. Setting it takes the fan off automatic control."""
        return int(self._call("get_fan_speed_v2"))

    @speed.setter
    def speed(self, speed: int) -> None:
        self._call("set_fan_speed_v2", speed)

    @property
    def speed_rpm(self) -> int:
        """The same in turns a minute."""
        return int(self._call("get_fan_speed_rpm"))

    @property
    def target_speed(self) -> int:
        """The speed that the driver is moving it towards."""
        return int(self._call("get_target_fan_speed"))

    @property
    def min_max_speed(self) -> tuple[int, int]:
        """The range that the device's fans can be set to."""
        low, high = nvml().device_get_min_max_fan_speed(self._handle)
        return low, high

    @property
    def control_policy(self) -> FanControlPolicy:
        """What sets its speed."""
        return to_member(FanControlPolicy, self._call("get_fan_control_policy_v2"))

    def set_default_speed(self) -> None:
        """Put it back under automatic control."""
        self._call("set_default_fan_speed_v2")


class InforomInfo(Part):
    """The memory in which a board keeps its own data."""

    def get_version(self, inforom: InforomObject | str) -> str:
        """The version of one of its parts."""
        return str(self._call("get_inforom_version", to_number(InforomObject, inforom)))

    @property
    def image_version(self) -> str:
        """The version of the whole."""
        return str(self._call("get_inforom_image_version"))

    @property
    def configuration_checksum(self) -> int:
        """A number that is equal on boards that are configured alike."""
        return int(self._call("get_inforom_configuration_checksum"))

    @property
    def bbx_flush_time(self) -> tuple[int, int]:
        """When the black box was last written, and for how many microseconds."""
        start, duration = self._call("get_last_bbx_flush_time")
        return start, duration

    @property
    def board_part_number(self) -> str:
        """The board's part number."""
        return str(self._call("get_board_part_number"))

    def validate(self) -> None:
        """Raise CorruptedInforomError if a checksum is wrong."""
        self._call("validate_inforom")


class _HasMaxLinks(type):
    @property
    def max_links(cls) -> int:
        return int(bindings().NVLINK_MAX_LINKS)


class NvlinkInfo(Part, metaclass=_HasMaxLinks):
    """One of a device's NVLinks. No device has more than ``NvlinkInfo.max_links``."""

    def __init__(self, device: Part, link: int) -> None:
        super().__init__(device._handle, link)

    @property
    def version(self) -> tuple[int, int]:
        """The version of NVLink, such as ``(4, 0)``."""
        name = bindings().NvlinkVersion(self._call("get_nvlink_version")).name
        if name.endswith("INVALID"):
            raise RuntimeError(f"NVML knows no version for link {self._selector[0]}")
        major, minor = name.split("_")[-2:]
        return int(major), int(minor)

    @property
    def state(self) -> bool:
        """Whether the link is up."""
        return bool(self._call("get_nvlink_state"))


@dataclass(frozen=True)
class PciInfo:
    """A device's address and identity on the PCI bus, and its link there."""

    _part: Part = field(repr=False, compare=False)
    bus_id: str
    domain: int
    bus: int
    device: int
    vendor_id: int
    device_id: int
    subsystem_id: int
    base_class: int
    sub_class: int

    @property
    def link_generation(self) -> int:
        """The latest generation of PCIe that both the device and the machine have."""
        return int(self._part._call("get_max_pcie_link_generation"))

    @property
    def max_link_generation(self) -> int:
        """The latest generation that the device has."""
        return int(self._part._call("get_gpu_max_pcie_link_generation"))

    @property
    def max_link_width(self) -> int:
        """The most lanes that both the device and the machine have."""
        return int(self._part._call("get_max_pcie_link_width"))

    @property
    def current_link_generation(self) -> int:
        """The generation in use."""
        return int(self._part._call("get_curr_pcie_link_generation"))

    @property
    def current_link_width(self) -> int:
        """The lanes in use."""
        return int(self._part._call("get_curr_pcie_link_width"))

    @property
    def rx_throughput(self) -> int:
        """The kilobytes a second that the device receives."""
        return int(self._part._call("get_pcie_throughput", bindings().PcieUtilCounter.PCIE_UTIL_RX_BYTES))

    @property
    def tx_throughput(self) -> int:
        """The kilobytes a second that the device sends."""
        return int(self._part._call("get_pcie_throughput", bindings().PcieUtilCounter.PCIE_UTIL_TX_BYTES))

    @property
    def replay_counter(self) -> int:
        """How many packets had to be sent again."""
        return int(self._part._call("get_pcie_replay_counter"))


class Temperature(Part):
    """A device's temperatures, in degrees Celsius."""

    def get_sensor(self) -> int:
        """The temperature of the GPU's die."""
        return int(self._call("get_temperature_v", bindings().TemperatureSensors.TEMPERATURE_GPU))

    def get_threshold(self, threshold_type: TemperatureThresholds | str) -> int:
        """The temperature at which the device takes that action."""
        return int(self._call("get_temperature_threshold", to_number(TemperatureThresholds, threshold_type)))

    @property
    def margin(self) -> int:
        """How much warmer it can get before it slows down."""
        return int(self._call("get_margin_temperature"))

    def get_thermal_settings(self, sensor_index: ThermalTarget | str) -> list[ThermalSensor]:
        """The sensors of that target."""
        found = self._call("get_thermal_settings", to_number(ThermalTarget, sensor_index))
        sensors = (found.sensor[index] for index in range(min(found.count, len(found.sensor))))
        return [
            to_record(
                ThermalSensor,
                sensor,
                controller=find_member(ThermalController, sensor.controller) or ThermalController.UNKNOWN,
                target=find_member(ThermalTarget, sensor.target) or ThermalTarget.NONE,
            )
            for sensor in sensors
        ]
