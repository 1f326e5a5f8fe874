"""Published data sets as others redistribute them: Hugging Face's Parquet files, and a folder for each class."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from trainer.datasets.assembly import assemble
from trainer.datasets.base import ArrayImages, Data, Images, Split
from trainer.datasets.builtin.download import file_digest
from trainer.datasets.builtin.published import NotThisData, Published, checked_labels, complete
from trainer.datasets.cache.decoded import DecodedCache
from trainer.datasets.damage import reading
from trainer.datasets.images.decode import Decoding
from trainer.datasets.sources.folder import load_folder
from trainer.datasets.split_names import SPLIT_OF
from trainer.datasets.walking import Folder


def read_parquet(place: Path, dataset: Published) -> Data | None:
    shards = {split: _shards(place, split) for split in ("train", "test")}
    if not complete(place, {f"{split}-*.parquet": next(iter(paths), None) for split, paths in shards.items()}):
        return None
    digests = {split: [file_digest(path, "sha256") for path in paths] for split, paths in shards.items()}
    train, test = (_read_shards(split, paths, digests[split], dataset) for split, paths in shards.items())
    official = all(digest in dataset.digests for digest in digests["train"] + digests["test"])
    warnings = dataset.warnings(place, official=official)
    return Data(list(dataset.classes), train, test=test, source=str(place), warnings=warnings)


def _shards(place: Path, split: str) -> list[Path]:
    paths = sorted(place.glob(f"{split}-*.parquet")) or list(place.glob(f"{split}.parquet"))
    for path in paths:
        if (total := re.search(r"-of-(\d+)", path.name)) and int(total[1]) != len(paths):
            raise NotThisData(f"{place} has {len(paths)} {split}-*.parquet files, where {path.name} says otherwise")
    return paths


def _read_shards(split: str, paths: list[Path], digests: list[str], dataset: Published) -> Split:
    from trainer.datasets.sources.parquet_files import (  # only this layout pays for importing Arrow
        TableImages,
        read_table,
    )

    tables, labels = [], []
    for path in paths:
        if (table := read_table(path, dataset.label_key)) is None:
            raise NotThisData(f"{path} lacks a column of images or the column {dataset.label_key!r}")
        relabel = dataset.labels_for(table.classes or [str(label) for label in range(len(dataset.classes))], path)
        with reading(path, f"a {dataset.title} file"):
            labels.append(relabel[checked_labels(table.labels, len(table.images), len(relabel))])
        tables.append(table)
    files, decoding = f"parquet {' '.join(digests)}", Decoding(dataset.shape[2])
    encoded = TableImages({table.path: table.images for table in tables}, decoding, f"{files}, {decoding.key}")
    dataset.require_shape(encoded.read(0).shape, paths[0])
    images, _ = DecodedCache().apply(encoded, f"{files}, {decoding.cache_key}", split)
    return Split.whole(_as_array(images, dataset, paths[0].parent), np.concatenate(labels))


def read_class_folders(place: Path, dataset: Published) -> Data | None:
    # The names are checked first, so that someone's own photos in a shared root are not decoded in vain.
    folders = Folder(place).folders if place.is_dir() else []
    train = next((folder for folder in folders if SPLIT_OF.get(folder.name.lower()) == "train"), None)
    if not (
        names := [folder.name for folder in (train.folders if train else folders) if not folder.name.startswith("__")]
    ):
        return None
    try:
        dataset.labels_for(names, train.path if train else place)
    except NotThisData:
        if train:
            raise
        return None
    channels = 1 if dataset.shape[2] == 1 else 3
    data = assemble(load_folder(place, infer_layout=False, channels=channels, colour_profiles=False))
    relabel = dataset.labels_for(data.classes, place)

    def convert(split: Split) -> Split:
        return Split(_as_array(split.images, dataset, place), relabel[split.labels], split.rows)

    return replace(
        data,
        classes=list(dataset.classes),
        train=convert(data.train),
        val=convert(data.val) if data.val else None,
        test=convert(data.test) if data.test else None,
        warnings=[*dataset.warnings(place, official=False), *data.warnings],
        files={},
    )


def _as_array(images: Images, dataset: Published, place: Path) -> ArrayImages:
    """These data sets fit in memory, so they go there when the cache has no room for them."""
    if isinstance(images, ArrayImages):
        dataset.require_shape(images.pixels.shape[1:], place)
        return images
    pixels = np.empty((len(images), *dataset.shape), np.uint8)
    for row in range(len(images)):
        image = images.read(row)
        dataset.require_shape(image.shape, place)
        pixels[row] = image
    return ArrayImages(pixels)
