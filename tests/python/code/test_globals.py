"""The variables of loaded code, and the attributes of a kernel that can be set."""

import pytest

import tenure
from compiling import DOUBLE, STORE, program, stored
from support import host


@pytest.mark.parametrize("target", ["cubin", "ptx"])
@pytest.mark.parametrize("space", ["__device__", "__constant__", "__device__ __managed__"])
def test_a_variable_is_read_and_written_through_its_buffer(rig, space, target):
    code = program(f"{space} int table[3] = {{4, 5, 6}};\n" + STORE.replace("VALUE", "table[2]")).compile(
        target
    )
    table = code.get_global("table")
    assert (table.size, table.is_device_accessible, table.is_managed) == (12, True, "managed" in space)
    table.copy_to(rig.result[:12], stream=rig.a)
    rig.a.sync()
    assert list(host(rig.result)[:3]) == [4, 5, 6]
    table[8:].fill(b"\x09\0\0\0", stream=rig.a)
    assert stored(rig, code) == 9


def test_a_variable_keeps_its_code(rig):
    def is_loaded():
        tenure.drain()
        return any(entry.kind == "loaded code" and entry.name == "keeper" for entry in tenure.report())

    with program("__device__ int value = 8;" + DOUBLE, name="keeper").compile("cubin") as code:
        value = code.get_global(b"value")
    assert is_loaded()
    value.copy_to(rig.result[:4], stream=rig.a)
    value.close()
    assert (is_loaded(), host(rig.result)[0]) == (False, 8)


def test_a_variable_in_a_namespace_is_found_through_its_name_expression(rig):
    source = program("namespace n { __constant__ double g[2]; }" + DOUBLE)
    with pytest.raises(tenure.CUDAError, match="no variable 'n::g'.*'&n::g' in name_expressions"):
        source.compile("cubin").get_global("n::g")
    code = source.compile("cubin", ["&n::g"])
    assert code.get_global("n::g") == code.get_global("&n::g")
    assert code.get_global("n::g").size == 16


def test_the_carveout_can_be_set(rig):
    attributes = program(DOUBLE).compile("cubin").get_kernel("store").attributes
    assert attributes.preferred_shared_memory_carveout == -1
    attributes.preferred_shared_memory_carveout = 50
    with pytest.raises(ValueError, match="percentage"):
        attributes.preferred_shared_memory_carveout = 101
    assert attributes.preferred_shared_memory_carveout == 50


def test_an_attribute_that_is_set_shows_in_every_object_for_that_kernel(rig):
    kernel = program(DOUBLE).compile("cubin").get_kernel("store")
    assert kernel.attributes.preferred_shared_memory_carveout == -1
    kernel.with_signature("int*, float").attributes.preferred_shared_memory_carveout = 50
    assert kernel.attributes.preferred_shared_memory_carveout == 50


def test_a_cluster_of_more_than_eight_blocks_launches_once_it_is_allowed(rig):
    if not rig.device.properties.cluster_launch:
        pytest.skip("the device has no clusters")
    kernel = program('extern "C" __global__ void idle() {}').compile("cubin").get_kernel("idle")
    config = tenure.LaunchConfig(grid=1, cluster=16, block=32)
    with pytest.raises(tenure.CUDAError, match="largest cluster size is 8"):
        tenure.launch(rig.a, config, kernel)
    kernel.attributes.non_portable_cluster_size_allowed = True
    tenure.launch(rig.a, config, kernel)
    rig.a.sync()
    assert kernel.attributes.non_portable_cluster_size_allowed is True
