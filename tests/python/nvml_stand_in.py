"""A stand-in for cuda.bindings.nvml. It answers each function from a table, and records the calls."""

from enum import IntEnum


class NvmlError(Exception):
    pass


def numbered(name, members):
    return IntEnum(name, members.split(), start=0)


class StandIn:
    NvmlError = NvmlError
    InvalidArgumentError = type("InvalidArgumentError", (NvmlError,), {})
    NotFoundError = type("NotFoundError", (NvmlError,), {})
    NotSupportedError = type("NotSupportedError", (NvmlError,), {})
    TimeoutError = type("TimeoutError", (NvmlError,), {})

    # These have only the members that the tests use, so they also stand for an older release.
    AffinityScope = numbered("AffinityScope", "NODE SOCKET")
    BrandType = IntEnum("BrandType", {"BRAND_NVIDIA_VAPPS": 7, "BRAND_GEFORCE_RTX": 15, "BRAND_COUNT": 20})
    ClockId = IntEnum("ClockId", {"CURRENT": 0, "CUSTOMER_BOOST_MAX": 3})
    ClockType = numbered("ClockType", "CLOCK_GRAPHICS CLOCK_SM CLOCK_MEM")
    ClocksEventReasons = IntEnum(
        "ClocksEventReasons", {"EVENT_REASON_GPU_IDLE": 1, "THROTTLE_REASON_HW_SLOWDOWN": 8}
    )
    DeviceArch = IntEnum("DeviceArch", {"HOPPER": 9, "UNKNOWN": 2**32 - 1})
    EventType = IntEnum("EventType", {"PSTATE": 4, "XID_CRITICAL_ERROR": 8})
    FanControlPolicy = numbered("FanControlPolicy", "TEMPERATURE_CONTINUOUS_SW MANUAL")
    FieldId = IntEnum("FieldId", {"DEV_ECC_CURRENT": 1, "DEV_NVLINK_LINK_COUNT": 91})
    GpuP2PCapsIndex = numbered("GpuP2PCapsIndex", "P2P_CAPS_INDEX_READ P2P_CAPS_INDEX_WRITE")
    GpuP2PStatus = IntEnum("GpuP2PStatus", {"P2P_STATUS_GPU_NOT_SUPPORTED": 2, "P2P_STATUS_NOT_SUPPORTED": 5})
    NvlinkVersion = numbered("NvlinkVersion", "VERSION_INVALID VERSION_1_0 VERSION_2_0 VERSION_2_2")
    Return = IntEnum("Return", {"ERROR_NOT_SUPPORTED": 3})
    SystemEventType = IntEnum("SystemEventType", {"GPU_DRIVER_UNBIND": 1, "GPU_DRIVER_BIND": 2})

    def __init__(self):
        self.calls = []
        # An answer is a value, an exception to raise, or a function of the arguments.
        self.answers = {"init_v2": None, "device_get_handle_by_index_v2": lambda index: 100 + index}

    def check_status(self, status):
        if status:
            raise self.NotSupportedError(status)

    def __getattr__(self, name):
        if name not in self.answers:
            raise AttributeError(name)

        def function(*arguments):
            self.calls.append((name, *arguments))
            answer = self.answers[name]
            if isinstance(answer, Exception):
                raise answer
            return answer(*arguments) if callable(answer) else answer

        return function
