"""Answers ``import cuda.core`` with Tenure. All of cuda.core's private names that we offer are here."""

import os
import sys

from tenure._alias.modules import Finder, is_facade
from tenure._startup import python_path_with


def install_as_cuda_core() -> None:
    """Make ``import cuda.core``, its submodules and ``cuda.core.experimental`` give Tenure in this process.

    Call it before importing any library that uses cuda.core. A second call does nothing.

    Raises:
        RuntimeError: NVIDIA's cuda.core has been imported already.
    """
    if Finder in sys.meta_path:
        return
    if (real := sys.modules.get("cuda.core")) is not None:
        raise RuntimeError(
            f"cuda.core has been imported already, from {getattr(real, '__file__', None)}. Call "
            "tenure.install_as_cuda_core() before importing it or any library that uses it, or start the "
            "program with: tenure run --as-cuda-core"
        )
    sys.meta_path.insert(0, Finder)


def resolve_lazy_names() -> None:
    """Look up all that the alias would otherwise import on first use, which module teardown cannot do."""
    facades = [module for module in list(sys.modules.values()) if is_facade(module)]
    if not facades:
        return
    from tenure._alias import classes, cuda_utils

    classes.resolve_handle_types()
    cuda_utils.resolve_bindings()
    for facade in facades:
        for name in dir(facade):
            getattr(facade, name, None)


def environment() -> dict[str, str]:
    """This process's environment, changed so that a process and its children start with the alias."""
    return dict(os.environ, PYTHONPATH=python_path_with("alias"))
