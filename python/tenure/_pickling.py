"""The functions that pickles call. Users store pickles, so these names and parameters must not change."""

from tenure import _core
from tenure._core import LaunchConfig, ObjectCode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def restore_object_code(
    code_type: str, code: bytes, name: str, symbol_mapping: dict[str, str | bytes], path: str
) -> ObjectCode:
    return ObjectCode._restore(code_type, code, name, symbol_mapping, path)


def restore_shared(kind: "Any", data: bytes) -> object:
    return kind._restore(data)


def restore_device(uuid: str) -> _core.Device:
    return _core._device_from_uuid(uuid)


def restore_fd_descriptor(handles: object, sizes: object, size: int) -> object:
    return _core.VirtualMemoryFdBufferDescriptor.from_fds(handles, sizes, size=size)


def restore_fabric_descriptor(handles: object, sizes: object, size: int, owner_uuid: str | None) -> object:
    return _core.VirtualMemoryFabricBufferDescriptor.from_handles(
        handles, sizes, size=size, owner_uuid=owner_uuid
    )


def restore_virtual_buffer(
    resource: _core.VirtualMemoryResource, descriptor: _core.VirtualMemoryDescriptor
) -> object:
    return _core.VirtualMemoryBuffer._import(resource, descriptor)


def restore_call(names: dict[int, str], *call: "Any") -> object:
    """Call ``call[0]`` with the rest, after putting at each index of ``names`` the object of that name."""
    from pkgutil import resolve_name

    function, *arguments = (resolve_name(names[i]) if i in names else part for i, part in enumerate(call))
    return function(*arguments)


def restore_empty_launch_config(*fields: "Any") -> LaunchConfig:
    config = LaunchConfig(*fields)
    config._empty_grid()
    return config
