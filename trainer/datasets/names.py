"""Names that tell all of a data set's images apart, and that still hold once it has moved."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property

from trainer.config.paths import is_url
from trainer.datasets.base import Data, Images

Place = tuple[Images, int]  # and the row in them


class Names:
    def __init__(self, data: Data) -> None:
        self._sources: dict[Images, str] = {}
        for name, split in data.splits.items():
            self._sources.setdefault(split.images, name)  # held-out rows are still those of the training images

    def full(self, images: Images, row: int) -> str:
        return images.name(row) if images.namer else f"{self._sources[images]} {images.name(row)}"

    def short(self, images: Images, row: int) -> str:
        """Return a file's path below the folder that holds them all."""
        return self.full(images, row).removeprefix(self.folder).replace(os.sep, "/")

    @cached_property
    def folder(self) -> str:
        """The folder that holds all the files, with a separator at its end. It is empty for other images."""
        shared = os.path.commonprefix([self.full(*place) for place in self._places()])  # noqa: RUF071
        if is_url(shared):
            return shared[: shared.rfind("/") + 1]
        return shared[: shared.rfind(os.sep) + 1] if os.path.isabs(shared) else ""  # noqa: PTH117

    def find(self, name: str) -> list[Place]:
        """Return the images whose short name this is, or else those whose path ends in it."""
        name = _comparable(name).removeprefix("./")
        alike = self._by_last_part.get(name.rpartition("/")[2], [])
        exact = [place for place in alike if _comparable(self.short(*place)) == name]
        return exact or [place for place in alike if f"/{_comparable(self.full(*place))}".endswith(f"/{name}")]

    def is_certain(self, place: Place) -> bool:
        """Tell whether a part of this image's name cannot be that of a training image which is gone."""
        return self._sources[place[0]] == "train" or not self._repeated

    def is_vague(self, name: str) -> bool:
        """Tell whether a name lacks its folder, and is numbered like the files that several folders have."""
        return _unnumbered(_comparable(name)) in self._repeated

    def is_whole(self, name: str, place: Place) -> bool:
        return _comparable(name).endswith(_comparable(self.short(*place)))

    @cached_property
    def _repeated(self) -> set[str]:
        return {_unnumbered(name) for name, places in self._by_last_part.items() if len(places) > 1}

    @cached_property
    def _by_last_part(self) -> dict[str, list[Place]]:
        places = defaultdict(list)
        for place in self._places():
            places[_comparable(self.full(*place)).rpartition("/")[2]].append(place)
        return places

    def _places(self) -> list[Place]:
        return [(images, row) for images in self._sources for row in range(len(images))]


def _unnumbered(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _comparable(name: str) -> str:
    """Return a form of a name that is the same on any system, and after a trip through a UTF-8 file."""
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode()).replace("\\", "/").rstrip()
