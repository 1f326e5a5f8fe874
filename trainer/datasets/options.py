"""Config keys that several readers share, declared once."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar

from pydantic import PositiveFloat, PositiveInt

from trainer.datasets.cache.decoded import DEFAULT_LIMIT_GB, CacheMode, DecodedCache
from trainer.datasets.images.decode import Decoding, ValueRangeSetting

T = TypeVar("T")


@dataclass(frozen=True)
class ImageOptions:
    """How image files are decoded and cached. The files in conf/dataset/ explain each key."""

    channels: PositiveInt = 3
    value_range: ValueRangeSetting = None
    colour_profiles: bool = True
    decode_size: PositiveInt | None = None
    cache: CacheMode = "auto"
    cache_limit_gb: PositiveFloat = DEFAULT_LIMIT_GB
    downscale: PositiveInt | None = None

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.channels, self.value_range, self.colour_profiles, self.decode_size)

    @property
    def decoded_cache(self) -> DecodedCache:
        return DecodedCache(self.cache, self.cache_limit_gb, self.downscale)

    @property
    def details(self) -> dict[str, Any]:
        """What to record with the run, so that new images are decoded alike."""
        return {"downscale": self.downscale, **self.decoding.details}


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
