import dataclasses
import io
import pickle
import re
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tenure
import tenure.utils
from compiling import (
    DOUBLE,
    NVVM_IR,
    SAVED_FORMS,
    STORE,
    TEMPLATE,
    assert_runs_with_checks,
    code_of,
    nvvm_kernel,
    program,
    stored,
)
from support import run_python
from tenure import CUDAError, NVRTCError, Program, ProgramOptions
from tenure.typing import CompilerBackendType, ObjectCodeFormatType, PCHStatusType, SourceCodeType

TWICE = NVVM_IR.replace("BODY", "define float @twice(float %x) { %y = fadd float %x, %x\n ret float %y }")
WITH_TWICE = {"extra_sources": [("twice", TWICE)]}


def ptx_text():
    return code_of(DOUBLE, "ptx").code.decode()


def test_one_program_compiles_to_each_target(rig):
    source = program(DOUBLE, SourceCodeType.CXX, name="größe")
    for target in (ObjectCodeFormatType.PTX, "ltoir", "cubin"):
        code = source.compile(target)
        assert (code.code_type, code.name) == (target, "größe")
    assert_runs_with_checks(rig, code)
    assert (source.backend, source.pch_status) == (CompilerBackendType.NVRTC, None)
    assert repr(source) == "<Program 'größe' backend='NVRTC'>"


def test_a_name_that_is_no_utf_8_is_shown():
    assert repr(program("", name="\udcff.cu")) == r"<Program '\udcff.cu' backend='NVRTC'>"


def test_threads_compile_one_program_at_once():
    source = program(DOUBLE)
    with ThreadPoolExecutor(3) as pool:
        assert {code.code for code in pool.map(source.compile, ["ptx"] * 3)} == {code_of(DOUBLE, "ptx").code}


@pytest.mark.parametrize("code_type", ["c++", "ptx", "nvvm"])
def test_a_closed_program_is_refused(code_type):
    with program({"c++": DOUBLE, "ptx": ptx_text(), "nvvm": TWICE}[code_type], code_type) as source:
        assert source.handle != 0
    assert (source.is_closed, source.handle, repr(source)) == (True, 0, "<Program closed>")
    with pytest.raises(RuntimeError, match="closed"):
        source.compile("ptx")


def test_name_expressions_name_kernels_also_after_a_pickle(rig):
    code = program(TEMPLATE).compile("cubin", ["times<2>", b"times<1 + 2>"])
    assert code.symbol_mapping == {"times<2>": b"_Z5timesILi2EEvPif", "times<1 + 2>": b"_Z5timesILi3EEvPif"}
    assert stored(rig, code, "times<2>") == 42
    assert stored(rig, pickle.loads(pickle.dumps(code)), "times<1 + 2>") == 63


def test_warnings_go_to_logs_and_errors_to_the_exception():
    logs = io.StringIO()
    program(DOUBLE).compile("ptx", logs=logs)
    assert logs.getvalue() == ""
    program("__global__ void f() { int unused; }").compile("ptx", logs=logs)
    assert '"unused" was declared but never referenced' in logs.getvalue()
    with pytest.raises(NVRTCError, match=r'(?s)mine.cu\(1\).*"absent" is undefined.*größe') as caught:
        program("__global__ void f() { absent; } // größe", name="mine.cu").compile("ptx")
    assert (caught.value.code, caught.value.call) == (6, "nvrtcCompileProgram")


@pytest.mark.parametrize(
    "macros", ["VALUE=7", ("VALUE", "7"), ["A=3", ("VALUE", "A + 4")], (("A", "7"), "VALUE=A")]
)
def test_macros_are_given_in_any_form(rig, macros):
    assert stored(rig, program(STORE, define_macro=macros).compile("cubin")) == 7


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_source_and_headers_compile_as_people_save_them(rig, form, tmp_path):
    folder = tmp_path / "mes en-têtes"
    folder.mkdir()
    (folder / "sub").mkdir()
    headers = {
        "sub/the value.h": '#pragma once\n#include "two.h"\n#define VALUE \\\n two * x\n',
        "sub/two.h": '#pragma once\n#include "../sub/the value.h"\nconstexpr int two = 2;\n',
    }
    for name, text in headers.items():
        (folder / name).write_bytes(SAVED_FORMS[form](text))
    saved = SAVED_FORMS[form](f"#include <sub/the value.h>\n#include <sub/two.h>\n{STORE}")
    source = saved.decode("utf-16-le" if form == "utf-16" else "utf-8", "surrogateescape")
    code = program(source, include_path=folder, name=folder / "noyau é.cu", lineinfo=True)
    assert_runs_with_checks(rig, code.compile("cubin"))
    assert stored(rig, code.compile("ptx")) == 42


def test_a_header_with_a_mark_never_stands_in_for_another_of_its_name(tmp_path):
    for folder in (tmp_path / "a", tmp_path / "b"):
        folder.mkdir()
        (folder / "all.h").write_text('#include "config.h"\n')
        (folder / "config.h").write_text("\n", encoding="utf-8-sig" if folder.name == "b" else "utf-8")
    with pytest.raises(NVRTCError, match="Save '.*b/config.h' as UTF-8 without a byte-order mark"):
        program("#include <a/all.h>\n#include <b/all.h>\n", include_path=tmp_path).compile("ptx")


def test_a_precompiled_header_is_made_and_used(tmp_path):
    (tmp_path / "value.h").write_text("#define VALUE 1\n")
    source, file = f'#include "value.h"\n{STORE}', tmp_path / "value.pch"
    maker = program(source, include_path=tmp_path, create_pch=file)
    code = maker.compile("ptx").code
    assert (maker.pch_status, file.exists()) == (PCHStatusType.CREATED, True)
    logs = io.StringIO()
    assert program(source, include_path=tmp_path, use_pch=file).compile("ptx", logs=logs).code == code
    assert "using precompiled header" in logs.getvalue()


@pytest.mark.parametrize("form", ["crlf", "bom", "comments"])
def test_ptx_is_assembled(rig, form):
    source = program(SAVED_FORMS[form](ptx_text()).decode(), "ptx", ptxas_options="-v", no_cache=True)
    logs = io.StringIO()
    assert_runs_with_checks(rig, source.compile("cubin", logs=logs))
    assert "registers" in logs.getvalue()
    assert stored(rig, source.compile("ptx")) == 42
    assert source.backend == CompilerBackendType.NVJITLINK


def test_ptx_for_an_earlier_architecture_is_assembled_for_this_one(rig):
    assert (
        stored(rig, program(code_of(DOUBLE, "ptx", arch="compute_75").code.decode(), "ptx").compile("cubin"))
        == 42
    )


def test_wrong_ptx_gets_the_assemblers_log():
    with pytest.raises(CUDAError, match="(?s)the ptx 'wrong' cannot be linked.*nowhere"):
        program(ptx_text().replace("ret;", "bra nowhere;"), "ptx", name="wrong").compile("cubin")


@pytest.mark.parametrize("encoding", [None, "utf-8-sig", "latin-1", "utf-16"])
def test_nvvm_ir_compiles_with_its_extra_sources(rig, encoding):
    def saved(text):
        return f"; größe\n{text}".replace("\n", "\r\n").encode(encoding) if encoding else text

    source = program(saved(nvvm_kernel("twice")), "nvvm", extra_sources=[("twice", saved(TWICE))])
    assert_runs_with_checks(rig, source.compile("ptx"))
    assert source.backend == CompilerBackendType.NVVM


def test_nvvm_ir_calls_libdevice(rig):
    assert stored(rig, program(nvvm_kernel("__nv_sqrtf"), "nvvm", use_libdevice=True).compile("ptx")) == 4


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Program(b"", "c++"), TypeError, "must be a str, got bytes"),
        (lambda: Program(None, "nvvm"), TypeError, "source must be"),
        (lambda: Program("", "fortran"), RuntimeError, "Unsupported code_type 'fortran'"),
        (lambda: Program("", "c++", ["-G"]), TypeError, "ProgramOptions or a dict"),
        (lambda: program("a\0b"), ValueError, "the source has a NUL"),
        (lambda: program("", name="a\0b"), ValueError, "the name has a NUL"),
        (lambda: program("", std="a\0b").compile("ptx"), ValueError, "--std= has a NUL"),
        (lambda: program("", **WITH_TWICE), ValueError, "only for NVVM"),
        (lambda: program("", define_macro=("A", 1)), RuntimeError, "define_macro takes"),
        (lambda: program("", max_register_count="a"), TypeError, "max_register_count must be"),
        (lambda: program("", "nvvm", extra_sources=[("a", "")]), ValueError, "'a' in extra_sources is empty"),
        (lambda: program("").compile("fatbin"), ValueError, "'fatbin': C\\+\\+ compiles to"),
        (lambda: program("").compile("exe"), ValueError, "Unsupported target_type 'exe'"),
        (lambda: program("").compile("\udcff"), ValueError, "Unsupported target_type"),
        (lambda: program("").compile("ptx\0"), ValueError, "Unsupported target_type"),
        (lambda: program(ptx_text(), "ptx").compile("ltoir"), ValueError, "PTX compiles to"),
        (lambda: program(TWICE, "nvvm").compile("cubin"), ValueError, "NVVM IR compiles to"),
        (lambda: program("").compile("ptx", "f"), TypeError, "a list of names"),
        (lambda: program("").compile("ptx", ["absent"]), NVRTCError, '"absent" is undefined'),
        (lambda: program("").compile("ptx", logs=[]), TypeError, "with write"),
        (lambda: program("").compile("ptx", cache={}), TypeError, "ProgramCacheResource, got dict"),
        (lambda: program("", arch="sm_1").compile("ptx"), NVRTCError, "gpu-architecture"),
        (lambda: program(DOUBLE, arch="compute_90").compile("cubin"), ValueError, "an arch such as sm_90"),
        (lambda: program("junk", "ptx"), CUDAError, "INPUT_TYPE: the ptx"),
        (lambda: program("junk", "nvvm").compile("ptx"), CUDAError, "(?s)INVALID_IR.*top-level"),
        (lambda: program(TWICE, "nvvm", std="c++17").compile("ptx"), CUDAError, "by NVVM: std"),
    ],
)
def test_a_wrong_call_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_arguments_info_follows_the_layout_of_the_parameters(rig):
    source = 'struct S { short a[3]; }; extern "C" __global__ void f(char, double, S, int*) {}'
    kernel = code_of(source).get_kernel("f")
    assert kernel.num_arguments == 4
    offsets = [0, struct.calcsize("c0d"), struct.calcsize("cd"), struct.calcsize("cd3h0P")]
    assert kernel.arguments_info == list(zip(offsets, [1, 8, 6, 8], strict=True))


def test_attributes_and_occupancy_follow_the_source(rig):
    source = """__constant__ int table[16];
    extern "C" __global__ void __launch_bounds__(128) f(int* out) {
      __shared__ int tile[8192];
      tile[*out] = table[*out];
      __syncthreads();
      *out = tile[threadIdx.x];
    }"""
    kernel = code_of(source).get_kernel("f")
    found, arch = kernel.attributes, int(rig.device.arch)
    assert (found.max_threads_per_block, found.shared_size_bytes, found.const_size_bytes) == (128, 32768, 64)
    assert (found.binary_version, found.ptx_version, found.local_size_bytes) == (arch, arch, 0)
    assert (found.cache_mode_ca, found.preferred_shared_memory_carveout) == (False, -1)
    most = rig.device.properties.max_shared_memory_per_multiprocessor // 32768
    assert 0 < kernel.occupancy.max_active_blocks_per_multiprocessor(32, 0) <= most


def test_attributes_tell_of_a_required_cluster(rig):
    if rig.device.compute_capability < (9, 0):
        pytest.skip("needs clusters")
    found = code_of('extern "C" __global__ void __cluster_dims__(4, 2, 1) f() {}').get_kernel("f").attributes
    shape = found.required_cluster_width, found.required_cluster_height, found.required_cluster_depth
    assert (found.cluster_size_must_be_set, shape) == (True, (4, 2, 1))
    assert (found.non_portable_cluster_size_allowed, found.cluster_scheduling_policy_preference) == (False, 0)


def test_compiling_and_linking_need_no_gpu():
    script = """
        import tenure
        options = {"arch": "sm_90", "link_time_optimization": True}
        code = tenure.Program("__global__ void f() {}", "c++", options).compile("ltoir")
        tenure.Linker(code, options=options).link("cubin")
    """
    result = run_python(script, TENURE_DRIVER="", CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 0, result.stderr


def test_options_show_only_what_is_set():
    assert (
        repr(ProgramOptions(arch="sm_90", ftz=False))
        == "ProgramOptions(name='default_program', arch='sm_90', ftz=False)"
    )
    assert dataclasses.asdict(ProgramOptions())["arch"] == f"sm_{tenure.Device().arch}"


@pytest.mark.parametrize("end", ["\r", "\r\n"], ids=["throughout", "but for the last"])
def test_text_whose_lines_end_with_cr_alone_is_refused_by_name(tmp_path, end):
    def with_cr(text):
        return text.rstrip().replace("\n", "\r") + end

    cause = "has lines that end with a carriage return"
    with pytest.raises(NVRTCError, match=f"'mine.cu' {cause}"):
        program(with_cr(f"// A comment.\n{DOUBLE}"), name="mine.cu").compile("ptx")
    (tmp_path / "value.h").write_text(with_cr("// A comment.\n#define VALUE 1"), newline="")
    with pytest.raises(NVRTCError, match=f"value.h' {cause}"):
        program("#include <value.h>", include_path=tmp_path).compile("ptx")
    ptx = with_cr(program(DOUBLE).compile("ptx").code.decode())
    code = tenure.ObjectCode.from_ptx(ptx.encode())
    for call in (lambda: program(ptx, "ptx"), lambda: code.get_kernel("store"), lambda: tenure.Linker(code)):
        with pytest.raises(tenure.CUDAError, match=cause):
            call()


def test_a_cr_that_hides_nothing_is_a_blank(rig):
    assert stored(rig, program(DOUBLE.replace(" ", "\r")).compile("cubin")) == 42


def test_debug_code_without_a_name_names_a_file_with_its_source(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cache = tenure.utils.InMemoryProgramCache()
    for _ in ("compiled", "from the cache"):
        with program(DOUBLE, debug=True) as source:
            code = source.compile("ptx", cache=cache)
        file = Path(re.search(r'\.file\s+1\s+"([^"]*)"', code.code.decode())[1])
        assert (file.read_text(), file.stat().st_mode & 0o777, code.name) == (
            DOUBLE,
            0o600,
            "default_program",
        )
        file.unlink()
    assert b'mine.cu"' in program(DOUBLE, debug=True, name="mine.cu").compile("ptx").code
    assert list(file.parent.iterdir()) == []


def test_debug_code_compiles_where_its_source_cannot_be_saved(rig, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert stored(rig, program(DOUBLE, debug=True).compile("cubin")) == 42
