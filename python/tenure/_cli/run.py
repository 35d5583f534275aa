"""``tenure run``: sets up the environment and executes the program, which runs as it would without it."""

import argparse
import os
import shutil
import signal
import sys
from typing import NoReturn

from tenure._startup import python_path_with


def _find_command(name: str) -> str | None:
    """The path of a native program or of a command on PATH. None for what Python should run."""
    if not os.path.exists(name):
        return shutil.which(name)
    if not os.path.isfile(name) or not os.access(name, os.R_OK | os.X_OK):
        return None
    with open(name, "rb") as file:
        return name if file.read(4) == b"\x7fELF" else None


def main(arguments: argparse.Namespace) -> NoReturn:
    program = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not program:
        arguments.refuse("name a module" if arguments.module else "name a script")
    if arguments.check:
        if not arguments.sim:
            arguments.refuse("--check needs --sim")
        os.environ["TENURE_SIM_CHECK"] = "races"
    if arguments.sim:
        from tenure import _simulator

        _simulator.keep_devices_visible(os.environ)
        os.environ.update(_simulator.environment())
    if arguments.as_cuda_core:
        from tenure import _alias

        os.environ.update(_alias.environment())
    if arguments.batch:
        os.environ["TENURE_BATCH"] = "1"
    if arguments.leaks:
        os.environ["PYTHONPATH"] = python_path_with("leaks")
        os.environ.setdefault("TENURE_TRACE", "1")
    if not arguments.module and (command := _find_command(program[0])):
        # Python ignores these two signals, and the program would inherit that.
        for number in signal.SIGPIPE, signal.SIGXFSZ:
            signal.signal(number, signal.SIG_DFL)
        os.execv(command, program)
    os.execv(sys.executable, [sys.executable, "-m" if arguments.module else "--", *program])
