"""What the doctor found, for doctor.json and for people."""

from dataclasses import asdict, dataclass
from typing import Any

from trainer.callbacks.diagnosis import Verdict
from trainer.doctor.costs import Cost
from trainer.doctor.search import MARGIN, Changes, Comparison, Trial, as_overrides
from trainer.reporting.text import table

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Examination:
    """The measurements of the command as it was given. Speeds are images a second."""

    verdict: Verdict
    data_wait_fraction: float
    together: float
    model_alone: float
    loader_alone: float | None
    costs: list[Cost]

    @property
    def costliest(self) -> Cost | None:
        return max((cost for cost in self.costs if cost.is_paid), key=lambda cost: cost.microseconds, default=None)


@dataclass(frozen=True)
class Report:
    examination: Examination
    trials: list[Trial]
    outcome: Comparison
    ceiling: float  # the model alone, with the best settings
    altering: list[Trial]
    untried: list[Changes]
    notes: list[str]

    @property
    def overrides(self) -> list[str]:
        return as_overrides(self.outcome.changes) if self.outcome.gain >= MARGIN else []

    @property
    def cheaper(self) -> list[str]:
        """Settings that gain nothing, but were as fast and take less of the machine."""
        ties = [trial.change for trial in self.trials if trial.kept and trial.gain and trial.gain < MARGIN]
        is_tie = 1 / MARGIN < self.outcome.gain < MARGIN
        return [override for change in ties for override in as_overrides(change)] if is_tie else []

    def as_dict(self) -> dict[str, Any]:
        found, costliest = self.examination, self.examination.costliest
        return {
            "format_version": FORMAT_VERSION,
            "verdict": found.verdict,
            "overrides": self.overrides,
            "gain": self.outcome.gain if self.overrides else 1.0,
            "cheaper": self.cheaper,
            "data_wait_fraction": found.data_wait_fraction,
            "samples_per_sec": {
                "loader_alone": found.loader_alone,
                "model_alone": found.model_alone,
                "together": found.together,
                "with_overrides": self.outcome.after if self.overrides else None,
                "ceiling": self.ceiling,
            },
            "costs": [asdict(cost) for cost in found.costs],
            "costliest": costliest.name if costliest else None,
            "trials": [_trial_as_dict(trial) for trial in self.trials],
            "alter_the_result": [_trial_as_dict(trial) for trial in self.altering],
            "untried": [" ".join(as_overrides(change)) for change in self.untried],
            "notes": self.notes,
        }

    def as_text(self) -> str:
        """Return the trials, the notes and the conclusion, which are printed after the examination."""
        blocks = [_trials_table("Trials", self.trials), _trials_table("These alter the result", self.altering)]
        notes = list(self.notes)
        if self.untried:
            untried = ", ".join(" ".join(as_overrides(change)) for change in self.untried)
            notes.append(f"There was no time for {untried}. Raise doctor.budget_seconds to try them.")
        return "\n\n".join(filter(None, [*blocks, "\n".join(notes), self._conclusion()]))

    def _conclusion(self) -> str:
        found, outcome = self.examination, self.outcome
        wait = found.data_wait_fraction
        extent = "partly " if found.verdict == "input-bound" and wait < 0.5 else ""
        lines = [f"The command is {extent}{found.verdict}: it waits for data {wait:.0%} of the time."]
        if found.verdict == "input-bound" and (cost := found.costliest):
            share = cost.microseconds / sum(each.microseconds for each in found.costs if each.is_paid)
            name = f"the transform step '{cost.name}'" if cost.is_step else cost.name
            lines.append(f"The costliest part of loading is {name}, with {share:.0%} of the work.")
        lines.append(f"The ceiling is {self.ceiling:,.0f} images/s: the model alone, on one batch replayed.")
        if self.overrides:
            speeds = f"{outcome.before:,.0f} to {outcome.after:,.0f} images/s"
            lines.append(f"Append this to the command. It measured {outcome.gain:.2f}× as fast, from {speeds}:")
            return "\n".join([*lines, "", f"  {' '.join(self.overrides)}"])
        if self.trials or not self.untried:
            lines.append("There is nothing to gain: no setting that was tried is measurably faster.")
        if self.cheaper:
            lines.append(f"As fast, and cheaper: {' '.join(self.cheaper)}")
        return "\n".join(lines)


def describe_examination(found: Examination) -> str:
    speeds = {"loader alone": found.loader_alone, "model alone": found.model_alone, "both together": found.together}
    blocks = [table([["As given", "images/s"], *([f"  {name}", _speed(each)] for name, each in speeds.items())])]
    if found.costs:
        rows = [["One image, on one core", "µs"], *([f"  {c.name}", f"{c.microseconds:,.1f}"] for c in found.costs)]
        blocks.append(_with_remarks(rows, [cost.how for cost in found.costs]))
    return "\n\n".join(blocks)


def _trials_table(title: str, trials: list[Trial]) -> str:
    rows = [
        [f"  {' '.join(as_overrides(trial.change))}", _speed(trial.speed), f"{trial.gain:.2f}×" if trial.gain else "-"]
        for trial in trials
    ]
    remarks = [_remark(trial) for trial in trials]
    return _with_remarks([[title, "images/s", "gain"], *rows], remarks) if trials else ""


def _remark(trial: Trial) -> str:
    if trial.error:
        return f"failed: {trial.error}"
    return "kept" if trial.kept else ""


def _with_remarks(rows: list[list[str]], remarks: list[str]) -> str:
    lines = zip(table(rows).split("\n"), ["", *remarks], strict=False)
    return "\n".join(f"{line}   {remark}".rstrip() for line, remark in lines)


def _speed(speed: float | None) -> str:
    return "-" if speed is None else f"{speed:,.0f}"


def _trial_as_dict(trial: Trial) -> dict[str, Any]:
    facts = {"samples_per_sec": trial.speed, "gain": trial.gain, "kept": trial.kept, "error": trial.error}
    return {"overrides": as_overrides(trial.change), **facts}
