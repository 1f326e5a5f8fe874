"""CIFAR-10 and CIFAR-100 as their authors publish them: pickled batches, unpacked or still in the archive."""

import hashlib
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from pydantic import PositiveFloat

from trainer.datasets.base import ArrayImages, Data, Indices, Pixels, Split
from trainer.datasets.builtin.pickles import as_text, unpickle
from trainer.datasets.builtin.published import NotThisData, Published, checked_labels, complete, first_file
from trainer.datasets.builtin.redistributed import read_class_folders, read_parquet
from trainer.datasets.builtin.storage import Sources, Storage
from trainer.datasets.damage import MAX_UNPACKED_BYTES, reading
from trainer.datasets.readers import reader

ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar")  # browsers may unzip or rename a download

CIFAR10 = Published(
    title="CIFAR-10",
    classes=["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"],
    shape=(32, 32, 3),
    digests={
        "c99cafc152244af753f735de768cd75f",
        "d4bba439e000b95fd0a9bffe97cbabec",
        "54ebc095f3ab1f0389bbae665268c751",
        "634d18415352ddfa80567beed471001a",
        "482c414d41f54cd18b22e5b47cb7c3cb",
        "40351d587109b95175f43aff81a1287e",
        "5ff9c542aee3614f3951f8cda6e48888",
        # Hugging Face's Parquet files
        "8428b53a88a11ac374111006708df51469e315a22ac6d66470afd9c78d2ae883",
        "841389e6f2d64f28bf17310e430aebac20ec3ba611a3c5e231dc93c645ce84de",
    },
)
_CIFAR100_CLASSES = """
    apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly camel can castle
    caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile cup dinosaur dolphin elephant
    flatfish forest fox girl hamster house kangaroo keyboard lamp lawn_mower leopard lion lizard lobster man maple_tree
    motorcycle mountain mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree plain plate
    poppy porcupine possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk skyscraper snail snake spider
    squirrel streetcar sunflower sweet_pepper table tank telephone television tiger tractor train trout tulip turtle
    wardrobe whale willow_tree wolf woman worm
"""
CIFAR100 = Published(
    title="CIFAR-100",
    classes=_CIFAR100_CLASSES.split(),
    shape=(32, 32, 3),
    digests={
        "16019d7e3df5f24257cddd939b257f8d",
        "f0ef6b0ae62326f3e7ffdfab6717acfc",
        "7973b15100ade9c7d40fb424638fde48",
    },
    label_key="fine_label",
)


@reader
def load_cifar10(root: Path, download: bool, sources: Sources, timeout: PositiveFloat) -> Data:
    batches = Batches("cifar-10-python", "batches.meta", [f"data_batch_{n}" for n in range(1, 6)], "test_batch")
    return batches.storage(CIFAR10, "cifar-10-batches-py").load(root, download, sources, timeout)


@reader
def load_cifar100(root: Path, download: bool, sources: Sources, timeout: PositiveFloat) -> Data:
    batches = Batches("cifar-100-python", "meta", ["train"], "test")
    return batches.storage(CIFAR100, "cifar-100-python").load(root, download, sources, timeout)


@dataclass(frozen=True)
class Batches:
    """The names of the files of one CIFAR data set."""

    archive: str
    meta: str
    train: list[str]
    test: str

    @property
    def names(self) -> list[str]:
        return [self.meta, *self.train, self.test]

    def storage(self, dataset: Published, folder: str) -> Storage:
        layouts = (self._read_unpacked, self._read_archive, read_parquet, read_class_folders)
        return Storage(dataset, layouts, folder, download_folder="", unpack=self._members)

    def _read_unpacked(self, place: Path, dataset: Published) -> Data | None:
        paths = complete(place, {name: first_file(place, name) for name in self.names})
        return self._read(((path.name, path.read_bytes()) for path in paths), place, dataset) if paths else None

    def _read_archive(self, place: Path, dataset: Published) -> Data | None:
        if place.name.endswith(ARCHIVE_SUFFIXES) and place.is_file():
            return self._read(self._members(place), place, dataset)
        path = first_file(place, *(self.archive + suffix for suffix in ARCHIVE_SUFFIXES))
        return self._read(self._members(path), path, dataset) if path else None

    def _members(self, path: Path) -> Iterator[tuple[str, bytes]]:
        """Yield the batch files in an archive. Only their known names are passed on, never a path from the archive."""
        missing = self.names
        with reading(path, f"the archive {self.archive}"):
            if not tarfile.is_tarfile(path):
                raise ValueError("it is cut short or is not a tar archive")
            with tarfile.open(path) as archive:
                for member in archive:
                    if member.offset_data + member.size > MAX_UNPACKED_BYTES:
                        raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES:,} bytes")
                    name = PurePosixPath(member.name).name
                    if name in missing and member.isfile() and (content := archive.extractfile(member)):
                        missing.remove(name)
                        yield name, content.read()
                if archive.fileobj:
                    archive.fileobj.read(2**24)  # past the padding, to where gzip checks its CRC
            if missing:
                raise ValueError(f"it lacks {', '.join(missing)}")

    def _read(self, files: Iterable[tuple[str, bytes]], place: Path, dataset: Published) -> Data:
        official = True
        batches = {}
        for name, content in files:
            official = official and hashlib.md5(content, usedforsecurity=False).hexdigest() in dataset.digests
            with reading(place / name, f"a {dataset.title} file"):
                if name == self.meta:
                    classes, relabel = _classes(_fields(content, f"{dataset.label_key}_names")[0], place, dataset)
                else:
                    batches[name] = _batch(*_fields(content, "data", f"{dataset.label_key}s"))

        def split(names: list[str]) -> Split:
            labels = []
            for name in names:
                with reading(place / name, f"a {dataset.title} file"):
                    labels.append(checked_labels(batches[name][1], len(batches[name][0]), len(classes)))
            pixels = _interleave([batches.pop(name)[0] for name in names])
            return Split.whole(ArrayImages(pixels), relabel[np.concatenate(labels)])

        splits = {"train": split(self.train), "test": split([self.test])}
        return replace(dataset.data(place, splits, official=official), classes=classes)


def _fields(content: bytes, *keys: str) -> list[Any]:
    record = unpickle(content)
    fields = {as_text(key): value for key, value in record.items()} if isinstance(record, dict) else {}
    if absent := [key for key in keys if key not in fields]:
        raise ValueError(f"it has no entry {absent[0]!r}")
    return [fields[key] for key in keys]


def _classes(listed: object, place: Path, dataset: Published) -> tuple[list[str], Indices]:
    """Return the class names and the new value of each label. People also store classes of their own in this format."""
    if not isinstance(listed, list | tuple | np.ndarray) or np.ndim(listed) != 1 or not len(listed):
        raise ValueError("it has no list of class names")
    names = [as_text(name) for name in listed]
    with suppress(NotThisData):
        return list(dataset.classes), dataset.labels_for(names, place)
    return names, np.arange(len(names), dtype=np.int64)


def _batch(rows: object, labels: object) -> tuple[Pixels, object]:
    if not (isinstance(rows, np.ndarray) and rows.dtype == np.uint8 and rows.shape[1:] == (3072,) and len(rows)):
        raise ValueError("its 'data' is not a uint8 array with 3,072 values for each image")
    return rows.reshape(-1, 3, 32, 32), labels


def _interleave(batches: list[Pixels]) -> Pixels:
    """Join NCHW batches as NHWC, emptying the list on the way so that the data is never held twice."""
    pixels = np.empty((sum(map(len, batches)), 32, 32, 3), np.uint8)
    rest = pixels
    while batches:
        batch = batches.pop(0)
        for channel in range(3):  # several times faster than copying a transposed view
            rest[: len(batch), ..., channel] = batch[:, channel]
        rest = rest[len(batch) :]
    return pixels
