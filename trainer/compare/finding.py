"""Finds the runs below a folder, and merges those of one configuration."""

import glob
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from trainer.compare.groups import Group
from trainer.compare.result import CHANCE_KEYS, Result
from trainer.config.overrides import key_of
from trainer.config.stored import SWEEP_FILE
from trainer.console import console
from trainer.errors import UserError
from trainer.reporting.text import listed
from trainer.runs.code import read_record
from trainer.runs.folder import RunFolder

_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, StopIteration, yaml.YAMLError, UserError)
MOST_NAMED = 50
_PassedOver = dict[str, list[Path]]  # the folders that are left out, by the reason


class _Job(NamedTuple):
    sweep: Path | None = None
    swept: tuple[str, ...] = ()


def find_groups(place: Path, tags: Iterable[str] = ()) -> list[Group]:
    """Return the configurations in a folder, or in those that match a pattern, and name the runs left out."""
    tops = [place] if place.exists() else sorted(map(Path, glob.glob(str(place))))  # noqa: PTH207
    if not any(top.is_dir() for top in tops):
        raise UserError(f"{place} is not a folder. Give that of a run or a sweep, or one that holds some.")
    passed_over: _PassedOver = defaultdict(list)
    groups = [group for runs in _by_config(tops, set(tags), passed_over) for group in _groups_of(runs, passed_over)]
    base = Path(os.path.commonpath(top.parent for top in tops))
    for reason, folders in passed_over.items():
        shown = listed((folder.relative_to(base) for folder in folders), MOST_NAMED)
        console.print(f"Passed over ({reason}): {shown}", style="yellow")
    if not (groups := [group for group in groups if group.finished]):
        raise UserError(f"{place} holds no finished run{f' with the tags {listed(tags)}' if tags else ''}.")
    return groups


def _by_config(tops: list[Path], tags: set[str], passed_over: _PassedOver) -> Iterable[list[tuple[Result, _Job]]]:
    """Read the runs that have the tags, and gather those with the same settings."""
    alike = defaultdict(list)
    for folder, job in _run_folders(tops):
        try:
            result = _read(folder, job)
            if not tags <= set(map(str, result.config.get("tags", ()))):
                continue
        except _DAMAGE:
            passed_over["damaged" if RunFolder(folder).holds_a_run() else "not begun"].append(folder)
            continue
        status = "a trial" if result.config.get("trial") else result.status
        if status != "finished":
            passed_over[status].append(folder)
        if status in ("finished", "failed"):  # a seed that diverged counts against its configuration
            items = result.settings(job.swept).items()
            same = frozenset((key, repr(value) if isinstance(value, list) else value) for key, value in items)
            alike[same].append((result, job))
    return alike.values()


def _groups_of(runs: list[tuple[Result, _Job]], passed_over: _PassedOver) -> Iterator[Group]:
    """Yield the configurations among runs with the same settings, each with one run for a seed."""
    swept = runs[0][1].swept
    for results, facts in _by_facts([result for result, _ in runs]):
        # Counting a seed twice would make its result look surer than it is.
        latest = {result.chance: result for result in sorted(results, key=lambda each: each.status == "finished")}
        for each in results:
            if each.status == "finished" and latest[each.chance] is not each:
                passed_over["another run has its config and seed"].append(each.folder)
        kept = list(latest.values())
        names = [each.config["name"] for each in kept if "name" in each.config]
        names = names or [(each.sweep or each.folder).name for each in kept]
        yield Group(kept, results[0].choices | results[0].settings(swept) | facts, listed(dict.fromkeys(names), 1))


def _by_facts(results: list[Result]) -> Iterator[tuple[list[Result], dict[str, Any]]]:
    """Divide the runs of one config where they are known to differ, as in their code or their images."""
    facts = [_facts_of(result) for result in results]
    known = {pair for own in facts for pair in own.items()}
    keys = sorted({key for key, value in known for own in facts if own.get(key, value) != value})
    parts = defaultdict(list)
    for result, own in zip(results, facts, strict=True):
        parts[tuple(map(own.get, keys))].append(result)
    return ((part, dict(zip(keys, values, strict=True))) for values, part in parts.items())


def _facts_of(result: Result) -> dict[str, str]:
    """Return the digests of a run's modules, and of its images before any were held out."""
    images = {"images": result.samples["train"][0].rpartition(":")[0][-8:]} if result.samples else {}
    return {f"code of {file.removesuffix('.py')}": digest for file, digest in result.files.items()} | images


def _run_folders(tops: list[Path]) -> Iterator[tuple[Path, _Job]]:
    """Yield each run's folder once, and those of the sweeps' jobs that have not begun."""
    seen, jobs = set(), dict[Path, _Job]()
    for parent in {top.parent for top in tops}:
        jobs |= _jobs_in(parent)
    for top in tops:
        for name, below, files in os.walk(top, followlinks=True):
            folder, real = Path(name), os.path.realpath(name)
            is_run = "config.yaml" in files or "summary.json" in files
            skipped = ("code", "checkpoints") if is_run else ()
            below[:] = sorted(each for each in below if real not in seen and each[0] != "." and each not in skipped)
            if real in seen:
                continue
            seen.add(real)
            if SWEEP_FILE in files:
                jobs |= (own := _jobs_in(folder))
                yield from ((path, job) for path, job in own.items() if not RunFolder(path).holds_a_run())
            elif is_run:
                yield folder, jobs.get(folder, _Job())


def _jobs_in(folder: Path) -> dict[Path, _Job]:
    with suppress(*_DAMAGE):  # its jobs are then read as single runs
        sweep = json.loads((folder / SWEEP_FILE).read_text(encoding="utf-8"))
        swept = {key_of(choice) for job in sweep["jobs"] for choice in job["choices"]}
        is_grid = sweep["hydra"]["sweeper"]["_target_"].endswith(".BasicSweeper")
        return {folder / job["folder"]: _Job(folder if is_grid else None, tuple(swept)) for job in sweep["jobs"]}
    return {}


def _read(folder: Path, job: _Job) -> Result:
    """Read a run, and raise if any part of it that a table uses is damaged."""
    run = RunFolder(folder)
    summary, text = run.read_summary(), run.config.read_text(encoding="utf-8")
    status = str(summary["status"]) if run.summary.exists() else "unfinished"
    result = Result.of(folder, text, summary, status, read_record(folder), job.sweep)
    _facts_of(result)
    numbers = [result.config.get(key) for key in CHANCE_KEYS]
    if status == "finished":
        scores = (f"{split}_{result.score_name}" for split in ("val", "test", "headline"))
        numbers += map(result.figure, (*scores, "val_loss", "parameters", "seconds"))
    if not all(isinstance(number, int | float | None) for number in numbers):
        raise ValueError(f"{folder} has text in place of a number")
    return result
