"""``tenure run``: sets up the environment and executes Python, so the program runs as it would without it."""

import argparse
import os
import sys
from typing import NoReturn

from tenure._startup import python_path_with


def main(arguments: argparse.Namespace) -> NoReturn:
    program = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not program:
        arguments.refuse("name a module" if arguments.module else "name a script")
    if arguments.sim:
        from tenure import _simulator

        os.environ.update(_simulator.environment())
    if arguments.as_cuda_core:
        from tenure import _alias

        os.environ.update(_alias.environment())
    if arguments.leaks:
        os.environ["PYTHONPATH"] = python_path_with("leaks")
        os.environ.setdefault("TENURE_TRACE", "1")
    os.execv(sys.executable, [sys.executable, "-m" if arguments.module else "--", *program])
