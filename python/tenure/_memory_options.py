"""The options of pinned, managed and virtual memory, and of copies."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tenure._core import Device
from tenure._host import Host
from tenure.typing import (
    ManagedMemoryLocationType,
    MemcpyOverlapMode,
    MemcpySrcAccessOrder,
    VirtualMemoryAccessType,
    VirtualMemoryAllocationType,
    VirtualMemoryGranularityType,
    VirtualMemoryHandleType,
    VirtualMemoryLocationType,
)


@dataclass
class PinnedMemoryResourceOptions:
    """Options for a new pool of page-locked host memory.

    Attributes:
        ipc_enabled: Whether other processes can import the pool and its buffers.
        max_size: The most bytes that the pool may hold. Zero leaves it to the driver.
        numa_id: The NUMA node of its memory. Without one the system chooses, but a shared pool goes to the
            node nearest to the current device.
    """

    ipc_enabled: bool = False
    max_size: int = 0
    numa_id: int | None = None


@dataclass
class ManagedMemoryResourceOptions:
    """Options for a new pool of managed memory.

    Attributes:
        preferred_location: The number of the device or NUMA node where pages stay when they can.
        preferred_location_type: Which of those it is. ``"host"`` takes no number, and ``"host_numa"`` without
            one is the node nearest to the current device. Without a type, the number is a device's, or -1 for
            the host.
    """

    preferred_location: int | None = None
    preferred_location_type: ManagedMemoryLocationType | str | None = None


@dataclass
class VirtualMemoryResourceOptions:
    """Options for a ``VirtualMemoryResource``.

    Attributes:
        allocation_type: The kind of physical memory.
        location_type: Where it lies. ``"host_numa"`` is the node ``numa_id``, or that nearest the device.
        handle_type: How other processes import it. The location ``"host"`` needs None.
        granularity: Which of the driver's units sizes are rounded up to.
        gpu_direct_rdma: Whether network cards can reach it.
        addr_hint: The address to ask for. Zero or None leaves it to the driver.
        addr_align: The alignment of a buffer's address, a power of two. None stands for the granularity.
        peers: The other devices that can reach it.
        self_access: What its own location may do with it. None is nothing.
        peer_access: What the peers may do with it.
        numa_id: The NUMA node, for the location ``"host_numa"`` alone.
    """

    allocation_type: VirtualMemoryAllocationType | str = VirtualMemoryAllocationType.PINNED
    location_type: VirtualMemoryLocationType | str = VirtualMemoryLocationType.DEVICE
    handle_type: VirtualMemoryHandleType | str | None = VirtualMemoryHandleType.POSIX_FD
    granularity: VirtualMemoryGranularityType | str = VirtualMemoryGranularityType.RECOMMENDED
    gpu_direct_rdma: bool = False
    addr_hint: int | None = 0
    addr_align: int | None = None
    peers: Iterable[Device | int] = ()
    self_access: VirtualMemoryAccessType | str | None = VirtualMemoryAccessType.READ_WRITE
    peer_access: VirtualMemoryAccessType | str | None = VirtualMemoryAccessType.READ_WRITE
    numa_id: int | None = None

    def __post_init__(self) -> None:
        # An iterator could be read only once.
        if isinstance(self.peers, Iterator):
            self.peers = tuple(self.peers)


@dataclass(frozen=True)
class CopyOptions:
    """Hints for a copy. They never change the bytes that arrive.

    Attributes:
        src_access_order: When the driver may read the source.
        src_location_hint: Where a source of managed or pageable memory lies.
        dst_location_hint: The same for the destination.
        overlap_mode: Whether the copy should leave the multiprocessors to kernels.
    """

    src_access_order: MemcpySrcAccessOrder | str = MemcpySrcAccessOrder.STREAM
    src_location_hint: Device | Host | None = None
    dst_location_hint: Device | Host | None = None
    overlap_mode: MemcpyOverlapMode | str = MemcpyOverlapMode.DEFAULT

    def __post_init__(self) -> None:
        for field, kind in ("src_access_order", MemcpySrcAccessOrder), ("overlap_mode", MemcpyOverlapMode):
            value = getattr(self, field)
            if value not in list(kind):
                raise ValueError(f"invalid {field}: {value!r} is none of {', '.join(kind)}")
            object.__setattr__(self, field, kind(value))
