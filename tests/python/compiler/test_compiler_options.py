"""Every option of compiling and linking, beside cuda.core's."""

import dataclasses
import re

import pytest

import tenure
from compiling import CALLEE, CALLER, DOUBLE, code_of

core = pytest.importorskip("cuda.core")

VALUES = {
    "name": ["x"],
    "arch": ["sm_80", "compute_90"],
    "ptxas_options": ["-v", ["-v", "-O1"]],
    "max_register_count": [32],
    "define_macro": ["A", ("A", "1"), ["A", ("B", "2")]],
    "undefine_macro": ["A", ["A", "B"]],
    "include_path": ["a", ("a", "b")],
    "pre_include": ["a.h", ["a.h", "b.h"]],
    "std": ["c++20"],
    "optimization_info": ["inline"],
    **{f"diag_{kind}": [177, [177, 550]] for kind in ("error", "suppress", "warn")},
    **{name: ["file"] for name in ("fdevice_time_trace", "create_pch", "use_pch", "pch_dir")},
    **{name: [0, 2] for name in ("split_compile", "split_compile_extended")},
    "frandom_seed": ["7"],
    "ofast_compile": ["max"],
    "extra_sources": [[("a", "b")]],
    "optimization_level": [0, 3],
    **{name: ["store", ["store", "b"]] for name in ("kernels_used", "variables_used")},
}
# cuda.core passes these even when they are False.
FALSE_IS_UNSET = {"time", "optimize_unused_variables"}
# These have no bearing on NVVM's output. cuda.core refuses them for it, and Tenure leaves them out.
IDLE_IN_NVVM = re.compile("no_cache|fdevice_time_trace|device_float128|frandom_seed|ofast_compile|.*pch.*")


def settings(name, but=()):
    for field in dataclasses.fields(getattr(tenure, name)):
        is_file = (name, field.name) == ("ProgramOptions", "time")
        for value in ["file"] if is_file else VALUES.get(field.name, [True, False]):
            if field.name not in but and not (value is False and field.name in FALSE_IS_UNSET):
                yield {"arch": "sm_90", field.name: value}


def flags_or_error(options, *arguments):
    try:
        return sorted(options.as_bytes(*arguments))
    except Exception as error:
        return type(error).__name__


@pytest.mark.parametrize("name", ["ProgramOptions", "LinkerOptions"])
def test_the_fields_are_cuda_cores(name):
    ours, theirs = (dataclasses.fields(getattr(module, name)) for module in (tenure, core))
    assert [(field.name, field.default) for field in ours] == [
        (field.name, field.default) for field in theirs
    ]


@pytest.mark.parametrize("arguments", [("nvrtc",), ("NVVM",), ("nvvm", "ltoir"), ("driver",)], ids="-".join)
def test_each_program_option_is_cuda_cores_flag(arguments):
    for setting in settings("ProgramOptions", but=["use_bundled_headers"]):
        ours, theirs = (
            flags_or_error(module.ProgramOptions(**setting), *arguments) for module in (tenure, core)
        )
        if arguments[0].lower() == "nvvm" and any(map(IDLE_IN_NVVM.fullmatch, setting)):
            theirs = flags_or_error(core.ProgramOptions(arch="sm_90"), *arguments)
        assert ours == theirs, setting


@pytest.mark.parametrize("backend", ["nvjitlink", "driver"])
def test_each_linker_option_is_cuda_cores_flag(backend):
    for setting in settings("LinkerOptions", but=["numba_debug"]):
        ours, theirs = (flags_or_error(module.LinkerOptions(**setting), backend) for module in (tenure, core))
        if backend == "nvjitlink":
            ours = [flag.replace(b"=true", b"=1").replace(b"=false", b"=0") for flag in ours]
        assert ours == theirs, setting


def test_nvrtc_takes_each_option(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for header in ("a.h", "b.h"):
        (tmp_path / header).touch()
    but = ["use_bundled_headers", "extra_sources", "numba_debug", "use_pch", "pch_dir", "device_float128"]
    last_values = {
        (*setting,): setting for setting in settings("ProgramOptions", but) if False not in setting.values()
    }
    for setting in last_values.values():
        target = "ltoir" if "link_time_optimization" in setting else "ptx"
        assert tenure.Program(DOUBLE, "c++", setting).compile(target).code_type == target


def test_nvjitlink_takes_all_options_together():
    options = {}
    for setting in settings("LinkerOptions", but=["numba_debug", "ptx", "debug", "incremental"]):
        options.update(setting)
    options.update(link_time_optimization=True)
    inputs = [code_of(source, "ltoir", arch="sm_90") for source in (CALLER, CALLEE)]
    assert b".entry store" in tenure.Linker(*inputs, options=options).link("cubin").code


def test_bundled_headers_need_a_late_nvrtc():
    options = tenure.ProgramOptions(arch="sm_90", use_bundled_headers=True)
    if tenure._core.nvrtc_info()[1] >= (13, 3):
        assert options.as_bytes("nvrtc")[-1].startswith(b"--use-bundled-headers=/")
    else:
        with pytest.raises(RuntimeError, match="needs NVRTC 13.3"):
            options.as_bytes("nvrtc")


def test_numba_debug_is_deprecated_for_the_linker():
    with pytest.warns(DeprecationWarning, match="ProgramOptions"):
        assert tenure.LinkerOptions(arch="sm_90", numba_debug=True).as_bytes() == [b"-arch=sm_90"]
