"""The members of enums, in the calls that take or return them, where other tests spell them as strings."""

import pytest

import tenure
from compiling import DOUBLE, code_of, nvvm_kernel, program, stored
from graphs import SIZE
from support import N, host
from tenure.graph import GraphDefinition
from tenure.typing import (
    CompilerBackendType,
    GraphMemoryType,
    ManagedMemoryLocationType,
    ObjectCodeFormatType,
    PCHStatusType,
    SourceCodeType,
    VirtualMemoryAccessType,
    VirtualMemoryAllocationType,
    VirtualMemoryGranularityType,
    VirtualMemoryHandleType,
    VirtualMemoryLocationType,
)
from tenure.utils import CopyOptions, MemcpyOverlapMode, MemcpySrcAccessOrder


@pytest.mark.parametrize(
    ("language", "source", "result"),
    [
        (SourceCodeType.CXX, lambda: DOUBLE, 42),
        (SourceCodeType.PTX, lambda: code_of(DOUBLE, "ptx").code.decode(), 42),
        (SourceCodeType.NVVM, lambda: nvvm_kernel("llvm.nvvm.fabs.f"), 21),
    ],
    ids=list(SourceCodeType),
)
def test_each_language_compiles_to_a_kernel_that_runs(rig, language, source, result):
    assert stored(rig, program(source(), language).compile(ObjectCodeFormatType.PTX)) == result


@pytest.mark.parametrize("format", ObjectCodeFormatType)
def test_each_format_of_code_has_its_constructor(format):
    assert getattr(tenure.ObjectCode, f"from_{format}")(b"code").code_type == format


@pytest.mark.parametrize("format", [ObjectCodeFormatType.CUBIN, ObjectCodeFormatType.LTOIR])
def test_a_program_compiles_to_the_format_that_is_named(rig, format):
    code = program(DOUBLE, relocatable_device_code=True).compile(format)
    options = tenure.LinkerOptions(link_time_optimization=format is ObjectCodeFormatType.LTOIR)
    linked = tenure.Linker(code, options=options).link(ObjectCodeFormatType.CUBIN)
    assert (code.code_type, stored(rig, linked)) == (format, 42)


@pytest.mark.parametrize(
    "format", [ObjectCodeFormatType.FATBIN, ObjectCodeFormatType.OBJECT, ObjectCodeFormatType.LIBRARY]
)
def test_a_format_that_only_nvcc_makes_is_no_target(format):
    with pytest.raises(ValueError, match=format):
        program(DOUBLE).compile(format)


def test_options_become_the_flags_of_the_backend_that_is_named():
    options = tenure.ProgramOptions(arch="sm_90", debug=True)
    assert b"--device-debug" in options.as_bytes(CompilerBackendType.NVRTC)
    assert b"-g" in options.as_bytes(CompilerBackendType.NVVM)
    options = tenure.LinkerOptions(arch="sm_90", debug=True)
    assert b"-g" in options.as_bytes(CompilerBackendType.NVJITLINK)
    with pytest.raises(ValueError, match="driver"):
        options.as_bytes(CompilerBackendType.DRIVER)


def test_a_precompiled_header_that_is_not_made_has_a_status_that_says_why(tmp_path):
    def status(source, **options):
        maker = program(source, no_cache=True, **options)
        maker.compile("ptx")
        return maker.pch_status

    made, reused = (status(DOUBLE, pch=True, pch_dir=tmp_path) for _ in range(2))
    assert (made, reused) == (PCHStatusType.CREATED, PCHStatusType.NOT_ATTEMPTED)
    assert status("#pragma nv_no_pch\n" + DOUBLE, create_pch=tmp_path / "no.pch") is PCHStatusType.FAILED


@pytest.mark.parametrize(
    ("kind", "number"),
    [
        (ManagedMemoryLocationType.DEVICE, 0),
        (ManagedMemoryLocationType.HOST, None),
        (ManagedMemoryLocationType.HOST_NUMA, 0),
    ],
)
def test_a_managed_pool_serves_wherever_it_prefers_to_be(rig, kind, number):
    pool = tenure.ManagedMemoryResource(tenure.ManagedMemoryResourceOptions(number, kind))
    buffer = pool.allocate(SIZE, stream=rig.a)
    rig.launch(rig.a, "fill", buffer, 3)
    assert (pool.preferred_location, rig.read(buffer)) == ((kind, number), {3})


@pytest.mark.parametrize("location", VirtualMemoryLocationType)
def test_virtual_memory_lies_where_it_is_asked_to(rig, location):
    config = tenure.VirtualMemoryResourceOptions(
        location_type=location,
        handle_type=None,
        granularity=VirtualMemoryGranularityType.RECOMMENDED,
        peers=(0,),
        peer_access=VirtualMemoryAccessType.READ_WRITE,
    )
    resource = tenure.VirtualMemoryResource(rig.device, config)
    buffer = resource.allocate(SIZE)
    rig.launch(rig.a, "fill", buffer, 4)
    assert (resource.config, rig.read(buffer)) == (config, {4})
    assert buffer.is_host_accessible == (location is not VirtualMemoryLocationType.DEVICE)


# What a real driver has, here and in the next test, depends on the machine. tests/differential asks it.
@pytest.mark.sim
@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"allocation_type": VirtualMemoryAllocationType.MANAGED}, "CUDA_ERROR_INVALID_VALUE"),
        ({"handle_type": VirtualMemoryHandleType.FABRIC}, "CUDA_ERROR_NOT_SUPPORTED"),
        ({"handle_type": VirtualMemoryHandleType.WIN32_KMT}, "CUDA_ERROR_NOT_SUPPORTED"),
    ],
)
def test_a_kind_of_virtual_memory_that_the_driver_lacks_is_its_to_refuse(rig, options, error):
    with pytest.raises(tenure.CUDAError, match=error):
        tenure.VirtualMemoryResource(rig.device, options).allocate(SIZE)


@pytest.mark.sim
@pytest.mark.parametrize("kind", [GraphMemoryType.HOST, GraphMemoryType.MANAGED])
def test_a_kind_of_graph_memory_that_the_driver_lacks_is_its_to_refuse(rig, kind):
    definition = GraphDefinition()
    with pytest.raises(tenure.CUDAError, match="CUDA_ERROR_NOT_SUPPORTED"):
        definition.allocate(SIZE, memory_type=kind)
    node = definition.allocate(SIZE, memory_type=GraphMemoryType.DEVICE)
    assert definition.nodes() == {node}


@pytest.mark.parametrize("overlap", MemcpyOverlapMode)
@pytest.mark.parametrize("order", MemcpySrcAccessOrder)
def test_a_copy_arrives_whatever_its_hints(rig, order, overlap):
    source, target = rig.pinned(), rig.filled(0)
    host(source)[:] = [6] * N
    target.copy_from(source, stream=rig.a, options=CopyOptions(order, overlap_mode=overlap))
    assert rig.read(target) == {6}
