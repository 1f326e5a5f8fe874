"""MNIST and Fashion-MNIST, which share their format and even their file names."""

import gzip
from collections.abc import Iterator
from pathlib import Path

from pydantic import PositiveFloat

from trainer.datasets.base import ArrayImages, Data, Split
from trainer.datasets.builtin.idx import read_idx
from trainer.datasets.builtin.published import NotThisData, Published, checked_labels, complete, first_file
from trainer.datasets.builtin.redistributed import read_class_folders, read_parquet
from trainer.datasets.builtin.storage import Sources, Storage
from trainer.datasets.damage import reading
from trainer.datasets.readers import reader
from trainer.datasets.split_names import plain
from trainer.errors import UserError

FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")

# The digests are of the unpacked files, because distributors such as Debian compress them anew.
MNIST = Published(
    title="MNIST",
    classes=list("0123456789"),
    shape=(28, 28, 1),
    digests={
        "6bbc9ace898e44ae57da46a324031adb",
        "a25bea736e30d166cdddb491f175f624",
        "2646ac647ad5339dbf082846283269ea",
        "27ae3e4e09519cfbb04c329615203637",
    },
    twin="Fashion-MNIST",
)
FASHION_MNIST = Published(
    title="Fashion-MNIST",
    classes=["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"],
    shape=(28, 28, 1),
    digests={
        "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "9018921c3c673c538a1fc5bad174d6f9",
        "8181f5470baa50b63fa0f6fddb340f0a",
        "15d484375f8d13e6eb1aabb0c3f46965",
    },
    twin="MNIST",
)


@reader
def load_mnist(root: Path, download: bool, sources: Sources, timeout: PositiveFloat) -> Data:
    return _storage(MNIST, "MNIST/raw").load(root, download, sources, timeout)


@reader
def load_fashion_mnist(root: Path, download: bool, sources: Sources, timeout: PositiveFloat) -> Data:
    return _storage(FASHION_MNIST, "FashionMNIST/raw").load(root, download, sources, timeout)


def _storage(dataset: Published, folder: str) -> Storage:
    return Storage(dataset, (_read_idx_files, read_parquet, read_class_folders), folder, folder, _gunzip)


def _read_idx_files(place: Path, dataset: Published) -> Data | None:
    paths = complete(place, {name: first_file(place, *_spellings(name)) for name in FILES})
    if not paths:
        return None
    train, train_digests = _read_split(paths[0], paths[1], dataset)
    test, test_digests = _read_split(paths[2], paths[3], dataset)
    if train.images.read(0).shape != test.images.read(0).shape:
        raise UserError(f"The images in {paths[0]} and {paths[2]} differ in size. Replace the one that is foreign.")
    digests = train_digests | test_digests
    official = digests.issubset(dataset.digests)
    twin = FASHION_MNIST if dataset.twin == FASHION_MNIST.title else MNIST
    folder = place.parent if place.name == "raw" else place
    if not digests.isdisjoint(twin.digests) or (not official and plain(folder.name) == plain(twin.title)):
        raise NotThisData(f"the files in {place} are {twin.title}")
    return dataset.data(place, {"train": train, "test": test}, official=official)


def _spellings(name: str) -> list[str]:
    return [stem + suffix for suffix in ("", ".gz") for stem in (name, name.replace("-idx", ".idx"))]


def _read_split(images_path: Path, labels_path: Path, dataset: Published) -> tuple[Split, set[str]]:
    pixels, images_digest = read_idx(images_path, dimensions=3)
    values, labels_digest = read_idx(labels_path, dimensions=1)
    with reading(labels_path, f"the labels of {images_path.name}"):
        labels = checked_labels(values, len(pixels), len(dataset.classes))
    return Split.whole(ArrayImages(pixels[..., None]), labels), {images_digest, labels_digest}


def _gunzip(path: Path) -> Iterator[tuple[str, bytes]]:
    if path.suffix == ".gz":
        with reading(path, "a gzip file"):
            content = gzip.decompress(path.read_bytes())
        yield path.stem, content
