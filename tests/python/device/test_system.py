"""tenure.system, against a stand-in for NVML. On a GPU, the last test reads from the real one."""

import sys
from types import SimpleNamespace as Struct

import pytest

import tenure
from nvml_stand_in import StandIn
from support import run_python
from tenure import system
from tenure.system.typing import (
    ClocksEventReasons,
    EventType,
    FanControlPolicy,
    GpuP2PStatus,
    SystemEventType,
)

GPU = 100


@pytest.fixture
def nvml(monkeypatch):
    stand_in = StandIn()
    monkeypatch.setitem(sys.modules, "cuda.bindings.nvml", stand_in)
    stand_in.answers["device_get_num_fans"] = 2
    return stand_in


@pytest.fixture
def gpu(nvml):
    return system.Device(index=0)


def field(number, kind=1, status=0, **value):
    value = Struct(**{name: [item] for name, item in value.items()})
    return Struct(
        field_id=number,
        scope_id=0,
        timestamp=5,
        latency_usec=6,
        value_type=kind,
        nvml_return=status,
        value=value,
    )


READINGS = [
    ("gpu.uuid_without_prefix", ["get_uuid"], "MIG-ab-cd", "ab-cd"),
    ("gpu.brand", ["get_brand"], 15, "GeForce RTX"),
    ("gpu.brand", ["get_brand"], 7, "NVIDIA vApps"),
    ("gpu.brand", ["get_brand"], 20, "Unknown"),
    ("gpu.arch.name", ["get_architecture"], 9, "HOPPER"),
    ("gpu.arch.name", ["get_architecture"], 77, "UNKNOWN"),
    ("gpu.performance_state", ["get_performance_state"], 32, None),
    ("gpu.supported_pstates", ["get_supported_performance_states"], [0, 8, 32], [0, 8]),
    ("gpu.memory_info.used", ["get_memory_info_v2"], Struct(free=1, total=6, used=2, reserved=3), 2),
    ("gpu.get_clock('memory').get_current_mhz('customer_boost_max')", ["get_clock", 2, 3], 900, 900),
    (
        "gpu.get_fan(1).control_policy",
        ["get_fan_control_policy_v2", 1],
        0,
        FanControlPolicy.TEMPERATURE_CONTROLLED,
    ),
    ("gpu.mig.pending_mode", ["get_mig_mode"], (0, 1), True),
    (
        "gpu.current_clock_event_reasons",
        ["get_current_clocks_event_reasons"],
        1 << 40 | 9,
        [ClocksEventReasons.GPU_IDLE, ClocksEventReasons.HW_SLOWDOWN],
    ),
    ("system.get_p2p_status(gpu, gpu, 'write')", ["get_p2p_status", GPU, 1], 5, GpuP2PStatus.NOT_SUPPORTED),
    ("system.get_p2p_status(gpu, gpu, 'read')", ["get_p2p_status", GPU, 0], 9, GpuP2PStatus.UNKNOWN),
]


@pytest.mark.parametrize(("expression", "call", "answer", "expected"), READINGS)
def test_a_reading_asks_nvml_and_converts_its_answer(nvml, gpu, expression, call, answer, expected):
    function, *arguments = call
    nvml.answers[f"device_{function}"] = answer
    value = eval(expression)
    assert (value, type(value)) == (expected, type(expected))
    assert nvml.calls[-1] == (f"device_{function}", GPU, *arguments)


@pytest.mark.parametrize(
    ("statement", "call"),
    [
        ("gpu.is_persistence_mode_enabled = True", ["set_persistence_mode", 1]),
        ("gpu.mig.mode = False", ["set_mig_mode", 0]),
        ("gpu.get_fan(1).speed = 40", ["set_fan_speed_v2", 1, 40]),
        ("gpu.get_fan().set_default_speed()", ["set_default_fan_speed_v2", 0]),
        ("gpu.set_cpu_affinity()", ["set_cpu_affinity"]),
        ("gpu.clear_cpu_affinity()", ["clear_cpu_affinity"]),
        ("gpu.clear_field_values([1, (2, 3)])", ["clear_field_values", [1, (2, 3)]]),
    ],
)
def test_a_change_reaches_nvml(nvml, gpu, statement, call):
    function, *arguments = call
    nvml.answers[f"device_{function}"] = None
    exec(statement)
    assert nvml.calls[-1] == (f"device_{function}", GPU, *arguments)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("system.Device()", "exactly one"),
        ("system.Device(index=0, uuid='a')", "exactly one"),
        ("gpu.get_clock('wall')", "'wall' is no ClockType; give one of 'graphics'"),
        ("gpu.get_clock('video')", "needs a newer cuda-bindings"),
        ("gpu.get_clock('sm').get_offsets(16)", "from 0 to 15"),
        ("gpu.get_fan(2)", "has 2 fans"),
        ("gpu.register_events(['pstate', 'nothing'])", "is no EventType"),
    ],
)
def test_a_wrong_argument_is_named(gpu, expression, message):
    with pytest.raises(ValueError, match=message):
        eval(expression)


def test_nvml_is_started_once_and_devices_are_equal_by_their_handles(nvml, gpu):
    nvml.answers.update(device_get_count_v2=2, device_get_handle_by_uuid=GPU)
    assert [device == gpu for device in system.Device.get_all_devices()] == [True, False]
    assert {system.Device(uuid=b"GPU-a"), gpu} == {gpu}
    assert nvml.calls.count(("init_v2",)) == 1


def test_a_device_goes_to_nvml_and_back_by_its_uuid(nvml):
    device = tenure.Device.get_all_devices()[-1]
    nvml.answers.update(device_get_handle_by_uuid=GPU, device_get_uuid=f"GPU-{device.uuid}")
    gpu = device.to_system_device()
    assert nvml.calls[-1] == ("device_get_handle_by_uuid", f"GPU-{device.uuid}")
    assert gpu.to_cuda_device() is device
    nvml.answers["device_get_uuid"] = "GPU-hidden"
    with pytest.raises(RuntimeError, match="CUDA_VISIBLE_DEVICES"):
        gpu.to_cuda_device()


def test_affinity_masks_become_numbers(nvml, gpu):
    nvml.answers["device_get_cpu_affinity_within_scope"] = [0b101, 1 << 63]
    assert gpu.get_cpu_affinity("socket") == [0, 2, 127]


def test_each_field_has_its_own_type_and_fails_on_its_own(nvml, gpu):
    nvml.answers["device_get_field_values"] = [
        field(1, 0, d_val=0.5),
        field(91, status=3),
        field(1, 5, si_val=-2),
    ]
    values = gpu.get_field_values([1, 91, (1, 1)])
    assert (values[0].value, values[2].value, values[1].field_id.name) == (0.5, -2, "DEV_NVLINK_LINK_COUNT")
    with pytest.raises(system.NotSupportedError):
        values.validate()
    assert gpu.get_field_values([]).get_all_values() == []


def test_links_are_counted_and_have_versions(nvml, gpu):
    nvml.answers.update(
        device_get_field_values=[field(91, ui_val=2)], device_get_nvlink_version=lambda _, n: n + 2
    )
    assert [link.version for link in gpu.get_nvlinks()] == [(2, 0), (2, 2)]
    with pytest.raises(ValueError, match="has 2 NVLinks"):
        gpu.get_nvlink(2)


def test_mig_devices_skip_empty_places_and_have_no_pci_address(nvml, gpu):
    def at(_, index):
        if index != 1:
            raise nvml.NotFoundError
        return 200

    nvml.answers.update(device_get_max_mig_device_count=3, device_get_mig_device_handle_by_index=at)
    nvml.answers.update(device_get_device_handle_from_mig_device_handle=GPU)
    nvml.answers.update(device_get_pci_info_ext=nvml.InvalidArgumentError())
    (part,) = gpu.mig.get_all_devices()
    assert part.mig.parent == gpu != part
    with pytest.raises(RuntimeError, match="mig.parent"):
        _ = part.pci_info


def test_only_a_process_on_a_mig_device_has_instance_ids(nvml, gpu):
    found = [Struct(pid=7, used_gpu_memory=8, gpu_instance_id=1, compute_instance_id=2)]
    nvml.answers.update(device_get_compute_running_processes_v3=found, device_is_mig_device_handle=1)
    (process,) = gpu.compute_running_processes
    assert (process.pid, process.gpu_instance_id, process.compute_instance_id) == (7, 1, 2)
    nvml.answers["device_is_mig_device_handle"] = 0
    with pytest.raises(system.NotSupportedError):
        _ = gpu.compute_running_processes[0].gpu_instance_id


def test_an_event_set_is_freed_at_its_drop_or_when_registering_fails(nvml, gpu):
    nvml.answers.update(event_set_create=7, event_set_free=None, device_register_events=None)
    nvml.answers["event_set_wait_v2"] = Struct(device_=GPU, event_type=8, event_data=79)
    events = gpu.register_events([EventType.PSTATE, "xid_critical_error", "pstate"])
    assert nvml.calls[-1] == ("device_register_events", GPU, 12, 7)
    event = events.wait(10)
    assert (event.device, event.event_type, event.event_data) == (gpu, EventType.XID_CRITICAL_ERROR, 79)
    del events
    assert nvml.calls[-1] == ("event_set_free", 7)
    nvml.answers.update(event_set_create=8, device_register_events=nvml.NotSupportedError())
    with pytest.raises(system.NotSupportedError):
        gpu.register_events("pstate")
    assert nvml.calls[-1] == ("event_set_free", 8)


def test_a_system_event_finds_its_device_by_pci_address(nvml, gpu):
    nvml.answers.update(system_event_set_create=7, system_event_set_free=None, system_register_events=None)
    nvml.answers.update(system_event_set_wait=[Struct(event_type=2, gpu_id=0x1C100)])
    nvml.answers.update(device_get_handle_by_pci_bus_id_v2=GPU)
    (event,) = system.register_events("bind").wait(10)
    assert (event.event_type, event.device) == (SystemEventType.BIND, gpu)
    assert nvml.calls[-1] == ("device_get_handle_by_pci_bus_id_v2", "00000001:C1:00.0")


def test_exceptions_and_numbered_enums_are_nvmls_own(nvml):
    assert system.NvmlTimeoutError is system.TimeoutError is nvml.TimeoutError
    assert system.typing.FieldId is nvml.FieldId
    assert system.CUDA_BINDINGS_NVML_IS_COMPATIBLE is True


def test_without_the_extra_the_cure_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.nvml", None)
    assert system.CUDA_BINDINGS_NVML_IS_COMPATIBLE is False
    with pytest.raises(ImportError, match=r"tenure\[system\]"):
        system.Device(index=0)
    with pytest.raises(AttributeError, match=r"tenure\[system\]"):
        _ = system.NvmlError


def test_importing_it_loads_no_bindings():
    done = run_python("import sys; from tenure.system import *; print('cuda.bindings' in sys.modules)")
    assert (done.stdout, done.stderr) == ("False\n", "")


@pytest.mark.gpu
def test_nvml_and_cuda_describe_the_same_gpu():
    pytest.importorskip("cuda.bindings.nvml")
    device = tenure.Device(0)
    gpu = device.to_system_device()
    assert gpu.to_cuda_device() is device
    assert gpu.cuda_compute_capability == device.compute_capability
    assert 0 < gpu.memory_info.free <= gpu.memory_info.total
    assert gpu.get_clock("sm").get_current_mhz() <= gpu.get_clock("sm").get_max_mhz()
