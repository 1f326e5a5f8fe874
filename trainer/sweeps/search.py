"""hydra/sweeper=search: Optuna proposes each job from the results so far."""

import math
import re
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from omegaconf import OmegaConf

from trainer.config import Component, build, import_target
from trainer.config.targets import parameter_names
from trainer.errors import UserError
from trainer.extras import import_extra
from trainer.runs.files import write_atomically
from trainer.sweeps.space import Choices, Space
from trainer.sweeps.state import Sweep

# Gets the number of a trial and the jobs proposed from there on. Returns those that it ran, each with its score.
RunTrials = Callable[[int, list[Choices]], list[tuple[Choices, float | None]]]
# Samplers that Optuna has since dropped.
SUCCESSORS = {"optuna.samplers.MOTPESampler": "optuna.samplers.TPESampler"}
# Arguments that stored searches and hydra/sweeper=search hold, but that not every sampler or Optuna takes.
DISPENSABLE = r"n_startup_trials|n_ehvi_candidates|consider_.*|prior_weight|warn_.*|restart_strategy|inc_popsize"


def import_optuna() -> Any:
    return import_extra("optuna", "optuna", "A search")


def search(sweep: Sweep, space: Space, folder: Path, run_trials: RunTrials) -> None:
    """The sampler is seeded and is told the stored results again, so a resumed search proposes what it would have."""
    optuna, settings = import_optuna(), sweep.hydra["sweeper"]
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    listed = {key: _listed(optuna, entry) for key, entry in (settings.get("search_space") or {}).items()}
    distributions = listed | {axis.get_key_element(): _distribution(optuna, axis) for axis in space.axes.values()}
    sampler, most = build_sampler(sweep, space)
    study = optuna.create_study(sampler=sampler, direction="maximize" if sweep.goal.higher_is_better else "minimize")
    worst = -math.inf if sweep.goal.higher_is_better else math.inf  # it steers away from values that diverge

    total, at_once = min(settings["n_trials"], most), settings["n_jobs"]
    for first in range(0, total, at_once):
        trials = [study.ask(distributions) for _ in range(min(at_once, total - first))]
        for trial in trials if settings.get("custom_search_space") else ():
            extend = import_target(settings["custom_search_space"], "hydra.sweeper.custom_search_space")
            extend(OmegaConf.create({"hydra": sweep.hydra}), trial)
        proposed = [[f"{key}={value}" for key, value in trial.params.items()] for trial in trials]
        for trial, asked, (ran, score) in zip(trials, proposed, run_trials(first, proposed), strict=True):
            value = worst if score is None else score
            if ran != asked:
                _tell_of_other_job(optuna, study, distributions, ran, value)
            with suppress(RuntimeError):  # how a grid sampler says that this was its last point
                study.tell(trial, value) if ran == asked else study.tell(trial, state=optuna.trial.TrialState.FAIL)
    with suppress(ValueError):  # no job lies in the space
        best = {"name": "optuna", "best_params": study.best_params, "best_value": study.best_value}
        write_atomically(folder / "optimization_results.yaml", yaml.safe_dump(best, sort_keys=False))


def _tell_of_other_job(optuna: Any, study: Any, distributions: dict[str, Any], choices: Choices, score: float) -> None:
    """A stored job that another version of Optuna proposed. It stands, and counts if it lies in the space."""
    with suppress(KeyError, ValueError):
        params: dict[str, Any] = dict(choice.split("=", 1) for choice in choices)
        for key, distribution in distributions.items():
            if not isinstance(distribution, optuna.distributions.CategoricalDistribution):
                params[key] = distribution.to_external_repr(float(params[key]))
        study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=score))


def _distribution(optuna: Any, axis: Override) -> Any:
    sweep, kinds = axis.value(), optuna.distributions
    if isinstance(sweep, IntervalSweep):
        kind = kinds.IntDistribution if isinstance(sweep.start, int) else kinds.FloatDistribution
        return kind(sweep.start, sweep.end, log="log" in sweep.tags)
    if isinstance(sweep, RangeSweep) and not sweep.shuffle:
        values = _steps(sweep)
        kind = kinds.IntDistribution if isinstance(values[0], int) else kinds.FloatDistribution
        return kind(min(values), max(values), step=abs(sweep.step))
    return kinds.CategoricalDistribution(list(axis.sweep_string_iterator()))


def _listed(optuna: Any, entry: dict[str, Any]) -> Any:
    """An entry of hydra.sweeper.search_space."""
    kinds, limits = optuna.distributions, {key: value for key, value in entry.items() if key != "type"}
    names = {
        "int": kinds.IntDistribution,
        "float": kinds.FloatDistribution,
        "categorical": kinds.CategoricalDistribution,
    }
    return names[entry["type"]](**limits)


def build_sampler(sweep: Sweep, space: Space) -> tuple[Any, int]:
    """The sampler, and the most jobs that it can propose."""
    optuna, settings = import_optuna(), sweep.hydra["sweeper"]["sampler"]
    name, key = SUCCESSORS.get(settings["_target_"], settings["_target_"]), "hydra.sweeper.sampler"
    kind, offered, most = import_target(name, key), {"seed": 0}, sys.maxsize
    if kind is optuna.samplers.GridSampler:
        points = {axis.get_key_element(): _points(optuna, axis) for axis in space.axes.values()}
        most = len(space.grid())
        offered |= {"search_space": points}  # type: ignore[dict-item]
    unused = {name for name in settings if re.fullmatch(DISPENSABLE, name)} - set(parameter_names(kind))
    taken = {name: value for name, value in settings.items() if value is not None and name not in unused}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        return build(Component.model_validate(taken | {"_target_": name}), key, **offered), most


def _points(optuna: Any, axis: Override) -> list[Any]:
    if isinstance(sweep := axis.value(), IntervalSweep):
        raise UserError(f"{axis.input_line}: the grid sampler needs a list or a range(). Or choose another sampler.")
    return list(getattr(_distribution(optuna, axis), "choices", None) or _steps(sweep))


def _steps(sweep: Any) -> list[Any]:
    """Without rounding noise, for which Optuna would take the last value to lie outside the range."""
    return [float(f"{value:.12g}") if isinstance(value, float) else value for value in sweep.range()]
