"""Turns a manifest into `Data`. Labels are checked and numbered here, in one way for every source."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trainer.datasets.base import Data, Images, Labels, Split, name_digests
from trainer.datasets.images.files import FileImages, PathArray
from trainer.datasets.images.opening import open_files, readable
from trainer.datasets.labels import BadLabel, Labelling
from trainer.datasets.manifest import Manifest, Rows
from trainer.datasets.targets.classes import CLASSES, UNLABELLED
from trainer.errors import UserError
from trainer.reporting.text import listed, row_list

SKIP_ADVICE = "To pass over such files, set dataset.skip_unreadable=true in a new run."


def assemble(manifest: Manifest, labelling: Labelling = CLASSES, known_classes: Sequence[str] = ()) -> Data:
    """Label the manifest's rows and open their images. `known_classes` are those of a run that has begun."""
    classes, labels = number_labels(manifest, labelling, known_classes)
    splits, files, skipped = {}, {}, {}
    warnings, details = manifest.warnings, manifest.details
    for name, each in labels.items():
        rows, kept = manifest.splits[name], np.ones(len(each), bool)
        if isinstance(sources := rows.sources, PathArray):
            found = FileImages(sources, manifest.options.decoding, "" if manifest.skip_unreadable else SKIP_ADVICE)
            if manifest.skip_unreadable and not (kept := readable(found, each, classes, name, warnings)).all():
                skipped[name] = int((~kept).sum())
            files[name], is_surveyed = found.only(kept), name == "train" or "train" not in labels
            images = open_files(files[name], manifest.options, name, warnings, survey=is_surveyed)
            digests: Any = files[name].digests()
        else:
            images, digests = (sources, rows.digests) if isinstance(sources, Images) else sources()
        splits[name] = _grouped(Split.whole(images, each[kept], digests=digests), rows, kept)
        if labelling.are_classes and labelling.rules.missing_labels:
            own = splits[name].labels
            splits[name] = replace(splits[name], labels=own.clip(0), rows=np.flatnonzero(own != UNLABELLED))
        columns = {heading: np.asarray(cells, object)[kept] for heading, cells in rows.columns.items()}
        splits[name] = replace(splits[name], paths=files[name].paths if name in files else rows.paths, columns=columns)
    if len({each.images.channels for each in splits.values()}) > 1:
        counts = listed(f"{name} has {each.images.channels}" for name, each in splits.items())
        raise UserError(f"The splits must have the same number of channels, and {counts}.")
    if files:
        details = {**details, **manifest.options.details, "skipped_unreadable": skipped}
    if "train" not in splits:  # data to evaluate on may have no training images
        other = next(iter(splits.values()))
        splits["train"] = replace(other, rows=other.rows[:0])
    return replace(Data.of(classes, splits, manifest.source, warnings, **details), files=files, shards=manifest.shards)


def number_labels(
    manifest: Manifest, labelling: Labelling, known_classes: Sequence[str]
) -> tuple[list[str], dict[str, Labels]]:
    """Return the classes, and the labels of each split that has any."""
    splits = manifest.splits
    labelling = labelling.told(
        known=known_classes or labelling.known,
        headings=manifest.headings,
        source=manifest.source,
        are_typed=manifest.check_labels,
        delimiter=manifest.delimiter,
    )
    names = None if manifest.classes is None else [str(name) for name in manifest.classes]
    if names and len(set(names)) < len(names):
        raise UserError(f"The {labelling.noun} names must differ from each other: {listed(names)}.")
    try:
        plain = {name: _plain(rows, name, labelling) for name, rows in splits.items()}
        return labelling.numbered(plain, names, manifest.warnings)
    except BadLabel as error:
        rows = splits.get(error.split)
        if rows and rows.table:
            place = f"{rows.table}, {row_list(rows.numbers[at] for at in error.positions)}"
        elif rows and isinstance(rows.sources, PathArray):
            place = listed((rows.sources[at] for at in error.positions), 2)
        else:
            raise
        raise UserError(f"{place}: {error.problem}") from error


def _plain(rows: Rows, split: str, labelling: Labelling) -> list[Any]:
    labels = []
    for place, values, names in rows.shards:
        try:
            own = labelling.plain(values.tolist(), split)
            labels += labelling.named(own, names, split) if names else own
        except UserError as error:
            raise UserError(f"{place}: {error}") from error
    if not rows.shards:
        labels = rows.labels if rows.are_plain else labelling.plain(rows.labels, split)
    if isinstance(rows.sources, Images) and len(rows.sources) != len(labels):
        raise UserError(f"There are {len(rows.sources):,} {split} images and {len(labels):,} labels. Give one each.")
    return labels


def _grouped(split: Split, rows: Rows, kept: Any) -> Split:
    """Number the groups by name, and a file without one by its path, so that sorting a table changes no split."""
    if rows.groups is None:
        return split
    alone = rows.sources if isinstance(rows.sources, PathArray) else rows.numbers
    keys = [group.casefold() or f"\0{own}" for group, own in zip(rows.groups, alone, strict=True)]
    numbers = {key: number for number, key in enumerate(sorted(set(keys)))}
    split = replace(split, groups=np.fromiter(map(numbers.__getitem__, keys), np.int64, len(keys))[kept])
    if not any(rows.groups):
        return split
    names = np.array(rows.groups, object)[kept]
    return replace(split, group_digests=name_digests(names), group_names=names)
