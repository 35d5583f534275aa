"""Loads, just before module teardown, all that a later call may need.

See Note [Imports] in bindings/base/imports.hpp.
"""

import sys
from contextlib import suppress
from importlib import import_module
from types import ModuleType

import tenure

# Every attribute of these modules of the package is kept.
OWN = (
    "tenure._core",
    "tenure._errors",
    "tenure._host",
    "tenure._limits",
    "tenure._live_sets",
    "tenure._memory_options",
    "tenure._neighbors",
    "tenure._pickling",
    "tenure._tensor_map",
    "tenure._torch",
    "tenure._tuples",
    *(f"tenure.{name}" for name in (*tenure._SUBMODULES, *tenure._LAZY.values())),
)
# Of other modules only the listed attributes are kept, so that their other globals are finalized as usual.
ALWAYS = {
    "collections.abc": ("Sequence",),
    "gc": ("callbacks", "collect"),
    "os": ("fsencode", "fstat"),
    "tenure": tuple(tenure.__all__),
    "uuid": ("UUID",),
}
# These are slow to load or may not be installed, so they are kept only if the program has imported them.
IF_IMPORTED = {
    "_ctypes": ("CFuncPtr",),
    "cuda.pathfinder": ("find_bitcode_lib", "load_nvidia_dynamic_lib"),
    "cupy.cuda": ("Stream", "get_current_stream"),
    "ml_dtypes": (
        "bfloat16",
        *(f"float8_{name}" for name in ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz")),
        *(f"float8_{name}" for name in ("e5m2", "e5m2fnuz", "e8m0fnu")),
    ),
    "numpy": ("array", "asarray", "dtype", "generic", "ndarray"),
    "tenure._awaiting": ("wait_for",),
    "torch.cuda": ("current_device", "current_stream", "is_initialized"),
}
# This module imports ctypes, and only a program that uses ctypes itself can need it.
WITH_CTYPES = "tenure._function_pointer"


def _keep_whole(name: str) -> dict[str, object]:
    """The module's globals. Teardown sets those of a module in sys.modules to None, so a copy goes there."""
    module = import_module(name)
    copy = ModuleType(name)
    vars(copy).update(vars(module))
    sys.modules[name] = copy
    return vars(module)


def keep_imports() -> dict[str, dict[str, object]]:
    """For each module's name, the attributes that the bindings may ask for."""
    kept = {}
    for name in [*ALWAYS, *filter(sys.modules.get, IF_IMPORTED)]:
        with suppress(ImportError):
            module, wanted = import_module(name), (ALWAYS | IF_IMPORTED)[name]
            kept[name] = {key: getattr(module, key) for key in wanted if hasattr(module, key)}
    own = {*OWN, WITH_CTYPES} if "_ctypes" in kept else set(OWN)
    for name in own:
        import_module(name)
    import_module("tenure._alias").resolve_lazy_names()
    return kept | {name: _keep_whole(name) for name in own}
