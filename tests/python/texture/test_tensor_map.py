"""Tensor maps, and the memory that they keep."""

import gc
import weakref

import numpy as np
import pytest

import tenure
from support import N, Owner, compiled, host, settle
from tenure import TensorMapDescriptorOptions
from tenure.testing import count_calls
from tenure.typing import (
    TensorMapDataType,
    TensorMapInterleave,
    TensorMapL2Promotion,
    TensorMapOOBFill,
    TensorMapSwizzle,
)
from tenure.utils import StridedMemoryView

MAP = "struct alignas(64) Map { int words[32]; };"
SHOW = (
    MAP
    + """
extern "C" __global__ void show(int* out, const __grid_constant__ Map map) {
  if (threadIdx.x < 32) out[threadIdx.x] = map.words[threadIdx.x];
}"""
)
# Loads the tile of 2 rows of 4 that begins at column x of row y.
LOAD = (
    MAP
    + r"""
extern "C" __global__ void load(int* out, const __grid_constant__ Map map, int x, int y) {
  __shared__ alignas(128) int tile[8];
  __shared__ alignas(8) unsigned long long barrier;
  const unsigned to = __cvta_generic_to_shared(tile), done = __cvta_generic_to_shared(&barrier);
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async;" ::"r"(done) : "memory");
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 32;" ::"r"(done) : "memory");
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3}], [%4];"
      ::"r"(to), "l"(&map), "r"(x), "r"(y), "r"(done) : "memory");
  int arrived = 0;
  for (const long long start = clock64(); !arrived && clock64() - start < 2000000000;) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0;"
                 "selp.b32 %0, 1, 0, p; }"
                 : "=r"(arrived) : "r"(done) : "memory");
  }
  for (int i = 0; i < 8; ++i) out[i] = arrived ? tile[i] : -1;
}"""
)


def view_of(buffer, shape=(8, 32), dtype="int32"):
    return buffer.view(dtype, shape)


@pytest.fixture
def show(rig):
    """Launches a kernel that copies a map's bytes to the rig's results."""
    if rig.device.compute_capability < (9, 0):
        pytest.skip("needs compute capability 9.0")
    kernel = compiled(SHOW).get_kernel("show")

    def launch(stream, tensor_map):
        tenure.launch(stream, rig.config, kernel, rig.result, tensor_map)

    launch(rig.a, view_of(rig.filled(0)).as_tensor_map((2, 4)))
    rig.a.sync()
    return launch


def words(rig, show, tensor_map):
    show(rig.a, tensor_map)
    rig.a.sync()
    return host(rig.result)[:32]


def test_options_come_as_keywords_a_dataclass_or_a_dict(rig, show):
    view = view_of(rig.filled(0))
    fields = {"box_dim": (2, 16), "element_strides": (1, 1), "swizzle": TensorMapSwizzle.SWIZZLE_64B}
    fields |= {"l2_promotion": TensorMapL2Promotion.L2_128B, "interleave": TensorMapInterleave.NONE}
    fields |= {"data_type": TensorMapDataType.TFLOAT32, "oob_fill": TensorMapOOBFill.NAN_REQUEST_ZERO_FMA}
    first = view.as_tensor_map(**fields)
    assert isinstance(first, tenure.TensorMapDescriptor)
    assert (first.device, repr(first)) == (rig.device, "<TensorMapDescriptor device=0>")
    expected = words(rig, show, first)
    for options in (TensorMapDescriptorOptions(**fields), fields):
        assert words(rig, show, view.as_tensor_map(options=options)) == expected
    assert words(rig, show, view.as_tensor_map((2, 4), data_type=np.float32)) != expected


@pytest.mark.parametrize("close", [False, True])
def test_a_launch_keeps_the_memory_of_its_map(rig, show, close):
    buffer, owner = rig.owned()
    tensor_map = view_of(buffer).as_tensor_map((2, 4))
    buffer.close()
    rig.shut(rig.b)
    show(rig.b, tensor_map)
    if close:
        with tensor_map:
            assert not tensor_map.is_closed
        with pytest.raises(RuntimeError, match="closed"):
            show(rig.b, tensor_map)
    else:
        del tensor_map
    gc.collect()
    assert owner() is not None
    rig.open()
    rig.b.sync()
    assert owner() is None


def test_a_replaced_address_lasts_as_long_as_earlier_launches(rig, show):
    (old, old_owner), (new, new_owner) = rig.owned(), rig.owned()
    tensor_map = view_of(old).as_tensor_map((2, 4))
    before, after = words(rig, show, tensor_map), words(rig, show, view_of(new).as_tensor_map((2, 4)))
    rig.shut(rig.b)
    show(rig.b, tensor_map)
    tensor_map.replace_address(view_of(new))
    del old, new
    assert old_owner() is not None
    rig.open()
    rig.b.sync()
    assert (host(rig.result)[:32], old_owner()) == (before, None)
    # The first two words are the address.
    assert words(rig, show, tensor_map)[:2] == after[:2] != before[:2]
    assert new_owner() is not None


def test_an_export_follows_the_work_that_was_given_a_map_of_its_memory(rig, show):
    buffer = rig.filled(0)
    tensor_map = view_of(buffer).as_tensor_map((2, 4))
    rig.a.sync()
    rig.shut(rig.a)
    show(rig.a, tensor_map)
    with count_calls() as calls:
        buffer.__dlpack__(stream=rig.b.handle)
    assert calls["cuStreamWaitEvent"] == 1
    assert not rig.b.record().is_done


def test_a_cycle_through_a_map_is_collected(rig, show):
    owner = Owner(rig.filled(0))
    buffer = tenure.Buffer.from_handle(owner.memory.handle, 4 * N, owner=owner)
    owner.map = view_of(buffer).as_tensor_map((2, 4))
    owner = weakref.ref(owner)
    del buffer
    settle()
    assert owner() is None


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda b: view_of(b).as_tensor_map(), TypeError, "box_dim"),
        (lambda b: view_of(b).as_tensor_map((2, 4), options={"box_dim": (2, 4)}), TypeError, "not both"),
        (lambda b: view_of(b).as_tensor_map((4,)), ValueError, "each of 2 dimensions"),
        (lambda b: view_of(b).as_tensor_map((2, 300)), ValueError, "from 1 to 256"),
        (lambda b: view_of(b).as_tensor_map((2, 3)), tenure.CUDAError, "multiples of 16 bytes"),
        (lambda b: view_of(b).as_tensor_map((2, 4), swizzle=1), TypeError, "TensorMapSwizzle"),
        (lambda b: view_of(b).as_tensor_map((2, 4), data_type="float64"), ValueError, "8 bytes"),
        (lambda b: view_of(b, (8, 64), "int16").as_tensor_map((2, 8)), ValueError, "give a data_type"),
        (lambda b: view_of(b[4:132], (32,)).as_tensor_map((4,)), ValueError, "multiple of 16"),
        (lambda b: view_of(b, (1, 1, 1, 1, 1, N)).as_tensor_map((1,) * 6), ValueError, "1 to 5"),
        (lambda b: view_of(b).as_tensor_map((2, 4)).replace_address(b[:64]), ValueError, "has only 64"),
        (lambda b: view_of(b).as_tensor_map((2, 4)).replace_address(np.zeros(N)), ValueError, "can reach"),
        (
            lambda b: StridedMemoryView.from_dlpack(np.zeros(8), -1).as_tensor_map((4,)),
            ValueError,
            "can reach",
        ),
    ],
)
def test_bad_input_is_named(rig, show, call, error, text):
    with pytest.raises(error, match=text):
        call(rig.filled(0))


def test_the_kernel_that_loads_a_tile_compiles(show):
    assert isinstance(compiled(LOAD), tenure.ObjectCode)


@pytest.mark.gpu
def test_a_kernel_loads_a_tile_through_a_map(rig, show):
    data, buffer = np.arange(N, dtype=np.int32).reshape(8, 32), rig.filled(0)
    buffer.copy_from(data, stream=rig.a)
    tensor_map = view_of(buffer).as_tensor_map((2, 4))
    kernel, config = compiled(LOAD).get_kernel("load"), tenure.LaunchConfig(grid=1, block=1)
    for expected in (data[3:5, 8:12].ravel().tolist(), [7] * 8):
        tenure.launch(rig.a, config, kernel, rig.result, tensor_map, 8, 3)
        tensor_map.replace_address(view_of(rig.filled(7)))
        rig.a.sync()
        assert host(rig.result)[:8] == expected


def test_the_rows_of_a_view_of_bytes_are_read_as_wider_elements(rig, show):
    buffer = rig.filled(0)
    typed = view_of(buffer).as_tensor_map((2, 4))
    untyped = view_of(buffer, (8, 128), "uint8").as_tensor_map((2, 4), data_type="int32")
    assert words(rig, show, untyped) == words(rig, show, typed)
    with pytest.raises(ValueError, match="a row of 18 bytes does not divide into elements of 4"):
        view_of(buffer, 18, "uint8").as_tensor_map((4,), data_type="int32")
