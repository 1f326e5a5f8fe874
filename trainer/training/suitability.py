"""Refuses a loss or a key that cannot suit the objective. Most would train without an error, and learn nonsense."""

import re
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from trainer.config import Config
from trainer.config.checking import show
from trainer.errors import UserError
from trainer.objectives import Objective, build_objective

# For each kind of torch's losses and ours: their names, what they are for, and the options to choose from.
LOSS_KINDS = {
    "classification": (r"cross_?entropy|nll", "one class for each image", "loss=cross_entropy"),
    "multilabel": (
        r"binary_cross_entropy_with_logits|bcewithlogits|multilabel_?soft_?margin|trainer.*binary_cross_entropy",
        "labels that are each present or absent",
        "loss=binary_cross_entropy",
    ),
    "regression": (r"huber|(smooth_?)?l1|mse", "numbers", "loss=huber, l1 or l2"),
    "": (r"binary_cross_entropy|bce", "probabilities, where the model gives logits", ""),
}


def checked_objective(config: Config) -> Objective:
    """Build the objective of a run that is about to train, unless its loss or another key cannot suit it."""
    objective = build_objective(config.objective)
    refuse_unsuited(objective, config, None)
    return objective


def refuse_unsuited(objective: Objective, config: Config, given_loss: Callable[..., Any] | None) -> None:
    for key, reason in objective.unsuited.items():
        if value := attrgetter(key)(config):
            raise UserError(f"{key}={show(value)} does not suit this objective: {reason}. Leave it out.")
    name = config.loss.target if given_loss is None else _name_of(given_loss)
    wanted = objective.loss_kind or ("classification" if objective.labelling.are_classes else None)
    if not wanted or not name.startswith(("torch.", "trainer.")):
        return
    for kind, (names, purpose, _) in LOSS_KINDS.items():
        if re.search(rf"(^|\.)({names})(_?loss)?$", name, re.IGNORECASE):
            if kind == wanted:
                return
            other = f", or set objective={kind}" if kind else ""
            raise UserError(
                f"The loss {name.rpartition('.')[2]} is for {purpose}, and this objective learns "
                f"{LOSS_KINDS[wanted][1]}. Choose {LOSS_KINDS[wanted][2]}{other}."
            )


def _name_of(loss: Callable[..., Any]) -> str:
    loss = getattr(loss, "func", loss)  # of a partial
    named = loss if hasattr(loss, "__name__") else type(loss)
    return f"{getattr(named, '__module__', '')}.{named.__name__}"
