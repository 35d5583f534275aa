"""The benchmark runs, checks its results and survives a contender's failure. No time is judged here."""

import json
import sys

import pytest
from programs import ROOT, run

pytest.importorskip("numpy")


@pytest.fixture(autouse=True)
def importable_bench(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


def test_the_chosen_rows_run_and_are_printed_as_tables(tmp_path):
    chosen = [
        "launch",
        "await",
        "await-pending",
        "record",
        "graph-launch",
        "define",
        "capture",
        "allocate",
        "transformer",
        "transformer-graph",
        "batch-loop",
        "batch-sync",
    ]
    options = ["--small", "--alone", "--rounds=2", f"--out={tmp_path}"]
    output = run(sys.executable, "-m", "bench", *options, *chosen, "memory", cwd=ROOT)
    results = json.loads((tmp_path / "results.json").read_text())
    rows, memory = results["rows"], results["memory"]["rows"]
    assert len(memory) == 6
    assert all(row["Tenure"]["bytes"] > 0 and f"| {title} |" in output for title, row in memory.items())
    assert [row["name"] for row in rows] == chosen
    assert all("Tenure" in row["seconds"] and f"| {row['title']} |" in output for row in rows)


def test_contenders_get_the_same_work_and_one_that_fails_loses_only_its_own_times():
    from bench.timing import Row, result

    given = {"ours": [], "theirs": [], "failing": []}

    def contender(name, seconds):
        def do(work, timed):
            given[name].append(work)
            if name == "failing" and len(given[name]) == 3:
                raise ValueError("wrong answer")
            timed.add(seconds, seconds)

        return lambda: do

    contenders = {name: contender(name, seconds) for seconds, name in enumerate(given, 1)}
    figures = result(Row("row", "a row", contenders, "theirs", lambda random: random.random()), rounds=4)
    assert given["ours"] == given["theirs"]
    assert len(set(given["ours"])) == 5
    assert figures["failures"] == {"failing": "ValueError: wrong answer"}
    assert list(figures["seconds"]) == ["ours", "theirs"]
    assert figures["ratios"]["theirs"]["host"]["median"] == 0.5


def test_a_transformer_whose_results_are_not_numpys_is_refused():
    from bench.transformer import model

    tokens, logits = model.reference(model.SMALL)
    model.check(model.SMALL, tokens, logits)
    with pytest.raises(RuntimeError, match="the tokens are"):
        model.check(model.SMALL, [*tokens[:-1], tokens[-1] + 1], logits)
    with pytest.raises(RuntimeError, match="logits differ"):
        model.check(model.SMALL, tokens, logits * float("nan"))
