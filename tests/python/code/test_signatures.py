"""The types of a kernel's parameters: where they come from, and what they let a launch check."""

import ctypes
import math
import pickle
import shutil
import subprocess
import weakref

import ml_dtypes
import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tenure
from producers import PRODUCERS, InterfaceArray, VersionedArray
from support import N, compiled, host, settle
from tenure import LaunchConfig, allow_gaps, launch
from tenure.testing import count_calls
from tenure.utils import StridedMemoryView

# Only the names of CUDA's types reach a symbol, so these stand in for headers that are slow to compile.
SOURCE = r"""
struct __half { unsigned short bits; };
struct __nv_bfloat16 { unsigned short bits; };
struct __nv_fp8_e4m3 { unsigned char bits; };
struct __nv_fp8_e5m2 { unsigned char bits; };
namespace thrust { inline namespace v3 { template <class T> struct complex { T real, imaginary; }; } }
struct Pair { int first, second; };

template <class T> __global__ void store(T* out, T value) { *out = value; }
template __global__ void store(__half*, __half);
template __global__ void store(__nv_bfloat16*, __nv_bfloat16);
template __global__ void store(__nv_fp8_e4m3*, __nv_fp8_e4m3);
template __global__ void store(__nv_fp8_e5m2*, __nv_fp8_e5m2);
template __global__ void store(thrust::complex<float>*, thrust::complex<float>);
template __global__ void store(float*, float);
template __global__ void store(int*, int);
template __global__ void store(long*, long);
template __global__ void store(char*, char);
__global__ void unused(float*, const int*, size_t) {}

extern "C" __global__ void bits(unsigned short* out, __half value) { *out = value.bits; }
extern "C" __global__ void pair(int* out, Pair value) { *out = value.second; }
extern "C" __global__ void address(const void** out, const int* pointer) { *out = pointer; }
extern "C" __global__ void gather(int* out, const int* in, int stride) {
  out[threadIdx.x] = in[int(threadIdx.x) * stride];
}
"""
NARROW = {
    "float16": "_Z5storeI6__halfEvPT_S1_",
    "bfloat16": "_Z5storeI13__nv_bfloat16EvPT_S1_",
    "float8_e4m3fn": "_Z5storeI13__nv_fp8_e4m3EvPT_S1_",
    "float8_e5m2": "_Z5storeI13__nv_fp8_e5m2EvPT_S1_",
}
COMPLEX = "_Z5storeIN6thrust2v37complexIfEEEvPT_S4_"
FLOAT = "_Z5storeIfEvPT_S0_"
UNUSED = "_Z6unusedPfPKim"
ONE = LaunchConfig(grid=1, block=1)


def kernel(name, signature=None):
    return compiled(SOURCE).get_kernel(name, signature)


def stored(rig, code, value, dtype):
    launch(rig.a, ONE, code, rig.result, value)
    rig.a.sync()
    return numpy.frombuffer(rig.result, dtype)[0]


def readonly(buffer, dtype):
    return StridedMemoryView.from_buffer(buffer, (4,), dtype=dtype, is_readonly=True)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize(
    "value", [1.5, 3, numpy.float16(1.5), ml_dtypes.bfloat16(-0.25), ml_dtypes.float8_e5m2(6)]
)
def test_a_number_becomes_the_narrow_float_that_a_mangled_name_tells(rig, dtype, value):
    assert float(stored(rig, kernel(NARROW[dtype]), value, dtype)) == float(value)


@pytest.mark.parametrize("dtype", NARROW)
def test_a_narrow_float_is_rounded_as_numpy_rounds_it(rig, dtype):
    code, limits = kernel(NARROW[dtype]), ml_dtypes.finfo(dtype)
    largest, least, step = float(limits.max), float(limits.smallest_subnormal), float(limits.eps)

    def check(value):
        expected = numpy.float32(value).astype(dtype)
        assert stored(rig, code, value, dtype).tobytes() == expected.tobytes()

    for edge in (-0.0, largest, least, least / 2, 1.5 * least, 1 + step / 2, 1 + 1.5 * step, 2 - step / 4):
        check(edge)
    given(st.floats(-largest, largest, width=32))(check)()
    assert math.isnan(stored(rig, code, math.nan, dtype))
    with pytest.raises(OverflowError, match="does not fit"):
        launch(rig.a, ONE, code, rig.result, largest * 1.25)


def test_infinity_fits_only_a_format_that_has_it(rig):
    assert stored(rig, kernel(NARROW["float16"]), -math.inf, "float16") == -math.inf
    with pytest.raises(OverflowError, match="__nv_fp8_e4m3"):
        launch(rig.a, ONE, kernel(NARROW["float8_e4m3fn"]), rig.result, math.inf)


@pytest.mark.parametrize("value", [2, 2.5, 1 - 2j, numpy.float64(3), numpy.complex128(4j)])
def test_any_number_becomes_a_complex_one(rig, value):
    assert stored(rig, kernel(COMPLEX), value, "complex64") == value


def test_an_integer_of_a_halfs_size_is_its_bits_unless_the_type_is_declared(rig):
    assert stored(rig, kernel(NARROW["float16"]), numpy.uint16(0x3C00), "float16") == 1
    assert stored(rig, kernel("bits", "void*, __half"), numpy.uint16(3), "float16") == 3


@pytest.mark.parametrize(
    ("letter", "declared", "least", "most"),
    [
        ("i", "int", -(2**31), 2**31 - 1),
        ("i", "unsigned", 0, 2**32 - 1),
        ("l", "int64_t", -(2**63), 2**63 - 1),
        ("l", "size_t", 0, 2**64 - 1),
        ("c", "int8_t", -128, 127),
        ("c", "bool", 0, 1),
    ],
)
def test_a_declared_integer_takes_only_the_values_of_its_type(rig, letter, declared, least, most):
    store = kernel(f"_Z5storeI{letter}EvPT_S0_", f"void*, {declared}")
    for value in least, most:
        assert stored(rig, store, value, numpy.min_scalar_type(least or most)) == value
    for value in least - 1, most + 1, float(most + 1):
        with pytest.raises(OverflowError, match=rf"an integer \({declared}\).* does not fit"):
            launch(rig.a, ONE, store, rig.result, value)


def test_a_signature_may_be_pasted_from_the_source(rig):
    pasted = """(unsigned short* out,  // One, (at most
                 /* by value, */ __half value)"""
    assert stored(rig, kernel("bits", pasted), 1.5, "float16") == 1.5


def test_a_declared_type_converts_what_an_unknown_one_passes_on(rig):
    assert stored(rig, kernel("bits", "void*, __nv_bfloat16"), numpy.float16(1.5), "bfloat16") == 1.5
    assert stored(rig, kernel("bits"), ml_dtypes.bfloat16(1.5), "bfloat16") == 1.5


@pytest.mark.parametrize("arch", ["compute_80", "compute_90"])
def test_code_that_computes_with_a_half_or_a_bfloat16_tells_which_it_is(rig, arch):
    if int(rig.device.arch) < int(arch[-2:]):
        pytest.skip("the device is too old")
    source = """
        #include <cuda_bf16.h>
        #include <cuda_fp16.h>
        extern "C" __global__ void widen(float* out, __half a, __nv_bfloat16 b) {
          *out = float(a) - float(b);
        }
        extern "C" __global__ void add(__nv_bfloat16* out, __nv_bfloat16 b) { if (out) *out += b; }
    """
    code = tenure.Program(source, "c++", {"arch": arch, "lineinfo": True}).compile("ptx")
    for a, b in [(ml_dtypes.bfloat16(4), numpy.float16(1.5)), (4, 1.5), (numpy.uint16(0x4400), 1.5)]:
        launch(rig.a, ONE, code.get_kernel("widen"), rig.result, a, b)
        rig.a.sync()
        assert host(rig.result, ctypes.c_float)[0] == 2.5
    host(rig.result)[0] = 0
    assert stored(rig, code.get_kernel("add"), numpy.float16(1.5), "bfloat16") == 1.5
    with pytest.raises(ValueError, match=r"a number \(bfloat16\), but the signature declares '__half'"):
        code.get_kernel("add", "void*, __half")


def test_a_mangled_name_tells_the_kinds_without_ptx(rig):
    store, unused = kernel(FLOAT), kernel(UNUSED)
    assert stored(rig, tenure.Kernel.from_handle(store.handle), 2, "float32") == 2
    with pytest.raises(TypeError, match=r"takes a pointer \(float\*\), but was given the float 2"):
        launch(rig.a, ONE, tenure.Kernel.from_handle(unused.handle), 2.0, None, 1)


@pytest.mark.parametrize("options", [{"debug": True}, {"debug": True, "relocatable_device_code": True}])
def test_debug_code_tells_pointers_from_integers(rig, options):
    source = """
        typedef int* Counter;
        extern "C" __global__ void add(char* const bytes, size_t at, Counter __restrict__ count) {
          bytes[at] = 1, atomicAdd(count, 1);
        }"""
    add = tenure.Program(source, "c++", tenure.ProgramOptions(**options)).compile("ptx").get_kernel("add")
    for arguments in [(2.0, 0, rig.result), (rig.result, 0, 2.0)]:
        with pytest.raises(TypeError, match="takes a pointer, but was given the float 2"):
            launch(rig.a, ONE, add, *arguments)
    launch(rig.a, ONE, add, rig.result, 8.0, rig.result)
    rig.a.sync()
    assert host(rig.result)[:3] == [1, 0, 1]


@pytest.mark.skipif(not shutil.which("fatbinary"), reason="needs a CUDA toolkit")
@pytest.mark.parametrize("compression", ["none", "speed", "size"])
def test_the_ptx_in_a_fatbin_tells_the_kinds(rig, tmp_path, compression):
    source = 'extern "C" __global__ void store(float* out, float value) { *out = value; }'
    (tmp_path / "k.ptx").write_bytes(tenure.Program(source, "c++").compile("ptx").code.rstrip(b"\0"))
    image = f"--image3=kind=ptx,sm={rig.device.arch},file=k.ptx"
    subprocess.run(
        ["fatbinary", "--create=k.fatbin", f"--compress-mode={compression}", image], cwd=tmp_path, check=True
    )
    store = tenure.ObjectCode.from_fatbin(str(tmp_path / "k.fatbin")).get_kernel("store")
    assert stored(rig, store, 2, "float32") == 2


@pytest.mark.parametrize(
    ("name", "signature", "cause"),
    [
        ("gather", "int*, int*", "has 2 parameters, but kernel 'gather' has 3"),
        ("gather", "", "has 0 parameters"),
        (
            "gather",
            "int*, int*, size_t",
            "argument 3 .* 32 bits, but the signature declares 'size_t', of 8 bytes",
        ),
        ("gather", "int*, int*, float", "argument 3 .* declares 'float'"),
        ("gather", "double, int*, int", "argument 1 .* declares 'double'"),
        ("gather", "flaot*, int*, int", "unknown type 'flaot'"),
        ("gather", "int* int*, int", "parameter 1 .* is not a type"),
        ("gather", "int*,, int", "parameter 2 .* is not a type"),
        ("gather", "int*, int*, void", "parameter 3 .* is not a type"),
        ("gather", "int*, int*, Box<int", "parameter 3 .* is not a type"),
        (FLOAT, "float*, int", "takes a float, but the signature declares 'int'"),
        (FLOAT, "double*, float", r"takes a pointer \(float\*\), but the signature declares 'double\*'"),
        (NARROW["float16"], "__nv_bfloat16*, __half", "argument 1 .*__half.* declares '__nv_bfloat16"),
        (NARROW["float16"], "void*, __nv_bfloat16", "__half.* declares '__nv_bfloat16'"),
    ],
)
def test_a_signature_that_cannot_be_the_kernels_is_refused(rig, name, signature, cause):
    with pytest.raises(ValueError, match=cause):
        kernel(name, signature)


@pytest.mark.parametrize(
    ("pointer", "takes", "refuses"),
    [
        ("float*", "float32", "float64"),
        ("const float* __restrict__ x", "float32", "int32"),
        ("unsigned long long int *const", "uint64", "int64"),
        ("std::int16_t const*", "int16", "uint8"),
        ("__half*", "float16", "bfloat16"),
        ("__nv_bfloat162*", "bfloat16", "float16"),
        ("__nv_fp8_e4m3*", "float8_e4m3fn", "float8_e5m2"),
        ("float4*", "float32", "float64"),
        ("float2*", "complex64", "complex128"),
        ("cuda::std::complex<double>*", "complex128", "float64"),
        ("bool*", "bool", "int32"),
        ("uint*", "uint32", "int32"),
        ("const float x[]", "float32", "float64"),
        ("double tile[4][4]", "float64", "float32"),
    ],
)
def test_a_declared_pointer_takes_only_its_own_dtype(rig, pointer, takes, refuses):
    address = kernel("address", f"void**, {pointer}")
    launch(rig.a, ONE, address, rig.result, rig.result.view(takes))
    launch(rig.a, ONE, address, rig.result, rig.result)
    wrong = rig.result.view(refuses)
    with count_calls() as calls, pytest.raises(TypeError, match=f"argument 2 .* an array of {refuses}$"):
        launch(rig.a, ONE, address, rig.result, wrong)
    assert not calls


@pytest.mark.parametrize(
    "pointer", ["void*", "char*", "const uint8_t*", "Pair*", "struct node*", "a::B<1, 2>*"]
)
def test_a_pointer_to_bytes_or_to_a_struct_takes_any_array(rig, pointer):
    address = kernel("address", f"void**, {pointer}")
    assert stored(rig, address, rig.result.view("float64"), "uint64") == rig.result.handle


@pytest.mark.parametrize("producer", PRODUCERS)
def test_the_dtype_of_another_librarys_array_is_checked(rig, producer):
    array = producer(rig.filled(7), rig.a)
    for _ in "the first launch", "one that knows the array's class":
        launch(rig.a, rig.config, kernel("gather", "int*, const int*, int"), rig.result, array, 1)
        with pytest.raises(TypeError, match="an array of int32"):
            launch(rig.a, rig.config, kernel("gather", "int*, const float*, int"), rig.result, array, 1)
    rig.a.sync()
    assert rig.results() == {7}


@pytest.mark.parametrize("producer", [VersionedArray, InterfaceArray])
def test_a_read_only_array_needs_a_pointer_to_const(rig, producer):
    array = producer(rig.filled(7), rig.a, readonly=True)
    launch(rig.a, ONE, kernel("address", "void**, const int*"), rig.result, array)
    for pointer in "int*", "int* const", "void*":
        with pytest.raises(ValueError, match="argument 2 .* a read-only array"):
            launch(rig.a, ONE, kernel("address", f"void**, {pointer}"), rig.result, array)


def test_a_graphs_node_is_checked_too(rig):
    with pytest.raises(TypeError, match="an array of float32"):
        tenure.graph.GraphDefinition().launch(
            ONE, kernel("address", "void**, int*"), rig.result, rig.result.view("float32")
        )


def test_the_types_of_a_mangled_name_only_warn_and_only_once(rig):
    with pytest.warns(tenure.CUDAWarning) as warnings:  # noqa: PT031
        for _ in range(2):
            launch(rig.a, ONE, kernel(FLOAT), rig.result.view("float64"), 2)
            launch(
                rig.a, ONE, kernel(UNUSED), readonly(rig.result, "float32"), readonly(rig.result, "int32"), 0
            )
    rig.a.sync()
    assert host(rig.result, ctypes.c_float)[0] == 2
    first, second = (str(warning.message) for warning in warnings)
    assert "takes a pointer (float*), but was given an array of float64" in first
    assert second.startswith("argument 1") and "a read-only array" in second  # noqa: PT018


def test_a_kernel_with_a_signature_keeps_its_code_and_leaves_the_original_alone(rig):
    with tenure.ObjectCode.from_cubin(compiled(SOURCE).code) as code, code.get_kernel("bits") as original:
        typed = original.with_signature("void*, __half")
        with pytest.raises(TypeError, match="half-precision"):
            launch(rig.a, ONE, original, rig.result, 1.5)
    settle()
    assert stored(rig, typed, 1.5, "float16") == 1.5


def test_none_is_a_null_pointer(rig):
    host(rig.result)[0] = 1
    assert stored(rig, kernel("address"), None, "uint64") == 0
    with pytest.raises(TypeError, match="argument 3 .* 64 bits, but was given NoneType"):
        launch(rig.a, ONE, kernel(UNUSED), None, None, None)


def test_an_array_without_dimensions_is_an_array_to_a_pointer_and_a_value_to_a_number(rig):
    total = numpy.from_dlpack(rig.pinned(4).view("float32", ()))
    launch(rig.a, ONE, kernel(FLOAT), total, numpy.array(5.0))
    rig.a.sync()
    assert total == 5
    with pytest.raises(TypeError, match="a host array"):
        launch(rig.a, ONE, kernel(FLOAT), numpy.array(4096), 5)


@pytest.mark.parametrize("index", [(), ...])
def test_a_struct_may_have_a_field_of_ml_dtypes(rig, index):
    dtype = numpy.dtype([("scale", ml_dtypes.bfloat16), ("count", "i4")], align=True)
    assert stored(rig, kernel("pair"), numpy.array((1.5, 7), dtype)[index], "int32") == 7


@pytest.mark.parametrize("producer", PRODUCERS)
@pytest.mark.parametrize(("stride", "offset"), [(2, 0), (-2, 4 * (N - 1))])
def test_an_array_with_gaps_is_passed_on_purpose_and_kept(rig, producer, stride, offset):
    memory = rig.device.allocate(4 * N, stream=rig.a)
    memory.copy_from(numpy.arange(N, dtype="int32"), stream=rig.a)
    array = producer(memory, rig.a, shape=(N // 2,), strides=(stride,), offset=offset)
    gather, config = kernel("gather", "int*, const int*, int"), LaunchConfig(grid=1, block=N // 2)
    launch(rig.a, ONE, gather, rig.result, allow_gaps(memory), 0)
    with pytest.raises(ValueError, match="allow_gaps"):
        launch(rig.b, config, gather, rig.result, array, stride)
    rig.shut(rig.b)
    launch(rig.b, config, gather, rig.result, allow_gaps(array), stride)
    kept = weakref.ref(array)
    del array, memory
    assert kept() is not None
    rig.open()
    rig.b.sync()
    assert host(rig.result)[: N // 2] == list(range(N))[::stride]


def test_a_buffer_of_plain_host_memory_is_refused(rig):
    if rig.device.properties.pageable_memory_access:
        pytest.skip("this device reaches all host memory")
    array = numpy.zeros(N, "int32")
    buffer = tenure.Buffer.from_handle(array.ctypes.data, array.nbytes, owner=array)
    for given_buffer in buffer, buffer[4:]:
        with pytest.raises(TypeError, match="argument 1 .* host memory that is not pinned"):
            rig.launch(rig.a, "fill", given_buffer, 1)


@pytest.mark.sim
def test_another_devices_buffer_needs_peer_access(rig):
    other = tenure.Device(1)
    pool = tenure.DeviceMemoryResource(other, tenure.DeviceMemoryResourceOptions())
    stream = other.create_stream()
    buffer = pool.allocate(4 * N, stream=stream)
    stream.sync()
    alias = tenure.Buffer.from_handle(buffer.handle, buffer.size, owner=buffer)
    for remote in buffer, buffer[:], alias, pool.allocate(4 * N, stream=rig.a):
        with pytest.raises(ValueError, match="argument 1 .* which device 0 cannot reach"):
            rig.launch(rig.a, "fill", remote, 1)
    with pytest.raises(ValueError, match="cannot reach"):
        tenure.graph.GraphDefinition().launch(rig.config, rig.kernel("fill"), buffer, 1)
    pool.peer_accessible_by = [0]
    rig.launch(rig.a, "fill", buffer, 7)
    assert rig.read(buffer) == {7}
    pool.peer_accessible_by = []
    with pytest.raises(ValueError, match="cannot reach"):
        rig.launch(rig.a, "fill", buffer, 1)


@pytest.mark.unbatched
def test_the_driver_is_asked_about_a_borrowed_buffer_only_once(rig):
    buffer, _ = rig.owned(1)
    rig.launch(rig.a, "fill", buffer, 1)
    with count_calls() as calls:
        rig.launch(rig.a, "copy", buffer, buffer[:])
    assert calls == {"cuLaunchKernelEx": 1}


@pytest.mark.parametrize(
    ("count", "block", "blocks"), [(1, 256, 1), (256, 256, 1), (257, 256, 2), (2**33, 64, 2**27)]
)
def test_a_grid_is_picked_for_a_number_of_elements(count, block, blocks):
    assert LaunchConfig.for_elements(count, block) == LaunchConfig(grid=blocks, block=block)


@pytest.mark.parametrize(("count", "block"), [(-1, 256), (1, 0), (2**31, 1), (1, (8, 8))])
def test_a_number_of_elements_that_no_grid_has_is_refused(count, block):
    with pytest.raises(ValueError, match="n |block"):
        LaunchConfig.for_elements(count, block)


def test_no_elements_launch_nothing(rig):
    empty = LaunchConfig.for_elements(0)
    assert pickle.loads(pickle.dumps(empty)) == empty
    with count_calls() as calls:
        launch(rig.a, empty, rig.kernel("fill"), rig.result, 1)
    assert not calls
    with pytest.raises(TypeError, match="the float 1.5"):
        launch(rig.a, empty, rig.kernel("fill"), rig.result, 1.5)
    with pytest.raises(ValueError, match="at least one block"):
        tenure.graph.GraphDefinition().launch(empty, rig.kernel("fill"), rig.result, 1)
