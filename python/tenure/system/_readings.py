"""What NVML reported at one moment. These records never change."""

from dataclasses import dataclass
from typing import Any

from tenure.system._nvml import bindings
from tenure.system.typing import CoolerControl, CoolerTarget, ThermalController, ThermalTarget

# The members of nvmlValue_t, in the order of nvmlValueType_t.
_VALUE_MEMBERS = ("d_val", "ui_val", "ul_val", "ull_val", "sll_val", "si_val", "us_val")


@dataclass(frozen=True)
class BAR1MemoryInfo:
    """The bytes of the window through which the host and other devices reach a device's memory."""

    free: int
    total: int
    used: int


@dataclass(frozen=True)
class MemoryInfo:
    """The bytes of a device's memory. The driver and the firmware have the ``reserved`` ones."""

    free: int
    total: int
    used: int
    reserved: int


@dataclass(frozen=True)
class ClockOffsets:
    """How far a clock is shifted from its rate, and how far it may be."""

    clock_offset_mhz: int
    min_offset_mhz: int
    max_offset_mhz: int


@dataclass(frozen=True)
class CoolerInfo:
    """How a cooler is controlled, and what it cools."""

    signal_type: CoolerControl | None
    target: list[CoolerTarget]


@dataclass(frozen=True)
class DeviceAttributes:
    """A MIG device's share of its GPU."""

    multiprocessor_count: int
    shared_copy_engine_count: int
    shared_decoder_count: int
    shared_encoder_count: int
    shared_jpeg_count: int
    shared_ofa_count: int
    gpu_instance_slice_count: int
    compute_instance_slice_count: int
    memory_size_mb: int


@dataclass(frozen=True)
class GpuDynamicPstatesUtilization:
    """How busy a part of a device is, and the percentages at which its performance state changes."""

    is_present: bool
    percentage: int
    inc_threshold: int
    dec_threshold: int


@dataclass(frozen=True)
class RepairStatus:
    """Whether a memory channel or a cluster of multiprocessors awaits repair."""

    channel_repair_pending: bool
    tpc_repair_pending: bool


@dataclass(frozen=True)
class ThermalSensor:
    """A sensor's reading and range, in degrees Celsius."""

    controller: ThermalController
    target: ThermalTarget
    current_temp: int
    default_min_temp: int
    default_max_temp: int


@dataclass(frozen=True)
class Utilization:
    """The percentages of the last sample period in which a kernel ran, and in which memory was in use."""

    gpu: int
    memory: int


@dataclass(frozen=True)
class ProcessInfo:
    """A process that has a context on a device, and the bytes that it holds there."""

    pid: int
    used_gpu_memory: int
    _instance_ids: tuple[int, int] | None

    def _instance_id(self, index: int) -> int:
        if self._instance_ids is None:
            raise bindings().NotSupportedError(bindings().Return.ERROR_NOT_SUPPORTED)
        return self._instance_ids[index]

    @property
    def gpu_instance_id(self) -> int:
        """Its MIG GPU instance. Raises NotSupportedError on a device that is not a MIG device."""
        return self._instance_id(0)

    @property
    def compute_instance_id(self) -> int:
        """Its MIG compute instance. Raises NotSupportedError on a device that is not a MIG device."""
        return self._instance_id(1)


class FieldValue:
    """One field's reading. ``timestamp`` counts microseconds since 1970."""

    def __init__(self, struct: Any) -> None:
        self._struct = struct
        self.field_id: int = bindings().FieldId(struct.field_id)
        self.scope_id, self.timestamp = int(struct.scope_id), int(struct.timestamp)
        self.latency_usec = int(struct.latency_usec)

    @property
    def value(self) -> int | float:
        """The number. Raises the NvmlError with which the reading of this field failed, if it did."""
        bindings().check_status(self._struct.nvml_return)
        member = _VALUE_MEMBERS[self._struct.value_type]
        number = getattr(self._struct.value, member)[0]
        return float(number) if member == "d_val" else int(number)


class FieldValues(tuple[FieldValue, ...]):
    """The readings of several fields, each of which may have failed on its own."""

    def validate(self) -> None:
        """Raise the error of the first field that could not be read."""
        self.get_all_values()

    def get_all_values(self) -> list[int | float]:
        """Each field's number. Raises as ``validate()`` does."""
        return [field.value for field in self]
