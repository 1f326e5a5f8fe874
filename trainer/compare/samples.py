"""Scores two runs on the samples that they share and neither trained on, and lists those fixed and broken."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

from trainer.compare.difference import Difference
from trainer.config import importing_from
from trainer.config.composition import assemble
from trainer.config.own_modules import module_name
from trainer.console import console
from trainer.datasets import Split
from trainer.datasets.base import Indices
from trainer.errors import UserError
from trainer.inference.data import choose_split, configured_data, leave_out_seen
from trainer.inference.opening import config_of_run, open_for_task
from trainer.inference.output_file import Row, refuse_input, table_rows
from trainer.inference.scoring import evaluate_split, for_model
from trainer.objectives import Evaluation, Objective
from trainer.runs.code import read_record, stored_code
from trainer.training.failures import explained
from trainer.training.seen import PARTIAL

RESAMPLES = 200


@dataclass(frozen=True)
class Shared:
    """What two models made of the same samples. Changes are from the first model to the second."""

    split: str
    samples: int
    left_out: int  # samples that only one was scored on, that either trained on, or whose labels differ
    scores: tuple[float, float]
    difference: Difference
    changes: list[Row]
    by_class: Counter[tuple[str, str]]  # by class and change


@dataclass(frozen=True)
class _Answers:
    """What one model said of some samples."""

    objective: Objective
    evaluation: Evaluation

    def only(self, at: Any) -> "_Answers":
        whole = self.evaluation
        columns = {name: column[at] for name, column in whole.columns.items()}
        return _Answers(self.objective, Evaluation(whole.classes, whole.ids[at], columns))

    def score(self) -> float:
        return float(self.objective.score(self.evaluation)[next(iter(self.objective.scores))])

    def columns(self, start: str, prefix: str = "") -> dict[str, list[Any]]:
        rows = self.objective.rows(self.evaluation)
        return {prefix + name: values for name, values in rows.items() if name.startswith(start)}


def compare_samples(folders: Sequence[Path], overrides: Sequence[str], output: Path | None) -> Shared:
    (name, _, a, unseen_a), (_, split, b, unseen_b) = (_answer(folder, overrides, output) for folder in folders)
    shared = [key for key in unseen_a if key in unseen_b]
    if not shared:
        raise UserError(
            f"{folders[0]} and {folders[1]} share no {name} sample that has the same label and that neither was "
            "trained on. To score both on other images, add dataset=folder dataset.root=PATH"
        )
    left_out = a.evaluation.samples + b.evaluation.samples - 2 * len(shared)
    # Copies, and images of one subject, are no independent evidence.
    groups = np.arange(b.evaluation.samples) if split.groups is None else split.groups[b.evaluation.ids]
    units = np.unique(groups[[unseen_b[key] for key in shared]], return_inverse=True)[1]
    a, b = a.only([unseen_a[key] for key in shared]), b.only([unseen_b[key] for key in shared])
    before, after = a.objective.errors(a.evaluation), b.objective.errors(b.evaluation)
    by_class, growth = Counter[tuple[str, str]](), np.zeros(len(shared))
    if before is not None and after is not None:
        growth = _by_sample(after) - _by_sample(before)
        for change, cells in (("fixed", after < before), ("broken", after > before)):
            at = np.ma.filled(cells, False).nonzero()
            labels = at[1] if cells.ndim > 1 else a.evaluation.columns["labels"][at]
            by_class.update((a.evaluation.classes[label], change) for label in labels)

    if before is None or np.ma.is_masked(before) or a.objective.headline != next(iter(a.objective.scores)):
        difference = _bootstrapped(a, b, units)
    elif before.dtype == bool:
        difference = _in_share_right(growth, units)
    else:
        difference = Difference.paired(growth, units)

    columns = {"change": np.where(growth < 0, "fixed", "broken").tolist()} | b.columns("label")
    columns |= a.columns("predicted", "against_") | b.columns("predicted", "run_")
    rows = table_rows([split.images.name(row) for row in b.evaluation.ids.tolist()], columns)
    changes = [row for row, grown in zip(rows, growth, strict=True) if grown]
    return Shared(name, len(shared), left_out, (a.score(), b.score()), difference, changes, by_class)


def _answer(folder: Path, overrides: Sequence[str], output: Path | None) -> tuple[str, Split, _Answers, dict[Any, int]]:
    """Score a run as task=evaluate does. Return the split, the answers, and the places of those it was not taught."""
    config = config_of_run(assemble(["task=evaluate", f"run={folder}", *overrides], None))
    if output:
        refuse_input(output, config)
    for path in read_record(folder).get("files", ()):  # the other run may have had another version of the module
        sys.modules.pop(module_name(path), None)
    with importing_from([config.working_dir]), explained(config), stored_code(folder, config):
        trained = open_for_task(config)
        data, is_own = configured_data(trained)
        for warning in data.warnings:
            console.print(f"Warning: {warning}", style="yellow")
        name, split = choose_split(data, config.split, is_own)
        is_own_val = is_own and name == "val"
        if is_own_val and "weights=best" not in overrides:
            console.print("Validation images may have chosen those, so the last weights are compared.")
            trained = open_for_task(config.model_copy(update={"weights": "last"}))
        unseen = leave_out_seen(trained, data, split, config.split, "these images", is_own=is_own)
        split = unseen.split  # one that the run itself scored stays whole
        if unseen.trained_on is None or trained.checkpoint.get(PARTIAL):
            raise UserError(f"The weights in {folder} do not say which of these images they were trained on.")
        evaluation, _ = evaluate_split(
            trained, for_model(split, data.classes, trained), f"Scoring the {name} images", is_own_val=is_own_val
        )
    places = _places(split, evaluation.ids, unseen.rows, data.classes)
    return name, split, _Answers(trained.objective, evaluation), places


def _places(split: Split, ids: Indices, rows: Indices, classes: list[str]) -> dict[Any, int]:
    """Return the place of each of the `rows` among the `ids`, by its content and its label. Copies are numbered."""
    digests = split.all_digests()
    whole = split.images.fingerprint() if digests is None else None  # without digests, only equal splits match
    places, copies, names = {}, Counter[Any](), tuple(classes)
    for place in np.flatnonzero(np.isin(ids, rows)).tolist():
        label = split.labels[row := ids[place]]
        key = whole, row if digests is None else digests[row], (names, label.tobytes()) if label.ndim else names[label]
        copies[key] += 1
        places[key, copies[key]] = place
    return places


def _by_sample(errors: NDArray[Any]) -> NDArray[np.float64]:
    """Return whether any of a sample's labels is wrong, or the mean of its errors."""
    columns = np.ma.asarray(errors).reshape(len(errors), -1)
    return np.ma.filled(columns.any(1) if errors.dtype == bool else columns.mean(1), 0).astype(np.float64)


def _in_share_right(growth: NDArray[np.float64], units: NDArray[np.intp]) -> Difference:
    """Judge the difference in the share of right answers, from -1 for each fixed sample and 1 for each broken one."""
    difference, changed = Difference.paired(-growth, units), np.count_nonzero(growth)
    # McNemar's exact test, since t is too bold when few samples change. It needs independent ones.
    if changed and changed == len(set(units[growth != 0])):
        return replace(difference, p=float(binomtest(np.count_nonzero(growth < 0), changed).pvalue))
    return difference


def _bootstrapped(a: _Answers, b: _Answers, units: NDArray[np.intp]) -> Difference:
    """Judge the difference in a score that is no mean over the samples, by drawing their units anew."""
    count, random = int(units.max()) + 1, np.random.default_rng(0)
    times = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    draws = (np.repeat(np.arange(len(units)), each[units]) for each in times)
    error = np.nanstd([b.only(drawn).score() - a.only(drawn).score() for drawn in draws], ddof=1)
    return Difference.of(b.score() - a.score(), float(error), count)
