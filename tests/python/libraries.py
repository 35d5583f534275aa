"""PyTorch, CuPy and JAX behind one interface. Making one skips the test if its library is not installed."""

import contextlib
import os

import pytest

from support import N


def load(name):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    return pytest.importorskip(name)


def tensor_of(torch, value):
    return torch.full((N,), value, dtype=torch.int32, device="cuda")


def replace_data(tensor, other):
    tensor.data = other


WAYS_TO_LOSE_MEMORY = {
    "del": lambda tensor, other: None,
    "data": replace_data,
    "set_": lambda tensor, other: tensor.set_(other),
    "resize_": lambda tensor, other: tensor.resize_(4 * N),
    "storage": lambda tensor, other: tensor.untyped_storage().resize_(0),
}


class Torch:
    def __init__(self):
        self.torch = load("torch")
        self.from_dlpack = self.torch.from_dlpack

    @contextlib.contextmanager
    def on(self, kind, ours):
        cuda = self.torch.cuda
        if kind == "ours":
            stream = cuda.ExternalStream(ours.handle)
        else:
            stream = cuda.default_stream() if kind == "default" else cuda.Stream()
        with cuda.stream(stream):
            yield stream

    def capture(self, work):
        """Captures work(stream). Returns a function that launches the graph, and is its only holder."""
        graph = self.torch.cuda.CUDAGraph()
        with self.torch.cuda.graph(graph):
            work(self.torch.cuda.current_stream())
        return graph.replay

    def full(self, value):
        return self.torch.full((N,), value, dtype=self.torch.int32, device="cuda")

    @staticmethod
    def address(array):
        return array.data_ptr()


class CuPy:
    def __init__(self):
        self.cupy = load("cupy")
        self.from_dlpack = self.cupy.from_dlpack

    def on(self, kind, ours):
        streams = self.cupy.cuda.Stream
        if kind == "ours":
            return streams.from_external(ours)
        return streams.null if kind == "default" else streams(non_blocking=True)

    def capture(self, work):
        stream = self.cupy.cuda.Stream(non_blocking=True)
        with stream:
            stream.begin_capture()
            work(stream)
            graph = stream.end_capture()
        return lambda: graph.launch(stream)

    def full(self, value):
        return self.cupy.full(N, value, dtype="int32")

    @staticmethod
    def address(array):
        return array.data.ptr


class Jax:
    def __init__(self):
        load("jax")
        self.jnp = load("jax.numpy")
        self.from_dlpack = self.jnp.from_dlpack

    @staticmethod
    def on(kind, ours):
        return contextlib.nullcontext()

    def full(self, value):
        return self.jnp.full(N, value, dtype="int32")

    @staticmethod
    def address(array):
        return array.unsafe_buffer_pointer()
