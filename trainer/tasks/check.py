"""task=check: read all the data, say what it holds, and fail if training would."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from omegaconf import DictConfig

from trainer.config import Config, pin_paths, validate
from trainer.console import console
from trainer.datasets import Data, load_data
from trainer.datasets.base import Indices
from trainer.datasets.census import Census, identical_images, take_census
from trainer.errors import UserError
from trainer.loading.build import Consumer
from trainer.reporting.text import counted, labelled, table
from trainer.tasks.assembly import make_loader
from trainer.tasks.inputs import settle

MOST_LINES = 20
SIZES_TRIED = 32


def run(config: DictConfig) -> None:
    typed = validate(pin_paths(config))
    # With a cache, the first bad file would end the reading, and a warm one would open no file at all.
    uncached = {"cache": False} if "cache_limit_gb" in typed.dataset.arguments else {}
    data = load_data(typed.dataset.model_copy(update=uncached))
    censuses = {name: take_census(split, name) for name, split in data.splits.items()}
    problems = [problem for census in censuses.values() for problem in census.problems]

    heading = f"{typed.dataset.name}: {counted(len(data.classes), 'class')}{data.source and f' ({data.source})'}"
    facts = [("Data", heading), *_columns(data), *_sizes(censuses, data.train.images.channels)]
    blocks = [labelled(facts), _counts(data), *_copies(data, censuses)]
    blocks += [f"Warning: {warning}" for warning in data.warnings]
    if problems:
        blocks.append(_section(f"Unreadable: {counted(len(problems), 'image')}", problems, len(problems)))
    console.print("\n" + "\n\n".join(blocks) + "\n")
    if problems:
        raise UserError(f"Training would fail on the {counted(len(problems), 'unreadable image')} listed above.")
    _try_loaders(typed, data, censuses)
    console.print("Every image can be read and batched.")


def _columns(data: Data) -> Iterator[tuple[str, str]]:
    if columns := data.details.get("columns"):
        yield "Columns", ", ".join(f"{role}: {name}" for role, name in columns.items())


def _sizes(censuses: dict[str, Census], channels: int) -> Iterator[tuple[str, str]]:
    sizes = np.concatenate([census.sizes for census in censuses.values()])
    if not len(sizes):
        return
    distinct, counts = np.unique(sizes, axis=0, return_counts=True)
    commonest = (
        f"{distinct[at, 1]}×{distinct[at, 0]} ({counts[at]:,})" for at in np.argsort(-counts, kind="stable")[:3]
    )
    rest = f" and {counted(len(distinct) - 3, 'other')}" if len(distinct) > 3 else ""
    yield "Sizes", f"{', '.join(commonest)}{rest}, as width×height; {counted(channels, 'channel')}"
    if len(distinct) > 1:
        for title, sides in (("Widths", sizes[:, 1]), ("Heights", sizes[:, 0])):
            yield title, f"{sides.min()} to {sides.max()}, median {np.median(sides):.0f}"


def _counts(data: Data) -> str:
    counts = [np.bincount(split.labels[split.rows], minlength=len(data.classes)) for split in data.splits.values()]
    by_class = [[name, *(f"{each[label]:,}" for each in counts)] for label, name in enumerate(data.classes)]
    return table([["Class", *data.splits], *by_class, ["All", *(f"{each.sum():,}" for each in counts)]])


def _copies(data: Data, censuses: dict[str, Census]) -> Iterator[str]:
    splits = data.splits

    def label(split: str, row: int) -> str:
        return data.classes[splits[split].labels[row]]

    def describe(copies: list[tuple[str, int]]) -> str:
        kinds = {(split, label(split, row)): splits[split].images.name(row) for split, row in reversed(copies)}
        return " = ".join(f"{name} ({split}, {label})" for (split, label), name in reversed(kinds.items()))

    identical = identical_images(censuses)
    shared = [copies for copies in identical if len({split for split, _ in copies}) > 1]
    pairs = Counter(" and ".join(dict.fromkeys(split for split, _ in copies)) for copies in shared)
    between = ", ".join(f"{count:,} in {names}" for names, count in pairs.items()) or "none"
    yield _section(f"Identical images in different splits: {between}", list(map(describe, shared)))
    if torn := [copies for copies in identical if len({label(*copy) for copy in copies}) > 1]:
        yield _section(f"Identical images with different labels: {len(torn):,}", list(map(describe, torn)))


def _section(title: str, lines: list[str], most: int = MOST_LINES) -> str:
    rest = [f"and {len(lines) - most:,} more"] if len(lines) > most else []
    return "\n  ".join([title, *lines[:most], *rest])


def _try_loaders(config: Config, data: Data, censuses: dict[str, Census]) -> None:
    """Batch the images whose sizes are likeliest to upset the transform."""
    settled = settle(config, data)
    inline = settled.loader.model_copy(update={"num_workers": 0, "drop_last": False, "balanced": False})
    trial = settled.model_copy(update={"loader": inline})
    for name, split in data.splits.items():
        extremes = replace(split, rows=_extreme_rows(censuses[name]))
        loader = make_loader(trial, extremes, len(data.classes), Consumer(), training=name == "train")
        for _ in loader:
            pass
        loader.close()
    if config.loader.drop_last and len(data.train) < config.loader.batch_size:
        make_loader(settled, data.train, len(data.classes), Consumer(), training=True)  # which says why it cannot


def _extreme_rows(census: Census) -> Indices:
    sizes, first = np.unique(census.sizes, axis=0, return_index=True)
    by_shape = np.argsort(sizes[:, 0] / sizes[:, 1])[np.linspace(0, len(sizes) - 1, SIZES_TRIED, dtype=int)]
    return census.rows[first[np.unique([*by_shape, *sizes.argmin(0), *sizes.argmax(0)])]]
