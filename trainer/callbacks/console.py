"""A progress bar with images/s and the time left, or plain lines where there is no terminal; then the result."""

import time
from collections.abc import Iterator
from typing import Any

from rich.progress import BarColumn, Progress, TextColumn

from trainer.console import PLAIN_LINE_SECONDS, console
from trainer.engine.callback import Callback, Metrics
from trainer.engine.run import Run
from trainer.objectives import Objective
from trainer.objectives.base import LOSS
from trainer.reporting.log import log
from trainer.reporting.scores import STEERED
from trainer.reporting.text import as_overrides, counted, duration, labelled, table
from trainer.runs.folder import RunFolder
from trainer.strategies.replica import replica_in

BAR_SECONDS = 0.2
PLAIN_METHODS = (None, "test split", "validation")  # by which the headline is a split's own score


class Console(Callback):
    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._interval = BAR_SECONDS if console.is_terminal else PLAIN_LINE_SECONDS
        self._loss = ""

    def on_start(self, run: Run) -> None:
        self._began, self._first_step = time.monotonic(), run.step
        self.on_epoch_start(run)  # which a run that resumes in the middle of an epoch does not get

    def on_epoch_start(self, run: Run) -> None:
        self._started = self._stepped_at = self._shown_at = time.monotonic()
        self._samples = 0

    def on_step_end(self, run: Run) -> None:
        self._samples += run.step_size
        self._stepped_at = time.monotonic()
        if run.step == self._first_step + 1 and replica_in(run.learner.wrapped).seen["dropped"]:
            log.warning(
                "The model returns more than its logits, and the rest plays no part in training. To use it, give "
                "your loss an argument named output."
            )
        if self._stepped_at - self._shown_at < self._interval:
            return
        self._shown_at, steps = self._stepped_at, run.epoch_steps
        done = run.step - steps.start
        status = f"{done:,}/{len(steps):,}{self._loss}  {self._speed()}  {self._time_left(run)} left"
        if not console.is_terminal:
            log.info("%s  step %s", _title(run), status)
            return
        if not self._bar:
            columns = TextColumn(_title(run)), BarColumn(), TextColumn("{task.description}")
            # Drawn by this thread: one of its own would take turns at the GIL with the loop.
            self._bar = Progress(*columns, console=console, transient=True, auto_refresh=False)
            self._task = self._bar.add_task("")
            self._bar.start()
        self._bar.update(self._task, total=len(steps), completed=done, description=status, refresh=True)

    def on_log(self, run: Run, metrics: Metrics) -> None:
        if run.interval:
            self._loss = f"  loss {metrics['train/loss']:.3f}"

    def on_epoch_end(self, run: Run, metrics: Metrics) -> None:
        self.on_exit(run, None)
        parts = [
            _title(run),
            *(_figures(run, split, metrics) for split in ("train", "val") if f"{split}/loss" in metrics),
        ]
        if self._samples:
            parts += [self._speed(), f"{self._time_left(run)} left"]
        if run.is_best:
            parts.append("best")
        log.info("  ".join(parts))

    def on_end(self, run: Run, metrics: Metrics) -> None:
        if reason := run.progress.stop_reason:
            log.info("Stopped early: %s.", reason.rstrip("."))
        log.info(closing(RunFolder(run.folder).read_summary(), run.objective, list(run.config.metrics)))

    def on_exit(self, run: Run, error: BaseException | None) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _speed(self) -> str:
        return f"{self._samples / max(self._stepped_at - self._started, 1e-6):,.0f} images/s"

    def _time_left(self, run: Run) -> str:
        per_step = (time.monotonic() - self._began) / (run.step - self._first_step)
        return duration(per_step * (run.timeline.total_steps - run.step))


def _title(run: Run) -> str:
    return f"Epoch {run.epoch}/{run.timeline.epochs}" if run.epoch else "Solved head"


def _figures(run: Run, split: str, metrics: Metrics) -> str:
    scores, words = run.objective.scores, [split]
    for name in dict.fromkeys(["loss", run.objective.headline, run.config.train.monitor]):
        if (value := metrics.get(f"{split}/{name}")) is not None:
            words += [name, format(value, ".1%" if name in scores and "%" in scores[name].format else ".3f")]
    return " ".join(words)


def closing(summary: dict[str, Any], objective: Objective, own_metrics: list[str]) -> str:
    """Return the result in `summary` as text for people."""
    headline, method = summary["headline"], summary["headline"]["method"]
    scored = {name: summary[name] for name in ("test", "val") if summary[name]["samples"]}
    lead = describe_headline(headline, objective)
    if method not in PLAIN_METHODS:
        scored = {method: headline, "kept weights": summary["val"]}
        if STEERED in method:
            lead += "\nThese images may have stopped training or lowered its rate, so report a test split's score."
        else:
            lead += "\nReport that score. These images chose or calibrated the kept weights, so theirs is flattered."
    blocks = [lead, *([_scores(scored, objective, own_metrics)] if scored else [])]
    seconds = summary["seconds"]
    spent = ", ".join(f"{phase.replace('_', ' ')} {duration(each)}" for phase, each in seconds.items() if each >= 0.05)
    rows = [
        *_model_rows(summary, objective),
        *(("Caution", text) for text in summary["cautions"]),
        *_speed_rows(summary),
        ("Time", f"{duration(sum(seconds.values()))}: {spent}"),
        ("Verdict", summary["diagnosis"]["text"]),
        *(("Next", f"{step['reason']}: {step['command']}") for step in summary["next_steps"]),
        ("Run", summary["run_dir"]),
    ]
    return "\n" + "\n\n".join([*blocks, labelled(rows)])


def describe_headline(headline: dict[str, Any], objective: Objective) -> str:
    if not headline["samples"]:
        return "No validation or test images were scored, so there is no score."
    name, score = next(iter(objective.scores.items()))
    images = counted(headline["samples"], "test image" if headline["split"] == "test" else "validation image")
    how = "" if headline["method"] in PLAIN_METHODS else f" ({headline['method']})"
    return f"{score.title} {score.shown(headline[name])} on {images}{how}."


def _model_rows(summary: dict[str, Any], objective: Objective) -> Iterator[tuple[str, str]]:
    weights = summary["weights"]
    if weights["step"]:
        kept = f"the best by validation {weights['monitor']}" if weights["monitor"] else "the last"
        kept += f", from step {weights['step']:,}"
        if weights["ema"]:
            kept += ", averaged"
    else:
        kept = "the solved head, which fine-tuning did not beat" if summary["steps"] else "the solved head"
    yield "Weights", f"{kept}: {weights['file']}"
    corrections = summary["dataset"].get("corrections")
    if (found := summary["cross_validation"]) and not corrections:  # which may have come from a model like this
        name, score = next(iter(objective.scores.items()))
        shown = f"{score.title} {score.shown(found[name])}"
        yield "Folds", f"{shown} for the solved head, on {found['samples']:,} training images that chose its penalty"
    if corrections:
        yield (
            "Corrected",
            f"{counted(corrections['relabelled'], 'image')} relabelled and {corrections['removed']:,} removed",
        )
    if summary["chosen"]:
        yield "Chosen", as_overrides(summary["chosen"])


def _speed_rows(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if features := summary["features"]:
        speed = features["throughput"]["samples_per_sec"]
        yield (
            "Features",
            f"{features['computed']:,} computed, {features['reused']:,} from the cache, {speed:,.0f} images/s",
        )
    if summary["steps"]:
        throughput = summary["throughput"]
        yield (
            "Speed",
            f"{throughput['samples_per_sec']:,.0f} images/s, {throughput['step_ms']:,.1f} ms a step, "
            f"{throughput['data_wait_fraction']:.0%} of it waiting for data",
        )


def _scores(scored: dict[str, dict[str, Any]], objective: Objective, own_metrics: list[str]) -> str:
    splits = list(scored.values())
    above, below = objective.summary_rows(splits)
    titles = {**{name: name for name in own_metrics if name in splits[0]}, "loss": LOSS.title}
    figures = [[title, *(LOSS.shown(split[name]) for split in splits)] for name, title in titles.items()]
    return table([["", *scored], *above, *figures, ["Samples", *(f"{each['samples']:,}" for each in splits)], *below])
