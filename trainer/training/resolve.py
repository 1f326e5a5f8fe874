"""The second phase of a run: decide what its config leaves to the data and the machine, and write that down."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from trainer.config import Config
from trainer.config.stored import with_values
from trainer.config.tree import Tree
from trainer.engine.checkpoints import Checkpoint
from trainer.strategies.single import Strategy
from trainer.training.choosing import choose
from trainer.training.normalization import inherited_normalization, with_normalization
from trainer.training.read import Sources
from trainer.training.request import RunRequest


@dataclass(frozen=True)
class Resolved:
    config: Config  # with no `auto` left that decides the result
    stored: Tree  # for config.yaml and the checkpoints
    chosen: dict[str, Any]  # by dotted key, for the summary


def resolve(request: RunRequest, sources: Sources, checkpoint: Checkpoint | None, strategy: Strategy) -> Resolved:
    """Make the run's choices, unless its checkpoint shows that they have been made."""
    asked, chosen = request.config, {}
    if not checkpoint:
        chosen = strategy.from_main(lambda: choose(asked, sources.data, strategy, request.began, sources.first_weights))
    recorded = checkpoint["inputs"] if checkpoint else None
    inherited = inherited_normalization(asked, sources.first_weights)
    config = with_normalization(with_values(asked, chosen | inherited), sources.data, recorded)

    fitted = {f"dataset.{key}": value for key, value in sources.data.details.get("fitted", {}).items()}
    decided = chosen | inherited | fitted
    if chosen and "decode_size" in config.dataset.arguments:  # the photos were decoded before their size was chosen
        decided["dataset.decode_size"] = config.dataset.arguments["decode_size"]
    if asked.transform.normalize and not config.transform.normalize:
        decided["transform.normalize"] = None
    stored = deepcopy(request.stored)
    for key, value in decided.items():
        section, name = key.split(".")
        if stored[section].get(name) != value:
            stored["record"]["chosen"].setdefault(key, stored[section].get(name))
            stored[section][name] = value

    # The precision is chosen anew wherever the run is opened, since that may be on another device.
    train = stored["train"]
    train["chosen_precision"] = strategy.precision if asked.train.precision == "auto" else None
    train["precision"] = train["chosen_precision"] or train["precision"]
    return Resolved(config, stored, chosen)
