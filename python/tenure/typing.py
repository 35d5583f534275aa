"""Protocols, aliases and enums for annotating code that uses Tenure."""

import sys
from collections.abc import Sequence
from enum import Enum, IntEnum
from typing import Literal, Protocol, SupportsInt, TypeAlias

from tenure._core import SMResource, WorkqueueResource

__all__ = [
    "AddressModeType",
    "ArrayFormatType",
    "CompilerBackendType",
    "DevicePointerType",
    "DeviceResourcesType",
    "FilterModeType",
    "GraphConditionalType",
    "GraphMemoryType",
    "GraphNodeType",
    "IsStreamType",
    "ManagedMemoryLocationType",
    "MemcpyOverlapMode",
    "MemcpySrcAccessOrder",
    "ObjectCodeFormatType",
    "PCHStatusType",
    "ProcessStateType",
    "ReadModeType",
    "SourceCodeType",
    "TensorMapDataType",
    "TensorMapInterleave",
    "TensorMapL2Promotion",
    "TensorMapOOBFill",
    "TensorMapSwizzle",
    "VirtualMemoryAccessType",
    "VirtualMemoryAllocationType",
    "VirtualMemoryGranularityType",
    "VirtualMemoryHandleType",
    "VirtualMemoryLocationType",
    "WorkqueueSharingScopeType",
]

if sys.version_info >= (3, 11):
    from enum import StrEnum
else:

    class StrEnum(str, Enum):
        __str__ = str.__str__


# An address may be an int or a CUdeviceptr of cuda.bindings.
DevicePointerType: TypeAlias = SupportsInt | int | None
# A green context is made from these resources.
DeviceResourcesType: TypeAlias = Sequence[SMResource | WorkqueueResource]
# CUDA's checkpointing reports a process to be in one of these states.
ProcessStateType: TypeAlias = Literal["running", "locked", "checkpointed", "failed"]


class IsStreamType(Protocol):
    """Any library's stream."""

    def __cuda_stream__(self) -> tuple[int, int]:
        """The protocol's version, which is 0, and the stream's handle."""


class SourceCodeType(StrEnum):
    """What a ``Program`` is written in."""

    CXX = "c++"
    PTX = "ptx"
    NVVM = "nvvm"


class ObjectCodeFormatType(StrEnum):
    """The form of an ``ObjectCode``. The last two hold host code too, and are only for a ``Linker``."""

    PTX = "ptx"
    CUBIN = "cubin"
    LTOIR = "ltoir"
    FATBIN = "fatbin"
    OBJECT = "object"
    LIBRARY = "library"


# The bindings convert the enums below by position, so each lists its members in the order of the C++ enum.


class CompilerBackendType(StrEnum):
    """The library that does the work of a ``Program`` or a ``Linker``."""

    NVRTC = "NVRTC"
    NVVM = "NVVM"
    NVJITLINK = "nvJitLink"
    DRIVER = "driver"


class PCHStatusType(StrEnum):
    """What became of a precompiled header that was asked for."""

    CREATED = "created"
    NOT_ATTEMPTED = "not_attempted"
    FAILED = "failed"


class ManagedMemoryLocationType(StrEnum):
    """The kind of place that a pool of managed memory prefers."""

    DEVICE = "device"
    HOST = "host"
    HOST_NUMA = "host_numa"


class VirtualMemoryAllocationType(StrEnum):
    """The kind of physical memory behind virtual addresses."""

    PINNED = "pinned"
    MANAGED = "managed"


class VirtualMemoryLocationType(StrEnum):
    """Where the physical memory behind virtual addresses lies."""

    DEVICE = "device"
    HOST = "host"
    HOST_NUMA = "host_numa"
    HOST_NUMA_CURRENT = "host_numa_current"


class VirtualMemoryHandleType(StrEnum):
    """How the driver could export the physical memory behind virtual addresses."""

    POSIX_FD = "posix_fd"
    WIN32_KMT = "win32_kmt"
    FABRIC = "fabric"


class VirtualMemoryGranularityType(StrEnum):
    """Whether virtual memory comes in the smallest unit, or in the one that is fastest."""

    MINIMUM = "minimum"
    RECOMMENDED = "recommended"


class VirtualMemoryAccessType(StrEnum):
    """What a device may do with virtual memory."""

    READ_WRITE = "rw"
    READ = "r"


class MemcpySrcAccessOrder(StrEnum):
    """When a copy may read its source: in the stream's order, before the call returns, or at any time."""

    STREAM = "stream"
    DURING_API_CALL = "during_api_call"
    ANY = "any"


class MemcpyOverlapMode(StrEnum):
    """Whether a copy should run beside kernels, even if it is slower that way."""

    DEFAULT = "default"
    PREFER_OVERLAP_WITH_COMPUTE = "prefer_overlap_with_compute"


class WorkqueueSharingScopeType(StrEnum):
    """Whether a context shares all work queues, or avoids those of other balanced green contexts."""

    DEVICE_CTX = "device_ctx"
    GREEN_CTX_BALANCED = "green_ctx_balanced"


class ArrayFormatType(StrEnum):
    """The type of one channel of an array's elements."""

    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    FLOAT16 = "float16"
    FLOAT32 = "float32"


class AddressModeType(StrEnum):
    """What a texture reads at a coordinate outside its image."""

    WRAP = "wrap"
    CLAMP = "clamp"
    MIRROR = "mirror"
    BORDER = "border"


class FilterModeType(StrEnum):
    """Whether a texture reads the nearest element, or blends its neighbours."""

    POINT = "point"
    LINEAR = "linear"


class ReadModeType(StrEnum):
    """Whether a texture reads integers as they are, or scales them to floats of at most 1."""

    ELEMENT_TYPE = "element_type"
    NORMALIZED_FLOAT = "normalized_float"


class GraphMemoryType(StrEnum):
    """The kind of memory that a graph's node allocates."""

    DEVICE = "device"
    HOST = "host"
    MANAGED = "managed"


class GraphConditionalType(StrEnum):
    """How a conditional node chooses among its bodies."""

    IF = "if"
    WHILE = "while"
    SWITCH = "switch"


class GraphNodeType(IntEnum):
    """What a graph's node does. A member equals the one of cuda.bindings' CUgraphNodeType."""

    KERNEL = 0
    MEMCPY = 1
    MEMSET = 2
    HOST = 3
    GRAPH = 4
    EMPTY = 5
    WAIT_EVENT = 6
    EVENT_RECORD = 7
    EXT_SEMAS_SIGNAL = 8
    EXT_SEMAS_WAIT = 9
    MEM_ALLOC = 10
    MEM_FREE = 11
    BATCH_MEM_OP = 12
    CONDITIONAL = 13


class TensorMapDataType(IntEnum):
    """The type of a tensor map's elements. The FTZ types flush subnormal numbers to zero."""

    UINT8 = 0
    UINT16 = 1
    UINT32 = 2
    INT32 = 3
    UINT64 = 4
    INT64 = 5
    FLOAT16 = 6
    FLOAT32 = 7
    FLOAT64 = 8
    BFLOAT16 = 9
    FLOAT32_FTZ = 10
    TFLOAT32 = 11
    TFLOAT32_FTZ = 12


class TensorMapInterleave(IntEnum):
    """How many bytes of channels lie together in an interleaved tensor."""

    NONE = 0
    INTERLEAVE_16B = 1
    INTERLEAVE_32B = 2


class TensorMapSwizzle(IntEnum):
    """The span within which a tile's rows are permuted in shared memory."""

    NONE = 0
    SWIZZLE_32B = 1
    SWIZZLE_64B = 2
    SWIZZLE_128B = 3


class TensorMapL2Promotion(IntEnum):
    """How much the L2 cache fetches at a time for a tensor map."""

    NONE = 0
    L2_64B = 1
    L2_128B = 2
    L2_256B = 3


class TensorMapOOBFill(IntEnum):
    """Whether elements outside a tensor read as zero, or as a NaN that multiply-adds take for zero."""

    NONE = 0
    NAN_REQUEST_ZERO_FMA = 1
