"""Launches: their arguments and configurations, and what a kernel tells of itself."""

import ctypes
import enum
import pickle
import struct

import numpy
import pytest

import tenure
from support import N, compiled, host, settle
from tenure import LaunchConfig, ObjectCode, launch
from tenure.testing import count_calls

SOURCE = r"""
struct Pair { int first; double second; };
struct Complex { float real, imaginary; };
struct Half { unsigned short bits; };
#define STORE(name, T) extern "C" __global__ void name(T* out, T value) { *out = value; }
STORE(flag, bool) STORE(i8, signed char) STORE(i16, short) STORE(i32, int) STORE(u32, unsigned)
STORE(i64, long long) STORE(f32, float) STORE(f64, double)
STORE(pair, Pair) STORE(c64, Complex) STORE(f16, Half)

extern "C" __global__ void shape(unsigned* out) {
  if (threadIdx.x + threadIdx.y + threadIdx.z + blockIdx.x + blockIdx.y + blockIdx.z != 0) return;
  out[0] = gridDim.x, out[1] = gridDim.y, out[2] = gridDim.z;
  out[3] = blockDim.x, out[4] = blockDim.y, out[5] = blockDim.z;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(out[6]));
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(out[7]));
}
extern "C" __global__ void __launch_bounds__(64) bounded() {}
#define FIVE(p) int p##0, int p##1, int p##2, int p##3, int p##4
#define TEN(p) FIVE(p), int p##5, int p##6, int p##7, int p##8, int p##9
extern "C" __global__ void many(int* out, TEN(a), TEN(b), TEN(c), TEN(d)) { *out = a0 + d9; }
"""
ONE = LaunchConfig(grid=1, block=1)


class Pair(ctypes.Structure):
    _fields_ = (("first", ctypes.c_int), ("second", ctypes.c_double))


class Colour(enum.IntEnum):
    RED = 3


def kernel(name):
    return compiled(SOURCE).get_kernel(name)


PAIR = numpy.array([(1, 2.5)], numpy.dtype([("first", "i4"), ("second", "f8")], align=True))[0]
CONVERSIONS = [
    ("flag", "?", True, True),
    ("flag", "?", numpy.True_, True),
    ("i8", "b", -128, -128),
    ("i16", "h", numpy.int64(-7), -7),
    ("i32", "i", ctypes.c_int8(-2), -2),
    ("i32", "i", Colour.RED, 3),
    ("i32", "i", 4.0, 4),
    ("u32", "I", 2**32 - 1, 2**32 - 1),
    ("i64", "q", numpy.int32(-1), -1),
    ("i64", "Q", 2**64 - 1, 2**64 - 1),
    ("i64", "Q", ctypes.c_void_p(4096), 4096),
    ("f32", "f", 2, 2.0),
    ("f32", "f", 1.5, 1.5),
    ("f32", "f", numpy.float64(0.25), 0.25),
    ("f32", "f", numpy.float16(0.5), 0.5),
    ("f32", "f", float("inf"), float("inf")),
    ("f64", "d", ctypes.c_float(0.5), 0.5),
    ("f64", "d", 2**70, 2.0**70),
    ("f16", "e", numpy.float16(1.5), 1.5),
    ("c64", "4xf", 1 + 2j, 2.0),
    ("c64", "4xf", numpy.complex128(1 + 3j), 3.0),
    ("pair", "8xd", Pair(1, 2.5), 2.5),
    ("pair", "8xd", PAIR, 2.5),
]


@pytest.mark.parametrize(("name", "layout", "value", "expected"), CONVERSIONS)
def test_a_number_is_converted_by_value(rig, name, layout, value, expected):
    launch(rig.a, ONE, kernel(name), rig.result, value)
    rig.a.sync()
    assert struct.unpack_from(layout, host(rig.result)) == (expected,)


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("i8", 256, OverflowError, "takes an integer of 8 bits, but was given the integer 256"),
        ("i32", -(2**31) - 1, OverflowError, "does not fit"),
        ("i32", numpy.int64(2**32), OverflowError, "does not fit"),
        ("i64", 2**64, OverflowError, "more than 64 bits"),
        ("i32", 2.5, TypeError, "takes an integer of 32 bits, but was given the float 2.5"),
        ("i32", float("nan"), TypeError, "the float"),
        ("f32", 1e300, OverflowError, "takes a float"),
        ("f32", 1j, TypeError, "complex"),
        ("f64", ctypes.c_void_p(8), TypeError, "takes a double, but was given a pointer"),
        ("f16", 1.5, TypeError, "half-precision"),
        ("pair", 1, TypeError, "takes a struct of 16 bytes"),
        ("i32", Pair(), TypeError, "given a struct of 16 bytes"),
        ("i32", "1", TypeError, "given str"),
        ("i32", None, TypeError, "given NoneType"),
    ],
)
def test_a_wrong_argument_is_named_and_nothing_is_queued(rig, name, value, error, message):
    code = kernel(name)
    with count_calls() as calls, pytest.raises(error, match=f"argument 2 of kernel '{name}' .*") as raised:
        launch(rig.a, ONE, code, rig.result, value)
    assert message in str(raised.value)
    assert not calls


def test_buffers_and_pointers_are_not_mixed_up_with_numbers(rig):
    with pytest.raises(TypeError, match="argument 1 .* takes a pointer, but was given the float 2"):
        rig.launch(rig.a, "fill", 2.0, 1)
    with pytest.raises(TypeError, match="argument 2 .* but was given a Buffer"):
        rig.launch(rig.a, "fill", rig.result, rig.result)
    with pytest.raises(TypeError, match="kernel 'fill' takes 2 arguments, but was given 1"):
        rig.launch(rig.a, "fill", rig.result)
    with rig.filled(0) as closed:
        pass
    with pytest.raises(RuntimeError, match="argument 2 of kernel 'copy' .* closed"):
        rig.launch(rig.a, "copy", rig.result, closed)


def test_without_ptx_sizes_are_still_checked(rig):
    original = kernel("f32")
    unknown = tenure.Kernel.from_handle(original.handle)
    launch(rig.a, ONE, unknown, rig.result, 1.5)
    rig.a.sync()
    assert (host(rig.result, ctypes.c_float)[0], unknown) == (1.5, original)
    with pytest.raises(TypeError, match="takes a value of 4 bytes"):
        launch(rig.a, ONE, unknown, rig.result, rig.result)


def test_more_arguments_than_fit_the_stack(rig):
    launch(rig.a, ONE, kernel("many"), rig.result, *range(1, 41))
    rig.a.sync()
    assert host(rig.result)[0] == 41


def test_the_leading_arguments_are_checked_and_may_be_keywords(rig):
    launch(rig.a, kernel=kernel("bounded"), config=ONE)
    for arguments, cause in [
        ((rig.a, ONE), "missing its argument 'kernel'"),
        ((None, ONE, kernel("bounded")), "the stream must be"),
        ((rig.a, (1, 1), kernel("bounded")), "config must be a LaunchConfig"),
        ((rig.a, ONE, "bounded"), "kernel must be a Kernel"),
    ]:
        with pytest.raises(TypeError, match=cause):
            launch(*arguments)


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"grid": (2, 3, 4), "block": (5, 6), "shmem_size": 128}, [2, 3, 4, 5, 6, 1, 128, 1]),
        ({"grid": 3, "cluster": 2, "block": 32}, [6, 1, 1, 32, 1, 1, 0, 2]),
        ({"grid": 2, "block": 32, "is_cooperative": True}, [2, 1, 1, 32, 1, 1, 0, 1]),
        ({"grid": 1, "block": 1, "programmatic_stream_serialization": True}, [1, 1, 1, 1, 1, 1, 0, 1]),
    ],
)
def test_the_kernel_gets_the_shape_that_was_asked_for(rig, options, shape):
    launch(rig.a, LaunchConfig(**options), kernel("shape"), rig.result)
    rig.a.sync()
    assert host(rig.result)[:8] == shape


@pytest.mark.parametrize(
    ("options", "error", "limit"),
    [
        (
            {"block": 2048},
            tenure.CUDAError,
            "2048 threads in a block, but the device's max_threads_per_block is 1024",
        ),
        ({"block": (1, 1, 128)}, tenure.CUDAError, "max_block_dim_z"),
        ({"grid": (1, 70000)}, tenure.CUDAError, "max_grid_dim_y"),
        ({"block": 128}, tenure.CUDAError, "the kernel's max_threads_per_block is 64"),
        ({"shmem_size": 1 << 40}, tenure.CUDAError, "max_shared_memory_per_block_optin"),
        ({"shmem_size": 1 << 16}, tenure.CUDAError, "max_dynamic_shared_size_bytes"),
        ({"cluster": 32}, tenure.CUDAError, "cluster size"),
        ({"grid": 1 << 20, "is_cooperative": True}, ValueError, "cooperative"),
    ],
)
def test_a_launch_past_a_limit_names_it(rig, options, error, limit):
    with pytest.raises(error, match=limit):
        launch(rig.a, LaunchConfig(**{"grid": 1, "block": 1, **options}), kernel("bounded"))
    assert rig.read(rig.filled(1)) == {1}


@pytest.mark.unbatched
def test_a_launch_is_one_driver_call(rig):
    buffer = rig.filled(1)
    with count_calls() as calls:
        rig.launch(rig.a, "copy", rig.result, buffer)
    assert calls == {"cuLaunchKernelEx": 1}


def test_a_config_is_a_value():
    config = LaunchConfig(numpy.int64(4), None, (2, 3), shmem_size=8)
    assert (config.grid, config.cluster, config.block, config.shmem_size) == ((4, 1, 1), None, (2, 3, 1), 8)
    assert (config.is_cooperative, config.programmatic_stream_serialization) == (False, False)
    twin = eval(repr(config))
    assert (
        config
        == twin
        == pickle.loads(pickle.dumps(config))
        == type("Sub", (LaunchConfig,), {})(4, None, (2, 3), 8)
    )
    assert hash(config) == hash(twin)
    twin.grid = 5
    assert twin.grid == (5, 1, 1) != config.grid


@pytest.mark.parametrize("grid", [None, 0, -1, 1.5, (), (1, 2, 3, 4), (1, 0), [1], 2**32])
def test_a_bad_extent_is_refused(grid):
    with pytest.raises(ValueError, match="grid"):
        LaunchConfig(grid=grid, block=1)


def test_a_kernel_describes_its_parameters(rig):
    pair = kernel("pair")
    assert (pair.num_arguments, pair.arguments_info, pair.arguments_info[1].size) == (
        2,
        [(0, 8), (8, 16)],
        16,
    )
    assert "pair" in repr(pair)
    with pytest.raises(tenure.CUDAError, match="no kernel 'missing'"):
        kernel("missing")


def test_attributes_keep_their_kernel_and_are_cached(rig):
    with ObjectCode.from_cubin(compiled(SOURCE).code) as code, code.get_kernel("bounded") as bounded:
        attributes, occupancy = bounded.attributes, bounded.occupancy
    settle()
    # That one needs a driver for CUDA 13.3, and has a test of its own.
    names = {name for name in dir(attributes) if not name.startswith("_")} - {"device_node_update_supported"}
    values = {name: getattr(attributes, name) for name in names}
    assert (values["max_threads_per_block"], values["shared_size_bytes"]) == (64, 0)
    with count_calls() as calls:
        assert attributes[rig.device].num_regs == values["num_regs"]
    assert calls["cuKernelGetAttribute"] == 0
    assert occupancy.max_potential_block_size(0, 0).max_block_size == 64
    with pytest.raises(RuntimeError, match="Kernel .* has been closed"):
        launch(rig.a, ONE, bounded)


def test_the_limit_on_dynamic_shared_memory_can_be_raised(rig):
    shape = ObjectCode.from_cubin(compiled(SOURCE).code).get_kernel("shape")
    shape.attributes.max_dynamic_shared_size_bytes = 1 << 16
    launch(rig.a, LaunchConfig(grid=1, block=1, shmem_size=1 << 16), shape, rig.result)
    rig.a.sync()
    assert host(rig.result)[6] == shape.attributes.max_dynamic_shared_size_bytes == 1 << 16


def test_occupancy_agrees_with_the_devices_limits(rig):
    occupancy, limits = rig.kernel("fill").occupancy, rig.device.properties
    assert occupancy.max_active_blocks_per_multiprocessor(N, 0) == limits.max_threads_per_multiprocessor // N
    assert occupancy.max_potential_block_size(0, 128).min_grid_size >= limits.multiprocessor_count
    assert 0 < occupancy.available_dynamic_shared_memory_per_block(8, N) < limits.max_shared_memory_per_block
    config = LaunchConfig(grid=8, cluster=2, block=N)
    assert occupancy.max_potential_cluster_size(config, stream=rig.a) >= 2
    assert occupancy.max_active_clusters(config, stream=rig.a) >= 1


def test_a_keyword_may_be_of_a_subclass_of_str(rig):
    class Key(str):
        def __str__(self):
            return "another name" * 10

    nothing = (
        tenure.Program('extern "C" __global__ void nothing() {}', "c++")
        .compile("cubin")
        .get_kernel("nothing")
    )
    with count_calls() as calls:
        tenure.launch(**{Key("stream"): rig.a, Key("config"): rig.config, Key("kernel"): nothing})
    assert calls["cuLaunchKernelEx"] == 1
    with pytest.raises(TypeError, match="unexpected or repeated argument 'steam'"):
        tenure.launch(**{Key("steam"): rig.a})


@pytest.mark.parametrize("alignment", [16, 32, 64, 128])
def test_an_over_aligned_struct_arrives_wherever_the_device_puts_it(rig, alignment):
    source = f"""
        struct alignas({alignment}) Wide {{ int values[{alignment // 4}]; }};
        extern "C" __global__ void last(int* out, Wide wide, int more) {{
          out[threadIdx.x] = wide.values[{alignment // 4 - 1}] + more;
        }}"""

    class Wide(ctypes.Structure):
        _fields_ = (("values", ctypes.c_int * (alignment // 4)),)

    wide = Wide()
    wide.values[-1] = 40
    kernel = tenure.Program(source, "c++").compile("cubin").get_kernel("last")
    tenure.launch(rig.a, rig.config, kernel, rig.result, wide, 2)
    rig.a.sync()
    assert rig.results() == {42}
    assert [info.size for info in kernel.arguments_info] == [8, alignment, 4]


@pytest.mark.parametrize("form", ["init_value", "_ptr"])
def test_occupancy_calls_a_function_in_either_form_of_the_bindings_wrapper(rig, form):
    driver = pytest.importorskip("cuda.bindings.driver")
    asked = []
    function = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_int)(lambda block: asked.append(block) or block)
    wrapper = driver.CUoccupancyB2DSize(**{form: ctypes.cast(function, ctypes.c_void_p).value})
    assert rig.kernel("fill").occupancy.max_potential_block_size(wrapper, 0).max_block_size in asked
