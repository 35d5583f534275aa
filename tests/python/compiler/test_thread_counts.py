"""A count of threads that would hang or crash a compiler is refused before the compiler sees it."""

import pytest

import tenure
from compiling import DOUBLE, code_of, program

LIMIT = 4096
HUGE = 2**31 - 1
TOO_MANY = [
    {"split_compile": LIMIT + 1},
    {"split_compile": HUGE},
    {"ptxas_options": f"--split-compile={HUGE}"},
    {"ptxas_options": ["-O1", "--split-compile", str(HUGE)]},
    {"ptxas_options": ["--split-compile=2", f"-split-compile={HUGE:#x}"]},
]


def refused(options):
    (name,) = options
    return pytest.raises(ValueError, match=f"{name} asks for .* the limit is {LIMIT}")


@pytest.mark.parametrize("options", TOO_MANY, ids=str)
@pytest.mark.parametrize("code_type", ["c++", "ptx"])
def test_a_program_refuses_too_many_threads(code_type, options):
    source = DOUBLE if code_type == "c++" else code_of(DOUBLE, "ptx").code.decode()
    with refused(options):
        program(source, code_type, **options)


@pytest.mark.parametrize("options", [*TOO_MANY, {"split_compile_extended": HUGE}], ids=str)
def test_a_linker_refuses_too_many_threads(options):
    part = code_of(DOUBLE, "ltoir")
    with refused(options):
        tenure.Linker(part, options={"link_time_optimization": True, **options})


def test_the_limit_itself_is_accepted():
    assert program(DOUBLE, split_compile=LIMIT, ptxas_options=f"--split-compile={LIMIT}").backend == "NVRTC"
