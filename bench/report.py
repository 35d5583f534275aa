"""The results as Markdown tables and as a chart."""

import textwrap
from pathlib import Path
from typing import Any

Results = dict[str, Any]

# The rows and the contenders of the README's table, with their labels there.
SHORT_ROWS = {
    "batch-loop": "Launch in a loop, with `stream.batch()`",
    "launch": "Launch, over 16 kernels and 64 buffers",
    "graph-launch": "Launch a graph, over 8 graphs",
    "capture": "Capture 1,000 different launches",
    "allocate": "Allocate a random size, with 32 live",
    "transformer": "A small transformer's token, 88 launches",
    "import": "`import`",
}
SHORT_COLUMNS = {
    "Tenure": "Tenure",
    "cuda.core": "cuda.core",
    "CuPy": "CuPy",
    "C": "A C loop over the driver",
}


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-4 else (1e3, "ms")
    return f"{seconds * scale:#.3g}".rstrip(".") + f" {unit}"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [header, ["---"] * len(header), *rows])


def times_of(row: Results) -> dict[str, str]:
    return {name: duration(seconds[row["shown"]]["median"]) for name, seconds in row["seconds"].items()}


def ratio_text(ratio: float) -> str:
    return f"{ratio:#.3g}".rstrip(".") if ratio < 100 else f"{ratio:,.0f}"


def full_table(rows: list[Results]) -> str:
    def cells(row: Results) -> list[str]:
        times = times_of(row)
        ours, others = times.pop(row["subject"], ""), ", ".join(map(" ".join, times.items()))
        if (ratios := row["ratios"].get(row["baseline"])) is None:
            return [row["title"], ours, others, "", ""]
        median, low, high = (ratio_text(ratios[row["shown"]][key]) for key in ("median", "low", "high"))
        ratio = f"{median} × {row['baseline']} ({low} to {high})"
        return [row["title"], ours, others, ratio, ratio_text(ratios["completion"]["median"])]

    return table(["Work", "Tenure", "Others", "Ratio (quartiles)", "To completion"], list(map(cells, rows)))


def short_table(rows: list[Results]) -> str:
    lines = [
        [SHORT_ROWS[row["name"]], *(times_of(row).get(name, "") for name in SHORT_COLUMNS)] for row in rows
    ]
    return table(["", *SHORT_COLUMNS.values()], lines)


def growth_table(shapes: list[Results]) -> str:
    header = ["Parked buffers", "Streams", "Time for each", "The driver's share", "Our bytes for each"]
    lines = [
        [
            f"{shape['buffers']:,}",
            str(shape["streams"]),
            duration(shape["seconds"]),
            duration(shape["driver_seconds"]),
            f"{shape['bytes']:.0f}",
        ]
        for shape in shapes
    ]
    return table(header, lines)


def memory_tables(memory: Results) -> str:
    def cells(title: str, by_name: Results) -> list[str]:
        ours, others = by_name["Tenure"], {name: one for name, one in by_name.items() if name != "Tenure"}
        times = (
            f"{name} {duration(one['seconds'])} ({ratio_text(ours['seconds'] / one['seconds'])} ×)"
            for name, one in others.items()
        )
        sizes = ", ".join(f"{name} {one['bytes'] / 2**20:,.0f} MiB" for name, one in by_name.items())
        if others:
            sizes += f" ({ratio_text(ours['bytes'] / min(one['bytes'] for one in others.values()))} ×)"
        return [title, duration(ours["seconds"]), ", ".join(times), sizes]

    rows = [cells(*row) for row in memory["rows"].items()]
    scales = [[f"{buffers:,}", str(streams), duration(time)] for buffers, streams, time in memory["scales"]]
    return "\n\n".join(
        [
            table(["Work", "Tenure", "Others (our ratio)", "Peak reserved (our ratio to the least)"], rows),
            table(["Live buffers", "Streams", "Time for one allocation"], scales),
        ]
    )


def markdown(results: Results) -> str:
    """The machine, the manual's tables, the README's table and the failures, each if there is any."""
    parts = [", ".join(results["machine"])]
    if results["rows"]:
        parts.append(full_table(results["rows"]))
    if "memory" in results:
        parts.append(memory_tables(results["memory"]))
    if results["growth"]:
        parts.append(growth_table(results["growth"]))
    if short_rows := [row for row in results["rows"] if row["name"] in SHORT_ROWS]:
        parts.append(short_table(short_rows))
    if results["failures"]:
        parts.append("\n".join(f"- Failed: {failure}" for failure in results["failures"]))
    return "\n\n".join(parts)


def chart(results: Results, path: Path) -> None:
    """A panel for each row, with a bar for each contender and its quartiles."""
    from matplotlib import pyplot

    pyplot.rcParams.update(
        {"font.size": 9, "svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False}
    )
    rows = results["rows"]
    lines = -(-len(rows) // 3)
    figure, panels = pyplot.subplots(lines, 3, figsize=(13, 1.7 * lines), layout="constrained", squeeze=False)
    for panel, row in zip(panels.flat, rows, strict=False):
        times = {name: seconds[row["shown"]] for name, seconds in row["seconds"].items()}
        names = sorted(times, key=lambda name: -times[name]["median"])
        medians = [times[name]["median"] for name in names]
        spread = [
            [abs(times[name][end] - times[name]["median"]) for name in names] for end in ("low", "high")
        ]
        colours = ["#1b7f5c" if name == row["subject"] else "#b4b8bd" for name in names]
        bars = panel.barh(names, medians, xerr=spread, color=colours, error_kw={"linewidth": 0.7})
        panel.bar_label(bars, [duration(median) for median in medians], padding=3)
        panel.set(xticks=[], xlim=(0, 1.35 * max(times[name]["high"] for name in names)))
        panel.set_title(textwrap.fill(row["title"], 36), loc="left", fontsize=9, fontweight="bold")
    for panel in panels.flat[len(rows) :]:
        panel.set_axis_off()
    figure.suptitle(f"Time on {results['machine'][0]}: shorter is better")
    figure.savefig(path, metadata={"Date": None})
