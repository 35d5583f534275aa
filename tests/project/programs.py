"""Builds and runs programs against the tenure that Python imports, as a user would."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tenure import _core

ROOT = Path(__file__).parent.parent.parent


def run(*command, cwd=None, **environment):
    """Returns the output of a command that must succeed."""
    result = subprocess.run(
        command, cwd=cwd, env={**os.environ, **environment}, capture_output=True, text=True, timeout=110
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build(source, folder, *options):
    if shutil.which("cmake") is None:
        pytest.skip("needs CMake")
    package = run(sys.executable, "-m", "tenure", "cmake-dir").rstrip("\n")
    run("cmake", "-S", source, "-B", folder, f"-Dtenure_DIR={package}", *options)
    run("cmake", "--build", folder)


def build_one_file(folder, code, target, version=""):
    """Builds program.cpp with the CMake command `target`, which defines the target `program`."""
    (folder / "program.cpp").write_text(code)
    (folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.24)
        project(program LANGUAGES CXX)
        find_package(tenure {version} REQUIRED)
        {target}
        target_link_libraries(program PRIVATE tenure::tenure)
    """)
    build(folder, folder / "build")


def run_cpp(program):
    """Runs it with the NVRTC that Python uses, of which a build folder knows nothing."""
    folders = [os.path.dirname(_core.nvrtc_info()[0]), os.environ.get("LD_LIBRARY_PATH")]
    return run(program, cwd=program.parent, LD_LIBRARY_PATH=":".join(filter(None, folders)))
