"""A flip that shows each image the other way round in each epoch (Jordan, 2024)."""

from typing import Any, Literal

from PIL import Image, ImageOps

from trainer.config import checked
from trainer.transforms.window import Flip


@checked
class AlternatingFlip(Flip):
    """Mirrors each image in every other epoch.

    Use it in place of RandomHorizontalFlip, which shows half of the images the same way in two epochs running.
    """

    alternates = True

    def __init__(self, p: Literal[0.5] = 0.5) -> None:  # type: ignore[valid-type]
        super().__init__(horizontal=True, probability=p)


def mirrored(image: Any) -> Any:
    return ImageOps.mirror(image) if isinstance(image, Image.Image) else image.flip(-1)
