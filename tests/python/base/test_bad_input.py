"""Odd strings and absurd lengths get an ordinary error."""

import numpy
import pytest

import tenure
from tenure.texture import MipmappedArrayOptions, OpaqueArrayOptions, ResourceDescriptor


class Name(str):
    pass


class Unencodable:
    """Its repr has a lone surrogate, as that of an object which shows an undecodable file name does."""

    def __repr__(self):
        return "file\udcff"

    def __cuda_stream__(self):
        return self


def test_a_subclass_of_str_serves_as_a_keyword_or_a_name(rig):
    assert tenure.LaunchConfig(**{Name("grid"): 2, Name("block"): 3}).block == (3, 1, 1)
    assert rig.a.record(options={Name("timing_enabled"): True}).is_timing_enabled
    assert rig.result.view(Name("int32")).dtype == "int32"
    assert tenure.ProgramOptions(std=Name("c++20")).as_bytes(Name("nvrtc")).count(b"--std=c++20") == 1
    with pytest.raises(TypeError, match="no field 'gird'"):
        tenure.LaunchConfig(**{Name("gird"): 1})


@pytest.mark.parametrize(
    "call",
    [
        lambda rig, value: tenure.LaunchConfig(grid=value, block=1),
        lambda rig, value: rig.a.wait(value),
        lambda rig, value: rig.device.create_graph_builder().begin_building(value),
        lambda rig, value: tenure.ProgramOptions(define_macro=value),
    ],
    ids=["grid", "stream", "mode", "macro"],
)
def test_an_error_shows_a_value_whose_repr_is_not_utf8(rig, call):
    with pytest.raises((ValueError, RuntimeError), match=r"file\\udcff"):
        call(rig, Unencodable())


def make_texture(rig, **options):
    resource = ResourceDescriptor.from_linear(rig.filled(0), format="int32", num_channels=1)
    return rig.device.create_texture_object(resource=resource, options=options)


LENGTHS = {
    "shape": lambda rig, many: OpaqueArrayOptions(many, "uint8", 1),
    "shape must": lambda rig, many: MipmappedArrayOptions(many, "uint8", 1, 1),
    "border_color": lambda rig, many: make_texture(rig, border_color=many),
    "box_dim": lambda rig, many: tenure.TensorMapDescriptorOptions(many),
    "element_strides": lambda rig, many: tenure.TensorMapDescriptorOptions((1,), many),
    "count": lambda rig, many: rig.device.resources.sm.split({"count": many}),
    "diag_suppress": lambda rig, many: tenure.ProgramOptions(diag_suppress=many),
    "device": lambda rig, many: rig.pool().peer_accessible_by.update(many),
}


@pytest.mark.parametrize("field", LENGTHS)
def test_an_absurdly_long_sequence_is_refused_without_being_read(rig, field):
    with pytest.raises(ValueError, match=field):
        LENGTHS[field](rig, range(1, 1 << 40))


def test_a_huge_value_to_fill_with_is_refused_without_being_read(rig):
    huge = numpy.broadcast_to(numpy.uint8(1), 1 << 50)
    with pytest.raises(ValueError, match="1, 2 or 4 bytes"):
        rig.filled(0).fill(huge, stream=rig.a)
