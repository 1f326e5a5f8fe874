"""Config keys that several readers share, declared once."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from statistics import fmean
from typing import Any, Literal, TypeVar

from pydantic import PositiveFloat, PositiveInt

from trainer.datasets.base import Images
from trainer.datasets.cache.decoded import DEFAULT_LIMIT_GB, Downscaled, cached
from trainer.datasets.cache.folder import store_dir
from trainer.datasets.cache.store import GB, NoRoom
from trainer.datasets.images.decode import Decoding, ValueRangeSetting
from trainer.datasets.images.encoded import EncodedImages
from trainer.datasets.images.survey import survey_pixels
from trainer.errors import UserError

T = TypeVar("T")
LARGE_FILE = 500_000  # bytes. Decoding a smaller one again costs about as much as writing its pixels.


@dataclass(frozen=True)
class ImageOptions:
    """How image files are decoded and cached. The files in conf/dataset/ explain each key."""

    channels: PositiveInt = 3
    value_range: ValueRangeSetting | Literal["auto"] = None
    colour_profiles: bool = True
    decode_size: PositiveInt | None = None
    cache: Literal["auto", "large"] | bool = "auto"
    cache_limit_gb: PositiveFloat = DEFAULT_LIMIT_GB
    downscale: PositiveInt | None = None

    @property
    def decoding(self) -> Decoding:
        value_range = None if self.value_range == "auto" else self.value_range
        return Decoding(self.channels, value_range, self.colour_profiles, self.decode_size)

    @property
    def details(self) -> dict[str, Any]:
        """What to record with the run, so that new images are decoded alike."""
        return {"downscale": self.downscale, **self.decoding.details}

    def apply(self, images: EncodedImages, split: str, warnings: list[str], *, survey: bool) -> Images:
        """Return the images downscaled and cached, after a `survey` of whether these options suit them."""
        if survey:
            warnings += survey_pixels(images, decides=self.value_range == "auto")
        result: Images = Downscaled(images, self.downscale) if self.downscale else images
        if self.cache is False or not len(images) or images.runs_user_code:
            return result
        sample = range(0, len(images), len(images) // 8 + 1)
        if self.cache == "large" and fmean(len(images.encoded(row)) for row in sample) < LARGE_FILE:
            return result
        try:
            return cached(result, f"{images.cache_key}, downscale {self.downscale}", self.cache_limit_gb * GB, split)
        except NoRoom as error:
            cause = str(error)
        except OSError as error:
            cause = f"{store_dir()} cannot be written ({error.strerror or error})"
        problem = f"The decoded {split} images cannot be cached: {cause}."
        fixes = "Shrink them with dataset.downscale, raise dataset.cache_limit_gb, point XDG_CACHE_HOME at another disk"
        if self.cache is True:
            raise UserError(f"{problem} {fixes}, or set dataset.cache=false to decode them in every epoch.")
        warnings.append(f"{problem} They are decoded in every epoch. {fixes}, or set dataset.cache=false to accept it.")
        return result


def flattened(name: str) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Let a function's callers, and so the config, give the fields of its dataclass parameter `name` as keywords."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        parameters = dict(inspect.signature(function).parameters)
        kind = parameters.pop(name).annotation
        fields = {key: each.replace(kind=each.KEYWORD_ONLY) for key, each in inspect.signature(kind).parameters.items()}

        @wraps(function)
        def call(*args: Any, **keywords: Any) -> T:
            given = {key: keywords.pop(key) for key in fields if key in keywords}
            return function(*args, **keywords, **{name: kind(**given)})

        call.__signature__ = inspect.Signature([*parameters.values(), *fields.values()])  # type: ignore[attr-defined]
        return call

    return decorate
