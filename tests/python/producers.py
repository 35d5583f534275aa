"""Another library in small: arrays that speak one protocol each, and a consumer of DLPack capsules."""

import ctypes
import math
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p, py_object

import tenure
from outside import call
from support import N

CPU, CUDA, PINNED = 1, 2, 3
READ_ONLY = 1
Deleter = ctypes.CFUNCTYPE(None, c_void_p)  # Calling one releases the GIL.


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Legacy(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("context", c_void_p), ("deleter", Deleter))


class Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", Deleter),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


def python_api(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


new_capsule = python_api("PyCapsule_New", py_object, c_void_p, ctypes.c_char_p, c_void_p)
capsule_name = python_api("PyCapsule_GetName", ctypes.c_char_p, py_object)
capsule_pointer = python_api("PyCapsule_GetPointer", c_void_p, py_object, ctypes.c_char_p)
rename_capsule = python_api("PyCapsule_SetName", ctypes.c_int, py_object, ctypes.c_char_p)
# A capsule only points to its name, so these live for good.
NAMES = {Legacy: b"dltensor", Versioned: b"dltensor_versioned"}
USED, EXCHANGE_NAME = b"used", b"dlpack_exchange_api"


def consume(capsule):
    """Takes over a capsule's managed tensor, which goes back through give_back()."""
    name = capsule_name(capsule)
    form = Versioned if name == NAMES[Versioned] else Legacy
    managed = form.from_address(capsule_pointer(capsule, name))
    rename_capsule(capsule, USED)
    return managed


def give_back(managed):
    managed.deleter(ctypes.addressof(managed))


LENT = {}  # What has been handed out and not yet given back, by address.


@Deleter
def returned(address):
    del LENT[address]


class Array:
    """Ints whose use by others their allocator knows nothing of. `stream` is the library's current one."""

    major = 1

    def __init__(self, memory, stream, shape=(N,), strides=None, offset=0, device=(CUDA, 0), readonly=False):
        self.memory, self.stream, self.shape, self.strides = memory, stream, shape, strides
        self.offset, self.device, self.readonly = offset, device, readonly
        self.numbers = [None if x is None else (c_int64 * len(x))(*x) for x in (shape, strides)]

    def describe(self):
        return Tensor(self.memory.handle, *self.device, len(self.shape), 0, 32, 1, *self.numbers, self.offset)

    def lend(self, form):
        managed = form(tensor=self.describe(), deleter=returned)
        if form is Versioned:
            managed.major, managed.flags = self.major, READ_ONLY * self.readonly
        LENT[ctypes.addressof(managed)] = (managed, self.memory, self.numbers)
        return ctypes.addressof(managed)


class LegacyArray(Array):
    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, stream=None):
        return self.capsule(Legacy, stream)

    def capsule(self, form, stream):
        self.consumer = stream
        if stream not in (None, -1, self.stream.handle):
            tenure.Stream.from_handle(stream).wait(self.stream)
        return new_capsule(self.lend(form), NAMES[form], None)


class VersionedArray(LegacyArray):
    def __dlpack__(self, *, stream=None, max_version=None):
        return self.capsule(Versioned if max_version and max_version[0] >= 1 else Legacy, stream)


class InterfaceArray(Array):
    @property
    def __cuda_array_interface__(self):
        return {
            "version": 3,
            "data": (self.memory.handle + self.offset if math.prod(self.shape) else 0, self.readonly),
            "shape": self.shape,
            "strides": self.strides and tuple(4 * stride for stride in self.strides),
            "typestr": "<i4",
            "stream": self.stream.handle,
        }


class Exchange(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("previous", c_void_p),
        ("allocate", c_void_p),
        ("lend", ctypes.CFUNCTYPE(ctypes.c_int, py_object, POINTER(c_void_p))),
        ("adopt", c_void_p),
        ("describe", ctypes.CFUNCTYPE(ctypes.c_int, py_object, POINTER(Tensor))),
        ("current_stream", ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, c_int32, POINTER(c_void_p))),
    )


def answer(field, function):
    """An entry of the table, which fails where `function` has no answer."""

    def entry(*arguments):
        value = function(*arguments[:-1])
        if value is None:
            return -1
        arguments[-1][0] = value
        return 0

    return dict(Exchange._fields_)[field](entry)


TABLE = Exchange(
    major=1,
    minor=3,
    lend=answer("lend", lambda array: array.memory and array.lend(Versioned)),
    describe=answer("describe", lambda array: array.memory and array.describe()),
    current_stream=answer("current_stream", lambda kind, device: ExchangeArray.current),
)


class ExchangeArray(Array):
    """As with torch, the current stream is the library's, and 0 stands for the default stream."""

    __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(TABLE), EXCHANGE_NAME, None)
    current = 0

    def __init__(self, memory, stream, **layout):
        super().__init__(memory, stream, **layout)
        ExchangeArray.current = 0 if stream == tenure.LEGACY_DEFAULT_STREAM else stream.handle


PRODUCERS = [ExchangeArray, VersionedArray, LegacyArray, InterfaceArray]


def foreign_stream():
    """The handle of a stream that Tenure did not create, and that is never destroyed."""
    handle = c_void_p()
    call("cuStreamCreate", ctypes.byref(handle), 1)
    return handle.value


class TorchStream(type("torch._C._CudaStreamBase", (), {})):
    """Looks like a stream of torch's pool, or like one that torch has borrowed."""

    def __init__(self, handle, borrowed=False):
        self.cuda_stream = self.handle = handle
        self.stream_id = handle if borrowed or handle == 0 else 35
        self.asked = 0

    def __cuda_stream__(self):
        self.asked += 1
        return (0, self.cuda_stream)


class ForeignCapture:
    """Another library's capture of a stream, and the graph that comes of it."""

    def __init__(self, stream):
        self.stream, self.graph = c_void_p(stream.handle), c_void_p()

    def __enter__(self):
        call("cuStreamBeginCapture_v2", self.stream, 0)
        return self

    def __exit__(self, *error):
        call("cuStreamEndCapture", self.stream, ctypes.byref(self.graph))

    def destroy(self):
        call("cuGraphDestroy", self.graph)
