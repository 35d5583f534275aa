"""Signals and interrupts that meet the user's code while a release is calling it."""

import _thread
import functools
import operator
import signal
import warnings

import pytest

import tenure
from endings import quiet_output
from tenure.testing import fail


class Recording(tenure.MemoryResource):
    is_device_accessible, is_host_accessible, device_id = True, False, 0

    def __init__(self, raises=None):
        self.freed, self.raises = [], raises

    def deallocate(self, ptr, size, *, stream):
        self.freed.append(ptr)
        if self.raises is not None:
            raise self.raises


class Finalized:
    def __init__(self, log):
        self.log = log

    def __del__(self):
        self.log.append("finalized")


def with_signal_pending(call, number=signal.SIGINT):
    """No Python code runs between the signal and the call, so the signal is still pending in the call."""
    list(map(operator.methodcaller("__call__"), [functools.partial(_thread.interrupt_main, number), call]))
    resume()


def resume():
    """Python delivers pending signals as it enters a function."""


def with_deallocate(rig):
    resource = Recording()
    return tenure.Buffer.from_handle(rig.result.handle, 4, mr=resource, stream=rig.a), resource.freed


def with_owner(rig):
    log = []
    return tenure.Buffer.from_handle(rig.result.handle, 4, owner=Finalized(log)), log


RELEASES = {
    "drop": lambda buffers: buffers.clear,
    "close": lambda buffers: buffers[0].close,
    "close and wait": lambda buffers: functools.partial(buffers[0].close, wait=True),
}


@pytest.mark.parametrize("make", [with_deallocate, with_owner])
@pytest.mark.parametrize("release", RELEASES)
def test_a_pending_signal_is_raised_after_the_users_code_has_run(rig, make, release):
    *buffers, log = make(rig)
    rig.a.sync()
    with pytest.raises(KeyboardInterrupt):
        with_signal_pending(RELEASES[release](buffers))
    assert len(log) == 1


@pytest.mark.parametrize("make", [with_deallocate, with_owner])
@pytest.mark.parametrize("wait", ["stream", "device", "drain"])
def test_a_pending_signal_skips_none_of_the_releases_of_a_wait(rig, make, wait):
    rig.shut(rig.a)
    logs = []
    for _ in range(3):
        buffer, log = make(rig)
        rig.launch(rig.a, "ignore", buffer)
        logs.append(log)
    del buffer
    call = {"stream": rig.a.sync, "device": rig.device.sync, "drain": tenure.drain}[wait]
    rig.open()
    with pytest.raises(KeyboardInterrupt):
        with_signal_pending(call)
    tenure.drain()
    assert [len(log) for log in logs] == [1, 1, 1]


def test_any_exception_of_a_handler_is_raised_once_after_a_whole_batch_of_drops(rig):
    def handler(*_):
        raise TimeoutError("from the handler")

    buffers, logs = map(list, zip(*(with_owner(rig) for _ in range(3)), strict=True))
    earlier = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(TimeoutError, match="from the handler"):
            with_signal_pending(buffers.clear, signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert logs == [["finalized"]] * 3


def test_a_pending_signal_does_not_cost_a_warning(rig):
    shown, streams = [], [rig.device.create_stream()]
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *_: shown.append(type(message))
        with fail("cuStreamDestroy"), pytest.raises(KeyboardInterrupt):
            with_signal_pending(streams.clear)
    assert shown == [tenure.CUDAWarning]


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("release", [*RELEASES, "with block that fails"])
def test_an_interrupt_that_deallocate_raises_reaches_the_program(rig, kind, release):
    def fail_in_block():
        with buffers[0]:
            raise KeyError

    resource = Recording(kind(3))
    buffers = [tenure.Buffer.from_handle(rig.result.handle, 4, mr=resource, stream=rig.a)]
    rig.a.sync()
    with pytest.raises(kind) as raised:  # noqa: PT012
        try:
            RELEASES[release](buffers)() if release in RELEASES else fail_in_block()
        finally:
            resume()
    assert raised.value.args == (3,)
    assert len(resource.freed) == 1


GREENLET_IDENTS = """
    import threading

    threading.main_thread()._ident = 12345
    threading.get_ident = lambda: 12345
    import tenure
"""
IMPORTED_BY_A_WORKER = """
    import _thread

    imported = _thread.allocate_lock()
    imported.acquire()
    _thread.start_new_thread(lambda: (__import__("tenure"), imported.release()), ())
    imported.acquire()
"""


@pytest.mark.parametrize("start", [GREENLET_IDENTS, IMPORTED_BY_A_WORKER], ids=["gevent", "worker"])
def test_ctrl_c_interrupts_a_wait_whatever_threading_says_of_the_main_thread(start):
    script = """
        import _thread, operator
        from support import Rig

        rig = Rig()
        rig.shut(rig.a)
        held = rig.a.record()
        try:
            list(map(operator.methodcaller("__call__"), [_thread.interrupt_main, rig.a.sync]))
        except KeyboardInterrupt:
            print("interrupted", held.is_done)
        rig.open()
    """
    assert quiet_output(start, script) == ["interrupted False"]
