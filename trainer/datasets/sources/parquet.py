"""An image data set in Parquet files, laid out as Hugging Face publishes them."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from trainer.config.paths import absolute
from trainer.datasets.base import Digests, Images
from trainer.datasets.labels import CLASSES, Labelling
from trainer.datasets.manifest import Manifest, Rows
from trainer.datasets.options import ImageOptions, flattened
from trainer.datasets.readers import reader
from trainer.datasets.sources.parquet_files import ParquetFile
from trainer.datasets.sources.parquet_images import ParquetImages
from trainer.datasets.sources.parquet_size import checked_sizes
from trainer.datasets.sources.shard_columns import FileLabels, LabelChoice, LabelColumns, choose_column
from trainer.datasets.sources.shard_names import by_split, refuse_several_configs
from trainer.datasets.walking import Folder
from trainer.errors import UserError

ADVICE = "Fetch or write it again."


@reader
@flattened("options")
def load_parquet(
    root: Path,
    image_column: str = "auto",
    label_column: LabelChoice = "auto",
    check_labels: bool = True,
    merge_configs: bool = False,
    labelling: Labelling = CLASSES,
    files: dict[str, list[str]] | None = None,
    *,
    options: ImageOptions,
) -> Manifest:
    """List the rows of the Parquet files under `root`, or of each split's `files` if a run has recorded them."""
    root, warnings = absolute(root), list[str]()
    names = files or _find_files(root, warnings, merge_configs)
    shards = {split: [ParquetFile(root / name, ADVICE) for name in each] for split, each in names.items()}
    first = shards["train"][0]
    image = choose_column("image", image_column, first.schema.image_columns, first.schema.columns, str(root))
    columns = LabelColumns(first.schema, first.first_cells, label_column, labelling, str(root), warnings)
    sizes = checked_sizes([file.path for own in shards.values() for file in own], [image, *columns.columns], ADVICE)
    checksums: dict[str, dict[str, str]] = {}

    def open_images(split: str) -> tuple[Images, Digests]:
        own = shards[split]
        checksums[split] = {name: file.digest for name, file in zip(names[split], own, strict=True)}
        key = f"parquet {' '.join(checksums[split].values())}, {image}"
        filled = [file for file in own if file.rows]
        encoded = ParquetImages(filled, image, key, sum(sizes[file.path] for file in filled), options)
        digests = encoded.digests()  # which reads them, before any worker starts
        return options.apply(encoded, split, warnings, survey=split == "train"), digests

    splits = {}
    for split, own in shards.items():
        if not columns.are_in({file.path: file.schema for file in own}, split):
            continue
        found = [FileLabels(file.path, file.schema, file.labels(columns.columns)) for file in own if file.rows]
        if not found:
            raise UserError(f"{own[0].path} has no rows. {ADVICE}")
        if labels := columns.labels(found, split):
            splits[split] = Rows(partial(open_images, split), shards=labels)
    return replace(columns.manifest(splits, image, options, check=check_labels), shards=checksums)


def _find_files(root: Path, warnings: list[str], merge_configs: bool) -> dict[str, list[str]]:
    """Return each split's files by their paths below `root`, which is empty for a root that is the file."""
    if root.is_file():
        return {"train": [""]}
    folders = Folder(root, strict=False).walk(follow_links=False)
    paths = sorted(path for folder in folders for path in folder.matching("*.parquet"))
    if not (names := [path.relative_to(root).as_posix() for path in paths]):
        state = "has no .parquet files" if root.exists() else "does not exist"
        raise UserError(f"{root} {state}. Set dataset.root to a Parquet file, or to a folder of them.")
    splits = by_split(names, str(root), warnings)
    if not merge_configs:
        refuse_several_configs(splits, f"{root.as_posix()}/")
    return splits
