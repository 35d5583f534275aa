"""Torch and CuPy in small, for the simulator: their names, and how their allocators reuse memory."""

import contextlib
import ctypes
import functools
import itertools
import math
import weakref
from collections import defaultdict
from types import SimpleNamespace

import numpy as np

import producers
from outside import call, driver
from producers import CUDA, ForeignCapture, TorchStream, answer, foreign_stream

LEGACY = 1
# No more than this is really allocated, so that a test can fill a large device. Tests touch only the start.
LARGEST_BLOCK = 4096


class Pool:
    """Reuses a block in the order of the stream that allocated it, and after the streams it was told of."""

    def __init__(self):
        self.free, self.waiting, self.segments = defaultdict(list), [], []
        self.private, self.in_use, self.peak = (0, 0), 0, 0

    def allocate(self, size, stream):
        if self.private == (0, 0):
            self.poll()
        key = (size, stream, self.private)
        self.in_use += size
        self.peak = max(self.peak, self.in_use)
        if self.free[key]:
            return self.free[key].pop(), key
        address, mode = ctypes.c_void_p(), ctypes.c_int(2)  # The relaxed mode allows it during a capture.
        call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
        call("cuMemAlloc_v2", ctypes.byref(address), LARGEST_BLOCK)
        call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
        self.segments.append(
            {"address": address.value, "total_size": LARGEST_BLOCK, "segment_pool_id": self.private}
        )
        return address.value, key

    def release(self, address, key, streams=()):
        self.in_use -= key[0]
        if self.private != (0, 0) and set(streams) - {key[1]}:
            return
        events = []
        for stream in set(streams) - {key[1]}:
            events.append(event := ctypes.c_void_p())
            call("cuEventCreate", ctypes.byref(event), 2)
            call("cuEventRecord", event, stream or LEGACY)
        if events:
            self.waiting.append((address, key, events))
        else:
            self.free[key].append(address)

    def poll(self):
        for block in list(self.waiting):
            address, key, events = block
            if all(driver().cuEventQuery(event) == 0 for event in events):
                self.waiting.remove(block)
                self.free[key].append(address)
                for event in events:
                    call("cuEventDestroy_v2", event)


def fill(address, count, value, stream):
    call("cuMemsetD32Async", address, value, min(count, LARGEST_BLOCK // 4), stream or LEGACY)


class Storage:
    """Torch's own memory if it is given a size, and otherwise that of a DLPack tensor."""

    def __init__(self, size, managed=None):
        self.size, self.managed, self.block, self.streams = size, managed, None, []
        if managed:
            self.address = managed.tensor.data
        else:
            self.resize_(size)

    def resizable(self):
        return not self.managed

    def nbytes(self):
        return self.size

    def resize_(self, size):
        old, streams = self.block, self.streams
        self.block = torch.pool.allocate(size, torch.current.cuda_stream) if size else None
        self.size, self.address, self.streams = size, self.block[0] if size else 0, []
        if old:
            torch.pool.release(*old, streams)

    def __del__(self):
        producers.give_back(self.managed) if self.managed else self.resize_(0)


def describe(tensor):
    return producers.Tensor(tensor.data_ptr(), CUDA, 0, 1, 0, 32, 1, tensor.shape, None, 0)


def lend(tensor):
    """As in torch, this keeps the tensor, and not the storage that it has now."""
    managed = producers.Versioned(major=1, tensor=describe(tensor), deleter=producers.returned)
    producers.LENT[ctypes.addressof(managed)] = (managed, tensor)
    return ctypes.addressof(managed)


TABLE = producers.Exchange(
    major=1,
    minor=3,
    lend=answer("lend", lend),
    describe=answer("describe", describe),
    current_stream=answer("current_stream", lambda kind, device: torch.current.cuda_stream),
)


class Tensor(type("torch._C.TensorBase", (), {})):
    __dlpack_c_exchange_api__ = producers.new_capsule(ctypes.addressof(TABLE), producers.EXCHANGE_NAME, None)

    def __init__(self, storage, negated=False):
        self.storage, self.negated, self.shape = storage, negated, (ctypes.c_int64 * 1)(storage.size // 4)

    def set_(self, other):
        self.storage = other.storage

    data = property(fset=set_)

    def resize_(self, count):
        self.storage.resize_(4 * count)

    def untyped_storage(self):
        return self.storage

    def data_ptr(self):
        return self.storage.address

    def is_neg(self):
        return self.negated

    def record_stream(self, stream):
        self.storage.streams.append(stream.cuda_stream)

    def copy_(self, source, non_blocking):
        stream = torch.current.cuda_stream or LEGACY
        call("cuMemcpyAsync", self.data_ptr(), source.data_ptr(), self.storage.size, stream)


class Graph:
    def replay(self):
        executable = ctypes.c_void_p()
        call("cuGraphInstantiateWithFlags", ctypes.byref(executable), self.capture.graph, 0)
        call("cuGraphLaunch", executable, LEGACY)
        call("cuStreamSynchronize", LEGACY)
        call("cuGraphExecDestroy", executable)

    def __del__(self):
        self.capture.destroy()


class Torch:
    """It stands for the modules torch and torch.cuda."""

    int32 = None
    CUDAGraph = Graph

    def __init__(self):
        self.cuda, self.pool, self.current, self.captures = self, Pool(), TorchStream(0), itertools.count(1)

    @functools.cached_property
    def streams(self):
        return itertools.cycle([TorchStream(foreign_stream()) for _ in range(4)])

    def Stream(self, priority=0):
        return next(self.streams)

    def ExternalStream(self, handle, device=0):
        return TorchStream(handle, borrowed=True)

    def default_stream(self, device=0):
        stream = TorchStream(0)
        stream.device_index = device
        return stream

    def current_stream(self, device=0):
        return self.current

    def current_device(self):
        return 0

    def is_initialized(self):
        return True

    def get_allocator_backend(self):
        return "native"

    def memory_snapshot(self):
        return self.pool.segments

    @contextlib.contextmanager
    def stream(self, stream):
        outer, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = outer

    @contextlib.contextmanager
    def graph(self, graph):
        self.pool.private = (next(self.captures), 0)
        try:
            with self.stream(self.Stream()), ForeignCapture(self.current) as graph.capture:
                yield
        finally:
            self.pool.private = (0, 0)

    def empty(self, count, dtype=None, device=None):
        return Tensor(Storage(4 * count))

    def full(self, shape, value, dtype=None, device=None):
        tensor = self.empty(math.prod(shape))
        fill(tensor.data_ptr(), math.prod(shape), value, self.current.cuda_stream)
        return tensor

    def from_dlpack(self, view):
        stream = None if view.__dlpack_device__()[0] != CUDA else self.current.cuda_stream or LEGACY
        managed = producers.consume(view.__dlpack__(stream=stream, max_version=(1, 0)))
        return Tensor(Storage(4 * view.size, managed))

    def _neg_view(self, tensor):
        return Tensor(tensor.storage, negated=True)


class Memory:
    def __init__(self, size):
        self.size, self.block = size, cupy.pool.allocate(size, cupy.current.ptr)

    def __del__(self):
        cupy.pool.release(*self.block)


class Array(type("cupy._core.core._ndarray_base", (), {})):
    _c_contiguous = _f_contiguous = True
    dtype = np.dtype(np.int32)

    def __init__(self, count):
        memory = Memory(4 * count)
        self.size, self.data = count, SimpleNamespace(mem=memory, ptr=memory.block[0], device_id=0)

    @property
    def __cuda_array_interface__(self):
        stream = cupy.current.ptr or LEGACY
        return {"shape": (self.size,), "typestr": "<i4", "data": (self.data.ptr, False), "stream": stream}

    def set(self, source, stream):
        call("cuMemcpyAsync", self.data.ptr, source.ctypes.data, source.nbytes, stream.ptr)


class Stream:
    def __init__(self, null=False, non_blocking=True):
        self.ptr = 0 if null else foreign_stream()
        if not null:
            weakref.finalize(self, call, "cuStreamDestroy_v2", self.ptr).atexit = False

    def __cuda_stream__(self):
        return (0, self.ptr)

    def __enter__(self):
        self.outer, cupy.current = cupy.current, self
        return self

    def __exit__(self, *error):
        cupy.current = vars(self).pop("outer")


Stream.null = Stream(null=True)


class CuPy:
    """It stands for the modules cupy and cupy.cuda."""

    Stream = Stream

    def __init__(self):
        self.cuda, self.pool, self.current = self, Pool(), Stream.null

    def get_current_stream(self, device=0):
        return self.current

    def full(self, count, value, dtype):
        array = Array(count)
        fill(array.data.ptr, count, value, self.current.ptr)
        return array


torch, cupy = Torch(), CuPy()
