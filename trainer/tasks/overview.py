"""What is known of a run before its first step."""

from torch import nn

from trainer.config import Config, build
from trainer.engine.learner import Learner
from trainer.engine.progress import Timeline
from trainer.engine.resizing import scaled_size
from trainer.host import usable_cores
from trainer.loading.loader import Loader, Loaders
from trainer.reporting.diagnosis import Setup
from trainer.reporting.summary import Record
from trainer.reporting.text import counted, duration, labelled
from trainer.strategies.devices import Placement
from trainer.strategies.single import Strategy


def describe_run(config: Config, placement: Placement, record: Record, loaders: Loaders, timeline: Timeline) -> str:
    train, model, strategy = loaders.train, record.facts["model"], record.facts["strategy"]
    splits = {"train": train, "val": loaders.val, "test": loaders.test}
    sizes = ", ".join(f"{loader.samples:,} {name}" for name, loader in splits.items() if loader)
    source = record.facts["dataset"]["source"]
    precision = model["precision"] + " (auto)" * (config.train.precision == "auto")
    layout = ", channels_last" * model["channels_last"] + ", compiled" * bool(config.train.compile)

    device = f"{', '.join(strategy['devices'])} (strategy={strategy['name']}, {counted(strategy['threads'], 'thread')})"
    batch = f"batch {config.loader.batch_size}"
    if len(shares := strategy["batch_per_device"]) > 1:
        batch += f" ({' or '.join(map(str, sorted(set(shares))))} per device)"
    if config.train.accumulate > 1:
        batch += f", {config.train.accumulate} batches a step"
    if scales := config.train.progressive_resize:
        sizes_in_turn = ("×".join(map(str, scaled_size(train.shape[1:], scale))) for scale in scales)
        batch += f", at {' then '.join(dict.fromkeys(sizes_in_turn))}"
    if config.train.time_limit:
        batch += f"; fitted to {duration(config.train.time_limit)}"
    if config.tta != "none":
        batch += f"; scored with tta={config.tta}"

    rows = [
        (
            "Data",
            f"{config.dataset.name}: {sizes}, {counted(len(loaders.classes), 'class')}{source and f' ({source})'}",
        ),
        ("Transform", f"{' > '.join(train.steps) or 'none'}, giving {'×'.join(map(str, train.shape))}"),
        ("Loader", train.description),
        ("Model", f"{model['name']}, {model['parameters']:,} parameters, {precision}{layout}"),
        ("Device", f"{device}; {placement.note}" if placement.note else device),
        ("Training", f"{counted(timeline.epochs, 'epoch')}, {counted(timeline.total_steps, 'step')}, {batch}"),
        ("Run", str(record.run_dir)),
    ]
    return labelled(rows) + "\n"


def describe_schedule_change(config: Config, learner: Learner, step: int, old_total: int, timeline: Timeline) -> str:
    resuming = f"Resuming after step {step:,} of {timeline.total_steps:,}."
    if old_total == timeline.total_steps:
        return resuming
    before = build(config.scheduler, "scheduler", total_steps=old_total)(min(step, old_total - 1))
    old_rate, new_rate = (learner.base_rates[0] * factor for factor in (before, learner.schedules[0](step)))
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
        uncached=config.dataset.arguments.get("cache") is False,
    )
