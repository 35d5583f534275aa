"""An OpenGL context without a window: NVIDIA's through EGL, or the simulator's stand-in."""

import contextlib
import ctypes
import functools
import os
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p

ARRAY_BUFFER, DYNAMIC_DRAW, TEXTURE_2D, RGBA8 = 0x8892, 0x88E8, 0x0DE1, 0x8058
EGL_NONE, EGL_OPENGL_API, EGL_PLATFORM_DEVICE, EGL_CUDA_DEVICE = 0x3038, 0x30A2, 0x313F, 0x323A


class UnavailableError(Exception):
    pass


class Context:
    """It is current on the thread that creates it. Buffers hold ints."""

    @contextlib.contextmanager
    def not_current(self):
        self.make_current(False)
        try:
            yield
        finally:
            self.make_current()


class EglContext(Context):
    def __init__(self):
        try:
            self.egl = ctypes.CDLL("libEGL.so.1")
        except OSError as error:
            raise UnavailableError(str(error)) from None
        self.egl.eglGetProcAddress.restype = c_void_p
        device = self.first_cuda_device()
        self.display = c_void_p(
            self.call("eglGetPlatformDisplayEXT", EGL_PLATFORM_DEVICE, device, None, result=c_void_p)
        )
        if not self.call("eglInitialize", self.display, None, None):
            raise UnavailableError("EGL cannot open the device")
        self.call("eglBindAPI", EGL_OPENGL_API)
        self.handle = c_void_p(
            self.call("eglCreateContext", self.display, None, None, byref(c_int(EGL_NONE)), result=c_void_p)
        )
        if not self.handle:
            raise UnavailableError("EGL cannot create an OpenGL context")
        self.make_current()

    def call(self, name, *arguments, result=c_uint):
        address = self.egl.eglGetProcAddress(name.encode())
        if not address:
            raise UnavailableError(f"EGL has no {name}")
        return ctypes.CFUNCTYPE(result)(address)(*arguments)

    def first_cuda_device(self):
        devices, count, ordinal = (c_void_p * 32)(), c_int(), ctypes.c_ssize_t()
        self.call("eglQueryDevicesEXT", len(devices), devices, byref(count))
        for device in map(c_void_p, devices[: count.value]):
            is_cuda = self.call("eglQueryDeviceAttribEXT", device, EGL_CUDA_DEVICE, byref(ordinal))
            if is_cuda and ordinal.value == 0:
                return device
        raise UnavailableError("EGL does not know CUDA's first device")

    def make_current(self, current=True):
        self.call("eglBindAPI", EGL_OPENGL_API)
        assert self.call("eglMakeCurrent", self.display, None, None, self.handle if current else None)

    def buffer(self, values):
        name, data = c_uint(), (c_int * len(values))(*values)
        self.call("glGenBuffers", 1, byref(name))
        self.call("glBindBuffer", ARRAY_BUFFER, name)
        self.call("glBufferData", ARRAY_BUFFER, c_size_t(ctypes.sizeof(data)), data, DYNAMIC_DRAW)
        return name.value

    def read(self, name, count):
        data = (c_int * count)()
        self.call("glBindBuffer", ARRAY_BUFFER, name)
        self.call("glGetBufferSubData", ARRAY_BUFFER, c_size_t(0), c_size_t(ctypes.sizeof(data)), data)
        assert self.call("glGetError") == 0
        return list(data)

    def texture(self):
        name = c_uint()
        self.call("glGenTextures", 1, byref(name))
        self.call("glBindTexture", TEXTURE_2D, name)
        self.call("glTexStorage2D", TEXTURE_2D, 1, RGBA8, 16, 16)
        return name.value


class SimulatedContext(Context):
    def __init__(self):
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.make_current()

    def make_current(self, current=True):
        assert self.driver.tenureSimGlMakeCurrent(c_void_p(id(self) if current else None)) == 0

    def buffer(self, values):
        name, data = c_uint(), (c_int * len(values))(*values)
        assert self.driver.tenureSimGlCreateBuffer(byref(name), data, c_size_t(ctypes.sizeof(data))) == 0
        return name.value

    def read(self, name, count):
        data = (c_int * count)()
        assert self.driver.tenureSimGlReadBuffer(name, data, c_size_t(ctypes.sizeof(data))) == 0
        return list(data)

    def texture(self):
        name = c_uint()
        assert self.driver.tenureSimGlCreateImage(byref(name), TEXTURE_2D) == 0
        return name.value


@functools.cache
def context():
    """The process's one context. Call it on the main thread, once Tenure has loaded the driver."""
    return SimulatedContext() if os.environ.get("TENURE_DRIVER") == "sim" else EglContext()
