"""What is known of a run before its first step."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from trainer.callbacks.diagnosis import Setup
from trainer.config import Config
from trainer.engine.resizing import scaled_size
from trainer.engine.run import Run
from trainer.host import usable_cores
from trainer.loading.loader import Loader, Loaders
from trainer.optim.rates import Rates
from trainer.reporting.text import counted, duration, labelled
from trainer.strategies.devices import Placement
from trainer.strategies.single import Strategy
from trainer.training.build_loaders import uses_channels_last


def facts_of(run: Run, train: Loader) -> dict[str, Any]:
    """Return the summary's sections on what was used. Every rank must call this."""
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
            "threads": strategy.threads,
        },
    }


def describe_run(run: Run, placement: Placement, facts: dict[str, Any], loaders: Loaders) -> str:
    """Return the lines that a run begins with."""
    train, strategy = loaders.train, facts["strategy"]
    device = f"{', '.join(strategy['devices'])} (strategy={strategy['name']}, {counted(strategy['threads'], 'thread')})"
    rows = [
        ("Data", _data(run, loaders)),
        ("Transform", f"{' > '.join(train.steps) or 'none'}, giving {'×'.join(map(str, train.shape))}"),
        ("Loader", train.description),
        ("Model", _model(run.config, facts["model"])),
        *_swaps(run.config),
        *(_optimizers(run.learner.rates) if run.timeline.total_steps else []),
        ("Device", f"{device}; {placement.note}" if placement.note else device),
        ("Training", _training(run, train, strategy["batch_per_device"])),
        *([("Trial", "a few batches of each phase, so the scores mean nothing")] if run.config.trial else []),
        ("Run", str(run.folder)),
    ]
    return labelled(rows) + "\n"


def _data(run: Run, loaders: Loaders) -> str:
    splits = {"train": loaders.train, "val": loaders.val, "test": loaders.test}
    sizes = ", ".join(f"{loader.samples:,} {name}" for name, loader in splits.items() if loader)
    text = f"{run.config.dataset.name}: {sizes}, {counted(len(loaders.classes), run.objective.labelling.noun)}"
    return f"{text} ({run.data.source})" if run.data.source else text


def _model(config: Config, model: dict[str, Any]) -> str:
    text = f"{model['name']}, {model['parameters']:,} parameters, {model['precision']}"
    if config.train.precision == "auto":
        text += " (auto)"
    if model["channels_last"]:
        text += ", channels_last"
    if config.train.compile:
        text += ", compiled"
    return text


def _swaps(config: Config) -> Iterator[tuple[str, str]]:
    """Yield rows for what changed along with the model, and for the experiment's keys that do not apply."""
    if not (record := config.record):
        return
    if brought := [text for text in record.with_model if text != "train.precision=auto"]:  # the model's row says that
        yield "", f"model={record.choices['model']} brings {' '.join(brought)}"
    if record.left_out:
        yield "Left out", f"the experiment's {', '.join(record.left_out)}, meant for another option"


def _training(run: Run, train: Loader, shares: list[int]) -> str:
    config, timeline = run.config, run.timeline
    if config.train.head_penalty and not timeline.total_steps:
        return "the head is solved outright; nothing else trains, so there are no steps"
    text = f"{counted(timeline.epochs, 'epoch')}, {counted(timeline.total_steps, 'step')}"
    text += f", batch {config.loader.batch_size}"
    if len(shares) > 1:
        text += f" ({' or '.join(map(str, sorted(set(shares))))} per device)"
    if config.train.accumulate > 1:
        text += f", {config.train.accumulate} batches a step"
    if scales := config.train.progressive_resize:
        sizes = ("×".join(map(str, scaled_size(train.shape[1:], scale))) for scale in scales)
        text += f", at {' then '.join(dict.fromkeys(sizes))}"
    if config.train.time_limit:
        text += f"; fitted to {duration(config.train.time_limit)}"
    if config.tta != "none":
        text += f"; scored with tta={config.tta}"
    return f"the head is solved, then {text}; whichever validates best is kept" if config.train.head_penalty else text


def _optimizers(rates: Rates) -> Iterator[tuple[str, str]]:
    """Yield a row for each optimizer, which also says what it trains if there are several."""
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
        layers=sum(not list(module.children()) for module in model.modules()),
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
