"""Saves a process's CUDA state to the host's memory, and brings it back. It needs a driver for CUDA 12.8."""

from collections.abc import Mapping
from typing import Any, get_args

from tenure import _core
from tenure._errors import RangeError
from tenure.typing import ProcessStateType

__all__ = ["Process"]

# In the order of checkpoint::ProcessState.
_STATES: tuple[ProcessStateType, ...] = get_args(ProcessStateType)


def _checked(name: str, value: object, allowed: range) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{name} must be an int, got {type(value).__name__}")
    if not allowed.start <= value < allowed.stop:
        raise RangeError(f"{name} must be from {allowed.start} to {allowed[-1]}, got {value}")
    return int(value)


def _uuid_text(uuid: object) -> str:
    if isinstance(uuid, str):
        return uuid.encode("ascii", "backslashreplace").decode()
    # Both cuda.bindings' CUuuid and the standard library's UUID have this.
    if isinstance(raw := getattr(uuid, "bytes", None), bytes):
        return raw.hex()
    raise TypeError(f"a GPU's UUID must be a str, a UUID or a CUuuid, got {type(uuid).__name__}")


class Process:
    """A process that uses CUDA: this one or another.

    While this process has locked itself, Tenure leaves the driver alone. Drops and closes take effect after
    ``unlock()``. A call that needs the driver raises on the thread that has locked, and waits on any other.
    """

    __slots__ = ("_pid",)

    def __init__(self, pid: int) -> None:
        self._pid = _checked("pid", pid, range(1, 2**31))

    def __repr__(self) -> str:
        return f"Process({self._pid})"

    @property
    def pid(self) -> int:
        """Its process id."""
        return self._pid

    @property
    def state(self) -> ProcessStateType:
        """One of 'running', 'locked', 'checkpointed' and 'failed'."""
        return _STATES[_core.process_state(self._pid)]

    @property
    def restore_thread_id(self) -> int:
        """The driver's thread in that process which does the restoring."""
        return _core.process_restore_thread_id(self._pid)

    def lock(self, timeout_ms: int = 0) -> None:
        """Wait for its work, and keep further calls to CUDA out. A timeout of 0 means none."""
        _core.lock_process(self._pid, _checked("timeout_ms", timeout_ms, range(2**32)))

    def checkpoint(self) -> None:
        """Move a locked process's device memory to the host, and give its GPUs up."""
        _core.checkpoint_process(self._pid)

    def restore(self, gpu_mapping: Mapping[Any, Any] | None = None) -> None:
        """Undo ``checkpoint()``, and leave the process locked.

        ``gpu_mapping`` leads from each GPU's UUID to that of the GPU which takes its place.
        """
        if not isinstance(gpu_mapping, Mapping | None):
            raise TypeError(f"gpu_mapping must be a mapping between UUIDs, got {type(gpu_mapping).__name__}")
        pairs = (gpu_mapping or {}).items()
        _core.restore_process(self._pid, {_uuid_text(old): _uuid_text(new) for old, new in pairs})

    def unlock(self) -> None:
        """Let a locked process call CUDA again."""
        _core.unlock_process(self._pid)
