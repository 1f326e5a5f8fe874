"""The first phase of a run: read its data, and the weights that it starts from."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

from trainer.config import Config
from trainer.config.paths import absolute
from trainer.datasets import Data, Labelling, load_data, read_data
from trainer.datasets.base import Digests
from trainer.datasets.holdout import thinned
from trainer.datasets.known_images import KnownImages
from trainer.datasets.stored_manifest import StoredManifest
from trainer.datasets.team import Team, reading_together
from trainer.engine.checkpoints import Checkpoint
from trainer.errors import UserError
from trainer.models.weight_files import WeightFile
from trainer.strategies.single import Strategy
from trainer.training.data_identity import identify, refuse_other_data
from trainer.training.first_weights import read_first_weights
from trainer.training.request import RunRequest
from trainer.training.seen import EARLIER, Seen, leak_warnings, record_seen, seen_in, taught_by
from trainer.training.unrecorded import read_for_classes, seen_by

TRIAL_BATCHES = 2


@dataclass(frozen=True)
class Sources:
    """What a run learns from."""

    data: Data
    facts: dict[str, Any]  # what checkpoints keep about the data
    first_weights: WeightFile | None = None
    taught: Digests | None = None  # the images that the first weights' layers before the head were trained on
    known: KnownImages | None = None  # to the first weights and the teacher
    warnings: list[str] = field(default_factory=list)
    has_manifest: bool = False  # in the run's folder already


def read(request: RunRequest, labelling: Labelling, checkpoint: Checkpoint | None, strategy: Strategy) -> Sources:
    """Read the data, and hold out validation rows that neither the first weights nor the teacher know."""
    config, init_from = request.config, request.config.train.init_from
    if checkpoint:
        return _read_again(request, labelling, checkpoint, strategy)
    first_weights = read_first_weights(init_from) if init_from else None
    with reading_together(Team(*strategy.world, strategy.gather)):
        whole = request.given.data or read_data(config.dataset, labelling)
    seen_by_key = strategy.from_main(lambda: _seen_earlier(config, first_weights, whole, labelling))
    seen = reduce(Seen.plus, seen_by_key.values(), Seen())
    data = load_data(config.dataset, whole, labelling, seen=seen.digests, once=strategy.from_main)
    data = _for_trial(data, config, labelling)
    facts = {"data": strategy.from_main(lambda: identify(data)), **record_seen(data, seen)}
    warnings = []
    for key, each in seen_by_key.items():
        warnings += strategy.from_main(partial(leak_warnings, data, each, config.dataset, key))
    taught = taught_by(first_weights.facts, facts) if first_weights else None
    return Sources(data, facts, first_weights, taught, seen.known, warnings)


def _seen_earlier(
    config: Config, first_weights: WeightFile | None, whole: Data, labelling: Labelling
) -> dict[str, Seen]:
    """Return what the first weights and the teacher were trained on, by the key that names each."""
    sources = {"train.init_from": (config.train.init_from, first_weights)}
    if teacher := config.distill.teacher:
        with suppress(UserError):  # opening it to teach will say what is wrong
            sources["distill.teacher"] = teacher, read_first_weights(teacher)
    return {
        key: seen_by(absolute(path), weights.facts, whole, config.dataset, labelling)
        for key, (path, weights) in sources.items()
        if path and weights
    }


def _read_again(request: RunRequest, labelling: Labelling, checkpoint: Checkpoint, strategy: Strategy) -> Sources:
    """Find a resumed run's data by its manifest, and check it against the checkpoint's fingerprints."""
    config, given = request.config.dataset, request.given.data
    manifest = strategy.from_main(lambda: StoredManifest.load(request.folder.manifest))
    if manifest:  # a worker that is restarted comes with the config that it began with
        config = config.model_copy(update=manifest.facts["details"].get("fitted", {}))
    seen = Seen(seen_in(checkpoint, (EARLIER,)), checkpoint["trained_unrecorded"])
    with reading_together(Team(*strategy.world, strategy.gather)):
        data = manifest.reopen(config, labelling, strict=True) if manifest and not given else None
        if not data:
            whole = given or read_for_classes(config, labelling, checkpoint["data"]["class names"])
            divided = manifest.divide(whole, config, labelling) if manifest else None
            data = divided or load_data(config, whole, labelling, seen=seen.digests, once=strategy.from_main)
    data = _for_trial(data, request.config, labelling)
    identity = strategy.from_main(lambda: identify(data))
    refuse_other_data(checkpoint["data"], identity)
    return Sources(data, {"data": identity, **record_seen(data, seen)}, has_manifest=bool(manifest))


def _for_trial(data: Data, config: Config, labelling: Labelling) -> Data:
    """Cut the training and validation splits of a trial down to a few batches."""
    if not config.trial:
        return data
    count = TRIAL_BATCHES * config.loader.batch_size
    val = data.val and thinned(replace(data.val, strata=labelling.strata(data.val.labels)), count, 0)
    return replace(data, train=thinned(data.train, count * config.train.accumulate, 0), val=val)
