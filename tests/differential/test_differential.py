"""The same calls, wrong ones too, through NVIDIA's cuda.core and through Tenure.

Each line of cases/ is a few statements, of which the last gives a value. Tenure must give the same value, or
raise the same class of exception or a subclass. After ``=>`` stands what Tenure does where it means to
differ, as docs/cuda-core.md says.

Each line of calls.txt is a right call, which is made again with each odd value in the place of each argument.
refusals.txt lists where Tenure refuses what cuda.core lets pass, or refuses it with another class.
"""

import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from differential_mutations import ODD_VALUES, mutations_of

from support import ON_SIMULATOR
from tenure import _alias, _simulator

HERE = Path(__file__).parent

# One worker makes the two runs.
pytestmark = pytest.mark.xdist_group("differential")


def cases_of(table):
    for line in table.read_text().splitlines():
        if line and not line.startswith("#"):
            source, _, intended = line.partition("  => ")
            yield source, intended


TABLES = {table.stem: dict(cases_of(table)) for table in sorted(HERE.glob("cases/*.txt"))}
CALLS = [source for source, _ in cases_of(HERE / "calls.txt")]
REFUSALS = {pattern: values.split() for pattern, values in cases_of(HERE / "refusals.txt")}
# cuda.core would make streams for ever.
ENDLESS = "GraphBuilder.join(*builder.split(2**64))"
MUTATIONS = {
    source: (pattern, value)
    for call in CALLS
    for pattern in mutations_of(call)
    for value in ODD_VALUES
    if (source := pattern.replace("$", value)) != ENDLESS
}


def run(environment):
    sources = [source for table in TABLES.values() for source in table]
    # An odd value may pass as an address, which a real device would not survive.
    sources += [*CALLS, *MUTATIONS] if ON_SIMULATOR else []
    command = [sys.executable, HERE / "differential_runner.py"]
    done = subprocess.run(command, input=json.dumps(sources), env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def runs():
    try:
        if metadata.version("cuda-core") != _alias.modules.API_VERSION:
            pytest.skip(f"needs cuda-core {_alias.modules.API_VERSION}")
    except metadata.PackageNotFoundError:
        pytest.skip("needs cuda-core")
    with pytest.MonkeyPatch.context() as patch:
        # NVRTC would otherwise answer the second run from what the first has left in the driver's cache.
        patch.setenv("CUDA_CACHE_DISABLE", "1")
        for name, value in _simulator.environment().items() if ON_SIMULATOR else ():
            patch.setenv(name, value)
        theirs, ours = run(os.environ), run(_alias.environment())
    assert (theirs["module"], ours["module"]) == ("cuda.core._device", "cuda.core")
    return theirs, ours


@pytest.mark.parametrize("table", TABLES)
def test_calls_have_the_same_outcomes(runs, table):
    wrong = []
    for source, intended in TABLES[table].items():
        theirs, ours = (run["outcomes"][source] for run in runs)
        same = theirs[0] in ours
        as_meant = (intended in ours and not same) if intended else same
        if not as_meant or theirs[0] in ("raises NameError", "raises SyntaxError"):
            wrong.append(f"{source}\n    cuda.core: {theirs[0]}\n    Tenure:    {ours[0]}")
    assert not wrong, "\n".join(wrong)


def is_refused_otherwise(value, theirs, ours):
    if theirs in ours or (theirs.startswith("raises") and not ours[0].startswith("raises")):
        return False
    # In every call, a float for an integer and an object of the wrong class are a TypeError.
    return not ("raises TypeError" in ours and (value == "1.5" or theirs == "raises AttributeError"))


@pytest.mark.skipif(not ON_SIMULATOR, reason="needs the simulator")
def test_an_odd_value_for_any_argument_is_taken_or_refused_alike(runs):
    theirs, ours = (run["outcomes"] for run in runs)
    assert [call for call in CALLS if theirs[call] != ours[call] or ours[call][0].startswith("raises")] == []
    found = {}
    for source, (pattern, value) in MUTATIONS.items():
        if is_refused_otherwise(value, theirs[source][0], ours[source]):
            assert ours[source][0].startswith("raises"), source
            found.setdefault(pattern, []).append(value)
    assert found == REFUSALS


def takes_every_call_of(ours, theirs):
    """Whether one list of parameters takes whatever the other does."""
    positional = [name for name, kind, _ in ours if kind.startswith("POSITIONAL")]
    named = {name: optional for name, kind, optional in ours if "KEYWORD" in kind}
    for index, (name, kind, optional) in enumerate(theirs):
        if kind.startswith("VAR"):
            fits = any(kind == our_kind for _, our_kind, _ in ours)
        elif kind == "POSITIONAL_ONLY":
            fits = index < len(positional)
        else:
            in_place = kind == "KEYWORD_ONLY" or positional[index : index + 1] == [name]
            fits = in_place and name in named and named[name] >= optional
        if not fits:
            return False
    return all(optional or kind.startswith("VAR") for _, kind, optional in ours[len(theirs) :])


def fits(ours, theirs):
    if ours[0] != theirs[0]:
        return False
    if theirs[0] == "function":
        return len(theirs) == 1 or len(ours) == 1 or takes_every_call_of(ours[1], theirs[1])
    if theirs[0] == "dataclass":
        return ours[1][: len(theirs[1])] == theirs[1]
    return ours == theirs


def test_every_name_is_there_with_its_signature(runs):
    wanted, ours = (run["api"] for run in runs)
    assert len(wanted) > 500
    wrong = [
        f"{name}\n    cuda.core: {form}\n    Tenure:    {ours.get(name)}"
        for name, form in wanted.items()
        if name not in ours or not fits(ours[name], form)
    ]
    assert not wrong, "\n".join(wrong)
