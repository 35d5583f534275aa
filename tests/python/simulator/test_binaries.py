"""The simulator runs the PTX that other compilers leave in fat binaries and cubins."""

import ctypes.util
from pathlib import Path

import pytest

import tenure
from compiling import DOUBLE, bare, code_of, stored
from tenure import CUDAError, ObjectCode

FATBINS = Path(__file__).parents[2] / "data" / "fatbin"


def fatbin(name):
    library = {"none": None, "lz4": "lz4"}.get(name, "zstd")
    if library and not ctypes.util.find_library(library):
        pytest.skip(f"needs lib{library}")
    return (FATBINS / f"{name}.fatbin").read_bytes()


@pytest.mark.parametrize(("name", "expected"), [("none", 900), ("lz4", 900), ("zstd", 900), ("several", 800)])
def test_a_fat_binary_runs_its_newest_ptx_that_suits_the_device(rig, name, expected):
    if rig.device.arch != "90":
        pytest.skip("needs compute capability 9.0")
    assert stored(rig, ObjectCode.from_fatbin(fatbin(name))) == expected


@pytest.mark.sim
@pytest.mark.parametrize(
    ("name", "cause"), [("too-new", "is for compute_100"), ("no-ptx", "came with no PTX")]
)
def test_a_fat_binary_without_suitable_ptx_says_so(rig, name, cause):
    with pytest.raises(CUDAError, match=cause):
        ObjectCode.from_fatbin(fatbin(name)).get_kernel("store")


@pytest.mark.sim
@pytest.mark.parametrize("name", ["lz4", "several"])
@pytest.mark.parametrize(
    ("offset", "value"),
    [(4, 0), (4, 2**31), (8, 2**31), (16, 2**31), (16, 9), (56, 9), (56, 2**20), (60, 1)],
    ids=["no header", "header", "entry", "long data", "short data", "small", "large", "huge"],
)
def test_a_fat_binary_with_a_wrong_size_is_refused(rig, name, offset, value):
    damaged = bytearray(fatbin(name))
    # The entries follow a header of 16 bytes. The second of several is the one that is chosen.
    entry = 16
    if name == "several":
        entry += sum(int.from_bytes(damaged[at : at + 4], "little") for at in (20, 24))
    damaged[entry + offset : entry + offset + 4] = value.to_bytes(4, "little")
    with pytest.raises(CUDAError, match="INVALID_IMAGE"):
        ObjectCode.from_fatbin(bytes(damaged)).get_kernel("store")


def test_a_cubin_with_line_information_runs_on_its_own(rig):
    cubin = bare(code_of(DOUBLE + "// Never loaded with its PTX.", lineinfo=True).code)
    assert stored(rig, ObjectCode.from_cubin(cubin)) == 42


@pytest.mark.sim
def test_an_unsupported_instruction_refuses_only_the_kernel_that_has_it(rig):
    sample = """extern "C" __global__ void sample(float* out, unsigned long long texture) {
        *out = tex1Dfetch<float>(texture, 0);
    }"""
    code = code_of(DOUBLE + sample)
    with pytest.raises(CUDAError, match=r"NOT_SUPPORTED.*kernel sample.*'tex\.1d.*textures"):
        tenure.launch(rig.a, rig.config, code.get_kernel("sample"), rig.result, 0)
    assert stored(rig, code) == 42
