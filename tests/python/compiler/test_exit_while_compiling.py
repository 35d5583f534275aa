"""The process exits quietly, with its status and its output, while another thread is inside a compiler."""

import pytest

from support import run_python

STATUS = 7
PRELUDE = """
    import ctypes, os, sys, threading
    import tenure
    from compiling import DOUBLE, nvvm_kernel

    libc = ctypes.CDLL(None)
    options = {"arch": "sm_90", "no_cache": True}

    def build(target="cubin", source=DOUBLE, code_type="c++", **more):
        return tenure.Program(source, code_type, {**options, **more}).compile(target)

    def start(work):
        threading.Thread(target=work, daemon=True).start()

    # Output that is still in the buffers of Python and of C at exit.
    print("python")
    libc.puts(b"c")
"""
JOBS = {
    "compile": "job = build",
    "link": "part = build('ltoir'); "
    "job = lambda: tenure.Linker(part, options={**options, 'link_time_optimization': True})",
    "nvvm": "job = lambda: build('ptx', nvvm_kernel('__nv_fabsf'), 'nvvm', use_libdevice=True)",
}
# The read returns once NVRTC has opened the header.
START_AN_ENDLESS_COMPILE = """
    IN_OPEN = 0x20
    events = libc.inotify_init()
    assert libc.inotify_add_watch(events, os.fsencode(sys.argv[1]), IN_OPEN) >= 0
    start(lambda: build(source=f'#include "{sys.argv[1]}"'))
    os.read(events, 4096)
"""


def assert_exits_cleanly(script, *arguments, output=("c", "python")):
    result = run_python(PRELUDE + script, *map(str, arguments), PYTHONUNBUFFERED="")
    assert (result.returncode, result.stderr) == (STATUS, "")
    assert sorted(result.stdout.split()) == sorted(output)


@pytest.fixture
def endless_header(tmp_path):
    """Each of 40 headers includes the next one twice."""
    for level in range(40):
        (tmp_path / f"{level}.h").write_text(f'#include "{level + 1}.h"\n' * 2)
    (tmp_path / "40.h").touch()
    return tmp_path / "0.h"


@pytest.mark.parametrize("finished_jobs", [0, 2])
@pytest.mark.parametrize("job", JOBS)
def test_exit_is_quiet_under_a_thread_that_keeps_compiling(job, finished_jobs):
    assert_exits_cleanly(f"""
    {JOBS[job]}
    reached = threading.Event()

    def repeat():
        try:
            for _ in range({finished_jobs}):
                job()
        finally:
            reached.set()
        while True:
            job()

    start(repeat)
    reached.wait()
    sys.exit({STATUS})
    """)


def test_exit_is_quiet_when_a_daemon_thread_was_the_first_to_import():
    result = run_python(f"""
        import sys, threading
        compiled = threading.Event()

        def repeat():
            import tenure
            options = {{"arch": "sm_90", "no_cache": True}}
            while True:
                tenure.Program("__global__ void k() {{}}", "c++", options).compile("cubin")
                compiled.set()

        threading.Thread(target=repeat, daemon=True).start()
        assert compiled.wait(60)
        sys.exit({STATUS})
    """)
    assert (result.returncode, result.stderr) == (STATUS, "")


# The compiler's destructors are exit handlers too, so an exit that runs no handler under the compile is safe.
ADD_A_HANDLER = """
    libc.strdup.restype = ctypes.c_void_p
    libc.__cxa_atexit(libc.puts, ctypes.c_void_p(libc.strdup(b"handler")), None)
"""


def test_no_exit_handler_runs_under_a_compile_that_never_ends(endless_header):
    assert_exits_cleanly(START_AN_ENDLESS_COMPILE + ADD_A_HANDLER + f"    sys.exit({STATUS})", endless_header)


def test_exit_handlers_run_when_no_compile_is_in_progress():
    script = "    build()" + ADD_A_HANDLER + f"    sys.exit({STATUS})"
    assert_exits_cleanly(script, output=["c", "handler", "python"])


def test_a_forked_child_does_not_wait_for_its_parents_compile(endless_header):
    fork = f"""
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    if os.fork() == 0:
        sys.exit({STATUS})
    os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert_exits_cleanly(
        START_AN_ENDLESS_COMPILE + ADD_A_HANDLER + fork, endless_header, output=["c", "handler", "python"]
    )
