"""The options of tensor maps."""

import operator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tenure import _core
from tenure.typing import (
    TensorMapDataType,
    TensorMapInterleave,
    TensorMapL2Promotion,
    TensorMapOOBFill,
    TensorMapSwizzle,
)

_MAX_RANK = 5
_ENUMS = {
    "interleave": TensorMapInterleave,
    "swizzle": TensorMapSwizzle,
    "l2_promotion": TensorMapL2Promotion,
    "oob_fill": TensorMapOOBFill,
}


def _integers(name: str, values: Any) -> tuple[int, ...]:
    try:
        integers = tuple(map(operator.index, islice(values, _MAX_RANK + 1)))
    except TypeError:
        raise TypeError(f"{name} must be a tuple of integers, got {values!r}") from None
    if len(integers) > _MAX_RANK:
        raise ValueError(f"{name} must have 1 to {_MAX_RANK} entries, got {values!r}")
    return integers


def _dtype(value: Any) -> Any:
    if value is None or isinstance(value, TensorMapDataType):
        return value
    try:
        return _core._numpy_dtype(value)
    except TypeError:
        raise TypeError(f"data_type must be a TensorMapDataType or a NumPy dtype, got {value!r}") from None


def _data_type(value: Any) -> TensorMapDataType:
    if isinstance(value, TensorMapDataType):
        return value
    dtype = _dtype(value)
    name = _core._dtype_name(dtype).upper()
    if name not in TensorMapDataType.__members__:
        raise ValueError(f"tensor maps have no elements of type {dtype}")
    return TensorMapDataType[name]


@dataclass
class TensorMapDescriptorOptions:
    """Options for ``StridedMemoryView.as_tensor_map``. The enums are in tenure.typing.

    Attributes:
        box_dim: The tile that one operation moves: 1 to 256 elements each way, in the order of the shape.
        element_strides: The step within a tile, in the same order. None stands for ones.
        data_type: A NumPy dtype or a TensorMapDataType to use in place of the view's, of the same size.
            A view of bytes takes any type, and its rows are then read as elements of that type.
        interleave: How the channels are interleaved in the tensor.
        swizzle: How a tile is permuted in shared memory.
        l2_promotion: How much the L2 cache fetches at a time.
        oob_fill: What the elements outside the tensor read as.
    """

    box_dim: tuple[int, ...]
    element_strides: tuple[int, ...] | None = None
    data_type: object = None
    interleave: TensorMapInterleave = TensorMapInterleave.NONE
    swizzle: TensorMapSwizzle = TensorMapSwizzle.NONE
    l2_promotion: TensorMapL2Promotion = TensorMapL2Promotion.NONE
    oob_fill: TensorMapOOBFill = TensorMapOOBFill.NONE

    def __post_init__(self) -> None:
        self.box_dim = _integers("box_dim", self.box_dim)
        if self.element_strides is not None:
            self.element_strides = _integers("element_strides", self.element_strides)
        self.data_type = _dtype(self.data_type)
        for name, kind in _ENUMS.items():
            if not isinstance(value := getattr(self, name), kind):
                raise TypeError(f"{name} must be a {kind.__name__}, got {value!r}")


def _options(options: Any, **fields: Any) -> TensorMapDescriptorOptions:
    given = {name: value for name, value in fields.items() if value is not None}
    if options is not None and given:
        raise TypeError(f"give as_tensor_map() options or {', '.join(given)}, not both")
    if isinstance(options, TensorMapDescriptorOptions):
        return options
    if options is not None and not isinstance(options, dict):
        raise TypeError(
            f"options must be TensorMapDescriptorOptions or a dict of its fields, got {options!r}"
        )
    return TensorMapDescriptorOptions(**(options or given))
