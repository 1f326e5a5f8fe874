"""What a model takes in: worked out from the data when a run starts, and kept in its checkpoints."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from trainer.config import Config
from trainer.config.schema import NormalizeConfig
from trainer.datasets import ArrayImages, Data, Split
from trainer.datasets.base import Pixels
from trainer.datasets.cache_format import CachedRagged
from trainer.datasets.moments import Moments, measure
from trainer.errors import UserError
from trainer.loading.loader import Loaders
from trainer.models.build import published_normalization
from trainer.reporting.log import log
from trainer.seeding import host_generators_restored, seed_host
from trainer.tasks.first_weights import read_first_weights
from trainer.transforms.build import build_pipeline
from trainer.transforms.normalization import Normalization
from trainer.transforms.pipeline import Pipeline
from trainer.transforms.step import Size

PROBED_IMAGES = 16
FLAT_CHANNEL_STD = 1e-6


@dataclass(frozen=True)
class Inputs:
    """`inputs` in a checkpoint. The first five describe the images before any transform."""

    channels: int
    size: list[int] | None  # height and width, when the images all have the same
    downscale: int | None
    dtype: Literal["uint8", "float32"]
    value_range: list[float]  # black and white
    normalize: dict[str, Any] | None  # transform.normalize, in numbers
    shape: list[int]  # channels, height and width that the model was built for
    class_counts: list[int]  # of the training split, from which a loss may take its weights


def settle(config: Config, data: Data, recorded: Mapping[str, Any] | None = None) -> Config:
    """The config with numbers in place of whatever it leaves to the data or the model.

    `recorded` is the `inputs` of the checkpoint that a run resumes from, whose numbers stand.
    """
    words = _words(config)
    if not words or (recorded and recorded["normalize"]):
        return settle_as_recorded(config, recorded["normalize"] if recorded else None)
    sources = {
        word: _of_data(data.train) if word == "auto" else _of_model(config, data.train.images.channels)
        for word in dict.fromkeys(words.values())
    }
    numbers = {key: getattr(sources[word], key) for key, word in words.items()}
    origins = {"auto": "the training images", "model": "the model's weights"}
    found = " and ".join(f"{key} {value}" for key, value in numbers.items())
    log.info("Normalizing with %s, from %s.", found, " and ".join(origins[word] for word in sources))
    return settle_as_recorded(config, numbers)


def settle_as_recorded(config: Config, numbers: Mapping[str, Any] | None) -> Config:
    words, normalize = _words(config), config.transform.normalize
    if not words or not normalize:
        return config
    if numbers is None:
        raise UserError("The run did not normalize, so transform.normalize needs numbers. Give some, or leave it out.")
    settled = NormalizeConfig(**normalize.model_dump() | {key: numbers[key] for key in words})
    return config.model_copy(update={"transform": config.transform.model_copy(update={"normalize": settled})})


def describe_inputs(config: Config, data: Data, loaders: Loaders) -> dict[str, Any]:
    """What the model takes in, kept in checkpoints so that it can be used without the data."""
    is_float = stored_as_float(data.train)
    normalize = config.transform.normalize
    size = _common_size(config, data)
    inputs = Inputs(
        channels=data.train.images.channels,
        size=list(size) if size else None,
        downscale=data.details.get("downscale"),
        dtype="float32" if is_float else "uint8",
        value_range=_float_range(data.train) if is_float else [0, 255],
        normalize=normalize.model_dump() if normalize else None,
        shape=list(loaders.train.shape),
        class_counts=class_counts(data),
    )
    return asdict(inputs)


def make_pipeline(
    config: Config, num_classes: int, channels: int, size: Size | None, *, is_float: bool, training: bool
) -> Pipeline:
    """`config` must be settled."""
    normalization = None
    if normalize := config.transform.normalize:
        assert not isinstance(normalize.mean, str) and not isinstance(normalize.std, str)
        normalization = Normalization(normalize.mean, normalize.std)
    return build_pipeline(
        config.transform.train if training else config.transform.eval,
        normalization,
        key="transform.train" if training else "transform.eval",
        channels=channels,
        size=size,
        num_classes=num_classes,
        stored_as_float=is_float,
    )


def class_counts(data: Data) -> list[int]:
    return np.bincount(data.train.labels[data.train.rows], minlength=len(data.classes)).tolist()


def array_size(split: Split) -> Size | None:
    images = split.images
    return (images.pixels.shape[1], images.pixels.shape[2]) if isinstance(images, ArrayImages) else None


def stored_as_float(split: Split) -> bool:
    return _peek(split, split.rows[0]).dtype != np.uint8


def _words(config: Config) -> dict[str, str]:
    normalize = config.transform.normalize
    return {key: value for key, value in normalize if isinstance(value, str)} if normalize else {}


def _of_data(split: Split) -> Normalization:
    moments = _measure(split)
    std = [each if each > FLAT_CHANNEL_STD else 1.0 for each in moments.std]
    return Normalization(_rounded(moments.mean), _rounded(std))


def _of_model(config: Config, channels: int) -> Normalization:
    earlier = read_first_weights(config.train.init_from).inputs if config.train.init_from else None
    found = Normalization(**earlier["normalize"] or {"mean": 0.0, "std": 1.0}) if earlier else None
    found = found or published_normalization(config.model)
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


def _rounded(values: list[float]) -> list[float]:
    """Short enough to paste, and the same on machines that round sums differently."""
    return [float(f"{value:.5g}") for value in values]


def _float_range(split: Split) -> list[float]:
    moments = _measure(split)
    return [0.0, 1.0] if 0 <= moments.least <= moments.most <= 1 else [moments.least, moments.most]


def _common_size(config: Config, data: Data) -> Size | None:
    """The one size of the images that the evaluation transform has seen, to which new images are brought."""
    splits = [split for split in (data.val, data.test) if split] or [data.train]
    sizes = {array_size(split) for split in splits}
    if len(sizes) == 1 and None not in sizes and sizes == {array_size(data.train)}:
        return sizes.pop()
    split = splits[0]
    size, is_float = array_size(split), stored_as_float(split)
    steps = make_pipeline(config, len(data.classes), split.images.channels, size, is_float=is_float, training=False)
    if isinstance(split.images, CachedRagged) or any(step.batched and step.batched.fixes_size for step in steps.steps):
        return None
    # Files do not tell their sizes unread, but this transform suits only images that already agree.
    probed = {_peek(split, row).shape[:2] for split in splits for row in split.rows[:: -(-len(split) // PROBED_IMAGES)]}
    return probed.pop() if len(probed) == 1 else None


def _measure(split: Split) -> Moments:
    with host_generators_restored():
        seed_host(0)  # a user's data set may augment, and every rank must find the same numbers
        return measure(split)


def _peek(split: Split, row: int) -> Pixels:
    with host_generators_restored():
        return split.images.read(int(row))
