"""A CUDA runtime with the API of cuda.core, whose objects live exactly as long as the GPU needs them."""

from tenure._core import (
    LEGACY_DEFAULT_STREAM,
    PER_THREAD_DEFAULT_STREAM,
    BatchCounters,
    BatchScope,
    Buffer,
    Context,
    Device,
    DeviceMemoryResource,
    DeviceResources,
    Event,
    GraphicsResource,
    GraphMemoryResource,
    IPCAllocationHandle,
    IPCBufferDescriptor,
    IPCEventDescriptor,
    Kernel,
    LaunchConfig,
    LegacyDeviceMemoryResource,
    LegacyManagedMemoryResource,
    LegacyPinnedMemoryResource,
    Linker,
    ManagedBuffer,
    ManagedMemoryResource,
    MemoryBudgets,
    MemoryResource,
    MemoryStats,
    ObjectCode,
    PinnedMemoryResource,
    Program,
    ResourceInfo,
    SMResource,
    Stream,
    TensorMapDescriptor,
    VirtualMemoryBuffer,
    VirtualMemoryFabricBufferDescriptor,
    VirtualMemoryFdBufferDescriptor,
    VirtualMemoryResource,
    WorkqueueResource,
    allow_gaps,
    drain,
    host_launch,
    launch,
    memory_budgets,
    memory_stats,
    report,
    report_at_peak,
    reset_memory_peaks,
    set_memory_budgets,
    write_memory_page,
)
from tenure._errors import CUDAError, CUDAOutOfMemoryError, CUDAWarning, NVRTCError
from tenure._report import Report

__version__ = "0.1.0"

# Importing dataclasses, enum or typing takes longer than all the imports above, so the names that need them
# are loaded on first use. Each maps to the module that defines it.
_LAZY = {
    "install_as_cuda_core": "_alias",
    "profiler_range": "_profiler",
    "ContextOptions": "_context_options",
    "SMResourceOptions": "_context_options",
    "WorkqueueResourceOptions": "_context_options",
    "TensorMapDescriptorOptions": "_tensor_map",
    "DeviceMemoryResourceOptions": "_options",
    "EventOptions": "_options",
    "StreamOptions": "_options",
    "Host": "_host",
    "HOST_COPY_FN": "_host_copy",
    "pack_host_copy_args": "_host_copy",
    "ManagedMemoryResourceOptions": "_memory_options",
    "PinnedMemoryResourceOptions": "_memory_options",
    "VirtualMemoryResourceOptions": "_memory_options",
    "LinkerOptions": "_compiler_options",
    "ProgramOptions": "_compiler_options",
}
_SUBMODULES = ("checkpoint", "graph", "system", "testing", "texture", "typing", "utils")

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tenure._alias import install_as_cuda_core
    from tenure._compiler_options import LinkerOptions, ProgramOptions
    from tenure._context_options import ContextOptions, SMResourceOptions, WorkqueueResourceOptions
    from tenure._host import Host
    from tenure._host_copy import HOST_COPY_FN, pack_host_copy_args
    from tenure._memory_options import (
        ManagedMemoryResourceOptions,
        PinnedMemoryResourceOptions,
        VirtualMemoryResourceOptions,
    )
    from tenure._options import DeviceMemoryResourceOptions, EventOptions, StreamOptions
    from tenure._profiler import profiler_range
    from tenure._tensor_map import TensorMapDescriptorOptions
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY and name not in _SUBMODULES:
            raise AttributeError(f"module 'tenure' has no attribute {name!r}")
        from importlib import import_module

        if name in _SUBMODULES:
            return import_module(f"tenure.{name}")
        value = globals()[name] = getattr(import_module(f"tenure.{_LAZY[name]}"), name)
        return value


def __dir__() -> list[str]:
    return sorted({*__all__, *_SUBMODULES, "__version__"})


__all__ = [
    "HOST_COPY_FN",
    "LEGACY_DEFAULT_STREAM",
    "PER_THREAD_DEFAULT_STREAM",
    "BatchCounters",
    "BatchScope",
    "Buffer",
    "CUDAError",
    "CUDAOutOfMemoryError",
    "CUDAWarning",
    "Context",
    "ContextOptions",
    "Device",
    "DeviceMemoryResource",
    "DeviceMemoryResourceOptions",
    "DeviceResources",
    "Event",
    "EventOptions",
    "GraphMemoryResource",
    "GraphicsResource",
    "Host",
    "IPCAllocationHandle",
    "IPCBufferDescriptor",
    "IPCEventDescriptor",
    "Kernel",
    "LaunchConfig",
    "LegacyDeviceMemoryResource",
    "LegacyManagedMemoryResource",
    "LegacyPinnedMemoryResource",
    "Linker",
    "LinkerOptions",
    "ManagedBuffer",
    "ManagedMemoryResource",
    "ManagedMemoryResourceOptions",
    "MemoryBudgets",
    "MemoryResource",
    "MemoryStats",
    "NVRTCError",
    "ObjectCode",
    "PinnedMemoryResource",
    "PinnedMemoryResourceOptions",
    "Program",
    "ProgramOptions",
    "Report",
    "ResourceInfo",
    "SMResource",
    "SMResourceOptions",
    "Stream",
    "StreamOptions",
    "TensorMapDescriptor",
    "TensorMapDescriptorOptions",
    "VirtualMemoryBuffer",
    "VirtualMemoryFabricBufferDescriptor",
    "VirtualMemoryFdBufferDescriptor",
    "VirtualMemoryResource",
    "VirtualMemoryResourceOptions",
    "WorkqueueResource",
    "WorkqueueResourceOptions",
    "allow_gaps",
    "drain",
    "host_launch",
    "install_as_cuda_core",
    "launch",
    "memory_budgets",
    "memory_stats",
    "pack_host_copy_args",
    "profiler_range",
    "report",
    "report_at_peak",
    "reset_memory_peaks",
    "set_memory_budgets",
    "write_memory_page",
]
