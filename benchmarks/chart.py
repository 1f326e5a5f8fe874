"""The charts: a panel of bars for each job that has peers, and one of accuracy against time for each set of photos."""

from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

COLOURS = {"ours": "#1f6feb", "peer": "#8c959f", "limit": "#d8dee4"}
# Text stays text, which keeps the file small, and the same results give the same bytes.
STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "benchmarks", "font.size": 9}


def draw(jobs: dict[str, dict[str, Any]], path: Path) -> None:
    panels = {name: bars for name, job in jobs.items() if len(bars := _bars(job)) > 1}
    if not panels:
        path.unlink(missing_ok=True)
        return
    heights = [len(bars) for bars in panels.values()]
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(7, 0.3 + 0.21 * sum(heights) + 0.35 * len(panels)), layout="constrained")
        grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
        for axes, (name, bars) in zip(grid.flat, panels.items(), strict=True):
            _panel(axes, name, bars)
        figure.supxlabel("Images per second: the median, and a line from the lowest round to the highest", size=9)
        figure.savefig(path, metadata={"Date": None})


def _bars(job: dict[str, Any]) -> dict[str, Any]:
    """Those who ran, slowest first. We appear at our default worker count only."""
    shown = [
        (name, entry)
        for name, entry in job["contenders"].items()
        if entry["rates"] and (entry["role"] != "ours" or name in {"ours", "ours-cached", "ours-local", "ours-plain"})
    ]
    return dict(sorted(shown, key=lambda item: median(item[1]["rates"])))


def _panel(axes: Axes, title: str, bars: dict[str, Any]) -> None:
    for row, entry in enumerate(bars.values()):
        rates = entry["rates"]
        axes.barh(row, median(rates), height=0.75, color=COLOURS[entry["role"]])
        axes.plot([min(rates), max(rates)], [row, row], color="#24292f", linewidth=0.8)
        label = f"{float(f'{median(rates):.3g}'):,.0f}"
        axes.annotate(label, (max(rates), row), xytext=(4, 0), textcoords="offset points", va="center")
    axes.set_title(title, loc="left", size=10, weight="bold")
    axes.set_xlim(0, 1.15 * max(max(entry["rates"]) for entry in bars.values()))
    axes.set_xticks([])
    axes.set_yticks(range(len(bars)), list(bars))
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw_accuracy(results: dict[str, dict[str, Any]], path: Path) -> None:
    ran = {name: {label: run for label, run in runs.items() if "accuracy" in run} for name, runs in results.items()}
    panels = {name: points for name, points in ran.items() if points}
    if not panels:
        path.unlink(missing_ok=True)
        return
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(7, 0.3 + 2.9 * len(panels)), layout="constrained")
        for axes, (name, points) in zip(figure.subplots(len(panels), squeeze=False).flat, panels.items(), strict=True):
            _scatter(axes, name, points)
            axes.set_xlabel("Seconds for the whole process")
        figure.savefig(path, metadata={"Date": None})


def _scatter(axes: Axes, title: str, points: dict[str, Any]) -> None:
    """The names are in a legend, most accurate first, because close points would write over each other."""
    ranked = sorted(points.items(), key=lambda item: -item[1]["accuracy"])
    for (label, run), marker in zip(ranked, cycle("osD^vPX<>*")):
        text = f"{label}\n{run['accuracy']:.1%} in {run['seconds']:,.0f} s"
        axes.plot(run["seconds"], run["accuracy"], marker, color=COLOURS[run["role"]], markersize=7, label=text)
    axes.set_title(title, loc="left", size=10, weight="bold", parse_math=False)
    axes.set_ylabel("Test accuracy")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.margins(0.1)
    axes.set_xlim(0, 1.08 * max(run["seconds"] for run in points.values()))
    axes.grid(color=COLOURS["limit"], linewidth=0.6)
    axes.tick_params(length=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, labelspacing=0.7, borderaxespad=0.2)


def draw_labelling(counts: list[int], curves: dict[str, Any], path: Path) -> None:
    """Each of `curves` is seeds × counts × accuracies, of chosen labels and then of random ones."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(7, 2.9), layout="constrained")
        grid = figure.subplots(1, len(curves), squeeze=False, sharey=True)
        for axes, (name, results) in zip(grid.flat, curves.items(), strict=True):
            for column, (title, role) in enumerate((("Chosen by task=label", "ours"), ("At random", "peer"))):
                seeds = results[:, :, column]
                axes.plot(counts, seeds.mean(0), "o-", color=COLOURS[role], markersize=3, label=title)
                axes.fill_between(counts, seeds.min(0), seeds.max(0), color=COLOURS[role], alpha=0.2, linewidth=0)
            axes.set_title(name, loc="left", size=10, weight="bold", parse_math=False)
            axes.set_xlabel("Labels")
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.grid(color=COLOURS["limit"], linewidth=0.6)
            axes.tick_params(length=0)
            axes.spines[["top", "right"]].set_visible(False)
        grid[0, 0].set_ylabel("Test accuracy")
        grid[0, -1].legend(loc="lower right", frameon=False)
        figure.savefig(path, metadata={"Date": None})
