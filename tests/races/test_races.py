"""The simulator's race checks. TENURE_RACE_RUNS=100 runs each program that often."""

import json
import os
import re
import subprocess
import sys

import pytest
import race_programs
from race_programs import ORDERED, RACY, SHAPES, SOURCE

from support import ON_SIMULATOR

pytestmark = pytest.mark.skipif(not ON_SIMULATOR, reason="needs the simulator")
RUNS = os.environ.get("TENURE_RACE_RUNS", "1")
TEXT = SOURCE.read_text()
PLANTED = {found[1]: found for found in re.finditer(r'^PLANTED\((\w+), .*?"(.*?)"\).*?^}', TEXT, re.M | re.S)}


def run(*arguments, check="races"):
    environment = {**os.environ, "TENURE_SIM_CHECK": check}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


def reports_of(ptx, names, check="races"):
    result = run(race_programs.__file__, ptx, RUNS, *names, check=check)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def marked_lines(kernel):
    first = TEXT.count("\n", 0, kernel.start()) + 1
    return [first + i for i, line in enumerate(kernel[0].splitlines()) if line.endswith("// reported")]


# Each test covers a whole table, since every worker that runs one of them compiles the kernels.
def test_each_bug_within_a_launch_is_reported_with_its_lines(ptx):
    for name, reports in reports_of(ptx, PLANTED).items():
        lines = [rf"kernels\.cu:{line}\b" for line in marked_lines(PLANTED[name])]
        for report in reports:
            for part in (
                re.escape(PLANTED[name][2]),
                f"kernel {name} on stream",
                r"block \(.*thread \(",
                *lines,
            ):
                assert re.search(part, report or ""), f"{name}: no '{part}' in: {report}"


def test_each_bug_between_operations_is_reported(ptx):
    for name, reports in reports_of(ptx, RACY).items():
        for report in reports:
            assert all(part in (report or "") for part in RACY[name][1]), f"{name}: {report}"


def test_correct_programs_raise_no_alarm(ptx):
    names = [*(name for name in SHAPES if name not in PLANTED), *ORDERED]
    assert reports_of(ptx, names) == {name: [None] * int(RUNS) for name in names}


def test_without_the_option_only_an_overrun_is_reported(ptx):
    reports = reports_of(ptx, ["shared_overrun", "read_before_barrier", "write_and_read"], check="")
    assert [name for name in reports if any(reports[name])] == ["shared_overrun"]


def test_an_unknown_check_is_refused():
    assert "TENURE_SIM_CHECK is 'race'" in run("-c", "import tenure; tenure.Device()", check="race").stderr


def test_tenure_run_turns_the_checks_on_only_with_the_simulator(tmp_path):
    program = [tmp_path / "script.py"]
    program[0].write_text(USERS_TESTS + "test_that_races(); device.sync()")
    assert "race between streams" in run("-m", "tenure", "run", "--sim", "--check", *program, check="").stderr
    assert "--check needs --sim" in run("-m", "tenure", "run", "--check", *program, check="").stderr


USERS_TESTS = """
import tenure

device = tenure.Device()
first, second = device.create_stream(), device.create_stream()
buffer = device.allocate(64, stream=first)

def test_before():
    buffer.fill(0, stream=first)

def test_that_races():
    buffer.fill(1, stream=first)
    buffer.fill(2, stream=second)

def test_after():
    pass
"""


@pytest.mark.parametrize("device", [0, 1])
def test_the_plugin_blames_the_test_that_races_and_stops(tmp_path, monkeypatch, device):
    (tmp_path / "test_users.py").write_text(USERS_TESTS.replace("Device()", f"Device({device})"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("TENURE_DRIVER")
    result = run("-m", "pytest", tmp_path, "-p", "tenure.pytest_plugin", "--tenure-races", "-v", check="")
    assert re.findall(r"^ERROR \S+::(\w+)", result.stdout, re.M) == ["test_that_races"], result.stdout
    assert "race between streams" in result.stdout
    assert "test_after" not in result.stdout
