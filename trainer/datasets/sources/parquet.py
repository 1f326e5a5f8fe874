"""An image data set in Parquet files, laid out as Hugging Face publishes them."""

import zlib
from dataclasses import replace
from pathlib import Path

from trainer.config.paths import absolute
from trainer.config.schema import DEFAULT_RULES, ReadingRules
from trainer.datasets.base import Digests, Images
from trainer.datasets.formats import way_on
from trainer.datasets.labels import Labelling
from trainer.datasets.manifest import Manifest
from trainer.datasets.options import ImageOptions, flattened
from trainer.datasets.readers import reader
from trainer.datasets.sources.other_columns import SplitChoice
from trainer.datasets.sources.parquet_files import ParquetFile, other_columns
from trainer.datasets.sources.parquet_images import ParquetImages
from trainer.datasets.sources.parquet_size import checked_sizes
from trainer.datasets.sources.shard_columns import FileLabels, LabelChoice, LabelColumns, choose_column
from trainer.datasets.sources.shard_names import by_split, refuse_gaps, refuse_held_out, refuse_several_configs
from trainer.datasets.targets.classes import CLASSES
from trainer.datasets.walking import Folder
from trainer.errors import UserError

ADVICE = "Fetch or write it again."


@reader
@flattened("choice")
@flattened("options")
def load_parquet(
    root: Path,
    image_column: str = "auto",
    label_column: LabelChoice = "auto",
    merge_configs: bool = False,
    labelling: Labelling = CLASSES,
    files: dict[str, list[str]] | None = None,
    rules: ReadingRules = DEFAULT_RULES,
    *,
    choice: SplitChoice,
    options: ImageOptions,
) -> Manifest:
    """List the rows of the Parquet files under `root`, or of each split's `files` if a run has recorded them."""
    root, warnings = absolute(root), list[str]()
    names = files or _find_files(root, warnings, rules, merge_configs)
    if not (files or labelling.known):
        refuse_held_out(names["train"], str(root), rules)
    shards = {split: [ParquetFile(root / name, ADVICE) for name in each] for split, each in names.items()}
    first = shards["train"][0].survey()
    image = choose_column("image", image_column, first.image_columns, first.columns, str(root))
    columns = LabelColumns(first, label_column, labelling, str(root), warnings)
    others = other_columns(first, image, columns.columns)
    read = [image, *columns.columns, *others]
    sizes = checked_sizes([file.path for own in shards.values() for file in own], read, ADVICE)
    checksums: dict[str, dict[str, str]] = {}

    def open_images(split: str, parts: list[FileLabels]) -> tuple[Images, Digests]:
        if split in shards:
            checksums[split] = {name: file.digest for name, file in zip(names[split], shards[split], strict=True)}
        key = f"parquet {' '.join(checksums.get(split, {}).values())}, {image}"
        for part in parts:
            if part.kept is not None:
                key += f", rows {zlib.crc32(part.kept.data)} of {part.source.digest}"
        own, kept = [part.source for part in parts], [part.kept for part in parts]
        encoded = ParquetImages(own, image, key, sum(sizes[file.path] for file in own), options, kept)
        digests = encoded.digests()  # which reads them, before any worker starts
        return options.apply(encoded, split, warnings, survey=split == "train"), digests

    found = {}
    for split, own in shards.items():
        if not columns.are_in({file.path: file.schema for file in own}, split):
            continue
        found[split] = [
            FileLabels(file.path, file.schema, file.labels(columns.columns), file.others(others, image), file)
            for file in own
            if file.rows
        ]
        if not found[split]:
            raise UserError(f"{own[0].path} has no rows. {ADVICE}")
    return replace(columns.manifest(columns.rows(found, choice, open_images), image, options), shards=checksums)


def _find_files(root: Path, warnings: list[str], rules: ReadingRules, merge_configs: bool) -> dict[str, list[str]]:
    """Return each split's files by their paths below `root`, which is empty for a root that is the file."""
    if root.is_file():
        if root.suffix != ".parquet" and (advice := way_on([root.name])):
            raise UserError(f"{root} is not Parquet. {advice}")
        return {"train": [""]}
    folders = list(Folder(root, strict=False).walk(follow_links=False))
    paths = sorted(path for folder in folders for path in folder.matching("*.parquet"))
    if not (names := [path.relative_to(root).as_posix() for path in paths]):
        state = "has no .parquet files" if root.exists() else "does not exist"
        advice = way_on(name for folder in folders for name in folder.files)
        raise UserError(f"{root} {state}. {advice or 'Set dataset.root to a Parquet file, or to a folder of them.'}")
    splits = by_split(names, str(root), warnings, rules)
    if not merge_configs:
        refuse_several_configs(splits, f"{root.as_posix()}/")
    refuse_gaps(splits, str(root), warnings, rules)
    return splits
