"""Calls during module teardown, when Python can no longer import anything."""

import re
from pathlib import Path

import pytest

from endings import quiet_output
from tenure import _teardown

BINDINGS = Path(__file__).parents[3] / "python" / "bindings"

CALLS = """
    import ctypes, os, sys, types
    import numpy, tenure

    class Late:
        def __init__(self):
            self.device = tenure.Device(0)
            self.device.set_current()
            self.stream = self.device.create_stream()
            self.float32 = numpy.float32
            self.function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(id)
            # A copy, since teardown may have emptied the package by the time of the calls.
            self.tenure = types.SimpleNamespace(**vars(tenure))

        def __del__(self, write=os.write, sys=sys, devnull=os.devnull):
            assert sys.meta_path is None
            tenure, device, stream = self.tenure, self.device, self.stream
            stream.record(options={"timing_enabled": True}).sync()
            device.create_stream(options={"nonblocking": True})
            assert device.compute_capability.major > 0

            pool = tenure.DeviceMemoryResource(device, {"max_size": 1 << 25})
            assert len(pool.peer_accessible_by) == 0
            buffer = pool.allocate(1024, stream=stream)
            assert buffer.view("float32").dtype == buffer.view(self.float32).dtype
            assert buffer.view("S4").__cuda_array_interface__["descr"] == [("", "|S4")]
            buffer.__dlpack__(stream=stream.handle)
            assert tenure.VirtualMemoryResource(device).config.granularity == "recommended"
            assert len(tenure.LegacyManagedMemoryResource().allocate(64).accessed_by) == 0
            array = device.create_opaque_array({"shape": (4,), "format": self.float32, "num_channels": 1})
            assert array.format == "float32"

            builder = device.create_graph_builder().begin_building()
            builder.callback(self.function)
            builder.end_building().debug_dot_print(devnull, {"verbose": True})
            builder.complete({"use_node_priority": True})
            (node,) = builder.graph_definition.nodes()
            assert (node.type.name, len(node.pred)) == ("HOST", 0)

            program = tenure.Program('extern "C" __global__ void k(int) {}', "c++")
            code = program.compile("cubin")
            assert (program.backend, code.get_kernel("k").arguments_info[0].size) == ("NVRTC", 4)
            code.__reduce__()
            write(1, b"done\\n")
"""
# Teardown first collects the modules that nothing refers to. It then empties the others, latest import first.
HOLDERS = {
    "collected": "late = Late()",
    "emptied": """
        holder = sys.holder = sys.modules["holder"] = types.ModuleType("holder")
        holder.late = Late()
    """,
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_calls_that_load_modules_on_first_use_work_in_teardown(holder):
    assert quiet_output(CALLS, HOLDERS[holder]) == ["done"]


def test_the_lazy_names_of_the_package_and_of_the_alias_work_in_teardown():
    script = """
        import os, tenure

        tenure.install_as_cuda_core()
        import cuda.core

        class Late:
            def __del__(self):
                assert cuda.core.EventOptions is tenure.EventOptions
                assert tenure.graph.GraphDefinition
                assert not hasattr(tenure, "no_such_name")
                os.write(1, b"done")

        device, late = tenure.Device(0), Late()
    """
    assert quiet_output(script) == ["done"]


def test_a_program_that_only_imports_tenure_loads_nothing_more_at_exit():
    script = """
        import os, sys, tenure

        sys.addaudithook(lambda event, arguments, write=os.write: event == "import" and write(1, b"import"))
    """
    assert quiet_output(script) == []


def test_every_module_that_the_bindings_import_is_kept_for_teardown():
    sources = {path.name: path.read_text() for path in BINDINGS.rglob("*.[ch]pp")}
    text = "".join(sources.values())
    listed = _teardown.ALWAYS | _teardown.IF_IMPORTED
    asked = re.findall(r'(?:import_from|find_imported)\(\s*"([^"]+)",\s*(?:"([^"]+)")?', text)
    assert asked
    for module, name in asked:
        if module not in (*_teardown.OWN, _teardown.WITH_CTYPES):
            assert not name or name in listed[module]
            assert module in listed
    # The other files import only while the extension itself is being imported.
    direct = {name for name, source in sources.items() if re.search(r"::import_\(|PyImport_", source)}
    assert direct == {"imports.cpp", "errors.cpp", "interpreter.cpp", "report.cpp", "trace.cpp"}
