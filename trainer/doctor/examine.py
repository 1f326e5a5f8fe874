"""Measures what holds a command back, and searches for settings that make it faster."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from trainer import launch
from trainer.callbacks.diagnosis import classify
from trainer.config import Config
from trainer.config.stored import with_values
from trainer.console import console
from trainer.datasets import Data, load_data
from trainer.doctor.bench import Bench
from trainer.doctor.costs import image_costs
from trainer.doctor.report import Examination, Report, describe_examination
from trainer.doctor.search import CONFIRMING_ROUNDS, MARGIN, Changes, Knob, OutOfTime, Search, Value, knob_for
from trainer.errors import UserError
from trainer.host import usable_cores
from trainer.loading.order import World
from trainer.objectives import build_objective
from trainer.reporting.text import as_overrides, duration, labelled
from trainer.runs.files import write_atomically
from trainer.runs.folder import OUTPUTS, fresh_folder
from trainer.strategies.devices import Machine, Placement, place
from trainer.strategies.group import launched_ranks, open_strategy
from trainer.strategies.precision import support_of
from trainer.training.build_loaders import array_size, uses_channels_last
from trainer.training.choosing import choose
from trainer.training.failures import explained
from trainer.training.normalization import with_normalization
from trainer.training.overview import setup_of
from trainer.training.torch_settings import torch_settings

# The budget is divided into this many windows. A full search takes about 30, and needs the rest to set them up.
WINDOWS = 45
SHORTEST_WINDOW = 0.02
# The most of the remaining time that confirming the result, or filling the cache, may take.
CONFIRMING_SHARE, CACHING_SHARE = 0.35, 0.4
CLOSING_SECONDS = 0.5
# The rounds of before and after, the ceiling, and two changes that alter the result.
CLOSING_MEASUREMENTS = 2 * CONFIRMING_ROUNDS + 3
MOST_WORKERS = 32
UNSTEADY = 1.3


def examine(typed: Config) -> dict[str, Any]:
    """Measure the command, print and write the report, and return what doctor.json holds."""
    began = launch.began()
    if launched_ranks() is not None:
        raise UserError("task=doctor is one process. Run it without the launcher, with strategy=ddp if you train so.")
    _report_file(typed)  # a minute's measuring must not end in a refusal that could be foreseen
    deadline = began + typed.doctor.budget_seconds - CLOSING_SECONDS

    with explained(typed), ExitStack() as stack:
        placement, world, notes = _one_rank(place(typed.strategy, Machine.detect()), stack)
        if typed.train.compile:
            notes.append("These are the figures without train.compile, as each trial would have to compile anew.")
        if typed.train.cache_features and typed.model.arguments.get("freeze_backbone"):
            notes.append(
                "These are the figures of a pass over images. Later epochs on cached features are far quicker."
            )
        typed = with_values(typed, {"train.compile": False, "train.cache_features": False})
        objective = build_objective(typed.objective)
        data = load_data(typed.dataset, None, objective.labelling)
        for warning in data.warnings:
            console.print(f"Warning: {warning}", style="yellow")
        typed = _settled(typed, data, placement, notes)
        window = max(SHORTEST_WINDOW, (deadline - time.perf_counter()) / WINDOWS)
        bench = Bench(with_normalization(typed, data), objective, data, placement, world, stack, window)
        found = _measure(bench, deadline)
        console.print(f"{describe_examination(found)}\n\nTrying other settings...\n")
        report = _treat(bench, found, deadline, notes)

    took = time.perf_counter() - began
    if took > typed.doctor.budget_seconds:
        notes.append(f"This took {duration(took)}, over the budget: start-up and a few steps need that long.")
    content = {**report.as_dict(), "seconds": took}
    console.print(report.as_text())
    file = _report_file(typed)
    with _writing(file or OUTPUTS):
        file = file or fresh_folder(OUTPUTS.absolute(), f"doctor_{typed.dataset.name}") / "doctor.json"
        write_atomically(file, json.dumps(content, indent=2, allow_nan=False) + "\n")
    console.print(f"\nWrote {file}")
    return content


def _settled(config: Config, data: Data, placement: Placement, notes: list[str]) -> Config:
    """Return the config with each `auto` replaced as in a run that has no time limit."""
    unlimited = with_values(config, {"train.time_limit": None})
    with open_strategy(config.strategy, placement) as strategy:
        chosen = choose(unlimited, data, strategy, time.perf_counter(), None)
    if chosen:
        notes.append(f"These are the figures with {as_overrides(chosen)}.")
    return with_values(config, chosen)


def _report_file(config: Config) -> Path | None:
    """Return the file in `output_dir`, if that is given. Refuse one that is taken or has no folder to lie in."""
    if not config.output_dir:
        return None
    file = Path(config.output_dir) / "doctor.json"
    if file.exists() and not config.overwrite:
        raise UserError(f"{file} exists. Name another folder with output_dir, or add overwrite=true.")
    with _writing(file.parent):
        file.parent.mkdir(parents=True, exist_ok=True)
    return file


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}. Name another folder with output_dir.") from error


def _one_rank(placement: Placement, stack: ExitStack) -> tuple[Placement, World, list[str]]:
    """Return the placement and share of one DDP rank that works alone, and a note that says so."""
    if placement.name != "ddp":
        return placement, World(), []
    ranks = len(placement.devices)
    if "LOCAL_WORLD_SIZE" not in os.environ:
        os.environ["LOCAL_WORLD_SIZE"] = str(ranks)
        stack.callback(os.environ.pop, "LOCAL_WORLD_SIZE")
    note = f"These are the figures of one of {ranks} ranks, with its share of the batch and the cores, working alone."
    return Placement("single", placement.devices[:1]), World(0, ranks), [note]


def _measure(bench: Bench, deadline: float) -> Examination:
    """Measure the command as given. The verdict needs the first two measurements, so they ignore the budget."""
    with bench.opened({}) as (config, loader):
        learner = bench.learner(config, loader)
        setup = replace(setup_of(config, loader, learner.model, learner.strategy), accumulate=1)
        model = f"{type(learner.model).__name__} on {', '.join(bench.placement.devices)}, batch {setup.batch_size}"
        rows = [("Transform", " > ".join(loader.steps)), ("Loader", loader.description), ("Model", model)]
        console.print(labelled([("Data", config.dataset.name), *rows]) + "\n")
        costs = image_costs(loader, bench.data.train.images, bench.device, bench.window / 2)
    model_alone, together = bench.model_alone({}), bench.together({})
    bench.deadline, loader_alone = deadline, None
    with suppress(OutOfTime):
        loader_alone = bench.loader_alone()
    verdict, wait = classify(together.timings, setup), together.timings.share("data_wait")
    return Examination(verdict, wait, together.speed, model_alone, loader_alone, costs)


def _treat(bench: Bench, found: Examination, deadline: float, notes: list[str]) -> Report:
    """Search for faster settings, and confirm the best of them."""
    search = Search(found.together)
    to_confirm = CLOSING_MEASUREMENTS * bench.longest
    bench.deadline = deadline - min(to_confirm, CONFIRMING_SHARE * max(0.0, deadline - time.perf_counter()))
    for knob in _knobs(bench, search, found, notes):
        search.turn(knob, bench.speed)
    bench.deadline = deadline
    bench.widen(CLOSING_MEASUREMENTS + 1, most=3)
    search.best = bench.effective(search.best)
    outcome = search.confirm(bench.speed)
    drift = max(outcome.before / found.together, found.together / outcome.before)
    # A loader cannot speed the model up, so that is drift too.
    if max(drift, found.together / found.model_alone) >= UNSTEADY:
        notes.append("This machine's speed changed between measurements. Run the doctor again when it is idle.")
    search.speed, ceiling = outcome.after, found.model_alone
    with suppress(OutOfTime):
        if any(key.startswith("train.") for key in outcome.changes) and outcome.gain >= MARGIN:
            ceiling = bench.model_alone(outcome.changes)
    altering = [trial for change in _altering(bench) if (trial := search.attempt(change, bench.speed))]
    # The model alone is no slower than with a loader, though one short measurement can say so.
    return Report(found, search.trials, outcome, max(ceiling, outcome.after), altering, search.untried, notes)


def _knobs(bench: Bench, search: Search, found: Examination, notes: list[str]) -> Iterator[Knob]:
    """Yield the knobs, the likeliest first. Each is laid out in its turn, from the settings that have won so far."""
    of_loader = chain(_storage_knobs(bench, found, notes), _worker_knobs(bench, search, notes))
    if found.verdict == "input-bound":
        return chain(of_loader, _model_knobs(bench))
    return chain(_model_knobs(bench), of_loader)


def _storage_knobs(bench: Bench, found: Examination, notes: list[str]) -> Iterator[Knob]:
    """Yield the knobs for the loader's path and for where the pixels are kept."""
    given, on_cpu = bench.config.loader, bench.device.type == "cpu"
    # Workers that suited one path, or that restart in every epoch as the stock preset's do, could hide another's gain.
    usual = bench.effective({"loader.num_workers": "auto", "loader.persistent_workers": True})
    paths = list(dict.fromkeys(["auto", "batched", given.path] if on_cpu else ["auto", given.path]))
    yield Knob([{"loader.path": path, **usual} for path in paths], paths.index(given.path))

    if bench.config.dataset.arguments.get("cache") is False and not bench.data.train.images.blocks:
        reading = sum(cost.microseconds for cost in found.costs if cost.name in ("reading", "decoding")) / 1e6
        filling = reading * sum(map(len, bench.data.splits.values()))
        if filling <= CACHING_SHARE * (bench.deadline - time.perf_counter()):
            yield knob_for("dataset.cache", [False, True], False)
        else:
            notes.append(f"dataset.cache=true would end the decoding, after up to {duration(filling)} to fill it.")
    if not on_cpu and given.resident is not True and array_size(bench.data.train):
        yield knob_for("loader.resident", [given.resident, True], given.resident)


def _worker_knobs(bench: Bench, search: Search, notes: list[str]) -> Iterator[Knob]:
    with bench.opened(search.best | {"loader.num_workers": "auto"}) as (_, loader):
        automatic, by_image = loader.num_workers, loader.path in ("per-image", "stock")
    if not automatic:
        notes.append(f"Workers and prefetch were not tried, as this loader has no use for them: {loader.description}.")
        return
    yield _worker_count_knob(with_values(bench.config, search.best).loader.num_workers, automatic, by_image=by_image)
    config = with_values(bench.config, search.best).loader
    if config.num_workers:
        depth = config.prefetch_factor or 2
        yield knob_for("loader.prefetch_factor", sorted({2, depth, 4}), depth)
        yield knob_for("loader.persistent_workers", [config.persistent_workers, True], config.persistent_workers)


def _worker_count_knob(given: int | str, automatic: int, *, by_image: bool) -> Knob:
    cores, current = usable_cores(), automatic if isinstance(given, str) else given
    # Only work that is done image by image can be waiting for something, and so gain from spare workers.
    spare = [count for count in (2 * cores, 4 * cores) if by_image and count <= MOST_WORKERS]
    counts = sorted({0, max(1, automatic // 2), automatic, current, *spare})
    values: list[Value] = ["auto" if count == automatic else count for count in counts]
    return knob_for("loader.num_workers", values, values[counts.index(current)])


def _model_knobs(bench: Bench) -> Iterator[Knob]:
    if bench.device.type == "cpu":
        with torch_settings(bench.config.train):
            threads, cores = torch.get_num_threads(), usable_cores()
        yield knob_for("train.threads", sorted({max(1, cores // 2), cores, threads}), threads)
    channels_last = uses_channels_last(bench.config, bench.device)
    if bench.device.type != "mps":  # where the faster layout may be the one with wrong gradients
        yield knob_for("train.channels_last", [channels_last, not channels_last], channels_last)


def _altering(bench: Bench) -> Iterator[Changes]:
    """Yield the changes that may be faster, but alter the result."""
    if 2 * bench.config.loader.batch_size <= len(bench.data.train):
        yield {"loader.batch_size": min(max(2 * bench.config.loader.batch_size, 64), len(bench.data.train))}
    if bench.config.train.precision == "fp32" and (fastest := support_of(bench.device).fastest) != "fp32":
        yield {"train.precision": fastest}
