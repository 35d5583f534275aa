"""cuBLAS through ctypes. Every contender calls it this way, since CuPy's own wrapper refuses a capture."""

import ctypes
from ctypes import c_float, c_int, c_size_t, c_void_p
from functools import cache

import tenure
from bench import peers

TRANSPOSED = 1
WORKSPACE_SIZE = 32 << 20
SAMPLE_SIDE = 16
SIGNATURES = {
    "cublasCreate_v2": [c_void_p],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasSgemv_v2": [c_void_p, *[c_int] * 3, c_void_p, *[c_void_p, c_int] * 2, c_void_p, c_void_p, c_int],
}


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"cuBLAS returned status {status}")


@cache
def load() -> ctypes.CDLL:
    from cuda import pathfinder

    if peers.ON_SIMULATOR:
        raise ModuleNotFoundError("cuBLAS does not run on the simulator")
    try:
        library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except pathfinder.DynamicLibNotFoundError as error:
        raise ModuleNotFoundError("cuBLAS is not installed") from error
    for name, parameters in SIGNATURES.items():
        getattr(library, name).argtypes = parameters
    return library


class Cublas:
    """A cuBLAS handle on one stream, which must not be capturing yet. The handle is never destroyed."""

    def __init__(self, stream: int) -> None:
        library, device = load(), tenure.Device()
        # Without a workspace of its own, cuBLAS would add allocation nodes to a capture.
        self.memory = device.allocate(WORKSPACE_SIZE + 4096, stream=device.default_stream)
        self.memory.fill(0, stream=device.default_stream)
        device.default_stream.sync()
        self.sample_operands = self.memory.handle + WORKSPACE_SIZE
        self.handle = c_void_p()
        check(library.cublasCreate_v2(ctypes.byref(self.handle)))
        check(library.cublasSetStream_v2(self.handle, stream))
        check(library.cublasSetWorkspace_v2(self.handle, self.memory.handle, WORKSPACE_SIZE))
        self.sgemv = library.cublasSgemv_v2
        self.one, self.zero = ctypes.byref(c_float(1)), ctypes.byref(c_float(0))
        self.multiply_sample()
        device.sync()

    def multiply(self, out: int, matrix: int, x: int, rows: int, columns: int) -> None:
        """Queues out = matrix @ x. The matrix is stored by rows, so cuBLAS sees its transpose."""
        check(
            self.sgemv(
                self.handle, TRANSPOSED, columns, rows, self.one, matrix, columns, x, 1, self.zero, out, 1
            )
        )

    def multiply_sample(self) -> None:
        """Queues a small product of operands that this object owns."""
        out = self.sample_operands
        self.multiply(out, out + 1024, out + 2048, SAMPLE_SIDE, SAMPLE_SIDE)
