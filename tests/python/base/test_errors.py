"""Errors and warnings, and what is left after a failure."""

import copy
import pickle
import sys

import pytest

import tenure
from outside import cuda_warnings
from support import run_python
from tenure.testing import fail

ALWAYS = 1 << 60


@pytest.mark.parametrize("clone", [copy.copy, lambda error: pickle.loads(pickle.dumps(error))])
def test_an_error_keeps_its_code_its_call_and_its_notes_in_a_copy(rig, clone):
    with fail("cuStreamCreateWithPriority", 2), pytest.raises(tenure.CUDAError) as raised:
        rig.device.create_stream()
    raised.value.__notes__ = ["a note"]
    error = clone(raised.value)
    assert (type(error), error.code, error.call) == (
        tenure.CUDAOutOfMemoryError,
        2,
        "cuStreamCreateWithPriority",
    )
    assert str(error).startswith("cuStreamCreateWithPriority failed with CUDA_ERROR_OUT_OF_MEMORY: ")
    assert error.__notes__ == ["a note"]


def test_a_warning_that_is_an_error_goes_to_the_hook_and_disturbs_no_exception(rig, monkeypatch):
    unraisable = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: unraisable.append(report.exc_type))
    with cuda_warnings("error"), fail("cuStreamDestroy"), pytest.raises(ZeroDivisionError):
        print(rig.device.create_stream(), 1 / 0)
    assert unraisable == [tenure.CUDAWarning]


def test_a_failed_close_is_a_warning_where_nobody_would_read_a_note(rig):
    def generate():
        with rig.device.create_stream():
            yield

    generator = generate()
    next(generator)
    with cuda_warnings() as seen, fail("cuStreamDestroy", times=2):
        generator.close()
        with pytest.raises(SystemExit), rig.device.create_stream():
            sys.exit(0)
    assert [text.partition(" with ")[0] for text in seen] == [
        "closing a Stream failed: cuStreamDestroy failed"
    ] * 2


def test_a_close_raises_its_first_failure_and_warns_of_the_others(rig):
    buffer = rig.pool().allocate(1024, stream=rig.a)
    first, second = fail("cuMemFreeAsync"), fail("cuMemPoolDestroy")
    with cuda_warnings() as seen, first, second, pytest.raises(tenure.CUDAError, match="cuMemFreeAsync"):
        buffer.close()
    [text] = seen
    assert "cuMemPoolDestroy" in text


def test_a_users_exception_comes_out_of_close_as_it_is_and_out_of_a_drop_as_a_warning(rig):
    class Failing(tenure.MemoryResource):
        def deallocate(self, ptr, size, *, stream):
            raise OSError("cannot free")

    def make():
        return tenure.Buffer.from_handle(rig.result.handle, 4, mr=Failing(), stream=rig.a)

    with pytest.raises(OSError, match="cannot free"):
        make().close()
    with cuda_warnings() as seen:
        make()
    assert seen == ["releasing a Buffer failed: OSError: cannot free"]


@pytest.mark.parametrize("function", ["cuEventCreate", "cuEventRecord", "cuEventQuery"])
def test_where_fences_never_work_a_release_still_follows_its_work(rig, function):
    buffer, owner = rig.owned()
    tenure.drain()
    rig.shut(rig.b)
    rig.launch(rig.b, "fill", buffer, 1)
    with cuda_warnings() as seen, fail(function, times=ALWAYS):
        del buffer
        assert "parked" in {info.state for info in tenure.report()}
        rig.open()
        assert tenure.drain() == []
        seen.wait_for_one()
    assert owner() is None
    assert [function in text for text in seen] == [True]


# Each stream that others can reach gives a warning, so the process must have none from earlier tests.
def test_where_the_driver_never_answers_drain_gives_up_and_frees_nothing():
    result = run_python(f"""
        import tenure
        from outside import cuda_warnings
        from support import Rig, settle
        from tenure.testing import fail

        rig, ALWAYS = Rig(), {ALWAYS}
        buffer, owner = rig.owned()
        rig.shut(rig.b)
        rig.launch(rig.b, "fill", buffer, 1)
        with cuda_warnings() as seen, fail("cuEventQuery", times=ALWAYS), fail("cuStreamQuery", times=ALWAYS):
            del buffer
            assert "owner" in [info.kind for info in tenure.drain()]
            seen.wait_for_one()
        assert (len(seen), owner() is None) == (1, False)
        rig.open()
        assert (settle(), owner()) == ([], None)
    """)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_context_that_another_library_has_destroyed_takes_its_objects_quietly():
    result = run_python("""
        import ctypes
        import tenure
        from outside import call
        from support import Rig, settle

        rig, context = Rig(), ctypes.c_void_p()
        call("cuCtxCreate_v4", ctypes.byref(context), 0, 0, 0)
        stream, event, pinned = rig.device.create_stream(), rig.device.create_event(), rig.pinned()
        assert stream.context.handle == context.value
        rig.launch(stream, "fill", pinned, 1)
        stream.record(event)
        call("cuCtxDestroy_v2", context)
        try:
            stream.sync()
        except tenure.CUDAError as error:
            print(error.code, "was reset or destroyed" in str(error))
        stream.close(wait=True)
        del event, pinned
        rig.device.set_current()
        print(settle() == [], rig.read(rig.filled(4)))
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "709 True\nTrue {4}\n", "")


def test_only_a_lack_of_memory_is_a_memory_error_too(rig):
    with fail("cuStreamCreateWithPriority", "CUDA_ERROR_OUT_OF_MEMORY"), pytest.raises(MemoryError) as raised:
        rig.device.create_stream()
    assert (type(raised.value), raised.value.code) == (tenure.CUDAOutOfMemoryError, 2)
    with fail("cuStreamCreateWithPriority", "CUDA_ERROR_UNKNOWN"), pytest.raises(tenure.CUDAError) as raised:
        rig.device.create_stream()
    assert not isinstance(raised.value, MemoryError)
