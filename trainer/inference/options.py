"""The keys under `predict`. An objective takes those that its `answers` names as arguments."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from trainer.config.checking import check, show
from trainer.config.schema import PredictConfig
from trainer.config.targets import parameter_names
from trainer.errors import UserError
from trainer.objectives import Objective

T = TypeVar("T")


def checked_options(config: PredictConfig, changes: Mapping[str, Any], objective: Objective) -> PredictConfig:
    options = check({**config.model_dump(), **changes}, PredictConfig, "predict")
    known = ["embeddings", "unfamiliar", *parameter_names(objective.answers)]
    for name, value in options.model_dump(exclude_defaults=True).items():
        if name not in known:
            raise UserError(
                f"predict.{name}={show(value)} has no meaning for the answers of this run's objective, "
                f"{type(objective).__name__}, which takes only "
                f"{' and '.join(f'predict.{each}' for each in PredictConfig.model_fields if each in known)}. "
                f"Leave it out, or set it to {show(PredictConfig.model_fields[name].default)}."
            )
    return options


def with_options(method: Callable[..., T], options: PredictConfig) -> Callable[..., T]:
    """Bind to an objective's method the options that it names and that are not at their defaults."""
    return partial(method, **options.model_dump(include=set(parameter_names(method)), exclude_defaults=True))
