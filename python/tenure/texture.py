"""Arrays, textures and surfaces. A Device creates them, and their enums are in tenure.typing."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tenure import _core
from tenure._core import MipmappedArray, OpaqueArray, ResourceDescriptor, SurfaceObject, TextureObject
from tenure.typing import AddressModeType, ArrayFormatType, FilterModeType, ReadModeType

__all__ = [
    "MipmappedArray",
    "MipmappedArrayOptions",
    "OpaqueArray",
    "OpaqueArrayOptions",
    "ResourceDescriptor",
    "SurfaceObject",
    "TextureObject",
    "TextureObjectOptions",
]


def _format(value: Any) -> ArrayFormatType:
    if not isinstance(value, str):
        with suppress(TypeError):
            value = _core._dtype_name(_core._numpy_dtype(value))
    return ArrayFormatType(value)


def _channels(value: Any) -> int:
    if isinstance(value, bool) or value not in (1, 2, 4):
        raise ValueError(f"num_channels must be 1, 2 or 4, got {value!r}")
    return int(value)


def _shape(value: Any) -> tuple[int, ...]:
    try:
        shape = tuple(map(int, islice(value, 4)))
    except TypeError:
        raise TypeError(f"shape must be a tuple of integers, got {value!r}") from None
    if not 1 <= len(shape) <= 3 or min(shape) < 1:
        raise ValueError(f"shape must have 1, 2 or 3 extents of at least 1, got {value!r}")
    return shape


def _address_modes(value: Any) -> list[Any]:
    modes = [value] if isinstance(value, str) else value
    if not isinstance(modes, list | tuple):
        raise TypeError(f"address_mode must be an AddressModeType or a tuple of them, got {value!r}")
    if not 1 <= len(modes) <= 3:
        raise ValueError(f"address_mode must have 1, 2 or 3 entries, got {len(modes)}")
    return [*modes, modes[-1], modes[-1]]


def _border_color(value: Any) -> tuple[float, ...]:
    color = (0.0,) * 4 if value is None else tuple(islice(value, 5))
    if len(color) != 4:
        raise ValueError(f"border_color must have 4 entries, got {value!r}")
    return color


@dataclass
class OpaqueArrayOptions:
    """Options for ``Device.create_opaque_array``.

    Attributes:
        shape: The width in elements, then the height and the depth, if any. NumPy lists them the other way.
        format: The type of one channel: an ArrayFormatType, its string, or a NumPy dtype.
        num_channels: 1, 2 or 4.
        is_surface_load_store: Whether a surface can be made of the array.
    """

    shape: tuple[int, ...]
    format: object
    num_channels: int
    is_surface_load_store: bool = False

    def __post_init__(self) -> None:
        self.format, self.num_channels = _format(self.format), _channels(self.num_channels)
        self.shape = _shape(self.shape)


@dataclass
class MipmappedArrayOptions:
    """Options for ``Device.create_mipmapped_array``: an OpaqueArray's for level 0, and ``num_levels``."""

    shape: tuple[int, ...]
    format: object
    num_channels: int
    num_levels: int
    is_surface_load_store: bool = False

    def __post_init__(self) -> None:
        self.format, self.num_channels = _format(self.format), _channels(self.num_channels)
        self.shape, self.num_levels = _shape(self.shape), int(self.num_levels)
        if self.num_levels < 1:
            raise ValueError(f"num_levels must be at least 1, got {self.num_levels}")


@dataclass
class TextureObjectOptions:
    """How a texture samples. A string will do in place of each enum.

    Attributes:
        address_mode: What a coordinate outside the image reads: one mode, or one for each axis.
        filter_mode: Whether the nearest element is read, or its neighbours are blended.
        read_mode: Whether integers are read as they are, or scaled to floats of at most 1.
        normalized_coords: Whether coordinates run from 0 to 1.
        srgb: Whether 8-bit channels are converted from sRGB as they are read.
        disable_trilinear_optimization: Whether trilinear filtering must be exact.
        seamless_cubemap: Whether filtering crosses the edges of a cube map.
        max_anisotropy: The limit of anisotropic filtering, which 0 turns off.
        mipmap_filter_mode: The filter between levels.
        mipmap_level_bias: Added to the level that is sampled.
        min_mipmap_level_clamp: The lowest level that is sampled.
        max_mipmap_level_clamp: The highest level that is sampled.
        border_color: The four channels that the border mode reads. None is zero.
    """

    address_mode: AddressModeType | str | tuple[AddressModeType | str, ...] = AddressModeType.CLAMP
    filter_mode: FilterModeType | str = FilterModeType.POINT
    read_mode: ReadModeType | str = ReadModeType.ELEMENT_TYPE
    normalized_coords: bool = False
    srgb: bool = False
    disable_trilinear_optimization: bool = False
    seamless_cubemap: bool = False
    max_anisotropy: int = 0
    mipmap_filter_mode: FilterModeType | str = FilterModeType.POINT
    mipmap_level_bias: float = 0.0
    min_mipmap_level_clamp: float = 0.0
    max_mipmap_level_clamp: float = 0.0
    border_color: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        self.filter_mode = FilterModeType(self.filter_mode)
        self.read_mode = ReadModeType(self.read_mode)
        self.mipmap_filter_mode = FilterModeType(self.mipmap_filter_mode)
