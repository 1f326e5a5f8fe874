"""Tell segmentation masks from samples. A name alone never does, since a class may be called mask."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from trainer.config.schema import ReadingRules
from trainer.datasets.sources.layouts.words import MASK, is_structure, says_mask
from trainer.datasets.walking import Folder

FILES_OPENED = 3
MOST_PIXELS = 50_000_000
_MASK_WORD = re.compile(rf"(?<![a-z])({MASK})(?![a-z])")
# What differs between the names of an image and its mask, as in 7_img.jpg and 7_mask_2.png.
_AFFIX = re.compile(rf"\.\w+$|(?<![a-z])({MASK}|image|img|rgb|sat)(?![a-z])|[\W_]")
_COUNTER = re.compile(r"[\W_]\d(?=\.\w+$)")


@dataclass
class Masks:
    """The masks that were taken out of a tree of folders, and the files that may be masks but stayed."""

    dropped: list[Path] = field(default_factory=list)
    doubtful: set[Path] = field(default_factory=set)

    def drop_from(self, folder: Folder) -> None:
        """Take out the masks, and the folders of masks, that lie directly in `folder`."""
        if named := [each for each in folder.folders if says_mask(each.name) and each.has_images]:
            samples = Folder.of(
                folder.path, (each for each in folder.filled if not says_mask(each.name)), folder.images
            )
            masks = [each for each in named if samples.has_images and _holds_masks(each, samples)]
            self.dropped += [each.path for each in masks]
            folder.folders = [each for each in folder.folders if each not in masks]
        self._drop_files(folder)

    def _drop_files(self, folder: Folder) -> None:
        text = "/".join([*folder.images, ""]).lower()
        if named := _MASK_WORD.search(text) and not says_mask(folder.name):
            suspects = {name for name in folder.images if _MASK_WORD.search(name.lower())}
        elif 0 < text.count(".png/") < len(folder.images):
            suspects = {name for name in folder.images if name.lower().endswith(".png")}
        else:
            return
        key = _key if named else lambda name: name.rpartition(".")[0]
        samples = {key(name): name for name in folder.images if name not in suspects}
        twin_of = {name: samples.get(key(name)) or samples.get(key(_COUNTER.sub("", name))) for name in suspects}
        twins = {name: twin for name in sorted(suspects) if (twin := twin_of[name])}
        paths = [folder.path / name for name in twins]
        if _look_like_masks(paths, (folder.path / name for name in twins.values())):
            self.dropped += paths
            folder.images = sorted(set(folder.images).difference(twins))
        elif named:
            self.doubtful.update(paths)

    def warnings(self, rules: ReadingRules) -> Iterator[str]:
        if self.dropped:
            yield f"Passed over masks or annotations: {_first_of(self.dropped)}."
        if self.doubtful:
            rules.doubt(
                f"These are named like masks of the images beside them: {_first_of(sorted(self.doubtful))}. "
                "If they are masks, move them out. If they are samples, add dataset.strict_reading=false"
            )


def _holds_masks(suspect: Folder, samples: Folder) -> bool:
    """Tell a folder of masks by two of three signs: its neighbours' names, its pixels, and its files' names."""
    if samples.folders:  # images that lie loose beside it are the first sign, and need the third
        by_neighbours = all(is_structure(each.name) for each in samples.folders)
        if by_neighbours == _look_like_masks(suspect.paths(), samples.paths()):
            return by_neighbours
    keys, sample_keys = ({_key(name) for each in top.walk() for name in each.images} for top in (suspect, samples))
    return len(keys & sample_keys) > len(keys) / 2


def _key(name: str) -> str:
    return _AFFIX.sub("", name.lower())


def _look_like_masks(suspects: Iterable[str | Path], samples: Iterable[str | Path]) -> bool:
    flat = all(map(_is_flat, islice(suspects, FILES_OPENED)))
    return flat and not all(map(_is_flat, islice(samples, FILES_OPENED)))


def _is_flat(path: str | Path) -> bool:
    """Tell whether an image is nearly all in a few shades, or near black and white as a mask saved as JPEG is."""
    try:
        with Image.open(path) as image:
            if image.width * image.height > MOST_PIXELS:
                return False
            small = image.resize((64, 64), Image.Resampling.NEAREST)
            shades = np.asarray(small if len(small.getbands()) == 1 else small.convert("L"))
    except Exception:  # decoding it for training will say what is wrong
        return False
    commonest = np.sort(np.unique(shades, return_counts=True)[1])[-12:].sum()
    return max(commonest, np.isin(shades // 16, (0, 15)).sum()) >= 0.95 * shades.size


def _first_of(paths: list[Path]) -> str:
    return f"{paths[0]} and {len(paths) - 1:,} more" if paths[1:] else str(paths[0])
