"""What is known of a run before its first step."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from trainer.callbacks.diagnosis import Setup
from trainer.config import Config
from trainer.engine.resizing import scaled_size
from trainer.engine.run import Run
from trainer.host import usable_cores
from trainer.loading.loader import Loader, Loaders
from trainer.optim.rates import Rates
from trainer.reporting.text import as_overrides, counted, duration, labelled
from trainer.strategies.devices import Placement
from trainer.strategies.single import Strategy
from trainer.training.build_loaders import uses_channels_last


def facts_of(run: Run, train: Loader) -> dict[str, Any]:
    """The summary's sections on what was used. Every rank must call this."""
    config, strategy = run.config, run.learner.strategy
    return {
        "seed": config.seed,
        "tta": config.tta,
        "dataset": {"name": config.dataset.name, "source": run.data.source, **run.data.details},
        "loader": {"path": train.path, "workers": train.num_workers, "transform": train.steps},
        "model": {
            "name": type(run.model).__name__,
            "parameters": sum(parameter.numel() for parameter in run.model.parameters()),
            "channels_last": uses_channels_last(config, strategy.device),
            "precision": strategy.precision,
        },
        "strategy": {
            "name": strategy.name,
            "devices": strategy.devices(),
            "batch_per_device": strategy.batch_shares(config.loader.batch_size),
            "threads": torch.get_num_threads(),
        },
    }


def describe_run(run: Run, placement: Placement, facts: dict[str, Any], loaders: Loaders) -> str:
    config, timeline, train, model, strategy = (
        run.config,
        run.timeline,
        loaders.train,
        facts["model"],
        facts["strategy"],
    )
    splits = {"train": train, "val": loaders.val, "test": loaders.test}
    sizes = ", ".join(f"{loader.samples:,} {name}" for name, loader in splits.items() if loader)
    source = facts["dataset"]["source"]
    precision = model["precision"] + " (auto)" * (config.train.precision == "auto")
    layout = ", channels_last" * model["channels_last"] + ", compiled" * bool(config.train.compile)

    device = f"{', '.join(strategy['devices'])} (strategy={strategy['name']}, {counted(strategy['threads'], 'thread')})"
    batch = f"batch {config.loader.batch_size}"
    if len(shares := strategy["batch_per_device"]) > 1:
        batch += f" ({' or '.join(map(str, sorted(set(shares))))} per device)"
    noun = run.objective.labelling.noun
    if config.train.accumulate > 1:
        batch += f", {config.train.accumulate} batches a step"
    if scales := config.train.progressive_resize:
        sizes_in_turn = ("×".join(map(str, scaled_size(train.shape[1:], scale))) for scale in scales)
        batch += f", at {' then '.join(dict.fromkeys(sizes_in_turn))}"
    if config.train.time_limit:
        batch += f"; fitted to {duration(config.train.time_limit)}"
    if config.tta != "none":
        batch += f"; scored with tta={config.tta}"

    length = f"{counted(timeline.epochs, 'epoch')}, {counted(timeline.total_steps, 'step')}, {batch}"
    if config.train.head_penalty and timeline.total_steps:
        length = f"the head is solved, then {length}; whichever validates best is kept"
    elif config.train.head_penalty:
        length = "the head is solved outright; nothing else trains, so there are no steps"

    rows = [
        (
            "Data",
            f"{config.dataset.name}: {sizes}, {counted(len(loaders.classes), noun)}{source and f' ({source})'}",
        ),
        ("Transform", f"{' > '.join(train.steps) or 'none'}, giving {'×'.join(map(str, train.shape))}"),
        ("Loader", train.description),
        ("Model", f"{model['name']}, {model['parameters']:,} parameters, {precision}{layout}"),
        *(_optimizers(run.learner.rates) if timeline.total_steps else []),
        ("Device", f"{device}; {placement.note}" if placement.note else device),
        ("Training", length),
        *([("Chosen", as_overrides(facts["chosen"]))] if facts["chosen"] else []),
        ("Run", str(run.folder)),
    ]
    return labelled(rows) + "\n"


def _optimizers(rates: Rates) -> Iterator[tuple[str, str]]:
    """A row for each optimizer, which also says what it trains if there are several."""
    for position, group in enumerate(rates.groups):
        text = f"{type(group.optimizer).__name__} at {rates.starts[position][0]['lr']:.3g}"
        if len(rates.groups) > 1:
            first, last = group.names[0], group.names[-1]
            parameters = sum(each.numel() for part in group.optimizer.param_groups for each in part["params"])
            which = first if first == last else f"{first} to {last}"
            text += f", {counted(parameters, 'parameter')}, {which} ({group.key})"
        yield "" if position else "Optimizer", text


def describe_schedule_change(run: Run, old_total: int) -> str:
    step, timeline, rates = run.step, run.timeline, run.learner.rates
    resuming = f"Resuming after step {step:,} of {timeline.total_steps:,}."
    if old_total == timeline.total_steps:
        return resuming
    old_rate, new_rate = rates.main_rate(step, old_total), rates.main_rate(step, timeline.total_steps)
    return (
        f"{resuming} The learning-rate schedule was laid over {old_total:,} steps and now spans "
        f"{timeline.total_steps:,}, so the rate goes on from {new_rate:.3g} where it was {old_rate:.3g}."
    )


def setup_of(config: Config, loader: Loader, model: nn.Module, strategy: Strategy) -> Setup:
    on_gpu, fastest = strategy.device.type != "cpu", strategy.support().fastest
    return Setup(
        batch_size=config.loader.batch_size,
        devices=len(strategy.batch_shares(config.loader.batch_size)),
        accumulate=config.train.accumulate,
        layers=sum(not any(True for _ in module.children()) for module in model.modules()),
        on_gpu=on_gpu,
        faster_precision=fastest if strategy.precision == "fp32" != fastest else None,
        path_is_forced=config.loader.path == "stock" or (config.loader.path == "batched" and not on_gpu),
        workers=loader.num_workers,
        workers_are_auto=config.loader.num_workers == "auto",
        cores=usable_cores(),
        persistent_workers=config.loader.persistent_workers,
        uncached=config.dataset.arguments.get("cache") is False and not loader.order.blocks,  # shards stay encoded
        may_downscale=config.dataset.arguments.get("downscale", False) is None,
        log_every=config.train.log_every,
        effort=lambda: loader.finisher.effort,
    )
