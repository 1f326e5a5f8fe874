"""The results as JSON, as Markdown tables and as a chart."""

import importlib.util
import json
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from trainer.errors import UserError

Record = dict[str, Any]

FORMAT_VERSION = 1


def load(folder: Path) -> dict[str, Record]:
    path = folder / "results.json"
    if not path.exists():
        return {}
    try:
        saved = json.loads(path.read_bytes())
    except ValueError:
        saved = None
    match saved:
        case {"format_version": version, "jobs": dict(jobs)} if version == FORMAT_VERSION:
            return jobs
    raise UserError(f"{path} does not hold results of these benchmarks. Move it, or choose another --out.")


def save(folder: Path, jobs: dict[str, Record]) -> None:
    content = json.dumps({"format_version": FORMAT_VERSION, "jobs": jobs}, indent=1)
    (folder / "results.json").write_text(content + "\n", encoding="utf-8")
    (folder / "results.md").write_text(markdown(jobs), encoding="utf-8")
    if importlib.util.find_spec("matplotlib"):
        from benchmarks.chart import draw

        draw(jobs, folder / "results.svg")
    else:
        print("No chart was drawn, because matplotlib is not installed.", file=sys.stderr)


def ratios(job: Record, contender: str, against: Sequence[str]) -> list[float]:
    """Round by round, the speed of `contender` over that of the fastest of `against`; empty if one did not run."""
    rates = {name: job["contenders"].get(name, {}).get("rates") for name in [contender, *against]}
    if not all(rates.values()):
        return []
    fastest = max((rates[name] for name in against), key=median)
    return [mine / theirs for mine, theirs in zip(rates[contender], fastest, strict=True)]


def markdown(jobs: dict[str, Record]) -> str:
    targets = [_target_row(name, job, target) for name, job in jobs.items() for target in job["targets"]]
    sections = [
        "Figures are medians, with the lowest and highest round in brackets. A ratio is taken within each round.",
        table(["Job", "Speed of", "Against", "Ratio", "Target", "Met"], targets),
    ]
    for name, job in jobs.items():
        heading = ["Contender", "Images/s", "Ours ÷ this", "Cold start (s)", "Settings", "Note"]
        sections += [
            f"### {name}",
            _text(f"{job['description']}. Rounds: {job['rounds']}. Machine: {job['machine']}."),
            table(heading, (_contender_row(job, contender) for contender in job["contenders"])),
        ]
        if memory := {key: entry["bytes"] for key, entry in job["contenders"].items() if "bytes" in entry}:
            sections.append(_growth_table(job, memory))
    return "\n\n".join(sections) + "\n"


def _target_row(name: str, job: Record, target: Record) -> list[str]:
    measured, least = ratios(job, target["contender"], target["against"]), target["ratio"]
    return [
        name,
        target["contender"],
        "the best setting" if target["contender"] in target["against"] else target["against"][0],
        _spread(measured, "×") if measured else "not measured",
        f"{least:.3g}×" if least else "",
        ("yes" if median(measured) >= least else "no") if measured and least else "",
    ]


def _contender_row(job: Record, name: str) -> list[str]:
    entry = job["contenders"][name]
    if entry["status"] != "ok":
        return [name, entry["status"], "", "", "", entry["error"][:300]]
    ratio, cold = ratios(job, "ours", [name]), entry["first_batch_seconds"]
    fetched = f"fetched {entry['fetched']:.0%} of what it delivered" if entry.get("fetched") else ""
    return [
        f"{name} ({entry['version']})" if entry["role"] == "peer" else name,
        _spread(entry["rates"]),
        f"{_number(median(ratio))}×" if ratio and name != "ours" else "",
        "" if cold is None or entry["role"] == "limit" else f"{cold:.1f}",
        ", ".join(f"{key}={value}" for key, value in entry["settings"].items()),
        "; ".join(filter(None, [entry["note"], fetched])),
    ]


def _growth_table(job: Record, memory: dict[str, Record]) -> str:
    figures = {
        name: [
            1e6 / median(job["contenders"][name]["rates"]),
            (used["peak"] - used["data"]) / 2**20,
            (used["steady"] - used["data"]) / 2**20,
        ]
        for name, used in memory.items()
    }
    rows = [[name, *map(_number, values)] for name, values in figures.items()]
    if len(figures) == 2:
        rows.append(["growth", *(f"{large / small - 1:+.0%}" for small, large in zip(*figures.values(), strict=True))])
    return table(["Contender", "µs per image", "Peak MiB beyond the data", "Steady MiB beyond the data"], rows)


def _number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 99.95 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _spread(values: Sequence[float], unit: str = "") -> str:
    return f"{_number(median(values))}{unit} ({_number(min(values))} to {_number(max(values))})"


def _text(text: str) -> str:
    """Keep an error message or a folder's name from being read as Markdown."""
    return re.sub(r"[\\`*|<\[]|(?<!\w)_", r"\\\g<0>", " ".join(text.split()))


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(map(_text, row))} |" for row in [heading, ["---"] * len(heading), *rows])
