"""An image data set in Parquet files, laid out as Hugging Face publishes them."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from trainer import host
from trainer.config.paths import absolute
from trainer.datasets.base import Digests, Images
from trainer.datasets.builtin.download import file_digest
from trainer.datasets.cache.store import GB, NoRoom
from trainer.datasets.images.decode import Decoding
from trainer.datasets.images.survey import survey_pixels
from trainer.datasets.labels import CLASSES, Labelling
from trainer.datasets.manifest import Manifest, Rows
from trainer.datasets.options import ImageOptions, flattened
from trainer.datasets.readers import reader
from trainer.datasets.sources.parquet_files import (
    TableImages,
    cells_of,
    image_batches,
    labels_of,
    opened,
    read_images,
    row_namer,
    survey_of,
)
from trainer.datasets.sources.parquet_size import checked_sizes
from trainer.datasets.sources.parquet_unpacked import UnpackedImages, unpack
from trainer.datasets.sources.shard_columns import FileLabels, LabelChoice, LabelColumns, choose_column
from trainer.datasets.sources.shard_names import by_split, refuse_several_configs
from trainer.datasets.walking import Folder
from trainer.errors import UserError

ADVICE = "Fetch or write it again."
MEMORY_SHARE = 0.5  # of what is free, beyond which the images are better read from disk


@reader
@flattened("options")
def load_parquet(
    root: Path,
    image_column: str = "auto",
    label_column: LabelChoice = "auto",
    check_labels: bool = True,
    merge_configs: bool = False,
    labelling: Labelling = CLASSES,
    *,
    options: ImageOptions,
) -> Manifest:
    root, warnings = absolute(root), list[str]()
    shards, surveys, rows = _find_shards(root, warnings, merge_configs), {}, {}
    for path in (path for paths in shards.values() for path in paths):
        with opened(path, ADVICE) as file:
            surveys[path], rows[path] = survey_of(file.schema_arrow), file.metadata.num_rows
    first = surveys[shards["train"][0]]
    image = choose_column("image", image_column, first.image_columns, first.columns, str(root))
    cells = partial(_first_cells, shards["train"][0])
    columns = LabelColumns(first, cells, label_column, labelling, str(root), warnings)
    sizes = checked_sizes(list(surveys), [image, *columns.columns], ADVICE)

    def open_images(split: str, filled: dict[Path, int]) -> tuple[Images, Digests]:
        decoding, size = options.decoding, sum(map(sizes.__getitem__, filled))
        files = f"parquet {' '.join(file_digest(path, 'sha256') for path in shards[split])}, {image}"
        encoded = _images(filled, image, decoding, files, size, options.cache_limit_gb * GB)
        if split == "train":
            warnings.extend(survey_pixels(encoded, encoded.encoded, decoding, encoded.fingerprint()))
        images, cache_warnings = options.decoded_cache.apply(encoded, f"{files}, {decoding.cache_key}", split)
        warnings.extend(cache_warnings)
        return images, encoded.digests()

    splits = {}
    for split, paths in shards.items():
        if not columns.are_in({path: surveys[path] for path in paths}, split):
            continue
        if not (filled := {path: rows[path] for path in paths if rows[path]}):
            raise UserError(f"{paths[0]} has no rows. {ADVICE}")
        found = [FileLabels(path, surveys[path], _read_labels(path, columns.columns)) for path in filled]
        if labels := columns.labels(found, split):
            splits[split] = Rows(partial(open_images, split, filled), shards=labels)
    return columns.manifest(splits, image, options, check=check_labels)


def _find_shards(root: Path, warnings: list[str], merge_configs: bool) -> dict[str, list[Path]]:
    if root.is_file():
        return {"train": [root]}
    folders = Folder(root, strict=False).walk(follow_links=False)
    paths = sorted(path for folder in folders for path in folder.matching("*.parquet"))
    if not (names := [path.relative_to(root).as_posix() for path in paths]):
        state = "has no .parquet files" if root.exists() else "does not exist"
        raise UserError(f"{root} {state}. Set dataset.root to a Parquet file, or to a folder of them.")
    splits = by_split(names, str(root), warnings)
    if not merge_configs:
        refuse_several_configs(splits, f"{root.as_posix()}/")
    return {split: [root / name for name in each] for split, each in splits.items()}


def _first_cells(path: Path) -> dict[str, list[str]]:
    with opened(path, ADVICE) as file:
        return cells_of(file)


def _read_labels(path: Path, columns: list[str]) -> NDArray[Any]:
    with opened(path, ADVICE) as file:
        return labels_of(file.read(columns, use_threads=False), columns)


def _images(
    rows: dict[Path, int], column: str, decoding: Decoding, key: str, size: int, limit: float
) -> TableImages | UnpackedImages:
    """The same images under the same fingerprint, in memory or else on disk."""

    def one_by_one() -> Iterator[bytes]:
        for path in rows:
            with opened(path, ADVICE) as file:
                for batch in image_batches(file, column):
                    yield from batch.to_pylist()

    fingerprint, free = f"{key}, {decoding.key}", host.available_memory()
    if size > MEMORY_SHARE * free:
        try:
            entry, index = unpack(key, one_by_one(), sum(rows.values()), size, limit)
            return UnpackedImages(entry, index, decoding, fingerprint, row_namer(rows))
        except (NoRoom, OSError) as error:
            if size > free:
                raise UserError(
                    f"The images in {next(iter(rows)).parent} fit neither in memory nor in the cache: {error}. "
                    "Use dataset=shards, which reads the same files where they are, or raise dataset.cache_limit_gb."
                ) from error
    return TableImages({path: read_images(path, column, ADVICE) for path in rows}, decoding, fingerprint)
