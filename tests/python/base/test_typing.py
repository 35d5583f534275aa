"""``tenure.typing`` by itself. test_enums.py gives its members to the calls that take them."""

import enum
import pickle
import typing

import pytest

from tenure import typing as types

ENUMS = [value for value in map(vars(types).get, types.__all__) if isinstance(value, enum.EnumMeta)]


def test_every_class_is_exported():
    defined = {
        name for name, value in vars(types).items() if getattr(value, "__module__", "") == types.__name__
    }
    assert defined - {"StrEnum", "__annotate__"} <= set(types.__all__)


@pytest.mark.parametrize("kind", ENUMS, ids=lambda kind: kind.__name__)
def test_a_member_of_an_enum_stands_for_its_value(kind):
    for member in kind:
        assert member == member.value
        assert f"{member:}" == str(member.value)
        assert pickle.loads(pickle.dumps(member)) is kind(member.value) is member


def test_the_aliases_serve_as_annotations():
    def function(
        stream: types.IsStreamType,
        address: types.DevicePointerType,
        resources: types.DeviceResourcesType,
        state: types.ProcessStateType,
    ): ...

    hints = typing.get_type_hints(function)
    assert "__cuda_stream__" in vars(hints["stream"])
    assert isinstance(0, hints["address"])
    assert "SMResource" in str(hints["resources"])
    assert "running" in typing.get_args(hints["state"])
