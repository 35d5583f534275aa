"""Runs Tenure, C loops over the driver, and whichever peers are installed, in one process."""

import argparse
import json
import platform
import sys
import time
from dataclasses import replace
from fnmatch import fnmatchcase
from importlib import metadata, util
from pathlib import Path

import tenure
from bench import growth, memory, report, rows, timing

OWN_CONTENDERS = ("Tenure", "Tenure C++", "C", "bare copy", "unbatched", "its graph")


def machine() -> list[str]:
    version = tenure.system.get_user_mode_driver_version()
    wanted = ("cuda-core", "cuda-bindings", "cupy", "torch", "triton")
    found = {
        f"{one.name} {one.version}"
        for one in metadata.distributions()
        if one.name.replace("_", "-").split("-cuda")[0] in wanted
    }
    return [
        tenure.Device().name,
        f"CUDA {version[0]}.{version[1]}",
        f"Python {platform.python_version()}",
        *sorted(found),
    ]


def parse_options() -> argparse.Namespace:
    """In the result, `rows` is the set of the chosen rows' names."""
    titles = {row.name: row.title for row in rows.all_rows(small=False)}
    titles |= {
        "memory": "the allocators' time and size, each in its own process",
        "growth": "many parked buffers",
    }
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {name:26}{title}" for name, title in titles.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "rows", nargs="*", metavar="ROW", help="a row to run, or a pattern such as 'launch*' (default: all)"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("build/bench"), help="the folder for the tables, JSON and chart"
    )
    parser.add_argument("--rounds", type=int, default=41, help="the most rounds of a row (default: 41)")
    parser.add_argument("--alone", action="store_true", help="leave out the other libraries")
    parser.add_argument("--small", action="store_true", help="do little work, as for a try on the simulator")
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds must be at least 2, to give quartiles")
    chosen = set()
    for pattern in options.rows or ["*"]:
        matches = {name for name in titles if fnmatchcase(name, pattern)}
        if not matches:
            parser.error(f"no row is called {pattern!r}; the rows are {', '.join(titles)}")
        chosen |= matches
    options.rows = chosen
    return options


def main() -> None:
    options = parse_options()
    tenure.Device().set_current()
    results: report.Results = {"machine": machine(), "rows": [], "growth": [], "failures": []}
    options.out.mkdir(parents=True, exist_ok=True)

    def save(name: str, start: float) -> None:
        """Saves after each row, so that a crash in a later one loses nothing."""
        (options.out / "results.json").write_text(json.dumps(results, indent=1))
        (options.out / "results.md").write_text(report.markdown(results) + "\n", encoding="utf-8")
        print(f"{name} took {time.perf_counter() - start:.1f} s", file=sys.stderr)

    for row in rows.all_rows(options.small):
        if row.name not in options.rows:
            continue
        start = time.perf_counter()
        if options.alone:
            own = {name: make for name, make in row.contenders.items() if name in OWN_CONTENDERS}
            row = replace(row, contenders=own)
        result = timing.result(row, options.rounds)
        if result["subject"] in result["seconds"] or (result["seconds"] and result["failures"]):
            results["rows"].append(result)
        results["failures"] += [f"{row.name}, {name}: {error}" for name, error in result["failures"].items()]
        save(row.name, start)

    if "memory" in options.rows:
        start = time.perf_counter()
        try:
            results["memory"] = memory.measure(options.small, options.alone, results["failures"])
        except Exception as error:
            results["failures"].append(f"memory: {timing.describe_failure(error)}")
        save("memory", start)

    if "growth" in options.rows:
        start = time.perf_counter()
        try:
            results["growth"] = growth.measure(1000 if options.small else 1_000_000)
        except ModuleNotFoundError as error:
            print(f"leaving out growth: {error}", file=sys.stderr)
        except Exception as error:
            results["failures"].append(f"growth: {timing.describe_failure(error)}")
        save("growth", start)

    print(report.markdown(results), flush=True)
    if util.find_spec("matplotlib") is None:
        print("leaving out the chart, which needs matplotlib", file=sys.stderr)
    elif results["rows"]:
        report.chart(results, options.out / "performance.svg")
    sys.exit(1 if results["failures"] else 0)


if __name__ == "__main__":
    main()
