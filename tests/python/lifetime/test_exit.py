"""The end of the process. Each test takes a process, so each looks at several things."""

import importlib.util

import pytest

from endings import PRELUDE, quiet_output, run


def test_objects_work_in_every_exit_hook_and_in_teardown_and_are_then_released():
    before_our_import = """
        import atexit

        def hook(name):
            ran = []
            rig.a.callback(lambda: ran.append(name))
            print(rig.read(rig.filled(1)), *ran)

        atexit.register(hook, "registered before")
    """
    script = """
        class Late:
            def __del__(self, write=os.write):
                write(1, f"{self.rig.read(self.rig.filled(2))} in teardown\\n".encode())

        rig, late = Rig(), Late()
        late.rig = rig
        atexit.register(hook, "registered after")
        used, cycle = loud(rig, "released"), [loud(rig, "released from a cycle")]
        cycle.append(tenure.Buffer.from_handle(rig.result.handle, 4, owner=cycle))
        rig.launch(rig.a, "fill", used, 1)
    """
    lines = quiet_output(before_our_import, PRELUDE, script)
    assert lines[:2] == ["{1} registered after", "{1} registered before"]
    assert sorted(lines[2:]) == ["released", "released from a cycle", "{2} in teardown"]


@pytest.mark.parametrize(
    ("ending", "status", "last_words"),
    [("sys.exit(3)", 3, []), ("raise KeyError('mine')", 1, ["KeyError: 'mine'"])],
    ids=["sys.exit", "an uncaught exception"],
)
def test_every_kind_may_be_alive_at_an_exit_which_keeps_its_status(ending, status, last_words):
    script = f"""
        from kinds import KINDS

        def main():
            rig = Rig()
            local, sys.past_teardown, cycle = ([kind.make(rig) for kind in KINDS.values()] for _ in range(3))
            cycle.append(cycle)
            for kind, made in zip(KINDS.values(), local):
                kind.use(rig, made)
            with rig.filled(1):
                {ending}

        main()
    """
    result = run(PRELUDE, script)
    assert (result.returncode, result.stderr.splitlines()[-1:]) == (status, last_words)
    assert "tenure" not in result.stderr


def test_a_stuck_kernel_does_not_hold_up_the_exit_and_keeps_what_it_uses():
    # The gate outlasts run_python's patience.
    script = """
        from kinds import KINDS

        rig = Rig()
        dropped, kept = ([kind.make(rig) for kind in KINDS.values()] for _ in range(2))
        for kind, one in zip(KINDS.values(), kept):
            kind.use(rig, one)
        rig.device.sync()
        host(rig.flag)[0] = 0
        tenure.launch(rig.b, tenure.LaunchConfig(grid=1, block=1), rig.kernel("gate"), rig.flag, 110)
        for made in (dropped, kept):
            for kind, one in zip(KINDS.values(), made):
                kind.use(rig, one)
        dropped.clear()
        in_use = loud(rig, "released under its kernel")
        rig.launch(rig.b, "fill", in_use, 1)
        rig.b.callback(lambda: print("ran"))

        def fill_the_queue():
            while True:
                rig.launch(rig.b, "fill", rig.result, 1)

        for wait in (rig.b.sync, rig.device.sync, tenure.drain, fill_the_queue):
            threading.Thread(target=wait, daemon=True).start()
    """
    assert quiet_output(PRELUDE, script) == []


def test_a_release_or_a_callback_that_never_returns_does_not_hold_up_the_exit():
    script = """
        import time

        entered = threading.Semaphore(0)

        def stay(*_, **__):
            entered.release()
            while True:
                time.sleep(0.001)

        class Stuck(tenure.MemoryResource):
            deallocate = stay

        rig = Rig()
        buffer = tenure.Buffer.from_handle(rig.result.handle, 1024, mr=Stuck(), stream=rig.b)
        rig.shut(rig.b)
        rig.launch(rig.b, "fill", buffer, 1)
        del buffer
        rig.open()
        entered.acquire()
        rig.a.callback(stay)
        entered.acquire()
    """
    assert quiet_output(PRELUDE, script) == []


def test_a_fault_that_no_call_has_raised_is_one_warning():
    script = """
        rig = Rig()
        kept, released = [rig.filled(value) for value in range(5)], threading.Event()

        class Noticed(tenure.MemoryResource):
            def deallocate(self, ptr, size, *, stream):
                released.set()

        buffer, fault = tenure.Buffer.from_handle(rig.result.handle, 1024, mr=Noticed()), rig.kernel("fault")
        buffer.record_use(rig.b)
        tenure.launch(rig.b, rig.config, fault)
        del buffer
        released.wait()
    """
    result = run(PRELUDE, script)
    assert (result.returncode, result.stderr.count("CUDAWarning")) == (0, 1), result.stderr
    assert "no call has raised this error" in result.stderr


def test_a_release_that_fails_in_teardown_is_a_warning_and_leaves_the_status():
    script = """
        class Failing(tenure.MemoryResource):
            def deallocate(self, ptr, size, *, stream, error=OSError("cannot free")):
                raise error

        rig = Rig()
        kept = tenure.Buffer.from_handle(rig.result.handle, 4, mr=Failing(), stream=rig.a)
    """
    result = run(PRELUDE, script)
    assert (result.returncode, result.stderr.count("OSError: cannot free")) == (0, 1), result.stderr


def test_a_dlpack_deleter_may_run_after_python_has_gone():
    script = """
        import ctypes

        rig, libc = Rig(), ctypes.CDLL(None)
        get_pointer, set_name = ctypes.pythonapi.PyCapsule_GetPointer, ctypes.pythonapi.PyCapsule_SetName
        get_pointer.restype = ctypes.c_void_p

        def consume(buffer):
            capsule = ctypes.py_object(buffer.__dlpack__(max_version=(1, 0)))
            tensor = get_pointer(capsule, b"dltensor_versioned")
            set_name(capsule, None)
            return ctypes.c_void_p.from_address(tensor + 16), ctypes.c_void_p(tensor)

        for deleter, tensor in map(consume, [rig.filled(1), rig.pinned(), loud(rig, "too late for Python")]):
            assert getattr(libc, "__cxa_atexit")(deleter, tensor, None) == 0
    """
    assert quiet_output(PRELUDE, script) == []


@pytest.mark.skipif(not importlib.util.find_spec("mpi4py"), reason="needs mpi4py")
@pytest.mark.parametrize("order", ["before", "after"])
def test_the_exit_is_quiet_whichever_is_imported_first_we_or_mpi(order):
    import_mpi = "from mpi4py import MPI\n"
    script = """
        rig = Rig()
        MPI.kept = [rig, rig.a.record(), rig.filled(MPI.COMM_WORLD.size)]
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(), rig.filled(2))
        atexit.register(lambda: print(rig.read(MPI.kept[2])))
    """
    parts = (import_mpi, PRELUDE) if order == "before" else (PRELUDE, import_mpi)
    assert quiet_output(*parts, script) == ["{1}"]
