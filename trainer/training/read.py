"""The first phase of a run: read its data, and the weights that it starts from."""

from dataclasses import dataclass
from typing import Any

from trainer.datasets import Data, Labelling, load_data
from trainer.datasets.base import Digests
from trainer.datasets.team import Team, reading_together
from trainer.engine.checkpoints import Checkpoint
from trainer.models.weight_files import WeightFile
from trainer.strategies.single import Strategy
from trainer.training.data_identity import identify, refuse_other_data
from trainer.training.first_weights import read_first_weights
from trainer.training.request import RunRequest
from trainer.training.seen import EARLIER, Seen, leak_warnings, record_seen, seen_in, taught_by
from trainer.training.unrecorded import read_for_classes, seen_by


@dataclass(frozen=True)
class Sources:
    """What a run learns from."""

    data: Data
    facts: dict[str, Any]  # what checkpoints keep about the data
    first_weights: WeightFile | None
    taught: Digests | None  # the images that the first weights' layers before the head were trained on
    warnings: list[str]


def read(request: RunRequest, labelling: Labelling, checkpoint: Checkpoint | None, strategy: Strategy) -> Sources:
    """Read the data and hold out its validation rows. The first weights have a say in which those are."""
    config = request.config
    known_classes = checkpoint["data"]["class names"] if checkpoint else ()
    first_weights = read_first_weights(config.train.init_from) if config.train.init_from and not checkpoint else None
    with reading_together(Team(*strategy.shard, strategy.gather)):
        whole = request.given.data or read_for_classes(config.dataset, labelling, known_classes)
    seen = Seen(seen_in(checkpoint, (EARLIER,)), checkpoint["trained_unrecorded"]) if checkpoint else Seen(None, False)
    if first_weights:
        seen = strategy.from_main(lambda: seen_by(first_weights.facts, whole, config, labelling))
    data = load_data(config.dataset, whole, labelling, seen=seen.digests)
    identity = strategy.from_main(lambda: identify(data))
    if checkpoint:
        refuse_other_data(checkpoint["data"], identity)
    facts = {"data": identity, **record_seen(data, seen)}
    if not first_weights:
        return Sources(data, facts, None, None, [])
    warnings = strategy.from_main(lambda: list(leak_warnings(data, seen)))
    return Sources(data, facts, first_weights, taught_by(first_weights.facts, facts), warnings)
