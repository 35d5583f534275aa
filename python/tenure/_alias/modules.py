"""The modules of cuda.core, each made on import as a facade over Tenure's."""

import re
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

import tenure

API_VERSION = "1.3.1"

_OLD_ROOT = "cuda.core.experimental"
_ROOTS = (_OLD_ROOT, "cuda.core")
_PUBLIC = {name: (f"tenure.{name}",) for name in tenure._SUBMODULES}
_UNEXPORTED = ("tenure._core", "tenure._tuples", "tenure._alias.streams")
_EVERYTHING = ("tenure", *(source for (source,) in _PUBLIC.values()), *_UNEXPORTED)
# Programs import from these private modules of cuda.core too, and pickles name them.
_PRIVATE = """
    _context _device _device_resources _event _host _host_callback _launch_config _launcher _linker _memory
    _memoryview _module _program _stream _tensor_map _memory._buffer _memory._copy_enums
    _memory._device_memory_resource _memory._graph_memory_resource _memory._ipc _memory._legacy
    _memory._managed_buffer _memory._managed_memory_resource _memory._pinned_memory_resource
    _memory._virtual_memory_resource _graphics
    graph._graph_builder graph._graph_definition graph._graph_node graph._subclasses
    texture._array texture._mipmapped_array texture._surface texture._texture utils._program_cache
"""
# Maps each module below cuda.core to the modules of Tenure's in which its names are looked up.
_SOURCES: dict[str, tuple[str, ...]] = {
    "": ("tenure",),
    **_PUBLIC,
    **dict.fromkeys(_PRIVATE.split(), _EVERYTHING),
    **dict.fromkeys(("_utils", "_utils.cuda_utils"), ("tenure._alias.cuda_utils",)),
    "system.typing": ("tenure.system.typing",),
    "system.exceptions": ("tenure.system",),
    "_dlpack": ("tenure._alias.dlpack",),
    "_version": (),
}


def _below_root(name: str) -> str | None:
    for root in _ROOTS:
        if name == root or name.startswith(root + "."):
            return name[len(root) + 1 :]
    return None


def _find(module: ModuleType, key: str, name: str) -> object:
    if name == "__version__" and key in ("", "_version"):
        return API_VERSION
    if (key, name) == ("_device", "_device_from_uuid"):  # cuda.core's pickles of devices call it.
        return import_module("tenure._pickling").restore_device
    if _below_root(child := f"{module.__name__}.{name}") in _SOURCES:
        return import_module(child)
    if name == "__all__" or not name.startswith("_"):
        # cuda.core.experimental had no module for graphs, so its root offers every name.
        for source in map(import_module, _EVERYTHING if module.__name__ == _OLD_ROOT else _SOURCES[key]):
            # For one of NVML's names, the error says what to install.
            if key.startswith("system") or hasattr(source, name):
                return getattr(source, name)
    raise AttributeError(f"module {module.__name__!r}, which is Tenure here, has no attribute {name!r}")


class Finder:
    """Finds and loads the facades. Their empty search paths keep an installed cuda.core out of reach."""

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        key = _below_root(name)
        return ModuleSpec(name, cls, is_package=True) if key in _SOURCES else None  # type: ignore[arg-type]

    @staticmethod
    def find_distributions(context: object = None) -> list[object]:
        """Answers only a question about cuda-core by name, so a list of the installed packages stays true."""
        if re.sub("[-_.]+", "-", getattr(context, "name", None) or "").lower() != "cuda-core":
            return []
        return [import_module("tenure._alias.distribution").AliasDistribution(API_VERSION)]

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        key = _below_root(module.__name__) or ""

        def __getattr__(name: str) -> object:
            value = vars(module)[name] = _find(module, key, name)
            return value

        def __dir__() -> list[str]:
            names = {name for source in _SOURCES[key] for name in dir(import_module(source))}
            return sorted({*vars(module), *(name for name in names if not name.startswith("_"))})

        vars(module).update(__getattr__=__getattr__, __dir__=__dir__, __doc__="Tenure, as cuda.core.")
        if module.__name__ == "cuda.core":
            import_module("tenure._alias.classes").adapt()


def is_facade(module: object) -> bool:
    # The exact type keeps this from waking another library's lazily loaded module.
    return type(module) is ModuleType and vars(module).get("__loader__") is Finder
