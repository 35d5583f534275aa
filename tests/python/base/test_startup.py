"""Which options of `tenure run` reach a program, and which reach its children."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import subprocess, sys

finders = {getattr(finder, "__name__", "") for finder in sys.meta_path}
reports_leaks = "tenure._leaks" in sys.modules
print("_SimulatedRuntimeFinder" in finders, "_AliasFinder" in finders, reports_leaks, flush=True)
if len(sys.argv) == 1:
    subprocess.run([sys.executable, __file__, "child"], check=True)
"""


@pytest.mark.parametrize(
    "options", ["--sim", "--as-cuda-core", "--leaks", "--sim --leaks", "--sim --as-cuda-core --leaks"]
)
def test_children_inherit_the_simulator_and_the_alias_but_not_the_leak_report(options, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "sitecustomize.py").write_text("import os; os.write(2, b'customized\\n')")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-m", "tenure", "run", *options.split(), tmp_path / "program.py"],
        env=dict(os.environ, PYTHONPATH=path),
        capture_output=True,
        text=True,
    )
    inherited = f"{'--sim' in options} {'--as-cuda-core' in options}"
    assert done.stdout.splitlines() == [f"{inherited} {'--leaks' in options}", f"{inherited} False"]
    # The user's own sitecustomize runs once in each of the command, the program and the child.
    assert done.stderr.count("customized") == 3
    assert done.stderr.count("alive at exit") == ("--leaks" in options)
