"""Compiles the oracle's kernels, and runs them on a driver library.

To record the outputs of an H100 or H200 again, after changing a kernel or the inputs:

    python tests/oracle/oracle_runner.py [FOLDER]

That writes hopper.npz beside this file. It keeps only digests of exact results. Given a FOLDER, it goes there
instead, along with all the values: TENURE_ORACLE_VALUES=FOLDER/values.npz makes the tests show those that
differ, without a GPU at hand.
"""

import ast
import ctypes
import functools
import hashlib
import importlib.util
import os
import re
import sys
import tempfile
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory
from oracle_inputs import THREADS, make_inputs

FOLDER = Path(__file__).parent
RECORDING = FOLDER / "hopper.npz"
GPU_DRIVER = "libcuda.so.1"

# These mirror kernels/oracle.cuh.
COLUMN = np.dtype(
    [("line", "<u4"), ("format", "<u4"), ("ulps", "<f4"), ("absolute", "<f4"), ("values", "<u8", THREADS)]
)
SETTINGS = np.dtype([("tag", "i1"), ("scale", "<f8"), ("table", "<i2", 5), ("count", "<i4")], align=True)
EXACT = 0
FORMATS = {1: (32, 23), 2: (64, 52), 3: (16, 10), 4: (16, 7)}  # The width, and the mantissa's.
MAX_COLUMNS = 64
SCRATCH_BYTES = 65536
SHARED_BYTES = 4096


class Kernel(NamedTuple):
    source: Path
    name: str
    grid: tuple
    block: tuple
    cooperative: bool

    @property
    def threads(self):
        return int(np.prod(self.grid + self.block))


class Result(NamedTuple):
    columns: np.ndarray
    printed: bytes


def find_kernels():
    def shape(node):
        return (*np.atleast_1d(ast.literal_eval(node)).tolist(), 1, 1)[:3]

    for source in sorted(FOLDER.glob("kernels/*.cu")):
        for line in re.findall(r"^\w*KERNEL\(.*?\)(?= \{)", source.read_text(), re.MULTILINE):
            name, grid, block, *_ = ast.parse(line, mode="eval").body.args
            yield Kernel(source, name.id, shape(grid), shape(block), line.endswith("cooperative)"))


def include_folders():
    folders = [find_nvidia_header_directory(name) for name in ("cudart", "cccl")]
    assert all(folders), "CUDA's headers were not found: pip install nvidia-cuda-runtime nvidia-cuda-cccl"
    return [FOLDER / "kernels", *folders]


@functools.cache
def compile_ptx(source, options=("-arch=compute_90",)):
    # Without --fmad=false, the assembler may or may not fuse a product into a sum.
    flags = [
        "-std=c++17",
        "--fmad=false",
        "--device-int128",
        *options,
        *(f"-I{f}" for f in include_folders()),
    ]
    _, program = nvrtc.nvrtcCreateProgram(source.read_bytes(), source.name.encode(), 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
        ptx = bytes(nvrtc.nvrtcGetPTXSize(program)[1])
        nvrtc.nvrtcGetPTX(program, ptx)
        return ptx
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def simulator_path():
    folders = importlib.util.find_spec("tenure").submodule_search_locations
    return str(next(path for f in folders if (path := Path(f, "lib", "libtenure_sim.so")).exists()))


@contextmanager
def redirected_stdout(file):
    flush = ctypes.CDLL(None).fflush
    flush(None)
    saved = os.dup(1)
    os.dup2(file.fileno(), 1)
    try:
        yield
    finally:
        flush(None)
        os.dup2(saved, 1)
        os.close(saved)


class Driver:
    """The first device of a driver library."""

    def __init__(self, path):
        self.library = ctypes.CDLL(path)
        self.inputs = make_inputs()
        self.modules = {}
        self.context = c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(self.context), 0)

    def close(self):
        with self.current():
            for module in self.modules.values():
                self.call("cuModuleUnload", module)
        self.call("cuDevicePrimaryCtxRelease_v2", 0)

    def call(self, name, *arguments):
        status = getattr(self.library, name)(*arguments)
        assert status == 0, f"{name} returned {status}"

    @contextmanager
    def current(self):
        self.call("cuCtxPushCurrent_v2", self.context)
        try:
            yield
        finally:
            self.call("cuCtxPopCurrent_v2", byref(c_void_p()))

    @contextmanager
    def copy_of(self, array):
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(array.nbytes))
        try:
            self.call("cuMemcpyHtoD_v2", address, c_void_p(array.ctypes.data), c_size_t(array.nbytes))
            yield address
        finally:
            self.library.cuMemFree_v2(address)

    def function(self, ptx, name):
        if ptx not in self.modules:
            module = c_void_p()
            self.call("cuModuleLoadData", byref(module), ptx)
            self.modules[ptx] = module
        function = c_void_p()
        self.call("cuModuleGetFunction", byref(function), self.modules[ptx], name.encode())
        return function

    def launch(self, function, kernel, addresses):
        settings = np.array([(-5, 2.75, [10, -20, 30, -40, 50], 123456)], SETTINGS)
        parameters = (c_void_p * 4)(*map(ctypes.addressof, addresses), settings.ctypes.data)
        arguments = (function, *kernel.grid, *kernel.block, SHARED_BYTES, None, parameters)
        if kernel.cooperative:
            self.call("cuLaunchCooperativeKernel", *arguments)
        else:
            self.call("cuLaunchKernel", *arguments, None)
        self.call("cuStreamSynchronize", None)

    def run(self, kernel, ptx):
        columns = np.zeros(MAX_COLUMNS, COLUMN)
        with (
            self.current(),
            self.copy_of(self.inputs) as inputs,
            self.copy_of(columns) as outputs,
            self.copy_of(np.zeros(SCRATCH_BYTES, "u1")) as scratch,
            tempfile.TemporaryFile() as printed,
        ):
            with redirected_stdout(printed):
                self.launch(self.function(ptx, kernel.name), kernel, (inputs, outputs, scratch))
            self.call("cuMemcpyDtoH_v2", c_void_p(columns.ctypes.data), outputs, c_size_t(columns.nbytes))
            printed.seek(0)
            return Result(columns[columns["line"] != 0], printed.read())


def is_near(column, ours, theirs):
    width, mantissa = FORMATS[column["format"]]
    sign = 1 << width - 1
    infinity = sign - (1 << mantissa)
    if max(ours % sign, theirs % sign) > infinity:
        return min(ours % sign, theirs % sign) > infinity

    def position(bits):
        return sign - bits if bits & sign else bits

    def value(bits):
        if mantissa == 7:
            return float(np.uint32(bits << 16).view("f4"))
        return float(np.array(bits, f"u{width // 8}").view(f"f{width // 8}"))

    close = abs(position(ours) - position(theirs)) <= column["ulps"]
    return close or abs(value(ours) - value(theirs)) <= column["absolute"]


def disagreements(column, expected):
    """The threads whose values are further from `expected` than the column allows."""
    values = column["values"]
    different = np.flatnonzero(values[: len(expected)] != expected).tolist()
    if column["format"] == EXACT:
        return different
    return [t for t in different if not is_near(column, int(values[t]), int(expected[t]))]


def digest(data):
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little")


def condense(kernel, result):
    """What a recording keeps: digests of the printed text and the exact columns, then the other columns."""
    values = result.columns["values"][:, : kernel.threads]
    exact = result.columns["format"] == EXACT
    digests = [digest(row.tobytes()) for row in values[exact]]
    return np.concatenate([np.array([digest(result.printed), *digests], "<u8"), values[~exact].ravel()])


def record(folder):
    gpu = Driver(GPU_DRIVER)
    condensed, whole = {}, {}
    for kernel in find_kernels():
        print(kernel.name, flush=True)
        result = gpu.run(kernel, compile_ptx(kernel.source))
        condensed[kernel.name] = condense(kernel, result)
        whole[kernel.name] = result.columns["values"][:, : kernel.threads]
    np.savez_compressed((folder or FOLDER) / RECORDING.name, **condensed)
    if folder:
        np.savez_compressed(folder / "values.npz", **whole)


if __name__ == "__main__":
    record(Path(sys.argv[1]) if len(sys.argv) > 1 else None)
