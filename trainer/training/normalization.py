"""Puts numbers in place of `auto` and `model` in transform.normalize."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import yaml

from trainer.config import Config
from trainer.config.groups import SHIPPED
from trainer.config.schema import NormalizeConfig
from trainer.datasets import Data, Split
from trainer.datasets.images.moments import Moments, measure
from trainer.errors import UserError
from trainer.models.build import published_normalization
from trainer.models.weight_files import OVERSHOOT, WeightFile
from trainer.reporting.log import log
from trainer.seeding import host_generators_restored, seed_host
from trainer.training.first_weights import read_first_weights
from trainer.transforms.normalization import Normalization

FLAT_CHANNEL_STD = 1e-6
PROBED_IMAGES = 32


def with_normalization(
    config: Config, data: Data, recorded: Mapping[str, Any] | None = None, *, quietly: bool = False
) -> Config:
    """Return the config with numbers in place of whatever it leaves to the data or the model.

    `recorded` is the `inputs` of the checkpoint that a run resumes from, whose numbers stand.
    """
    if recorded and recorded["normalize"]:
        return with_recorded_normalization(config, recorded["normalize"])
    say = log.debug if quietly else log.info
    if _is_normalized(data.train) and _is_default(config):
        say("The images are normalized already, as they go below 0, so transform.normalize is left out.")
        return _with(config, None)
    if not (words := _words(config)):
        return config
    sources = {
        word: _of_data(data.train) if word == "auto" else _of_model(config, data.train)
        for word in dict.fromkeys(words.values())
    }
    numbers = {key: getattr(sources[word], key) for key, word in words.items()}
    origins = {"auto": "the training images", "model": "the model's weights"}
    found = " and ".join(f"{key} {value}" for key, value in numbers.items())
    say("Normalizing with %s, from %s.", found, " and ".join(origins[word] for word in sources))
    return with_recorded_normalization(config, numbers)


def inherited_normalization(config: Config, first_weights: WeightFile | None) -> dict[str, Any]:
    """Return the key that puts the first weights' own normalization in place of a shipped one, if they differ."""
    normalize = config.transform.normalize
    if not (first_weights and first_weights.inputs and normalize) or _words(config) or not _is_default(config):
        return {}
    is_same = first_weights.inputs["normalize"] == normalize.model_dump()
    return {} if is_same else {"transform.normalize": {"mean": "model", "std": "model"}}


def with_recorded_normalization(config: Config, numbers: Mapping[str, Any] | None) -> Config:
    words, normalize = _words(config), config.transform.normalize
    if not words or not normalize:
        return config
    if numbers is None:
        raise UserError("The run did not normalize, so transform.normalize needs numbers. Give some, or leave it out.")
    return _with(config, NormalizeConfig(**normalize.model_dump() | {key: numbers[key] for key in words}))


def _with(config: Config, normalize: NormalizeConfig | None) -> Config:
    return config.model_copy(update={"transform": config.transform.model_copy(update={"normalize": normalize})})


def _is_default(config: Config) -> bool:
    """Return whether the numbers are a shipped transform's or a published model's, and so meant for 0..1."""
    if not (normalize := config.transform.normalize):
        return False
    if normalize.mean == "model":
        return not config.train.init_from or read_first_weights(config.train.init_from).takes_pixels
    shipped = (yaml.safe_load(file.read_bytes()).get("normalize") for file in SHIPPED.glob("transform/*.yaml"))
    return normalize.model_dump() in shipped


def _is_normalized(split: Split) -> bool:
    with host_generators_restored():
        seed_host(0)
        if split.images.read(int(split.rows[0])).dtype == np.uint8:
            return False
    sample = replace(split, rows=split.rows[:: -(-len(split) // PROBED_IMAGES)])
    return moments_of(sample).least < -OVERSHOOT


def _words(config: Config) -> dict[str, str]:
    """Return those of `mean` and `std` that are `auto` or `model`, by key."""
    normalize = config.transform.normalize
    return {key: value for key, value in normalize if isinstance(value, str)} if normalize else {}


def _of_data(split: Split) -> Normalization:
    moments = moments_of(split)
    std = [each if each > FLAT_CHANNEL_STD else 1.0 for each in moments.std]
    return Normalization(_rounded(moments.mean), _rounded(std))


def _of_model(config: Config, split: Split) -> Normalization:
    file = read_first_weights(config.train.init_from) if config.train.init_from else None
    channels = split.images.channels
    if file and file.inputs:
        found: Normalization | None = _of_run(file, split)
    else:
        found = published_normalization(config.model)
    if found is None:
        raise UserError(
            "transform.normalize asks for the model's own numbers, but only model=timm, model=torchvision and "
            "train.init_from with an earlier run have any. Give numbers, or auto to compute them from the data."
        )

    def fitted(values: float | list[float]) -> float | list[float]:
        # Three values suit grey images too: a step may make them colour, and if none does they are averaged.
        fits = np.size(values) in (1, channels) or (np.size(values), channels) == (3, 1)
        return values if fits else _rounded([float(np.mean(values))])

    return Normalization(fitted(found.mean), fitted(found.std))


def _of_run(file: WeightFile, split: Split) -> Normalization:
    assert file.inputs
    numbers = file.inputs["normalize"] or {"mean": 0.0, "std": 1.0}
    if file.takes_pixels or _is_normalized(split):
        return Normalization(**numbers)
    # Its data came normalized, and these pixels are spread over the same range, as for a prediction.
    (black, white), mean, std = file.inputs["value_range"], np.ravel(numbers["mean"]), np.ravel(numbers["std"])
    mean, std = np.broadcast_arrays((mean - black) / (white - black), std / (white - black))
    return Normalization(_rounded(mean.tolist()), _rounded(std.tolist()))


def _rounded(values: list[float]) -> list[float]:
    """Round to five digits, which are short enough to paste and the same on machines that sum differently."""
    return [float(f"{value:.5g}") for value in values]


def moments_of(split: Split) -> Moments:
    if blocks := split.images.blocks:
        split = replace(split, rows=blocks.sample(split.rows, max(1, blocks.mixed_bytes // blocks.typical_size)))
    with host_generators_restored():
        seed_host(0)  # a user's data set may augment, and every rank must find the same numbers
        return measure(split)
