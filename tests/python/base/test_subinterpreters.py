"""Tenure works only in the main interpreter."""

import importlib.util

import pytest

from endings import quiet_output

# Each creates an interpreter that shares the GIL, since Python itself lets any extension into those.
CREATORS = {
    "_interpreters": "interpreters.create('legacy')",
    "_xxsubinterpreters": "interpreters.create(isolated=False)",
}


@pytest.mark.parametrize("first", ["", "import tenure"], ids=["first import", "after the main interpreter"])
def test_a_subinterpreter_is_refused_and_the_main_one_still_works(first):
    module = next(filter(importlib.util.find_spec, CREATORS), None)
    if module is None:
        pytest.skip("this Python cannot create a subinterpreter")
    script = f"""
        import {module} as interpreters
        {first}

        other = {CREATORS[module]}
        interpreters.run_string(other, "try: import tenure\\nexcept ImportError as error: print(error)")
        interpreters.destroy(other)

        from support import Rig

        rig = Rig()
        print(rig.read(rig.owned(7)[0]))
    """
    refusal, result = quiet_output(script)
    assert "subinterpreters" in refusal
    assert result == "{7}"
