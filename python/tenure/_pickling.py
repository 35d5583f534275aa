"""The functions that pickles call. Users store pickles, so these names and parameters must not change."""

from tenure._core import ObjectCode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def restore_object_code(
    code_type: str, code: bytes, name: str, symbol_mapping: dict[str, str | bytes], path: str
) -> ObjectCode:
    return ObjectCode._restore(code_type, code, name, symbol_mapping, path)


def restore_shared(kind: "Any", data: bytes) -> object:
    return kind._restore(data)
