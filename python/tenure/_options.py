"""The options of streams, events and device pools. A dict of the fields will do in place of each."""

from dataclasses import KW_ONLY, dataclass


@dataclass
class StreamOptions:
    """Options for ``Device.create_stream``.

    Attributes:
        nonblocking: Whether the stream runs independently of the legacy default stream.
        priority: A lower number goes first. The default is the last.
        batch: Whether it batches for its whole life, as it does inside ``with stream.batch():``.
        name: What reports, errors and NVIDIA's profilers call the stream.
    """

    nonblocking: bool = True
    priority: int | None = None
    # What cuda.core lacks is given by keyword, so that the fields which it adds later keep their places.
    _: KW_ONLY
    batch: bool = False
    name: str | None = None


@dataclass
class EventOptions:
    """Options for ``Device.create_event`` and ``Stream.record``.

    Attributes:
        timing_enabled: Whether events can be subtracted.
        blocking_sync: Whether a thread that waits for the event sleeps instead of spinning.
        ipc_enabled: Whether other processes can import it. Excludes timing.
    """

    timing_enabled: bool | None = False
    blocking_sync: bool | None = False
    ipc_enabled: bool | None = False


@dataclass
class DeviceMemoryResourceOptions:
    """Options for a new pool of device memory.

    Attributes:
        ipc_enabled: Whether other processes can import the pool and its buffers.
        max_size: The most bytes that the pool may hold. Zero leaves it to the driver.
    """

    ipc_enabled: bool = False
    max_size: int = 0
