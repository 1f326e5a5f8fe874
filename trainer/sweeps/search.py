"""hydra/sweeper=search: Optuna proposes each job from the results so far."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from pydantic import PositiveInt

from trainer.config import Component, build, import_target
from trainer.config.checking import check
from trainer.config.schema import Section
from trainer.config.targets import parameter_names
from trainer.errors import UserError
from trainer.extras import import_extra
from trainer.sweeps.space import Choices, Space
from trainer.sweeps.state import Sweep

# Gets the number of a trial and the jobs proposed from there on. Returns those that it ran, each with its score.
RunTrials = Callable[[int, list[Choices]], list[tuple[Choices, float | None]]]
SAMPLER = "hydra.sweeper.sampler"


class Settings(Section):
    """The keys of `hydra.sweeper` that steer a search."""

    sampler: Component
    n_trials: PositiveInt
    n_jobs: PositiveInt


def settings_of(sweep: Sweep) -> Settings:
    """Return the settings of a search, or refuse one that cannot run."""
    sweeper = dict(sweep.hydra["sweeper"])
    if sweeper.pop("_target_") != f"{__name__}.search":
        raise UserError("Of Hydra's sweepers, only the basic one and Optuna's are supported. Use hydra/sweeper=search.")
    if sweeper.pop("storage", None):
        raise UserError(
            "The sweep's folder stores the search, and task=resume continues it. Drop hydra.sweeper.storage."
        )
    sweeper.pop("direction", None)  # the score that ranks the jobs has its own
    _optuna()
    return check(sweeper, Settings, "hydra.sweeper")


def search(sweep: Sweep, space: Space, run_trials: RunTrials) -> None:
    """Propose jobs until there are `n_trials`.

    The sampler is seeded and is told the stored results again, so a resumed search proposes what it would have.
    """
    optuna, settings, is_rising = _optuna(), settings_of(sweep), sweep.goal.higher_is_better
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions = {axis.get_key_element(): _distribution(axis) for axis in space.axes.values()}
    sampler = build_sampler(settings.sampler, space)
    study = optuna.create_study(sampler=sampler, direction="maximize" if is_rising else "minimize")
    worst = -math.inf if is_rising else math.inf  # it steers away from values that diverge

    total = settings.n_trials
    if isinstance(sampler, optuna.samplers.GridSampler):
        total = min(total, len(space.grid()))
    for first in range(0, total, settings.n_jobs):
        trials = [study.ask(distributions) for _ in range(min(settings.n_jobs, total - first))]
        proposed = [[f"{key}={value}" for key, value in trial.params.items()] for trial in trials]
        for trial, asked, (ran, score) in zip(trials, proposed, run_trials(first, proposed), strict=True):
            value = worst if score is None else score
            with suppress(RuntimeError):  # how a grid sampler says that this was its last point
                if ran == asked:
                    study.tell(trial, value)
                else:
                    _tell_of_other_job(study, distributions, ran, value)
                    study.tell(trial, state=optuna.trial.TrialState.FAIL)


def build_sampler(sampler: Component, space: Space) -> Any:
    accepted = parameter_names(import_target(sampler.target, SAMPLER))
    offered: dict[str, Any] = {"seed": 0}
    if "search_space" in accepted:
        offered["search_space"] = {axis.get_key_element(): _grid_points(axis) for axis in space.axes.values()}
    unused = [name for name, value in sampler.arguments.items() if value is None]
    if "n_startup_trials" not in accepted:  # hydra/sweeper=search sets it for whichever sampler is chosen
        unused.append("n_startup_trials")
    return build(sampler.without(*unused), SAMPLER, **offered)


def _optuna() -> Any:
    return import_extra("optuna", "optuna", "A search")


def _tell_of_other_job(study: Any, distributions: dict[str, Any], choices: Choices, score: float) -> None:
    """Count a stored job that another version of Optuna proposed, if it lies in the space."""
    with suppress(KeyError, ValueError):
        params: dict[str, Any] = dict(choice.split("=", 1) for choice in choices)
        for key, distribution in distributions.items():
            if not hasattr(distribution, "choices"):
                params[key] = distribution.to_external_repr(float(params[key]))
        study.add_trial(_optuna().trial.create_trial(params=params, distributions=distributions, value=score))


def _distribution(axis: Override) -> Any:
    sweep, kinds = axis.value(), _optuna().distributions
    if isinstance(sweep, IntervalSweep):
        kind = kinds.IntDistribution if isinstance(sweep.start, int) else kinds.FloatDistribution
        return kind(sweep.start, sweep.end, log="log" in sweep.tags)
    if isinstance(sweep, RangeSweep) and not sweep.shuffle:
        values = _steps(sweep)
        kind = kinds.IntDistribution if isinstance(values[0], int) else kinds.FloatDistribution
        return kind(min(values), max(values), step=abs(sweep.step))
    return kinds.CategoricalDistribution(list(axis.sweep_string_iterator()))


def _grid_points(axis: Override) -> list[Any]:
    if isinstance(sweep := axis.value(), IntervalSweep):
        raise UserError(f"{axis.input_line}: the grid sampler needs a list or a range(). Or choose another sampler.")
    return list(getattr(_distribution(axis), "choices", None) or _steps(sweep))


def _steps(sweep: Any) -> list[Any]:
    """Return a range's values without rounding noise, for which Optuna would take the last to lie outside it."""
    return [float(f"{value:.12g}") if isinstance(value, float) else value for value in sweep.range()]
