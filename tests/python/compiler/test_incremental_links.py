"""Links whose result is the input of another. They need a later nvJitLink than the other links."""

import pytest

import tenure
from compiling import CALLEE, CALLER, assert_runs_with_checks, code_of

VERSION = tenure._core.nvjitlink_info()[1]


def link(target, *inputs, **options):
    return tenure.Linker(*inputs, options={"arch": f"sm_{tenure.Device(0).arch}", **options}).link(target)


def part(source, kind):
    return code_of(source, kind, relocatable_device_code=True)


@pytest.mark.parametrize("kind", ["ptx", "cubin", "ltoir"])
def test_an_incremental_link_leaves_a_symbol_for_the_next(rig, kind):
    lto = {"link_time_optimization": kind == "ltoir"}
    if VERSION < (13, 2):
        with pytest.raises(RuntimeError, match="incremental needs nvJitLink 13.2 or later"):
            link("cubin", part(CALLER, kind), incremental=True, **lto)
        return
    first = link("cubin", part(CALLER, kind), incremental=True, **lto)
    assert_runs_with_checks(rig, link("cubin", first, part(CALLEE, "ptx")))


def test_a_link_to_lto_ir_can_be_linked_again(rig):
    inputs = [part(source, "ltoir") for source in (CALLER, CALLEE)]
    if VERSION < (13, 3):
        with pytest.raises(RuntimeError, match="ltoir needs nvJitLink 13.3 or later"):
            link("ltoir", *inputs, link_time_optimization=True)
        return
    joined = link("ltoir", *inputs, link_time_optimization=True, name="joined")
    assert (joined.code_type, joined.name) == ("ltoir", "joined")
    assert_runs_with_checks(rig, link("cubin", joined, link_time_optimization=True))
