"""Finds the images in a folder, or those that a pattern such as photos/**/*.jpg stands for."""

import os
import re
from collections import Counter
from pathlib import Path

from trainer.datasets.formats import UNREAD_IMAGES
from trainer.datasets.images.decode import IMAGE_EXTENSIONS
from trainer.datasets.walking import Folder, extension_of, glob

SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II\*\0|MM\0\*|BM.{4}\0{4}|RIFF.{4}WEBP|.{4}ftyp(avif|hei|mif1)", re.DOTALL
)


def images_below(top: Folder, passed_over: Counter[str]) -> list[str]:
    """Return the images at any depth, in order. Other files are counted by their endings in `passed_over`."""
    paths = []
    for folder in sorted(top.walk(), key=lambda each: str(each.path)):
        unusual = [name for name in set(folder.files).difference(folder.images) if _is_image(folder.path / name)]
        paths += [os.path.join(folder.path, name) for name in sorted(folder.images + unusual)]  # noqa: PTH118 (faster)
        passed_over += folder.others - Counter(extension_of(name) for name in unusual if not name.startswith("."))
    return paths


def matching_images(pattern: Path, *, only_folders: bool) -> list[str]:
    """Return the images that match, each once and in order. A folder that matches gives all that it holds."""
    files, folders = glob(pattern / "*" if only_folders else pattern)
    inside = [Path(path) for folder in folders for path in images_below(folder, Counter())]
    return sorted(set(map(str, [*filter(_is_image, files), *inside])))


def _is_image(path: Path) -> bool:
    """Judge a file by its ending or, where that is unusual or its name is hidden, by its first bytes."""
    ending = "" if path.name.startswith(".") else path.suffix.lower()
    try:
        if not path.is_file():
            return ending in IMAGE_EXTENSIONS and not path.exists()  # a broken link, to be reported
        if ending in IMAGE_EXTENSIONS or ending in UNREAD_IMAGES:  # so that no photo goes unanswered in silence
            return True
        with path.open("rb") as file:
            return bool(SIGNATURE.match(file.read(16)))
    except OSError:
        return False
