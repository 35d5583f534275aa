"""The CMake package and the headers in a program that nvcc compiles."""

import os
import shutil

import pytest
from programs import ROOT, build, run_cpp

import tenure


def test_the_nvcc_example_builds_and_is_right_on_a_gpu(tmp_path):
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if nvcc is None:
        pytest.skip("needs nvcc")
    options = [f"-DCMAKE_CUDA_COMPILER={nvcc}", f"-DCMAKE_CUDA_ARCHITECTURES={tenure.Device(0).arch}-virtual"]
    build(ROOT / "examples" / "nvcc", tmp_path, *options)
    assert (tmp_path / "squares").is_file()
    if os.environ.get("TENURE_DRIVER") != "sim":  # The CUDA runtime needs NVIDIA's driver.
        assert run_cpp(tmp_path / "squares").endswith(": correct\n")
