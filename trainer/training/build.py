"""The third phase of a run: build its loaders, model, optimizer and callbacks, as they are before the first step."""

from contextlib import ExitStack
from dataclasses import dataclass

from trainer.callbacks.neighbours import Neighbours
from trainer.callbacks.summary import Record
from trainer.config import Config
from trainer.config.schema import TrainConfig
from trainer.datasets import Data
from trainer.engine.evaluation import Evaluator
from trainer.engine.progress import Progress, Timeline
from trainer.engine.run import Run
from trainer.errors import UserError, did_you_mean
from trainer.loading.build import Consumer
from trainer.loading.loader import Loaders
from trainer.objectives import Score
from trainer.objectives.metrics import build_metrics, known_scores, monitored
from trainer.signals import STOP_SIGNALS
from trainer.strategies.single import Strategy
from trainer.training.build_callbacks import build_callbacks, neighbours_of
from trainer.training.build_learner import LearnerBuilder
from trainer.training.build_loaders import make_loaders, uses_channels_last
from trainer.training.overview import setup_of
from trainer.training.read import Sources
from trainer.training.request import RunRequest


@dataclass(frozen=True)
class Parts:
    run: Run
    loaders: Loaders
    consumer: Consumer
    evaluator: Evaluator
    monitor: Score
    neighbours: Neighbours


def build(
    request: RunRequest,
    config: Config,
    sources: Sources,
    record: Record,
    strategy: Strategy,
    stack: ExitStack,
    *,
    restoring: bool,
) -> Parts:
    """Build the parts from the resolved `config`. They last as long as `stack`."""
    data, objective, given = sources.data, record.objective, request.given
    consumer = Consumer(strategy.device, uses_channels_last(config, strategy.device), strategy.world, STOP_SIGNALS)
    loaders = stack.enter_context(make_loaders(config, data, consumer))
    metrics = build_metrics(config.metrics, objective, len(data.classes))
    monitor = monitored(config.train.monitor, known_scores(objective, metrics))
    builder = LearnerBuilder(config, objective, data, loaders, strategy, given, restoring, sources.first_weights)
    learner = builder.build(stack, higher_is_better=bool(monitor.higher_is_better))
    evaluator = Evaluator(objective, learner.criterion, metrics, data.classes, strategy, config.tta)
    _check_monitoring(config.train, evaluator, data, needs_scores=learner.rates.needs_scores)

    setup = setup_of(config, loaders.train, learner.model, strategy)
    neighbours = neighbours_of(setup, strategy)
    callbacks = build_callbacks(config, given, record, setup, neighbours, strategy)
    timeline = Timeline.of(config.train, len(loaders.train))
    run = Run(config, request.folder.path, data, request.resumes, objective, learner, Progress(), timeline, callbacks)
    return Parts(run, loaders, consumer, evaluator, monitor, neighbours)


def _check_monitoring(train: TrainConfig, evaluator: Evaluator, data: Data, *, needs_scores: bool) -> None:
    names = evaluator.check_metrics(data.train)
    if train.monitor not in names:
        raise UserError(f"train.monitor={train.monitor} is not one number.{did_you_mean(train.monitor, names)}")
    if not data.val and (train.patience or needs_scores):
        key = "train.patience" if train.patience else "scheduler=plateau"
        raise UserError(
            f"{key} needs validation data, and this run has none. Set dataset.val_fraction above 0, or leave {key} out."
        )
