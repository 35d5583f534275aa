"""What helps to find a faulting kernel: its error, the names of streams, and NVTX."""

import os
import shutil
import subprocess

import pytest

import tenure
from support import run_python

FAULT = """
    import tenure
    from support import Rig

    rig = Rig()
    fault = rig.kernel("fault")
    fault.attributes.num_regs  # Loading code behind a gate would wait for it.
"""


def test_a_fault_names_the_pending_kernels_newest_first_even_after_cleanup_has_met_it():
    result = run_python(
        FAULT
        + """
    named = rig.device.create_stream(options={"name": "decode"})
    rig.shut(named)
    rig.launch(named, "fill", rig.result, 1)
    tenure.launch(named, rig.config, fault)
    rig.b.wait(named)
    rig.launch(rig.b, "scale", rig.result, 2)
    rig.open()
    tenure.drain()
    for stream in rig.b, named:
        try:
            stream.sync()
        except tenure.CUDAError as error:
            print(str(error).splitlines()[1].split(". Run")[0])
    """
    )
    on = "on stream 'decode'"
    line = f"Kernels pending on device 0, newest first: 'scale', 'fault' {on}, 'fill' {on}, 'gate' {on}"
    assert result.stdout.splitlines() == [line, line], result.stderr


def test_a_fault_in_a_graph_names_the_kernels_of_that_graph():
    result = run_python(
        FAULT
        + """
    definition = tenure.graph.GraphDefinition()
    definition.launch(rig.config, rig.kernel("fill"), rig.result, 1)
    definition.launch(rig.config, fault)
    graph = definition.instantiate()
    definition.launch(rig.config, rig.kernel("scale"), rig.result, 1)
    graph.launch(rig.a)
    rig.a.sync()
    """
    )
    assert "A graph was pending on device 0, with the kernels 'fault', 'fill'." in result.stderr


def test_a_blocking_launch_names_its_kernel_and_its_line():
    script = """\
        import tenure
        from support import Rig

        rig = Rig()
        builder = rig.b.create_graph_builder().begin_building()
        rig.launch(builder, "fill", rig.result, 1)
        builder.end_building()
        tenure.launch(rig.a, rig.config, rig.kernel("fault"))
        print("the launch returned")
    """
    result = run_python(script, CUDA_LAUNCH_BLOCKING="1")
    assert result.stdout == ""
    assert "The fault is in kernel 'fault', launched at <string>:8" in result.stderr


def test_a_report_shows_the_name_of_a_stream(rig):
    stream = rig.device.create_stream(options=tenure.StreamOptions(name="téléchargement"))
    assert (stream.name, rig.device.create_stream(stream).name, rig.a.name) == (*["téléchargement"] * 2, "")
    rig.shut(stream)
    rows = list(tenure.report())
    assert any((row.kind, row.name) == ("Stream", stream.name) for row in rows)
    assert any(
        cause.endswith(f"({stream.name})") for row in rows if row.name == "gate" for cause in row.held_by
    )
    with pytest.raises(TypeError, match="name"):
        rig.device.create_stream(options={"name": 1})


# A profiler fills NVTX's tables of functions. The numbers are those of nvtxTypes.h.
PROFILER = r"""
#include <cstdio>
struct Exports { size_t size; int (*table_of)(int module, void**** table, unsigned* size); };
static int push(const char* name) { return printf("push %s\n", name); }
static int pop() { return puts("pop"); }
static void name_stream(void*, const char* name) { printf("stream %s\n", name); }
extern "C" int InitializeInjectionNvtx2(const Exports* (*exports)(unsigned)) {
  void*** table;
  unsigned size;
  exports(1)->table_of(1, &table, &size);
  *table[9] = (void*)push, *table[11] = (void*)pop;
  exports(1)->table_of(2, &table, &size);
  *table[5] = (void*)name_stream;
  return 1;
}
"""
COMPILER = os.environ.get("CXX", "c++")


@pytest.mark.skipif(not shutil.which(COMPILER), reason="needs a C++ compiler")
def test_a_profiler_sees_ranges_and_the_names_of_streams(tmp_path):
    library = str(tmp_path / "profiler.so")
    subprocess.run(
        [COMPILER, "-shared", "-fPIC", "-xc++", "-", "-o", library], input=PROFILER, text=True, check=True
    )
    script = """
        import contextlib, tenure

        @tenure.profiler_range("inner")
        def fail():
            tenure.Device().create_stream(options={"name": "copies"})
            raise KeyError

        with tenure.profiler_range("outer"), contextlib.suppress(KeyError):
            fail()
    """
    result = run_python(script, NVTX_INJECTION64_PATH=library)
    assert result.stdout.splitlines() == ["push outer", "push inner", "stream copies", "pop", "pop"], (
        result.stderr
    )
