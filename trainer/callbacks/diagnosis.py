"""Says what held a run back. The rules read recorded timings and never a clock."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Literal

import numpy as np

from trainer.engine.timing import Phase, training_seconds
from trainer.loading.reading import Effort
from trainer.reporting.text import counted, duration

Verdict = Literal["input-bound", "compute-bound", "overhead-bound", "unknown"]

FEWEST_STEPS = 20
INPUT_BOUND_WAIT = 0.1
# A share of the training time that is worth a mention, and one that rules it.
NOTABLE, HEAVY = 0.05, 0.25
# About what Python and the dispatcher spend on a layer in each step, whatever the batch.
LAYER_OVERHEAD_SECONDS = 150e-6
SMALL_BATCH, SMALL_BATCH_SECONDS = 16, 0.02
LONGEST_PERIOD = 256
SLOW_RANK_RATIO = 1.5
LONG_PASS_SECONDS = 1.0
BUSY_SHARE, BUSY_SECONDS = 0.1, 0.5


@dataclass(frozen=True)
class Setup:
    """What the rules need to know of a run, besides its timings."""

    batch_size: int = 128  # over all devices
    devices: int = 1
    accumulate: int = 1
    layers: int = 1
    on_gpu: bool = False
    faster_precision: str | None = None  # than the run's fp32, on this device
    path_is_forced: bool = False  # loader.path rules out a faster one
    workers: int = 1
    workers_are_auto: bool = False
    cores: int = 1
    persistent_workers: bool = True
    uncached: bool = False  # files are decoded in every epoch, by choice
    may_downscale: bool = False  # dataset.downscale exists, and is not set
    log_every: int = 50
    effort: Callable[[], Effort] = Effort  # of this rank's training loader, so far


@dataclass
class Hindrance:
    """For how many seconds of the run other programs, or a CPU quota, kept it from its cores."""

    watched: float = 0.0
    crowded: float = 0.0  # by other programs
    throttled: float = 0.0  # by its container
    taken: float = 0.0  # the CPU time that the others used while they crowded it
    cores: int = 1

    @property
    def matters(self) -> bool:
        return self.crowded + self.throttled >= max(BUSY_SECONDS, BUSY_SHARE * self.watched)

    def __str__(self) -> str:
        if self.throttled > self.crowded:
            return (
                f"The container is throttled: it ran out of its CPU quota for {self.throttled / self.watched:.0%} of "
                "the time. Raise the quota, or stop what else runs in it."
            )
        return (
            f"The machine is busy: for {self.crowded / self.watched:.0%} of the time, other programs took "
            f"{self.taken / self.crowded:.1f} of its {counted(self.cores, 'core')}. The run would be faster alone."
        )


@dataclass
class Timings:
    steps: int = 0
    seconds: dict[Phase, float] = field(default_factory=dict)
    # The rest covers only this process's part of a resumed run, which took `observed` seconds of training.
    observed: float = 0.0
    opening_waits: list[float] = field(default_factory=list)  # for the first batch of each epoch
    waits: Sequence[float] = ()  # for the latest other batches
    wait_by_rank: Sequence[float] = ()
    forward_by_rank: Sequence[float] = ()
    hindrance: Hindrance = field(default_factory=Hindrance)

    def share(self, *phases: Phase) -> float:
        """Return the time of these phases as a share of the training passes."""
        return sum(self.seconds.get(phase, 0.0) for phase in phases) / training_seconds(self.seconds)


@dataclass(frozen=True)
class Finding:
    name: str
    text: str
    overrides: tuple[str, ...] = ()


@dataclass(frozen=True)
class Diagnosis:
    verdict: Verdict = "unknown"
    text: str = f"The verdict is unknown: it takes {FEWEST_STEPS} steps to tell what holds a run back."
    findings: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    stall_period: int | None = None  # in batches
    slow_rank: int | None = None
    busy_machine: bool = False


def diagnose(timings: Timings, setup: Setup) -> Diagnosis:
    own = _diagnose_the_run_itself(timings, setup)
    return replace(own, text=f"{own.text} {timings.hindrance}", busy_machine=True) if timings.hindrance.matters else own


def _diagnose_the_run_itself(timings: Timings, setup: Setup) -> Diagnosis:
    computing, waiting = timings.seconds.get("features", 0.0), timings.seconds.get("feature_wait", 0.0)
    training = training_seconds(timings.seconds)
    if computing + waiting > max(training, LONG_PASS_SECONDS if timings.steps else 0):
        return _diagnose_features(computing, waiting, setup)
    if timings.steps < FEWEST_STEPS or not training:
        return Diagnosis()
    verdict = classify(timings, setup)
    period = _costly_period(timings, setup) if verdict == "input-bound" else None
    rank, rank_findings = _slow_rank(timings)
    findings = [
        *rank_findings,
        *(_loading_shares(setup.effort()) if verdict == "input-bound" else []),
        *([_stall(period, setup)] if period else []),
        *_epoch_pause(timings, setup),
        *_crowding(verdict, timings, setup),
        *_side_work(timings, setup),
    ]
    fixes = [*_fixes(verdict, timings, setup), *(override for finding in findings for override in finding.overrides)]
    overrides = list(dict.fromkeys(fixes))

    sentences = [_headline(verdict, timings, setup)]
    if findings:
        joined = "; ".join(finding.text for finding in findings)
        sentences.append(f"{joined[0].upper()}{joined[1:]}.")
    sentences.append(_advice(verdict, overrides))
    return Diagnosis(verdict, " ".join(sentences), [finding.name for finding in findings], overrides, period, rank)


def _diagnose_features(computing: float, waiting: float, setup: Setup) -> Diagnosis:
    whole = computing + waiting
    figures = f"the features took {duration(whole)}, {waiting / whole:.0%} of it waiting for images"
    if waiting >= INPUT_BOUND_WAIT * whole:
        advice = " Large photos are quicker to read again with dataset.downscale=256." if setup.may_downscale else ""
        extent = "partly " if waiting < computing else ""
        return Diagnosis("input-bound", f"The run is {extent}input-bound: {figures}.{advice}", ["features"])
    advice = "A rerun computes only those of new images. A smaller transform.size is faster, and changes the result."
    return Diagnosis("compute-bound", f"The run is compute-bound: {figures}. {advice}", ["features"])


def classify(timings: Timings, setup: Setup) -> Verdict:
    if timings.share("data_wait") >= INPUT_BOUND_WAIT or timings.share("transfer") > timings.share("compute"):
        return "input-bound"
    if timings.share("logging") >= HEAVY or _batch_is_too_small(timings, setup):
        return "overhead-bound"
    return "compute-bound"


def stall_period(waits: Sequence[float]) -> int | None:
    """Return the number of batches after which the pattern of waits repeats, when they are uneven and it does."""
    lags = min(LONGEST_PERIOD, len(waits) // 4)
    if lags < 2:
        return None
    # Without its few longest waits, one hiccup cannot hide the pattern.
    series = np.minimum(waits, np.sort(waits)[-3])
    if series.std() <= 0.4 * series.mean():
        return None
    series -= series.mean()
    likeness = np.array([series[lag:] @ series[: len(series) - lag] for lag in range(lags + 1)]) / (series @ series)
    # A slow drift resembles itself at every lag, whereas a period has a dip before it.
    peaks = np.where(likeness - np.minimum.accumulate(likeness) >= 0.4, likeness, 0)
    # Multiples of the period score as well as it does.
    return int(np.argmax(peaks >= 0.7 * peaks.max())) if peaks.max() >= 0.4 else None


def _costly_period(timings: Timings, setup: Setup) -> int | None:
    batches = timings.steps * setup.accumulate
    if sum(timings.waits) < NOTABLE * training_seconds(timings.seconds) / batches * len(timings.waits):
        return None
    period = stall_period(timings.waits)
    # What comes only once in an epoch belongs to its start or its end.
    return period if period and 2 * period * len(timings.opening_waits) <= batches else None


def _batch_is_too_small(timings: Timings, setup: Setup) -> bool:
    seconds = timings.seconds.get("compute", 0.0) / (timings.steps * setup.accumulate)
    is_tiny = setup.batch_size <= SMALL_BATCH * setup.devices and seconds < SMALL_BATCH_SECONDS
    return is_tiny or seconds < 2 * LAYER_OVERHEAD_SECONDS * setup.layers


def _headline(verdict: Verdict, timings: Timings, setup: Setup) -> str:
    step = f"{1000 * training_seconds(timings.seconds) / timings.steps:,.1f} ms step"
    wait, transfer, compute = timings.share("data_wait"), timings.share("transfer"), timings.share("compute")
    moving = f", {transfer:.0%} on moving and finishing batches" if transfer >= NOTABLE else ""
    figures = f"each {step} spends {wait:.0%} waiting for data{moving} and {compute:.0%} on the model"
    if verdict == "overhead-bound" and _batch_is_too_small(timings, setup):
        figures += f", where a batch of {setup.batch_size} is too little work to outweigh a step's fixed costs"
    elif verdict != "compute-bound" and compute > 0.5:
        return f"The run is partly {verdict}: {figures}."
    return f"The run is {verdict}: {figures}."


def _advice(verdict: Verdict, overrides: list[str]) -> str:
    if not overrides and verdict == "input-bound":
        return "Add task=doctor to the command to see which step of loading costs most."
    if not overrides:
        return "A faster loader would gain little; task=doctor measures threads and memory format."
    alters = any(override.startswith(("loader.batch_size=", "train.precision=")) for override in overrides)
    warning = ", which changes the result" if alters else ""
    return f"Try {' '.join(overrides)}{warning}, or let task=doctor measure the options."


def _fixes(verdict: Verdict, timings: Timings, setup: Setup) -> Iterator[str]:
    if verdict == "input-bound":
        if setup.path_is_forced:
            yield "loader.path=auto"
        free_cores = setup.cores - 1 if setup.on_gpu else setup.cores
        if not setup.workers_are_auto and setup.workers < free_cores:
            yield "loader.num_workers=auto"
        if setup.uncached:
            yield "dataset.cache=true"
    elif _batch_is_too_small(timings, setup):
        yield f"loader.batch_size={max(4 * setup.batch_size, 64 * setup.devices)}"
    elif setup.faster_precision:
        yield f"train.precision={setup.faster_precision}"


def _loading_shares(effort: Effort) -> Iterator[Finding]:
    if not effort.decoding:  # nothing tells the parts of an array's or a user's loading apart
        return
    rest = effort.seconds - effort.storage - effort.decoding
    parts = {"storage": effort.storage, "decoding": effort.decoding, "transforms": rest}
    first, second, third = sorted(parts, key=lambda name: -parts[name])
    shares = {name: f"{seconds / effort.seconds:.0%}" for name, seconds in parts.items()}
    text = f"the loader spends {shares[first]} of its time on {first}, {shares[second]} on {second} and "
    yield Finding(first, f"{text}{shares[third]} on {third}")


def _stall(period: int, setup: Setup) -> Finding:
    text = f"it stalls every {period} {'steps' if setup.accumulate == 1 else 'batches'}"
    if period == setup.workers:
        text += f" because its {period} workers deliver together, which a longer queue would not change"
    return Finding("periodic_stall", text)


def _epoch_pause(timings: Timings, setup: Setup) -> Iterator[Finding]:
    if not timings.opening_waits or not timings.waits:
        return
    # Workers always start with the first epoch. It is a pattern when they do so again.
    pauses = timings.opening_waits[1:] or timings.opening_waits
    typical = median(pauses)
    if typical * len(pauses) < NOTABLE * timings.observed or typical < 2 * np.quantile(timings.waits, 0.9):
        return
    if len(timings.opening_waits) == 1 and setup.persistent_workers:
        yield Finding("slow_start", f"the first batch alone took {_brief(typical)}, which a longer run would hide")
    else:
        fix = () if setup.persistent_workers or not setup.workers else ("loader.persistent_workers=true",)
        yield Finding("epoch_pause", f"each epoch starts with a pause of {_brief(typical)}", fix)


def _crowding(verdict: Verdict, timings: Timings, setup: Setup) -> Iterator[Finding]:
    # Workers that sleep for most of the run are in nobody's way.
    if setup.workers > setup.cores and setup.effort().seconds >= HEAVY * timings.observed:
        # A starved run's workers may be waiting on a disk, and then a few spare ones do help.
        is_excess = verdict != "input-bound" or setup.workers > 2 * setup.cores
        yield Finding(
            "more_workers_than_cores",
            f"{setup.workers} workers share {counted(setup.cores, 'core')}, which pays only if they mostly wait",
            ("loader.num_workers=auto",) if is_excess else (),
        )


def _side_work(timings: Timings, setup: Setup) -> Iterator[Finding]:
    if timings.share("logging") >= HEAVY:
        fix = f"train.log_every={max(500, 10 * setup.log_every)}"
        yield Finding("logging", f"logging takes {timings.share('logging'):.0%} of it", (fix,))
    if timings.share("checkpoints") >= HEAVY and timings.seconds["checkpoints"] >= 1:
        yield Finding("checkpoints", f"checkpoints took another {duration(timings.seconds['checkpoints'])}")


def _slow_rank(timings: Timings) -> tuple[int | None, list[Finding]]:
    """Find a rank that holds up the others, by the parts of a step that each does alone. They meet in the rest."""
    # The backward pass costs about two forward ones, and is as much slower.
    parts = ("waited for data", timings.wait_by_rank, 1), ("run forward passes", timings.forward_by_rank, 3)
    for activity, seconds, weight in parts:
        if len(seconds) < 2:
            continue
        rank = int(np.argmax(seconds))
        own, others = seconds[rank], median(np.delete(seconds, rank))
        if own >= SLOW_RANK_RATIO * others and weight * (own - others) >= INPUT_BOUND_WAIT * timings.observed:
            text = f"rank {rank} holds up the others, having {activity} for {_brief(own)} against {_brief(others)}"
            return rank, [Finding("slow_rank", text)]
    return None, []


def _brief(seconds: float) -> str:
    return f"{1000 * seconds:.0f} ms" if seconds < 1 else duration(seconds)
