"""What a model takes in: worked out from the data when a run starts, and kept in its checkpoints."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from trainer.config import Config
from trainer.datasets import Data, Labelling, Split
from trainer.datasets.cache.format import CachedRagged
from trainer.datasets.images.decode import Decoding
from trainer.loading.loader import Loaders
from trainer.training.build_loaders import array_size, peek, pipeline_for, stored_as_float
from trainer.training.normalization import moments_of
from trainer.transforms.step import Size

PROBED_IMAGES = 16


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
    decoding: dict[str, Any] | None = None  # the keys of `Decoding` but its channels, for a run on image files

    @property
    def file_decoding(self) -> Decoding:
        """How new files are read. A model that was trained on arrays of other channels can take none."""
        if self.decoding:
            return Decoding(self.channels, **self.decoding)
        return Decoding(1 if self.channels == 1 else 3)

    def as_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value or key != "decoding"}


def describe_inputs(config: Config, data: Data, loaders: Loaders, labelling: Labelling) -> dict[str, Any]:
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
        class_counts=class_counts(data, labelling),
        decoding=data.details.get("decoding"),
    )
    return inputs.as_dict()


def class_counts(data: Data, labelling: Labelling) -> list[int]:
    return labelling.counts(data.train.labels[data.train.rows], len(data.classes))


def _float_range(split: Split) -> list[float]:
    moments = moments_of(split)
    return [0.0, 1.0] if 0 <= moments.least <= moments.most <= 1 else [moments.least, moments.most]


def _common_size(config: Config, data: Data) -> Size | None:
    """The one size of the images that the evaluation transform has seen, to which new images are brought."""
    splits = [split for split in (data.val, data.test) if split] or [data.train]
    sizes = {array_size(split) for split in splits}
    if len(sizes) == 1 and None not in sizes and sizes == {array_size(data.train)}:
        return sizes.pop()
    split = splits[0]
    steps = pipeline_for(config, split, len(data.classes), training=False)
    if steps.takes.size_is_known and not array_size(split):
        return steps.takes.size
    if isinstance(split.images, CachedRagged) or any(step.batched and step.batched.fixes_size for step in steps.steps):
        return None
    # Files do not tell their sizes unread, but this transform suits only images that already agree.
    probed = {peek(split, row).shape[:2] for split in splits for row in split.rows[:: -(-len(split) // PROBED_IMAGES)]}
    return probed.pop() if len(probed) == 1 else None
