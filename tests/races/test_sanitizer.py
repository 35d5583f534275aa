"""compute-sanitizer, on a GPU, blames the kernels that the simulator does, where it has the check."""

import re
import shutil
import subprocess
import sys

import pytest
import race_programs

from support import ON_SIMULATOR

pytestmark = pytest.mark.skipif(
    ON_SIMULATOR or not shutil.which("compute-sanitizer"), reason="needs a GPU and compute-sanitizer"
)
CORRECT = re.findall(r"^CORRECT\((\w+)", race_programs.SOURCE.read_text(), re.M)
RACES = [
    "read_before_barrier",
    "write_before_barrier",
    "write_after_broadcast",
    "no_warp_barrier",
    "too_narrow_warp_barrier",
    "no_wait_for_copy",
    "wait_for_too_few_copies",
]


# A finding of synccheck's can end the process's use of the device, so each has a run of its own.
@pytest.mark.parametrize(
    ("tool", "planted"),
    [
        ("racecheck", RACES),
        ("synccheck", ["barrier_in_one_branch"]),
        ("synccheck", ["barrier_skipped_by_a_warp"]),
        ("initcheck", ["unwritten_global", "unwritten_counter"]),
    ],
)
def test_a_tool_blames_the_planted_bugs_and_no_correct_kernel(ptx, tool, planted):
    # The simulator takes volatile accesses as meant to meet, and racecheck does not.
    names = [*(name for name in CORRECT if name != "volatile_warp_sum"), *planted]
    options = ["--tool", tool, "--print-limit", "0", "--show-backtrace", "device"]
    program = [sys.executable, race_programs.__file__, ptx, "0", *names]
    output = subprocess.run(["compute-sanitizer", *options, *program], capture_output=True, text=True)
    blamed = set(re.findall(r"(\w+)\+0x", output.stdout)) & set(names)
    assert blamed == set(planted), output.stdout[-4000:] + output.stderr
