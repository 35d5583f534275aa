"""The contenders. Each has a method for each kind of work that it can do, in its fastest ordinary usage.

A method turns a round's work into the peer's own objects before it starts the stopwatch.
"""

import os
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from bench.timing import Contender

SOURCE = (Path(__file__).parent.parent / "kernels.cu").read_text()
ON_SIMULATOR = os.environ.get("TENURE_DRIVER") == "sim"

# The module of each peer, its class, and the class's arguments.
CLASSES = {
    "Tenure": ("core", "Core", "tenure"),
    "Tenure callback": ("core", "CallbackCore", "tenure"),
    "cuda.core": ("core", "Core", "cuda.core"),
    "C": ("native", "C"),
    "Tenure C++": ("native", "Cpp"),
    "cuda.bindings": ("bindings", "Bindings"),
    "CuPy": ("cupy_peer", "CuPy"),
    "torch": ("torch_peer", "Torch"),
    "Triton": ("triton_peer", "Triton"),
}


@cache
def get(name: str) -> Any:
    """Makes a peer when a row first needs it. Raises ModuleNotFoundError if its library is not installed."""
    module, class_name, *arguments = CLASSES[name]
    return getattr(import_module(f"{__name__}.{module}"), class_name)(*arguments)


def method(peer: str, name: str) -> Contender:
    return getattr(get(peer), name)
