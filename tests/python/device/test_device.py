"""Devices, their contexts, and the choice of driver."""

import pickle
import re

import pytest

import tenure
from outside import on_threads
from support import run_python
from tenure import Device, graph


def test_there_is_one_object_for_each_device():
    devices = Device.get_all_devices()
    assert [device.device_id for device in devices] == list(range(len(devices)))
    assert devices[0] is Device(0) is Device(Device(0)) is pickle.loads(pickle.dumps(Device(0)))
    assert int(devices[0]) == 0
    assert {Device(0), Device(0)} == {devices[0]}


def test_a_device_describes_itself():
    device = Device(0)
    capability = device.compute_capability
    assert device.arch == f"{capability.major}{capability.minor}"
    assert re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", device.uuid)
    assert re.fullmatch(r"[0-9A-Fa-f]+:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d", device.pci_bus_id)
    assert device.name in repr(device)
    assert device.can_access_peer(device)


def test_every_property_can_be_read():
    properties = Device(0).properties
    values = {name: getattr(properties, name) for name in dir(properties) if not name.startswith("_")}
    assert {type(value) for value in values.values()} == {int, bool}
    assert (values["warp_size"], values["max_threads_per_block"], values["unified_addressing"]) == (
        32,
        1024,
        True,
    )


@pytest.mark.parametrize(("number", "error"), [(-1, ValueError), (99, ValueError), ("0", TypeError)])
def test_a_bad_device_number_is_refused(number, error):
    with pytest.raises(error, match="device"):
        Device(number)


def test_contexts_compare_by_what_they_stand_for(rig):
    context = rig.device.context
    assert context == rig.a.context == rig.a.record().context
    assert hash(context) == hash(rig.a.context)
    assert context.handle != 0
    assert not context.is_green
    assert rig.device.set_current(context) == context


def test_closing_a_primary_context_closes_only_that_object(rig):
    with rig.device.context as context:
        pass
    assert context.is_closed
    assert context.handle is None
    with pytest.raises(RuntimeError, match="closed"):
        rig.device.set_current(context)
    assert rig.read(rig.filled(2)) == {2}


def test_a_thread_without_a_context_can_use_a_device(rig):
    assert on_threads(lambda: rig.read(rig.filled(3).copy_to(stream=rig.a))) == [{3}]


def test_the_system_counts_its_devices_and_knows_its_driver():
    assert tenure.system.get_num_devices() == len(Device.get_all_devices()) > 0
    major, minor = tenure.system.get_user_mode_driver_version()
    assert (12, 4) <= (major, minor) < (100, 10)


@pytest.mark.sim
def test_with_a_device_restores_the_earlier_context(rig):
    with Device(1) as other:
        assert Device() is other
        with rig.device:
            assert Device() is rig.device
        assert Device().default_stream.device is other
    assert Device() is rig.device
    with pytest.raises(KeyError), Device(1):
        raise KeyError
    assert Device() is rig.device


@pytest.mark.sim
def test_a_stream_runs_its_work_whichever_device_is_current(rig):
    other = Device(1)
    stream = other.create_stream()
    buffer = other.allocate(rig.result.size, stream=stream)
    rig.launch(stream, "fill", buffer, 8)
    buffer.copy_to(rig.result, stream=stream)
    stream.sync()
    assert (rig.results(), buffer.device_id, stream.device, Device()) == ({8}, 1, other, rig.device)
    with pytest.raises(RuntimeError, match="device 1"):
        rig.device.set_current(stream.context)


@pytest.mark.parametrize(
    "kind",
    [
        *(tenure.Stream, tenure.Event, tenure.Buffer, tenure.Kernel, tenure.Context),
        *(graph.Graph, graph.GraphBuilder, graph.GraphCondition, graph.KernelNode, graph.ExecutableGraphNode),
    ],
)
def test_a_class_that_cannot_be_called_says_where_to_get_one(kind):
    with pytest.raises(RuntimeError, match="cannot be created directly.*get one from"):
        kind()


@pytest.mark.parametrize(
    ("driver", "cause"),
    [("/no/such/libcuda.so", "looked for /no/such/libcuda.so"), ("libm.so.6", "no working CUDA")],
)
def test_a_missing_driver_is_named_and_never_replaced(driver, cause):
    run = run_python("import tenure; tenure.Device()", TENURE_DRIVER=driver)
    assert run.returncode == 1
    assert "CUDAError" in run.stderr
    assert cause in run.stderr
    assert "TENURE_DRIVER=sim" in run.stderr


@pytest.mark.sim
def test_a_displaced_context_goes_back_through_the_device_that_displaced_it(rig):
    second = tenure.Device(1)
    with pytest.raises(RuntimeError, match="belongs to device 0"):
        second.set_current(rig.device.context)
    previous = second.set_current(second.context)
    assert tenure.Device().device_id == 1
    second.set_current(previous)
    assert tenure.Device().device_id == 0


@pytest.mark.sim
@pytest.mark.parametrize("first", ["pass", "device.create_stream()"])
def test_a_program_that_names_only_the_second_device_makes_no_context_on_the_first(first):
    result = run_python(f"""
        import ctypes
        import tenure
        from outside import call
        from support import KERNELS
        from tenure.graph import GraphDefinition

        device = tenure.Device(1)
        {first}
        kernel = tenure.Program(KERNELS, "c++", {{"arch": "sm_90"}}).compile("cubin").get_kernel("fill")
        kernel.arguments_info, kernel.attributes.num_regs
        kernel.occupancy.max_active_blocks_per_multiprocessor(32, 0)
        pinned, managed = tenure.LegacyPinnedMemoryResource(), tenure.LegacyManagedMemoryResource()
        pinned.allocate(8).__cuda_array_interface__, managed.allocate(8).read_mostly
        GraphDefinition().callback(print)
        flags, active = ctypes.c_uint(), ctypes.c_int()
        call("cuDevicePrimaryCtxGetState", 0, ctypes.byref(flags), ctypes.byref(active))
        print(active.value)
    """)
    assert (result.stdout, result.stderr) == ("0\n", "")
