"""Arrays, textures and surfaces."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import tenure
from support import N, Owner, compiled, host, settle
from tenure.testing import fail
from tenure.texture import (
    MipmappedArray,
    MipmappedArrayOptions,
    OpaqueArray,
    OpaqueArrayOptions,
    ResourceDescriptor,
    SurfaceObject,
    TextureObject,
    TextureObjectOptions,
)
from tenure.typing import AddressModeType, ArrayFormatType, FilterModeType, ReadModeType

# The simulator runs this one, since it only passes the handle on.
NOTE = 'extern "C" __global__ void note(int* out, cudaTextureObject_t object) { out[threadIdx.x] = object; }'
SAMPLE = r"""
extern "C" __global__ void sample(float* out, cudaTextureObject_t texture, float x, float y, float level) {
  *out = level < 0 ? tex2D<float>(texture, x, y) : tex2DLod<float>(texture, x, y, level);
}
extern "C" __global__ void fetch(int* out, cudaTextureObject_t texture) {
  out[threadIdx.x] = tex1Dfetch<int>(texture, threadIdx.x);
}
extern "C" __global__ void number(cudaSurfaceObject_t surface) {
  surf2Dwrite<int>(threadIdx.x, surface, threadIdx.x % 16 * sizeof(int), threadIdx.x / 16);
}
"""


def array_of(rig, shape=(16, 16), format="int32", **more):
    return rig.device.create_opaque_array(OpaqueArrayOptions(shape, format, 1, **more))


def mipmap_of(rig, **more):
    return rig.device.create_mipmapped_array(MipmappedArrayOptions((16, 8), np.float32, 1, 3, **more))


def linear(buffer, **more):
    return ResourceDescriptor.from_linear(buffer, **{"format": "int32", "num_channels": 1, **more})


def pitched(buffer, **more):
    layout = {"format": "int32", "num_channels": 1, "width": 16, "height": 16, "pitch_bytes": 64}
    return ResourceDescriptor.from_pitch2d(buffer, **{**layout, **more})


def texture_of(rig, resource, **options):
    return rig.device.create_texture_object(resource=resource, options=TextureObjectOptions(**options))


def alive(kind):
    return sum(info.kind == kind for info in tenure.report())


@pytest.fixture
def note(rig):
    """Launches a kernel that takes a texture or a surface."""
    kernel = compiled(NOTE).get_kernel("note")
    tenure.launch(rig.a, rig.config, kernel, rig.result, 0)
    rig.a.sync()
    return lambda stream, object: tenure.launch(stream, rig.config, kernel, rig.result, object)


@pytest.mark.parametrize("format", ArrayFormatType)
@pytest.mark.parametrize(("shape", "channels"), [((7,), 1), ((5, 3), 2), ((4, 3, 2), 4)])
def test_an_array_gives_back_what_it_was_given(rig, format, shape, channels):
    data = np.arange(np.prod(shape) * channels).astype(format.value)
    options = {"shape": shape, "format": data.dtype, "num_channels": channels}
    with rig.device.create_opaque_array(options) as array:
        assert isinstance(array, OpaqueArray)
        assert (array.shape, array.format, array.num_channels) == (shape, format, channels)
        assert (array.element_bytes, array.size_bytes) == (data.itemsize * channels, data.nbytes)
        assert (array.device, array.is_surface_load_store, array.handle != 0) == (rig.device, False, True)
        assert repr(array) == f"<OpaqueArray shape={shape} format={format} num_channels={channels}>"
        array.copy_from(data, stream=rig.a)
        back = array.copy_to(np.zeros_like(data), stream=rig.a)
        rig.a.sync()
    assert np.array_equal(back, data)
    assert (array.is_closed, array.handle) == (True, 0)


def test_a_copy_keeps_both_its_ends(rig):
    (buffer, owner), array = rig.owned(7), array_of(rig)
    # A first copy may load code of the driver's, which waits for the whole device.
    array.copy_from(rig.filled(0), stream=rig.a)
    array.copy_to(rig.result, stream=rig.a)
    rig.a.sync()
    rig.shut(rig.b)
    array.copy_from(buffer, stream=rig.b)
    array.copy_to(rig.result, stream=rig.b)
    buffer.close()
    array.close()
    assert (owner() is not None, alive("OpaqueArray")) == (True, 1)
    rig.open()
    settle()
    assert (rig.results(), owner(), alive("OpaqueArray")) == ({7}, None, 0)


def test_dropping_an_array_does_not_wait_for_the_device(rig):
    array = array_of(rig)
    rig.shut(rig.b)
    busy = rig.b.record()
    del array
    assert not busy.is_done


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda rig: array_of(rig, ()), ValueError, "1, 2 or 3"),
        (lambda rig: array_of(rig, (4, 0)), ValueError, "at least 1"),
        (lambda rig: array_of(rig, 4), TypeError, "tuple"),
        (lambda rig: array_of(rig, (1 << 20, 4)), tenure.CUDAError, "limits"),
        (lambda rig: array_of(rig, (1 << 40,) * 3), OverflowError, "too large"),
        (lambda rig: array_of(rig, format=np.float64), ValueError, "float64"),
        (lambda rig: OpaqueArrayOptions((4,), "int8", 3), ValueError, "1, 2 or 4"),
        (lambda rig: MipmappedArrayOptions((4,), "int8", 1, 0), ValueError, "num_levels"),
        (lambda rig: mipmap_of(rig).get_level(3), ValueError, "no level 3"),
        (lambda rig: array_of(rig).copy_from(bytes(4), stream=rig.a), ValueError, "only 4"),
        (lambda rig: array_of(rig).copy_from(np.zeros(4 * N)[::2], stream=rig.a), ValueError, "contiguous"),
        (lambda rig: array_of(rig).copy_to(bytes(4 * N), stream=rig.a), BufferError, "read-only"),
        (lambda rig: linear(rig.filled(0), size_bytes=8 * N), ValueError, "has only"),
        (lambda rig: linear(rig.filled(0), size_bytes=6), ValueError, "whole elements"),
        (lambda rig: linear(array_of(rig)), TypeError, "Buffer"),
        (lambda rig: pitched(rig.filled(0), pitch_bytes=32), ValueError, "too small"),
        (lambda rig: pitched(rig.filled(0), height=17), ValueError, "do not fit"),
        (lambda rig: texture_of(rig, linear(rig.filled(0)[4:])), tenure.CUDAError, "address must be"),
        (
            lambda rig: texture_of(rig, pitched(rig.filled(0), width=2, pitch_bytes=8)),
            tenure.CUDAError,
            "pitch",
        ),
        (lambda rig: texture_of(rig, rig.filled(0)), TypeError, "ResourceDescriptor"),
        (lambda rig: texture_of(rig, linear(rig.filled(0)), address_mode="round"), ValueError, "round"),
        (lambda rig: texture_of(rig, linear(rig.filled(0)), border_color=(0,)), ValueError, "4 entries"),
        (lambda rig: rig.device.create_surface_object(resource=linear(rig.filled(0))), ValueError, "surface"),
    ],
)
def test_bad_input_is_named(rig, call, error, text):
    with pytest.raises(error, match=text):
        call(rig)


def test_a_level_outlives_its_mipmap(rig):
    with mipmap_of(rig) as mipmap:
        assert isinstance(mipmap, MipmappedArray)
        assert (mipmap.shape, mipmap.format, mipmap.num_channels) == ((16, 8), "float32", 1)
        assert (mipmap.num_levels, mipmap.is_surface_load_store, mipmap.device) == (3, False, rig.device)
        assert mipmap.handle != 0
        level = mipmap.get_level(2)
    settle()
    assert (mipmap.is_closed, level.shape) == (True, (4, 2))
    level.copy_from(rig.filled(7), stream=rig.a)
    level.copy_to(rig.result, stream=rig.a)
    del level
    settle()
    assert (host(rig.result)[:9], alive("MipmappedArray")) == ([7] * 8 + [0], 0)


def test_descriptors_tell_what_they_were_made_from(rig):
    array, mipmap, buffer = array_of(rig), mipmap_of(rig), rig.filled(0)
    for resource, source, fields in [
        (ResourceDescriptor.from_opaque_array(array), array, ("array", *[None] * 6)),
        (ResourceDescriptor.from_mipmapped_array(mipmap), mipmap, ("mipmapped_array", *[None] * 6)),
        (linear(buffer, size_bytes=64), buffer, ("linear", "int32", 1, 64, None, None, None)),
        (pitched(buffer, width=8), buffer, ("pitch2d", "int32", 1, None, 8, 16, 64)),
    ]:
        r = resource
        assert (r.kind, r.format, r.num_channels, r.size_bytes, r.width, r.height, r.pitch_bytes) == fields
        assert r.source is source
        assert repr(source) in repr(r)
        options = TextureObjectOptions(normalized_coords=source is mipmap)
        with rig.device.create_texture_object(resource=resource, options=options) as texture:
            assert isinstance(texture, TextureObject)
            assert (texture.resource, texture.options, texture.device) == (resource, options, rig.device)
            assert hex(texture.handle) in repr(texture)
        assert (texture.is_closed, texture.handle) == (True, 0)


@pytest.mark.parametrize("by_handle", [False, True])
def test_work_keeps_a_texture_and_its_buffer(rig, note, by_handle):
    buffer, owner = rig.owned()
    texture = texture_of(rig, linear(buffer))
    handle = texture.handle
    rig.shut(rig.b)
    note(rig.b, handle if by_handle else texture)
    if by_handle:
        texture.record_use(rig.b)
    buffer.close()
    texture.close()
    gc.collect()
    assert (owner() is not None, alive("TextureObject")) == (True, 1)
    with pytest.raises(RuntimeError, match="closed"):
        note(rig.b, texture)
    rig.open()
    rig.b.sync()
    assert (host(rig.result, ctypes.c_uint)[0], owner()) == (handle % 2**32, None)


def test_work_keeps_a_surface_and_its_array(rig, note):
    with array_of(rig, is_surface_load_store=True) as array:
        surface = rig.device.create_surface_object(resource=ResourceDescriptor.from_opaque_array(array))
    rig.shut(rig.b)
    with surface:
        assert isinstance(surface, SurfaceObject)
        assert (surface.resource.source, surface.device, surface.handle != 0) == (array, rig.device, True)
        note(rig.b, surface)
    assert (surface.is_closed, alive("SurfaceObject"), alive("OpaqueArray")) == (True, 1, 1)
    rig.open()
    settle()
    assert (alive("SurfaceObject"), alive("OpaqueArray")) == (0, 0)


def test_a_closed_source_makes_no_texture(rig):
    with array_of(rig) as array:
        resource = ResourceDescriptor.from_opaque_array(array)
    with pytest.raises(RuntimeError, match="closed"):
        texture_of(rig, resource)


def test_a_cycle_through_a_texture_is_collected(rig):
    owner = Owner(rig.filled(0))
    owner.texture = texture_of(
        rig, linear(tenure.Buffer.from_handle(owner.memory.handle, 4 * N, owner=owner))
    )
    owner = weakref.ref(owner)
    settle()
    assert owner() is None


@pytest.mark.parametrize("function", ["cuArray3DCreate", "cuTexObjectCreate"])
def test_a_failed_creation_leaves_nothing(rig, function):
    with fail(function, "CUDA_ERROR_UNKNOWN"), pytest.raises(tenure.CUDAError, match=function):
        texture_of(rig, ResourceDescriptor.from_opaque_array(array_of(rig)))
    settle()
    assert (alive("OpaqueArray"), alive("TextureObject")) == (0, 0)


@pytest.mark.sim
def test_an_array_of_another_device_makes_no_texture(rig):
    with pytest.raises(ValueError, match="on device 0, not on device 1"):
        tenure.Device(1).create_texture_object(resource=ResourceDescriptor.from_opaque_array(array_of(rig)))


def test_the_kernels_that_sample_compile():
    assert isinstance(compiled(SAMPLE), tenure.ObjectCode)


def sample(rig, texture, x, y, level=-1):
    config = tenure.LaunchConfig(grid=1, block=1)
    tenure.launch(rig.a, config, compiled(SAMPLE).get_kernel("sample"), rig.result, texture, x, y, level)
    rig.a.sync()
    return float(np.frombuffer(host(rig.result), np.float32)[0])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("options", "x", "expected"),
    [
        ({"filter_mode": FilterModeType.POINT}, 0.3, 20),
        ({"filter_mode": FilterModeType.LINEAR}, 0.25, 15),
        ({"address_mode": AddressModeType.CLAMP}, 1.3, 40),
        ({"address_mode": AddressModeType.WRAP}, 1.3, 20),
        ({"address_mode": AddressModeType.MIRROR}, 1.3, 30),
        ({"address_mode": AddressModeType.BORDER, "border_color": (5, 0, 0, 0)}, 1.3, 5),
    ],
)
def test_a_texture_samples_as_its_options_say(rig, options, x, expected):
    array = array_of(rig, (4, 2), "float32")
    array.copy_from(np.float32([[10, 20, 30, 40]] * 2), stream=rig.a)
    resource = ResourceDescriptor.from_opaque_array(array)
    texture = texture_of(
        rig, resource, normalized_coords=True, read_mode=ReadModeType.ELEMENT_TYPE, **options
    )
    assert sample(rig, texture, x, 0.25) == pytest.approx(expected)


@pytest.mark.gpu
def test_a_texture_scales_integers_and_picks_levels(rig):
    mipmap = rig.device.create_mipmapped_array(MipmappedArrayOptions((4, 4), "uint8", 1, 2))
    for level, value in enumerate((51, 255)):
        mipmap.get_level(level).copy_from(bytes([value] * 16), stream=rig.a)
    resource = ResourceDescriptor.from_mipmapped_array(mipmap)
    options = {"read_mode": ReadModeType.NORMALIZED_FLOAT, "max_mipmap_level_clamp": 1}
    texture = texture_of(rig, resource, normalized_coords=True, **options)
    assert [sample(rig, texture, 0.5, 0.5, level) for level in (0, 1)] == pytest.approx([0.2, 1], abs=1e-3)


@pytest.mark.gpu
def test_kernels_write_a_surface_and_fetch_a_buffer(rig):
    array, buffer = array_of(rig, is_surface_load_store=True), rig.filled(0)
    surface = rig.device.create_surface_object(resource=ResourceDescriptor.from_opaque_array(array))
    tenure.launch(rig.a, rig.config, compiled(SAMPLE).get_kernel("number"), surface)
    array.copy_to(buffer, stream=rig.a)
    tenure.launch(
        rig.a, rig.config, compiled(SAMPLE).get_kernel("fetch"), rig.result, texture_of(rig, linear(buffer))
    )
    rig.a.sync()
    assert list(host(rig.result)) == list(range(N))
