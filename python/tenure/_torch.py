"""What the bindings ask of PyTorch now and then. They call this only once the program has imported torch."""

import sys
from typing import Any

# Torch hands out this many streams of each priority in turn.
POOL_SIZE = 32
DEFAULT_POOL = (0, 0)
# The versions whose C++ functions may be called. See Note [Torch's functions] in torch_calls.hpp.
KNOWN_VERSIONS = ("2.10.", "2.11.")


def _torch() -> Any:
    return sys.modules["torch"]


def allocator_backend() -> str:
    return str(_torch().cuda.get_allocator_backend())


def known_tensor_base(tensor: object) -> type | None:
    """The class in C of torch's tensors, if `tensor` is one and torch's version is known."""
    torch: Any = sys.modules.get("torch")
    if not str(getattr(torch, "__version__", "")).startswith(KNOWN_VERSIONS):
        return None
    base: type = torch._C.TensorBase
    return base if issubclass(type(tensor), base) else None


def stream_object(handle: int, device: int) -> object:
    """What Tensor.record_stream() takes for a handle, of which 0 is the default stream's."""
    cuda = _torch().cuda
    return cuda.ExternalStream(handle, device=device) if handle else cuda.default_stream(device)


def pool_streams() -> list[int]:
    """The handles of the streams that torch.cuda.Stream() gives on the current device. None is destroyed."""
    cuda = _torch().cuda
    return [cuda.Stream(priority=priority).cuda_stream for priority in (0, -1) for _ in range(POOL_SIZE)]


def segments(device: int) -> list[tuple[int, int, bool]]:
    """The address and size of each segment, and whether it is in the pool that torch is capturing into."""
    torch = _torch()
    found = [
        (segment["address"], segment["total_size"], tuple(segment["segment_pool_id"]))
        for segment in torch.cuda.memory_snapshot()
    ]
    if all(pool == DEFAULT_POOL for _, _, pool in found):
        return [(address, size, False) for address, size, _ in found]

    # Torch does not say which pool it is capturing into, but a new tensor lands there.
    probe = torch.empty(1, device=f"cuda:{device}").data_ptr()
    in_use = next((pool for address, size, pool in found if 0 <= probe - address < size), None)
    if in_use is None:
        in_use = next(
            tuple(segment["segment_pool_id"])
            for segment in torch.cuda.memory_snapshot()
            if 0 <= probe - segment["address"] < segment["total_size"]
        )
    return [(address, size, pool == in_use != DEFAULT_POOL) for address, size, pool in found]
