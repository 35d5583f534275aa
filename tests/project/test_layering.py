"""Which part of the tree may include which."""

import os
import re
import subprocess

import pytest
from programs import ROOT

LAYERS = [
    "base",
    "platform",
    "driver",
    "lifetime",
    "report",
    "stream",
    "device",
    "memory",
    "code",
    "interop",
    "ipc",
    "texture",
    "graph",
    "compiler",
    "testing",
]
PUBLIC_HEADERS = sorted(ROOT.glob("include/tenure/**/*.hpp"))


def includes(*folders):
    """Each (file, opening bracket or quote, header) under the folders, which must have some."""
    found = [
        (str(path.relative_to(ROOT)), bracket, header)
        for folder in folders
        for path in (ROOT / folder).rglob("*.[ch]pp")
        for bracket, header in re.findall(r'^\s*#\s*include\s*([<"])([^>"]+)', path.read_text(), re.MULTILINE)
    ]
    assert found
    return found


def is_under(header, folder):
    return (ROOT / folder / header).is_file()


def test_every_folder_of_the_runtime_is_a_layer():
    assert {path.parent.name for path in ROOT.glob("src/*/*")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_includes_only_those_before_it(layer):
    allowed = {"tenure", *LAYERS[: LAYERS.index(layer) + 1]}
    upward = [
        (file, header)
        for file, bracket, header in includes(f"src/{layer}")
        if (bracket == '"' or is_under(header, "src")) and header.split("/")[0] not in allowed
    ]
    assert upward == []


def sources(*folders):
    """The text of each C++ file under the folders, without its comments."""
    return {
        str(path.relative_to(ROOT)): re.sub(r"//.*", "", path.read_text())
        for folder in folders
        for path in (ROOT / folder).rglob("*.[ch]pp")
    }


def test_the_bindings_and_their_tests_are_sorted_by_the_same_subjects():
    # The simulator has tests in Python, and no bindings.
    for folder, others in ("python/bindings", []), ("tests/python", ["simulator"]):
        subjects = {path.name for path in (ROOT / folder).iterdir() if path.is_dir()} - {"__pycache__"}
        assert subjects <= {*LAYERS, *others}
    assert list(ROOT.glob("tests/python/test_*.py")) == []


# The bindings work with public handles. They may read what a record's constructor has set, through peek<>().
CORE_HEADERS = re.compile(
    r"driver/.*|stream/(queue|operation|capture)\.hpp|interop/export_record\.hpp"
    r"|lifetime/(?!(access|embedding|exit|snapshot)\.hpp).*"
)
CORE_NAMES = re.compile(
    r"""\b(?:
        # These call the driver.
        cu:: | cu[A-Z]\w+\( | Driver(?:Scope|Library) | ContextState
        # These take a hold, return one or need one.
      | Hold< | acquire | try_hold | (?:add|drop)_hold | Access::(?!record\b)
      | \w+Impl:: | named_stream | make_slice | alias_of\b
        # These create resources or keep parents.
      | make< | to_handle | Foreign\b | keep\( | keep_hold | keep_if_open
        # These reason about pending work and releases.
      | stamp | [Tt]imeline | uses\(\) | queue\(\) | submit\( | Snapshot::(?!Purpose::report)
      | Reaper | Retirement | release_policy
    )""",
    re.VERBOSE,
)


def core_names_in(code):
    return CORE_NAMES.findall(re.sub(r'"(?:\\.|[^"\\\n])*"|//.*', "", code))


def test_the_bindings_include_nothing_of_the_driver_or_the_lifetime_machinery():
    assert [entry for entry in includes("python/bindings") if CORE_HEADERS.fullmatch(entry[2])] == []


def test_the_bindings_make_no_lifetime_decision_and_call_no_driver_function():
    found = {path: core_names_in(path.read_text()) for path in (ROOT / "python/bindings").rglob("*.[ch]pp")}
    assert found
    assert {str(path.relative_to(ROOT)): names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "code",
    [
        "cu::StreamQuery(stream);",
        "cuStreamQuery(stream);",
        "const detail::DriverScope scope;",
        "detail::Hold<Resource> held;",
        "detail::acquire<BufferImpl>(buffer);",
        'make<Export>(memory, "https://");',
        "peek<BufferImpl>(buffer).keep(parent);",
        "record.keep_hold(std::move(parent));",
        "record.stamp_if_open(use);",
        "if (record.try_hold()) return;",
        "peek<StreamImpl>(stream).timeline();",
        "StreamImpl::resolve(stream);",
        "Access::close_quietly(record);",
    ],
)
def test_a_lifetime_decision_is_found_in_code_but_not_in_a_comment(code):
    assert core_names_in(code)
    assert core_names_in(f"flag.load(std::memory_order_acquire);  // {code}") == []


def test_a_folder_of_the_bindings_includes_only_its_own_layer_and_those_before_it():
    upward = {
        (file.removeprefix("python/bindings/"), header)
        for folder in LAYERS
        if (ROOT / "python/bindings" / folder).is_dir()
        for file, _, header in includes(f"python/bindings/{folder}")
        if is_under(header, "src") and LAYERS.index(header.split("/")[0]) > LAYERS.index(folder)
    }
    assert upward == {
        # Every folder converts streams, and the interpreter's hooks serve the whole runtime.
        ("base/convert.cpp", "stream/wrappers.hpp"),
        ("base/imports.cpp", "lifetime/embedding.hpp"),
        ("base/interpreter.cpp", "lifetime/embedding.hpp"),
        ("base/interpreter.cpp", "lifetime/exit.hpp"),
        # The graph of holders has a rule for streams, so it cannot lie in the lifetime layer.
        ("lifetime/collector.cpp", "interop/holder_graph.hpp"),
    }


def test_only_the_platform_layer_includes_the_systems_headers():
    # elf.h only describes a file format.
    portable = re.compile(r"cuda\w*\.h|nv\w+\.h|dlpack\.h|elf\.h|(?!csignal)\w+")
    system = {
        file for file, bracket, header in includes("src") if bracket == "<" and not portable.fullmatch(header)
    }
    assert system
    assert [file for file in system if not file.startswith("src/platform/")] == []


def test_work_reaches_a_stream_only_through_its_queue():
    queues_work = re.compile(
        r"cu::(\w+Async|Launch\w+|GraphLaunch|GraphUpload|Graphics(?:Map|Unmap)Resources|EventRecord|StreamWaitEvent|Stream\w+Value\w*)(?:\(|\.attempt\b)"
    )
    callers = {file: set(queues_work.findall(text)) for file, text in sources("src").items()}
    assert len(callers.pop("src/stream/operation.cpp")) > 15
    assert {file: calls for file, calls in callers.items() if calls} == {
        # Fences, and the wait for one that op::WaitForWork asks for.
        "src/lifetime/timeline_fences.cpp": {"EventRecord", "StreamWaitEvent"},
        # The context's cleanup stream, which is no Stream.
        "src/driver/context_state.cpp": {
            "EventRecord",
            "GraphicsUnmapResources",
            "MemAllocFromPoolAsync",
            "MemFreeAsync",
        },
    }
    issuers = [file for file, text in sources("src").items() if re.search(r"(\.|->)issue\(context", text)]
    # A batch is a part of its queue.
    assert sorted(issuers) == [f"src/stream/{name}.cpp" for name in ("batch_graphs", "batch_step", "queue")]


def test_a_stream_gives_its_raw_handle_only_flushed():
    headers = sources("src/lifetime", "src/stream")
    declaration = re.compile(r"^ +(?:static |const )*CUstream (?:const )?(\w+)", re.MULTILINE)
    ways = {
        (file, name)
        for file, text in headers.items()
        if file.endswith(".hpp")
        for name in declaration.findall(text.split(" private:")[0])
    }
    # expose() is flushed() for a handle that leaves us.
    assert ways == {
        ("src/stream/queue.hpp", "flushed"),
        ("src/stream/queue.hpp", "expose"),
        ("src/stream/stream.hpp", "expose"),
    }
    assert re.search(
        r"::expose\(\)[^}]*issue\(timeline\);\s+return handle_;", headers["src/stream/queue.cpp"]
    )


def test_only_the_bindings_include_python():
    python = re.compile(r"Python\.h|nanobind/|bindings/")
    assert [entry for entry in includes("include", "src", "sim") if python.match(entry[2])] == []


def test_the_simulator_includes_nothing_of_the_runtime():
    borrowed = [
        (file, header)
        for file, bracket, header in includes("sim")
        if header.startswith(("tenure/", "../")) or (bracket == '"' and not is_under(header, "sim"))
    ]
    assert borrowed == []


def test_the_simulated_driver_has_a_base_and_one_door_to_the_engine():
    own = [(file, header) for file, bracket, header in includes("sim/driver") if bracket == '"']
    others = [entry for entry in own if entry[1].startswith("ptx/") and entry[1] != "ptx/engine.hpp"]
    # Copies and fills go through the race checks' record of memory, as kernels do.
    assert others == [("sim/driver/memory/races.hpp", "ptx/shadow.hpp")]
    from_base = {header for file, header in own if file.startswith("sim/driver/base/")}
    assert [header for header in from_base if not header.startswith(("driver/base/", "ptx/"))] == []


@pytest.mark.parametrize("header", PUBLIC_HEADERS, ids=lambda path: path.name)
def test_a_public_header_compiles_alone_and_without_cuda(header):
    command = [
        os.environ.get("CXX", "c++"),
        "-std=c++20",
        "-fsyntax-only",
        "-H",
        f"-I{ROOT}/include",
        "-xc++",
        "-",
    ]
    result = subprocess.run(command, input=f'#include "{header}"', capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "/cuda.h\n" not in result.stderr


def test_one_header_gives_the_whole_api():
    reached, pending = set(), ["tenure/tenure.hpp"]
    edges = includes("include")
    while pending:
        reached.add(current := pending.pop())
        pending += [
            header for file, _, header in edges if file == f"include/{current}" and header not in reached
        ]
    missing = {str(path.relative_to(ROOT / "include")) for path in PUBLIC_HEADERS} - reached
    assert missing <= {"tenure/testing.hpp"}
