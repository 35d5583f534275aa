"""Asks ``_site/sitecustomize.py`` to turn a feature on in the Python processes that are started from now on.

The folder ``_site`` goes first on PYTHONPATH, followed by the entry ``_site/<feature>``, which is only a
marker and names no real folder. So a feature reaches exactly the processes that inherit the path.
"""

import os

_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_site")


def python_path_with(feature: str) -> str:
    """This process's PYTHONPATH, extended to ask for ``"alias"``, ``"leaks"`` or ``"simulator"``."""
    if os.pathsep in _FOLDER:
        raise OSError(f"PYTHONPATH cannot hold {_FOLDER}; install tenure in a path without {os.pathsep!r}")
    ours = [_FOLDER, os.path.join(_FOLDER, feature)]
    inherited = os.environ.get("PYTHONPATH")
    others = [entry for entry in inherited.split(os.pathsep) if entry not in ours] if inherited else []
    return os.pathsep.join(ours + others)
