"""Reads new images, and makes them like those that a model was trained on before its own transform sees them."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from trainer.config.paths import absolute
from trainer.console import console
from trainer.datasets import ArrayImages, Images
from trainer.datasets.base import Pixels
from trainer.datasets.cache.decoded import Downscaled
from trainer.datasets.images.decode import Misfit, UnreadableImage
from trainer.datasets.images.files import PathArray
from trainer.datasets.images.stored import Stored, stored_in_image
from trainer.datasets.images.viewing import viewed_pixels
from trainer.datasets.labels import as_array
from trainer.datasets.sources.pixels import ValueRange
from trainer.datasets.walking import Folder, is_pattern
from trainer.errors import UserError
from trainer.inference.patterns import images_below, matching_images
from trainer.training.inputs import Inputs
from trainer.transforms.resize import Resampler


def find_paths(given: str, key: str = "") -> PathArray:
    """The paths begin as `given` does, so that the user recognizes them."""
    source = absolute(given) if given.startswith("~") else Path(given)
    if is_pattern(source):
        if not (paths := matching_images(source, only_folders=given.endswith(("/", os.sep)))):
            raise UserError(
                f"{key}{given}: {absolute(given)} does not exist, and as a pattern it matches no images. "
                "* stands for any part of one name and ** for folders to any depth, as in photos/**/*.jpg"
            )
        return PathArray(paths)
    if source.exists() and not source.is_dir():
        return PathArray([source])
    if not source.is_dir():
        raise UserError(f"{key}{given}: {absolute(given)} does not exist.")
    others: Counter[str] = Counter()
    paths = images_below(Folder(source), others)
    if others:
        counts = ", ".join(f"{count:,} {extension}" for extension, count in others.most_common())
        console.print(f"Passed over files that are not images: {counts}.")
    if not paths:
        raise UserError(f"{key}{given}: there are no images in {absolute(given)}.")
    return PathArray(paths)


class NewImages(Images):
    """Files, PIL images and arrays in any mix."""

    def __init__(self, given: Any, inputs: Inputs) -> None:
        self._items, self._inputs = given if isinstance(given, PathArray) else _flat(given), inputs
        self.channels, self._decoding = inputs.channels, inputs.file_decoding
        if not len(self._items):
            raise UserError("There are no images. Give a path, a PIL image or an array, or a list of them.")
        if self.channels != self._decoding.channels and any(
            isinstance(each, str | Image.Image) for each in self._items
        ):
            self.channels = 3  # which LikeTraining refuses

    def __len__(self) -> int:
        return len(self._items)

    def name(self, row: int) -> str:
        return item if isinstance(item := self._items[row], str) else f"image {row}"

    def read(self, row: int) -> Pixels:
        item = self._items[row]
        try:
            if isinstance(item, str):
                return self._decoding.decode(Path(item), item)
            return self._from_image(item, self.name(row)) if isinstance(item, Image.Image) else self._from_array(item)
        except Misfit as error:  # whose advice is for training
            raise UnreadableImage(f"{error.args[0]} Give images like those that the model was trained on.") from error
        except (OSError, ValueError, UserError) as error:
            if isinstance(item, str):
                raise
            raise UserError(f"Cannot use {self.name(row)}: {error}") from error

    def fingerprint(self) -> str:
        raise NotImplementedError  # nothing is trained on these

    def _from_image(self, image: Image.Image, name: str) -> Pixels:
        image, decoding = ImageOps.exif_transpose(image), self._decoding
        if decoding.as_viewed:
            return viewed_pixels(image, self.channels, decoding.colour_profiles)
        stored = stored_in_image(image, self.channels)
        if stored.bands > 1 and decoding.value_range and decoding.value_range[1] > 255:
            raise ValueError("a PIL image holds only 8 bits of a colour, and the model takes more. Give its path.")
        return decoding.from_stored(stored, name)

    def _from_array(self, array: Pixels) -> Pixels:
        pixels, (black, white) = _channels_last(array, self.channels), self._inputs.value_range
        if self._decoding.value_range:
            return Stored.of(pixels).eight_bits(self._decoding.value_range)
        found = ValueRange.of([pixels])
        if self._inputs.dtype == "float32" and pixels.dtype.kind == "f":
            # Training divided its floats by 255 only if that brought them to 0..1.
            return (pixels / (found.white if (black, white) == (0, 1) else 1)).astype(np.float32)
        if found.warning and found.white == 1:
            raise ValueError("its values are outside 0..1 and 0..255. Give plain pixels, which the model normalizes.")
        return ValueRange(found.white, eight_bit=found.eight_bit or self._inputs.dtype == "uint8").apply(pixels)


def _channels_last(array: Pixels, channels: int) -> Pixels:
    """Return an image of H×W, H×W×C or C×H×W as H×W×C. Raise ValueError if a model of `channels` cannot take it."""
    shape = array.shape
    if array.ndim == 2:
        array = array[:, :, None]
    elif array.ndim == 3 and shape[2] != channels and (shape[0] == channels or shape[2] > max(shape[0], 4)):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.size and (array.shape[2] == channels or {array.shape[2], channels} == {1, 3}):
        return array
    hint = " Give a stack of grey images as list(images)." if len(shape) == 3 else ""
    raise ValueError(f"it has the shape {shape}, and the model takes H×W×{channels} or {channels}×H×W.{hint}")


def _flat(given: Any) -> list[Any]:
    if isinstance(given, str | os.PathLike):
        return list(find_paths(os.fspath(given)))
    if isinstance(given, Image.Image):
        return [given]
    is_listing = isinstance(given, np.ndarray) and given.ndim == 1 and given.dtype.kind in "OU"  # such as of paths
    if isinstance(given, np.ndarray | torch.Tensor) and not is_listing:
        return list(as_array(given)) if given.ndim == 4 else [as_array(given)]
    if isinstance(given, Iterable) and not isinstance(given, bytes | Mapping):
        return [image for each in given for image in _flat(each)]
    raise UserError(f"A {type(given).__name__} is not an image. Give a path, a PIL image, an array or a tensor.")


class LikeTraining(Images):
    """`images` with the channels and the range of values in `inputs`, and stretched whole to its size."""

    def __init__(self, images: Images, inputs: Inputs) -> None:
        if images.channels != inputs.channels and {images.channels, inputs.channels} != {1, 3}:
            raise UserError(
                f"The model takes images of {inputs.channels} channels, and these have {images.channels}. "
                "Give it arrays like those it was trained on, with task=evaluate."
            )
        self.images, self.inputs = images, inputs
        self.channels, self.runs_user_code, self.blocks = inputs.channels, images.runs_user_code, images.blocks

    def __len__(self) -> int:
        return len(self.images)

    def read(self, row: int) -> Pixels:
        pixels, inputs = self.images.read(row), self.inputs
        if inputs.downscale and pixels.dtype == np.uint8:
            pixels = Downscaled(ArrayImages(pixels[None]), inputs.downscale).read(0)
        if pixels.shape[2] != self.channels:
            pixels = pixels.repeat(3, axis=2) if self.channels == 3 else _grey(pixels)
        if inputs.size and list(pixels.shape[:2]) != inputs.size:
            pixels = Resampler().resize_pixels(pixels, (inputs.size[0], inputs.size[1]))
        if inputs.dtype == "float32" and pixels.dtype == np.uint8:
            black, white = inputs.value_range
            pixels = pixels * np.float32((white - black) / 255) + np.float32(black)
        return pixels

    def name(self, row: int) -> str:
        return self.images.name(row)

    def fingerprint(self) -> str:
        return f"{self.images.fingerprint()}, made like {self.inputs}"


def _grey(pixels: Pixels) -> Pixels:
    if pixels.dtype == np.uint8:
        return np.array(Image.fromarray(pixels).convert("L"))[:, :, None]
    return pixels @ np.array([[0.299], [0.587], [0.114]], np.float32)
