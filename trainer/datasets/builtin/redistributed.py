"""Published data sets as others redistribute them: Hugging Face's Parquet files, and a folder for each class."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from trainer.datasets.assembly import assemble
from trainer.datasets.base import ArrayImages, Data, Images, Split
from trainer.datasets.builtin.published import NotThisData, Published, checked_labels, complete
from trainer.datasets.damage import DOWNLOAD_AGAIN, reading
from trainer.datasets.options import ImageOptions
from trainer.datasets.sources.folder import load_folder
from trainer.datasets.split_names import SPLIT_OF
from trainer.datasets.walking import Folder


def read_parquet(place: Path, dataset: Published) -> Data | None:
    shards = {split: _shards(place, split) for split in ("train", "test")}
    if not complete(place, {f"{split}-*.parquet": next(iter(paths), None) for split, paths in shards.items()}):
        return None
    train, train_digests = _read_shards("train", shards["train"], dataset)
    test, test_digests = _read_shards("test", shards["test"], dataset)
    official = all(digest in dataset.digests for digest in train_digests + test_digests)
    return dataset.data(place, {"train": train, "test": test}, official=official)


def _shards(place: Path, split: str) -> list[Path]:
    folder = Folder(place, strict=False)
    paths = folder.matching(f"{split}-*.parquet") or folder.matching(f"{split}.parquet")
    for path in paths:
        if (total := re.search(r"-of-(\d+)", path.name)) and int(total[1]) != len(paths):
            raise NotThisData(f"{place} has {len(paths)} {split}-*.parquet files, where {path.name} says otherwise")
    return paths


def _read_shards(split: str, paths: list[Path], dataset: Published) -> tuple[Split, list[str]]:
    # Only this layout pays for importing Arrow.
    from trainer.datasets.sources.parquet_files import ParquetFile
    from trainer.datasets.sources.parquet_images import ParquetImages
    from trainer.datasets.sources.parquet_size import checked_sizes

    files, label = [ParquetFile(path, DOWNLOAD_AGAIN) for path in paths], dataset.label_key
    for file in files:
        if not file.schema.image_columns or label not in file.schema.columns:
            raise NotThisData(f"{file.path} lacks a column of images or the column {label!r}")
    image, labels = files[0].schema.image_columns[0], []
    size = sum(checked_sizes(paths, [image, label], DOWNLOAD_AGAIN).values())
    for file in files:
        names = file.schema.classes.get(label) or [str(number) for number in range(len(dataset.classes))]
        relabel = dataset.labels_for(names, file.path)
        with reading(file.path, f"a {dataset.title} file"):
            labels.append(relabel[checked_labels(file.labels([label]), file.rows, len(relabel))])
    digests, options = [file.digest for file in files], ImageOptions(dataset.shape[2], colour_profiles=False)
    encoded = ParquetImages(files, image, f"parquet {' '.join(digests)}", size, options)
    first = next(files[0].image_files(image))[0]
    dataset.require_shape(options.decoding.decode(first, encoded.called(0)).shape, paths[0])
    images = _as_array(options.apply(encoded, split, [], survey=False), dataset, paths[0].parent)
    return Split.whole(images, np.concatenate(labels)), digests


def read_class_folders(place: Path, dataset: Published) -> Data | None:
    # The names are checked first, so that someone's own photos in a shared root are not decoded in vain.
    folders = Folder(place).folders if place.is_dir() else []
    train = next((folder for folder in folders if SPLIT_OF.get(folder.name.lower()) == "train"), None)
    inside = train.folders if train else folders
    if not (names := [folder.name for folder in inside if not folder.name.startswith("__")]):
        return None
    try:
        dataset.labels_for(names, train.path if train else place)
    except NotThisData:
        if train:
            raise
        return None
    channels = 1 if dataset.shape[2] == 1 else 3
    data = assemble(load_folder(place, infer_layout=False, split_lists=None, channels=channels, colour_profiles=False))
    relabel = dataset.labels_for(data.classes, place)

    def convert(split: Split) -> Split:
        return Split(_as_array(split.images, dataset, place), relabel[split.labels], split.rows)

    copy = dataset.data(place, {name: convert(split) for name, split in data.splits.items()}, official=False)
    return replace(copy, warnings=copy.warnings + data.warnings, details=data.details | copy.details)


def _as_array(images: Images, dataset: Published, place: Path) -> ArrayImages:
    """Return the images as one array. These data sets fit in memory, if the cache has no room for them."""
    if isinstance(images, ArrayImages):
        dataset.require_shape(images.pixels.shape[1:], place)
        return images
    pixels = np.empty((len(images), *dataset.shape), np.uint8)
    for row in range(len(images)):
        image = images.read(row)
        dataset.require_shape(image.shape, place)
        pixels[row] = image
    return ArrayImages(pixels)
