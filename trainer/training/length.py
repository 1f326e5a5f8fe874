"""How many steps a run takes: as many as its epochs hold, or as its time limit does."""

import time

from trainer.config import Config
from trainer.engine.checkpoints import Checkpoint
from trainer.engine.learner import Learner
from trainer.engine.pacing import Pacer, measure_costs
from trainer.engine.progress import Timeline
from trainer.errors import UserError
from trainer.loading.loader import Loaders
from trainer.reporting.text import duration


def fit_length(
    config: Config,
    learner: Learner,
    loaders: Loaders,
    timeline: Timeline,
    checkpoint: Checkpoint | None,
    began: float,
) -> tuple[Pacer | None, list[str]]:
    """Change `timeline` to suit a time limit. Return the pacer, if the clock has a say from here on, and warnings."""
    train, step = config.train, checkpoint["step"] if checkpoint else 0
    if train.time_limit is None or not timeline.total_steps:
        if step > timeline.total_steps:
            raise UserError(
                f"The run is at step {step:,}, past the {timeline.total_steps:,} that train.epochs and "
                "train.max_steps now allow. Raise them, or leave them out."
            )
        return None, []

    pacer, warnings = None, []
    if checkpoint and checkpoint["time_limit"] == train.time_limit:
        timeline.total_steps = checkpoint["total_steps"]
    else:
        costs = measure_costs(learner, loaders, config.tta, train.time_limit)
        pacer = Pacer(
            train.time_limit, lambda: time.perf_counter() - began, costs, train.progressive_resize, train.max_steps
        )
        timeline.total_steps = learner.strategy.from_main(lambda: pacer.plan(timeline, step))
        least = learner.strategy.from_main(lambda: pacer.elapsed() + pacer.needed(timeline, step))
        if least > train.time_limit:
            problem = (
                f"train.time_limit={train.time_limit:g} leaves no time to train: starting, one step and scoring take "
                f"{duration(least)}. Raise it."
            )
            if not (step or train.head_penalty or timeline.total_steps == train.max_steps):
                raise UserError(problem)
            warnings.append(problem)
    learner.rates.lay(timeline.total_steps)
    return pacer, warnings
