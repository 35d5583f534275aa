"""What happens around Tenure: another library's driver calls, other threads, and warnings from any."""

import contextlib
import ctypes
import functools
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import tenure


@functools.cache
def driver():
    return ctypes.CDLL(tenure._core.driver_info()[0])


def call(function, *arguments):
    """Call the driver as another library would. An int is passed at a pointer's width."""
    wide = [ctypes.c_void_p(value) if isinstance(value, int) else value for value in arguments]
    assert getattr(driver(), function)(*wide) == 0, function


def in_foreign_host_function(stream, function):
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: function())
    call("cuLaunchHostFunc", stream.handle, callback, 0)
    call("cuStreamSynchronize", stream.handle)


@contextlib.contextmanager
def foreign_capture(stream):
    """In global mode, where a careless call on any thread invalidates it, and so fails the block's end."""
    handle, graph = stream.handle, ctypes.c_void_p()
    call("cuStreamBeginCapture_v2", handle, 0)
    try:
        yield
    finally:
        call("cuStreamEndCapture", handle, ctypes.byref(graph))
    call("cuGraphDestroy", graph)


def on_threads(*functions):
    """Run each on a new thread, all at once, and return their results or raise the first failure."""
    start = threading.Barrier(len(functions))

    def run(function):
        start.wait()
        return function()

    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(run, functions))


def made_elsewhere(make):
    """For an object whose finalizer the test blocks on.

    Free-threaded Python leaves a finalizer to the thread that made the object, unless that thread has ended.
    """
    device = tenure.Device()

    def make_on_device():
        device.set_current()
        return make()

    return on_threads(make_on_device)[0]


class Warnings(list):
    def __init__(self):
        self.arrivals = threading.Semaphore(0)

    def wait_for_one(self):
        """For a failure that the background thread may have met, since no call waits for its polls."""
        self.arrivals.acquire(timeout=10)


@contextlib.contextmanager
def cuda_warnings(action="always"):
    """The texts of the warnings of every thread. pytest.warns sees only its own on free-threaded Python."""
    seen = Warnings()

    def show(message, category, *_):
        seen.append(str(message) if category is tenure.CUDAWarning else message)
        seen.arrivals.release()

    filters = [(action, None, Warning, None, 0)]
    with warnings.catch_warnings(), mock.patch.multiple(warnings, showwarning=show, filters=filters):
        warnings.simplefilter(action)
        yield seen
