"""The callbacks of one rank, in the order in which they are called."""

import os
import platform

from trainer.callbacks.console import Console
from trainer.callbacks.diagnoser import Diagnoser
from trainer.callbacks.diagnosis import Setup
from trainer.callbacks.early_stopping import EarlyStopping
from trainer.callbacks.loggers import Logger
from trainer.callbacks.metrics_csv import MetricsCsv
from trainer.callbacks.neighbours import Neighbours
from trainer.callbacks.profiler import Profiler
from trainer.callbacks.summary import Record, Summary
from trainer.callbacks.tensorboard import TensorBoard
from trainer.config import Component, Config, build
from trainer.engine.callback import Callback
from trainer.errors import UserError
from trainer.runs.folder import RunFolder
from trainer.strategies.single import Strategy
from trainer.training.given import Given


def build_callbacks(
    config: Config, given: Given, record: Record, setup: Setup, neighbours: Neighbours, strategy: Strategy
) -> dict[str, Callback]:
    """Build the callbacks, the user's first so that ours report what those log. Every rank must call this."""
    keyed = {f"callbacks.{name}": component for name, component in config.callbacks.items() if component}
    callbacks = {key: _build(component, key) for key, component in keyed.items()} | given.named_callbacks
    if config.train.patience:
        callbacks["early_stopping"] = EarlyStopping(config.train.patience)

    def add_reporters() -> None:
        diagnoser = callbacks["verdict"] = Diagnoser(setup, neighbours)
        callbacks["tensorboard"] = TensorBoard(diagnoser)
        callbacks["metrics_csv"] = MetricsCsv()
        callbacks["summary"] = Summary(record, diagnoser)
        if config.logger and not config.trial:
            logger = callbacks["logger"] = _build(config.logger, "logger")
            if isinstance(logger, Logger) and not RunFolder(record.run_dir).last.exists():
                logger.check()
        callbacks["console"] = Console()
        if config.train.profile:
            callbacks["profiler"] = Profiler()

    strategy.from_main(add_reporters)
    return callbacks


def _build(component: Component, key: str) -> Callback:
    if not isinstance(callback := build(component, key), Callback):
        raise UserError(f"{key}._target_={component.target} must give a trainer.Callback.")
    return callback


def neighbours_of(setup: Setup, strategy: Strategy) -> Neighbours:
    ranks = strategy.gather((platform.node(), os.getpid()))
    threads = 1 + setup.workers if setup.on_gpu else max(strategy.threads, setup.workers)
    return Neighbours([pid for node, pid in ranks if node == platform.node()], min(threads, setup.cores))
