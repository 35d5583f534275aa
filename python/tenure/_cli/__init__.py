"""The ``tenure`` command."""

import argparse
import os
import signal
import sys
from pathlib import Path

import tenure
from tenure._cli import demo, info, run


def _print_cmake_dir(_: argparse.Namespace) -> int:
    print(Path(tenure.__file__).absolute().parent / "lib" / "cmake" / "tenure")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tenure", description=tenure.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"tenure {tenure.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, action: object, summary: str, usage: str | None = None) -> argparse.ArgumentParser:
        child = commands.add_parser(name, help=summary, description=summary, usage=usage, allow_abbrev=False)
        child.set_defaults(action=action)
        return child

    child = command("demo", demo.main, "count a file's bytes on the device, and check the result on the host")
    child.add_argument(
        "file", metavar="FILE", nargs="?", help="'-' is standard input; the default is made up"
    )

    command("info", info.main, "show the driver, the devices and the compiler")

    child = command(
        "run",
        run.main,
        "run a Python program as python would, or a native one",
        usage="%(prog)s [--sim] [--check] [--leaks] [--batch] [--as-cuda-core] "
        "(SCRIPT | -m MODULE | PROGRAM) [ARGS ...]",
    )
    child.add_argument("--sim", action="store_true", help="put the simulator in the place of libcuda.so.1")
    child.add_argument("--check", action="store_true", help="with --sim, look for races and unwritten memory")
    child.add_argument("--leaks", action="store_true", help="print what is still alive at exit")
    child.add_argument("--batch", action="store_true", help="batch the launches of each new stream")
    child.add_argument("--as-cuda-core", action="store_true", help="make 'import cuda.core' give Tenure")
    child.add_argument("-m", dest="module", action="store_true", help="run a module instead of a script")
    child.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    child.set_defaults(refuse=child.error)

    command("cmake-dir", _print_cmake_dir, "print the folder of the CMake package, for tenure_DIR")
    return parser


def main() -> int:
    arguments = _parser().parse_args()
    try:
        status: int = arguments.action(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes stdout again as it exits, which would fail on the broken pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (OSError, MemoryError, RuntimeError, tenure.CUDAError) as error:
        reason = str(error)
        if isinstance(error, OSError) and error.filename is not None:
            reason = f"{error.filename}: {error.strerror}"
        print(f"tenure: {reason}", file=sys.stderr)
        return 1
    return status
