"""task=check: read all the data, say what it holds, and fail if training would."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from omegaconf import DictConfig

from trainer.audit.catalogue import Catalogue
from trainer.config import Config, pin_paths, validate
from trainer.config.commands import command_line, data_overrides
from trainer.console import console
from trainer.datasets import Data, Split, load_data
from trainer.datasets.base import Indices
from trainer.datasets.images.inspection import Inspection, identical_images, inspect_split
from trainer.errors import UserError
from trainer.inference.output_file import output_path, refuse_input, table_rows, write_table
from trainer.loading.build import Consumer
from trainer.objectives import Labelling
from trainer.reporting.text import counted, labelled, table
from trainer.training.build_loaders import make_loader
from trainer.training.normalization import with_normalization
from trainer.training.suitability import checked_objective

MOST_LINES = 20
SIZES_TRIED = 32
# The overrides that say how to read a sample, and so hold for a table of the samples too.
CARRIED_OVER = ("objective=", "dataset.channels=", "dataset.value_range=", "dataset.downscale=")


def run(config: DictConfig) -> None:
    typed = validate(pin_paths(config))
    output = output_path(typed.output, (".csv",), overwrite=typed.overwrite) if typed.output else None
    if output:
        refuse_input(output, typed)
    # With a cache, the first bad file would end the reading, and a warm one would open no file at all.
    uncached = {"cache": False} if "cache_limit_gb" in typed.dataset.arguments else {}
    whole = {"decode_size": None} if "decode_size" in typed.dataset.arguments else {}  # so that their sizes are true
    labelling = checked_objective(typed).labelling
    data = load_data(typed.dataset.model_copy(update=uncached | whole), None, labelling)
    inspections = {name: inspect_split(split, name) for name, split in data.splits.items()}
    problems = [problem for inspection in inspections.values() for problem in inspection.problems]

    heading = f"{typed.dataset.name}: {counted(len(data.classes), labelling.noun)}{data.source and f' ({data.source})'}"
    facts = [("Data", heading), *_columns(data), *_sizes(inspections, data.train.images.channels)]
    blocks = [labelled(facts), _counts(data, labelling), *_copies(data, inspections, labelling)]
    blocks += [f"Warning: {warning}" for warning in data.warnings]
    if problems:
        blocks.append(_section(f"Unreadable: {counted(len(problems), 'image')}", problems, len(problems)))
    console.print("\n" + "\n\n".join(blocks) + "\n")
    if output:
        _write_samples(output, data, labelling, typed)
    if problems:
        raise UserError(f"Training would fail on the {counted(len(problems), 'unreadable image')} listed above.")
    _try_loaders(typed, data, inspections)
    console.print("Every image can be read and batched.")


def _write_samples(output: Path, data: Data, labelling: Labelling, config: Config) -> None:
    """Write a row for each sample, and say what can be done with the table."""
    catalogue = Catalogue(data, labelling)
    numbers = range(len(catalogue))
    labels = labelling.tabulated(catalogue.labels, data.classes)
    if taken := labels.keys() & {"path", "split", "group"}:
        raise UserError(
            f"output={output}: the table has a column {min(taken)} of its own. Rename the {labelling.noun}."
        )
    groups = [name for split in data.splits.values() for name in _group_names(split)]
    columns = {**labels, "split": list(map(catalogue.split, numbers)), "group": groups}
    write_table(output, table_rows(list(map(catalogue.path, numbers)), columns), overwrite=config.overwrite)
    if not data.files:
        console.print(
            f"Wrote {output}. These samples are not image files, so dataset=csv cannot read it. "
            "To relabel or remove some, give their names from it in dataset.corrections."
        )
        return
    words = ["dataset=csv", f"dataset.file={output}", *([] if data.val else ["dataset.val_fraction=0"])]
    words += [word for word in data_overrides(config) or () if word.startswith(CARRIED_OVER)]
    console.print(f"Wrote {output}. Edit it as you like, and train on it with: {command_line(*words)}")


def _group_names(split: Split) -> list[str]:
    """Name the group of each chosen row, in ascending order. Copies that were grouped get a number for a name."""
    rows = np.sort(split.rows)
    if split.groups is None:
        return [""] * len(rows)
    numbers, first, group, sizes = np.unique(split.groups, return_index=True, return_inverse=True, return_counts=True)
    names = [""] * len(split.groups) if split.group_names is None else split.group_names
    return [names[first[at]] or (f"copies {numbers[at]}" if sizes[at] > 1 else "") for at in group[rows].tolist()]


def _columns(data: Data) -> Iterator[tuple[str, str]]:
    if columns := data.details.get("columns"):
        yield "Columns", ", ".join(f"{role}: {name}" for role, name in columns.items())


def _sizes(inspections: dict[str, Inspection], channels: int) -> Iterator[tuple[str, str]]:
    sizes = np.concatenate([inspection.sizes for inspection in inspections.values()])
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


def _counts(data: Data, labelling: Labelling) -> str:
    counts = [labelling.counts(split.labels[split.rows], len(data.classes)) for split in data.splits.values()]
    remarks = labelling.remarks(np.concatenate([split.labels[split.rows] for split in data.splits.values()]))
    by_class = [
        [name, *(f"{each[label]:,}" for each in counts), *(each[label] for each in remarks.values())]
        for label, name in enumerate(data.classes)
    ]
    total = ["All", *(f"{len(split):,}" for split in data.splits.values()), *[""] * len(remarks)]
    return table([[labelling.noun.capitalize(), *data.splits, *remarks], *by_class, total])


def _copies(data: Data, inspections: dict[str, Inspection], labelling: Labelling) -> Iterator[str]:
    splits = data.splits

    def label(split: str, row: int) -> str:
        return labelling.caption(splits[split].labels[row], data.classes)

    def describe(copies: list[tuple[str, int]]) -> str:
        kinds = {(split, label(split, row)): splits[split].images.name(row) for split, row in reversed(copies)}
        return " = ".join(f"{name} ({split}, {label})" for (split, label), name in reversed(kinds.items()))

    identical = identical_images(inspections)
    shared = [copies for copies in identical if len({split for split, _ in copies}) > 1]
    pairs = Counter(" and ".join(dict.fromkeys(split for split, _ in copies)) for copies in shared)
    between = ", ".join(f"{count:,} in {names}" for names, count in pairs.items()) or "none"
    yield _section(f"Identical images in different splits: {between}", list(map(describe, shared)))
    if torn := [copies for copies in identical if len({label(*copy) for copy in copies}) > 1]:
        yield _section(f"Identical images with different labels: {len(torn):,}", list(map(describe, torn)))


def _section(title: str, lines: list[str], most: int = MOST_LINES) -> str:
    rest = [f"and {len(lines) - most:,} more"] if len(lines) > most else []
    return "\n  ".join([title, *lines[:most], *rest])


def _try_loaders(config: Config, data: Data, inspections: dict[str, Inspection]) -> None:
    """Batch the images whose sizes are likeliest to upset the transform."""
    console.print("Trying the transforms")
    config = with_normalization(config, data)
    inline = config.loader.model_copy(update={"num_workers": 0, "drop_last": False, "balanced": False})
    trial = config.model_copy(update={"loader": inline})
    for name, split in data.splits.items():
        extremes = replace(split, rows=_extreme_rows(inspections[name]))
        loader = make_loader(trial, extremes, len(data.classes), Consumer(), training=name == "train")
        for _ in loader:
            pass
        loader.close()
    if config.loader.drop_last and len(data.train) < config.loader.batch_size:
        make_loader(config, data.train, len(data.classes), Consumer(), training=True)  # which says why it cannot


def _extreme_rows(inspection: Inspection) -> Indices:
    sizes, first = np.unique(inspection.sizes, axis=0, return_index=True)
    by_shape = np.argsort(sizes[:, 0] / sizes[:, 1])[np.linspace(0, len(sizes) - 1, SIZES_TRIED, dtype=int)]
    return inspection.rows[first[np.unique([*by_shape, *sizes.argmin(0), *sizes.argmax(0)])]]
