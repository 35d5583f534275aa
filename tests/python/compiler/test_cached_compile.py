"""Program.compile(cache=), and its keys."""

import errno
import mmap
import os
import re
import shutil
from pathlib import Path

import pytest

import tenure
from compiling import (
    DOUBLE,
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
from tenure import CUDAWarning, ProgramOptions
from tenure.utils import (
    FileStreamProgramCache,
    InMemoryProgramCache,
    ProgramCacheResource,
    make_program_cache_key,
)


class Recording(ProgramCacheResource):
    """A user's own cache. A write tells that something was compiled."""

    def __init__(self):
        self.entries, self.writes = {}, 0

    def __getitem__(self, key):
        return self.entries[key]

    def __setitem__(self, key, value):
        self.entries[key] = value
        self.writes += 1

    def __delitem__(self, key):
        del self.entries[key]

    def __len__(self):
        return len(self.entries)

    def clear(self):
        self.entries.clear()


def key_of(
    code=DOUBLE, code_type="c++", target_type="cubin", name_expressions=(), extra_digest=None, **options
):
    return make_program_cache_key(
        code=code,
        code_type=code_type,
        options=ProgramOptions(**options),
        target_type=target_type,
        name_expressions=name_expressions,
        extra_digest=extra_digest,
    )


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("code_type", "target"),
    [("c++", "cubin"), ("c++", "ptx"), ("c++", "ltoir"), ("ptx", "cubin"), ("nvvm", "ptx")],
)
def test_a_hit_is_the_same_code_without_compiling(code_type, target):
    source = {"c++": DOUBLE, "ptx": code_of(DOUBLE, "ptx").code.decode(), "nvvm": nvvm_kernel("f")}[code_type]
    cache = Recording()
    first, second = (program(source, code_type, name="mine").compile(target, cache=cache) for _ in range(2))
    assert (cache.writes, second.code, second.code_type, second.name) == (1, first.code, target, "mine")
    assert cache[key_of(source, code_type, target, name="mine")] == first.code


def test_a_hit_keeps_checks_and_name_expressions(rig):
    cache, source = Recording(), program(TEMPLATE + DOUBLE)
    source.compile("cubin", ["times<3>", "times<2>"], cache=cache)
    code = source.compile("cubin", ["times<2>", "times<3>", "times<2>"], cache=cache)
    assert (cache.writes, stored(rig, code, "times<3>")) == (2, 63)
    assert_runs_with_checks(rig, code)
    cache.entries.popitem()
    assert (
        source.compile("cubin", ["times<2>", "times<3>"], cache=cache).symbol_mapping == code.symbol_mapping
    )


@pytest.mark.parametrize("target", ["cubin", "ptx", "ltoir"])
def test_what_is_no_code_costs_a_recompile(target):
    cache, key = InMemoryProgramCache(), key_of(target_type=target)
    cache[key] = b"junk"
    assert program(DOUBLE).compile(target, cache=cache).code == cache[key] != b"junk"


def test_every_input_is_in_the_key():
    ptx, ir = code_of(DOUBLE, "ptx").code.decode(), nvvm_kernel("f")
    changes = [
        *({}, {"code": STORE}, {"target_type": "ptx"}, {"name_expressions": ["a"]}, {"name": "a"}),
        *(
            {"extra_digest": b""},
            {"extra_digest": b"1"},
            {"arch": "compute_75"},
            {"ftz": True},
            {"ftz": False},
        ),
        *({"define_macro": macros} for macros in (["A", "B"], ["B", "A"], "AB")),
        *({"code": ptx, "code_type": "ptx", **more} for more in ({}, {"max_register_count": 32})),
        *(
            {"code": ir, "code_type": "nvvm", "target_type": "ptx", **more}
            for more in (
                {},
                {"use_libdevice": True},
                {"extra_sources": [("a", "b")]},
                {"extra_sources": [("a", "c")]},
            )
        ),
    ]
    assert len({key_of(**change) for change in changes * 2}) == len(changes)


# The source's first lines, its options, and the files. The last file is the one that changes.
INCLUDES = {
    "working folder": ('#include "v.h"', {}, {"v.h": ""}),
    "beside the name": ('#include "v.h"', {"name": "src/k.cu"}, {"src/v.h": ""}),
    "include_path": ("#include <v.h>", {"include_path": ["a", "b é"]}, {"b é/v.h": ""}),
    "pre_include": ("", {"pre_include": "v.h", "include_path": "a"}, {"a/v.h": ""}),
    "nested": ("#include <x/u.h>", {"include_path": "a"}, {"a/x/u.h": '#include "../y/v.h"', "a/y/v.h": ""}),
    "circular": (
        '#include "a/u.h"',
        {},
        {"a/u.h": '#pragma once\n#include "../a/u.h"\n#include "v.h"', "a/v.h": ""},
    ),
    "include_next": (
        "#include <v.h>",
        {"include_path": ["a", "b"]},
        {"a/v.h": "#include_next <v.h>", "b/v.h": ""},
    ),
    "comments": ('/*\n*/ # /* a */ inc\\\r\nlude /* b */"v.h" // c', {}, {"v.h": ""}),
    "comment after #": ('# /* a\n b */ include "v.h"', {}, {"v.h": ""}),
    "comment before the name": ('#include /* a\n b */ "v.h"', {}, {"v.h": ""}),
    "comment in a macro": ('#define H /* a\n b */ "v.h"\n#include H', {}, {"v.h": ""}),
    "lone CR": ('\n#\rinclude\r"v.h"\n\n', {}, {"v.h": ""}),
    "blank after a backslash": ('// a \\ \n#include "v.h"', {}, {"v.h": ""}),
    "newline after include_path": ("#include <v.h>", {"include_path": "a\n"}, {"a/v.h": ""}),
    "blank after pre_include": ("", {"pre_include": "v.h "}, {"v.h": ""}),
    "blanks around a macro": ("#include H", {"define_macro": ' H="v.h"\n'}, {"v.h": ""}),
    "beside CUDA's": ('#include <vector_types.h>\n#include "v.h"', {}, {"v.h": ""}),
    "debug": ('#include "v.h"', {"debug": True}, {"v.h": ""}),
    "macro": ("#include H", {"define_macro": 'H="v.h"'}, {"v.h": ""}),
    "macros in parts": (
        '#include "u.h"\n#include H',
        {"include_path": "a"},
        {"u.h": "#define D x\n#define H <D/v.h>", "a/x/v.h": ""},
    ),
}


@pytest.mark.parametrize("case", INCLUDES)
def test_a_changed_header_is_compiled_again_and_an_unchanged_one_is_not(rig, case):
    start, options, files = INCLUDES[case]
    write(files)
    cache, source, header = Recording(), program(f"{start}\n{STORE}", **options), Path([*files][-1])
    for value in (1, 2, 1):
        header.write_text(f"#define VALUE {value}\n")
        os.utime(header, (0, 0))
        assert stored(rig, source.compile("cubin", cache=cache)) == value
    assert cache.writes == 2


@pytest.mark.parametrize(
    "start",
    [
        "#include <v.h>",
        "#if __has_include(<v.h>)\n#endif",
        "#if HAS( <v.h> )\n#endif",
        "#define H <v.h>\n#if __has_include (H)\n#endif",
        "#define H <v.h>\n#define HAS(x) __has_include(x)\n#if HAS(H)\n#endif",
    ],
)
def test_a_header_that_appears_earlier_on_the_path_changes_the_key(start):
    write({"b/v.h": ""})
    before = key_of(start, include_path=["a", "b"])
    write({"a/other.h": ""})
    assert key_of(start, include_path=["a", "b"]) == before
    write({"a/v.h": ""})
    assert key_of(start, include_path=["a", "b"]) != before


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_includes_are_followed_through_headers_as_people_save_them(form):
    Path("u.h").write_bytes(SAVED_FORMS[form](f'#include "{Path.cwd()}/v.h"\n'))
    before = key_of('#include "u.h"')
    write({"v.h": ""})
    assert key_of('#include "u.h"') != before


def test_an_include_that_cannot_be_followed_is_never_cached(rig):
    source, cache = f"#define QUOTE(x) #x\n#include QUOTE(v.h)\n{STORE}", Recording()
    write({"v.h": "#define VALUE 5"})
    assert (stored(rig, program(source).compile("cubin", cache=cache)), cache.writes) == (5, 0)
    with pytest.raises(ValueError, match=r"cannot follow the include of QUOTE\(v.h\).*extra_digest"):
        key_of(source)
    assert key_of(source, extra_digest=b"1") != key_of(source, extra_digest=b"2")


@pytest.mark.parametrize(
    ("start", "options"),
    [
        ('??=include "v.h"', {"std": "c++14"}),
        ("#define H <v.h >\n#include H", {}),
        ("#include __FILE__", {}),
        ('#include "/dev/null"', {}),
        ("", {"ptxas_options": "--options-file=flags"}),
    ],
)
def test_there_is_no_key_where_the_files_that_are_read_are_in_doubt(start, options):
    with pytest.raises(ValueError, match="cannot follow"):
        key_of(start, **options)


def test_a_header_that_is_saved_during_a_compilation_leaves_no_entry():
    class Editing(Recording):
        def __getitem__(self, key):
            write({"v.h": "#define VALUE 2"})
            raise KeyError(key)

    write({"v.h": "#define VALUE 1"})
    program(f'#include "v.h"\n{STORE}').compile("ptx", cache=(cache := Editing()))
    assert cache.writes == 0


def test_another_build_of_the_compiler_has_other_keys(tmp_path):
    copy = Path(shutil.copy(tenure._core.nvrtc_info()[0], tmp_path))
    script = """
        import ctypes, sys
        ctypes.CDLL(sys.argv[1])
        from tenure.utils import make_program_cache_key
        key = make_program_cache_key(code="", code_type="c++", options={"arch": "sm_90"}, target_type="ptx")
        print(key.hex())
    """
    key = key_of("", target_type="ptx", arch="sm_90").hex()
    assert run_python(script, copy).stdout.strip() == key
    with copy.open("r+b") as file, mmap.mmap(file.fileno(), 0) as image:
        for note in list(re.finditer(rb"\x14\0\0\0\x03\0\0\0GNU\0", image[:])):  # Of a build id.
            image[note.end()] ^= 1
    other = run_python(script, copy).stdout.strip()
    copy.unlink()
    assert other not in (key, "")


@pytest.mark.parametrize("option", ["time", "create_pch", "fdevice_time_trace", "use_pch", "pch_dir", "pch"])
def test_options_that_a_cache_would_defeat_are_refused(option):
    with pytest.raises(ValueError, match=option):
        program(DOUBLE, **{option: "file"}).compile("ptx", cache=Recording())


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"code_type": "fortran"}, ValueError),
        ({"target_type": "exe"}, ValueError),
        ({"code_type": "nvvm"}, ValueError),
        ({"code": b""}, TypeError),
        ({"name_expressions": [1]}, TypeError),
        ({"extra_digest": 1}, TypeError),
    ],
)
def test_there_is_no_key_for_what_cannot_be_compiled(arguments, error):
    with pytest.raises(error):
        key_of(**arguments)


def test_a_full_disk_costs_a_recompile(tmp_path):
    script = """
        import resource, sys, tenure.utils
        cache = tenure.utils.FileStreamProgramCache(sys.argv[1])
        cache["key"] = b"old"
        program = tenure.Program("__global__ void f() {}", "c++", {"arch": "sm_90"})
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        assert program.compile("ptx", cache=cache).code == program.compile("ptx", cache=cache).code
        cache["key"] = b"new" * 100
    """
    result = run_python(script, tmp_path, PYTHONDONTWRITEBYTECODE="1")
    assert (result.returncode, result.stderr.count("cannot be written: File too large")) == (0, 1), (
        result.stderr
    )
    assert (len(FileStreamProgramCache(tmp_path)), list((tmp_path / "v1").iterdir())) == (0, [])


def test_a_users_cache_may_run_out_of_space_but_its_bugs_are_raised():
    class Failing(Recording):
        def __setitem__(self, key, value):
            raise self.error

    cache = Failing()
    cache.error = OSError(errno.ENOSPC, "No space")
    with pytest.warns(CUDAWarning, match="No space"):
        assert program(DOUBLE).compile("ptx", cache=cache).code == code_of(DOUBLE, "ptx").code
    cache.error = ZeroDivisionError()
    with pytest.raises(ZeroDivisionError):
        program(DOUBLE).compile("ptx", cache=cache)
