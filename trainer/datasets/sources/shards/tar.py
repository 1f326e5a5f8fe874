"""WebDataset's tar files, in which the members that share a name up to its first dot are one sample."""

import io
import json
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from trainer.datasets.base import Digests, Indices
from trainer.datasets.images.decode import IMAGE_EXTENSIONS
from trainer.datasets.sources.other_columns import all_headings
from trainer.datasets.sources.parquet_files import texts_of
from trainer.datasets.sources.shard_columns import FileLabels, LabelChoice, Schema, choose_column
from trainer.datasets.sources.shards.finding import HIDDEN, compressed_tar
from trainer.datasets.sources.shards.indexes import index_file_of
from trainer.datasets.sources.shards.shard import Block, Shard
from trainer.datasets.sources.shards.storage import CHANGED, File
from trainer.errors import UserError
from trainer.reporting.text import counted, listed

# These decide the order of a shuffle, so stored runs depend on them.
BLOCK_BYTES, BLOCK_ROWS, FEWEST_BLOCKS = 4 << 20, 256, 8
READ_BYTES = 4 << 20
SURVEYED_SAMPLES = 32
LARGEST_LABEL_FILE = 1 << 20
COMPRESSED_STARTS = (b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd")
KIND = "a tar file"
OTHER, LONGEST_OTHER = "other ", 100  # the index keeps the short fields that are no labels, under this prefix


class _Image(NamedTuple):
    name: str
    offset: int
    size: int
    digest: int


@dataclass
class _Sample:
    """One sample's members, by what follows the first dot."""

    images: dict[str, _Image] = field(default_factory=dict)
    others: dict[str, bytes] = field(default_factory=dict)

    def values(self, key: str) -> dict[str, Any]:
        """Return each text member, and each field of a JSON one."""
        values: dict[str, Any] = {}
        for suffix, content in self.others.items():
            if suffix.rpartition(".")[2] != "json":
                values[suffix] = _as_number(content.decode("utf-8-sig", "backslashreplace").strip())
                continue
            try:
                parsed = json.loads(content)
            except ValueError as error:
                raise ValueError(f"{key}.{suffix} is not JSON ({error})") from error
            values = (parsed if isinstance(parsed, dict) else {suffix: parsed}) | values
        return values


class TarShard(Shard):
    digests: Digests

    def __init__(self, file: File, index: Any, kept: Indices | None = None) -> None:
        super().__init__(file, index, kept)
        index = index if kept is None else index.take(kept)
        self.offsets, self.sizes, self.digests = (np.array(index[name]) for name in ("offset", "size", "digest"))
        self.names = pa.concat_arrays(index["name"].chunks)  # a copy, which lets the rest of the index go
        self.warnings = json.loads(index.schema.metadata[b"warnings"])
        self.index_file = index_file_of(index)

    @staticmethod
    def survey(file: File) -> Schema:
        samples, whole = defaultdict[str, _Sample](_Sample), dict[str, _Sample]()
        cells, images = defaultdict[str, list[str]](list), dict[str, None]()
        with file.blamed(KIND):
            for key in _gather(file, samples):
                if samples[key].images and samples[key].others:
                    if key not in whole and len(whole) == SURVEYED_SAMPLES:
                        break
                    whole[key] = samples[key]
            for key, sample in whole.items():
                for name, value in sample.values(key).items():
                    cells[name] += [] if value is None else [str(value)]
        for sample in samples.values():
            images |= dict.fromkeys(sample.images)
        if not images:
            raise UserError(
                f"{file.name} holds no images in a format that is read. Convert members such as .npy or .dcm to PNG or "
                "TIFF, move it away, or narrow dataset.root with a pattern."
            )
        numbers = {name: each for name, each in cells.items() if all(map(_IS_VALUE, each))}
        return Schema([*images, *cells], list(images), cells=numbers)

    @staticmethod
    def image_column(survey: Schema, choice: str, root: str) -> str:
        """Check the choice of image. `auto` stays, as one sample may have a JPEG where the next has a PNG."""
        if survey.columns == survey.image_columns:
            raise UserError(
                f"The images in {root} have no labels. Put a file such as 0001.cls beside 0001.jpg, with the class's "
                "name or number as text. For a tar file of class folders, unpack it and use dataset=folder."
            )
        return choice if choice == "auto" else choose_column("image", choice, [], survey.image_columns, root)

    @staticmethod
    def label_choice(survey: Schema, choice: LabelChoice) -> LabelChoice:
        images = {name.rpartition(".")[0] for name in survey.image_columns}
        texts = {name.rpartition(".")[0] for name in survey.columns if name not in survey.image_columns}
        if choice == "auto" and "cls" not in survey.columns and len(images & texts) > 1:
            raise UserError(
                f"The names in these tar files have further dots, as in NAME.{survey.columns[0]}, and a sample's name "
                "ends at its first dot. Write them again with underscores in place of all but the last."
            )
        return "cls" if choice == "auto" and "cls" in survey.columns else choice

    @staticmethod
    def make_index(file: File, image: str, labels: list[str]) -> Any:
        samples, rows, imageless = defaultdict[str, _Sample](_Sample), [], []
        with file.blamed(KIND):
            for _ in _gather(file, samples):
                pass
            for key, sample in samples.items():
                if not sample.images:
                    if sample.others.keys() & {*labels, "json"}:
                        imageless.append(key)
                    continue
                values = sample.values(key)
                if lacking := [name for name in labels if name not in values]:
                    raise UserError(
                        f"{key} in {file.name} has no {lacking[0]} for a label. Add it, or remove the image."
                    )
                text = json.dumps([values.pop(name) for name in labels])
                rows.append((_chosen_image(sample, image, key, file), text, dict(_short_fields(values))))
        rows.sort(key=lambda row: row[0].offset)
        kinds = {"name": pa.string(), "offset": pa.int64(), "size": pa.int64(), "digest": pa.uint64()}
        columns = {name: pa.array([getattr(each, name) for each, *_ in rows], kind) for name, kind in kinds.items()}
        for name in all_headings([others for *_, others in rows]):
            columns[f"{OTHER}{name}"] = pa.array([others.get(name, "") for *_, others in rows]).dictionary_encode()
        warning = (
            f"Passed over {counted(len(imageless), 'label')} without an image in {file.name}: {listed(imageless, 3)}."
        )
        return pa.table(
            {**columns, "labels": pa.array([text for _, text, _ in rows], pa.string()).dictionary_encode()},
            metadata={"warnings": json.dumps([warning] if imageless else []), "imageless": str(len(imageless))},
        )

    def labels(self, index: Any, columns: list[str]) -> FileLabels:
        texts = index["labels"].combine_chunks()
        distinct = np.fromiter((_as_in_a_table(json.loads(text)) for text in texts.dictionary.to_pylist()), object)
        kept = index.select(["name", *(name for name in index.column_names if name.startswith(OTHER))])
        others = {name.removeprefix(OTHER): cells for name, cells in texts_of(kept, "name").items()}
        values = distinct[texts.indices.to_numpy()]
        return FileLabels(self.file.name, Schema(columns, []), values, others, (self.file, index))

    def fingerprint(self) -> bytes:
        return xxhash.xxh3_128_digest(self.digests.astype("<u8").tobytes())

    def blocks(self) -> list[Block]:
        ends = self.offsets + self.sizes
        by_bytes = self.offsets // min(BLOCK_BYTES, int(ends[-1]) // FEWEST_BLOCKS)
        is_first = (np.arange(self.rows) - np.searchsorted(by_bytes, by_bytes)) % BLOCK_ROWS == 0
        return [
            Block(number, range(first, stop), int(self.offsets[first]), int(ends[stop - 1]))
            for number, (first, stop) in enumerate(pairwise([*np.flatnonzero(is_first).tolist(), self.rows]))
        ]

    def unpack(self, block: Block, content: bytes) -> Sequence[bytes]:
        return _Members(self, block, content)

    def name(self, row: int) -> str:
        return f"{self.file.name}/{self.names[row].as_py()}"


@dataclass
class _Members(Sequence[bytes]):
    """A block's image files. Each is cut out and checked only when the decoder is about to need it."""

    shard: TarShard
    block: Block
    content: bytes

    def __len__(self) -> int:
        return len(self.block.rows)

    def __getitem__(self, at: Any) -> Any:
        shard, row = self.shard, self.block.rows[at]
        start = int(shard.offsets[row]) - self.block.start
        image = self.content[start : start + int(shard.sizes[row])]
        if xxhash.xxh3_64_intdigest(image) != int(shard.digests[row]):
            raise UserError(
                f"{shard.file.name} is damaged or was replaced: {shard.names[row]} is not what it was when the file "
                f"was indexed. {CHANGED} If that fails in the same way, delete {shard.index_file}."
            )
        return image


_IS_VALUE = re.compile(r"True|False|[-+.\de]+").fullmatch


def _gather(file: File, samples: dict[str, _Sample]) -> Iterator[str]:
    """Add each member to `samples`, and then yield its key. A sample's members need not be neighbours."""
    for member, stream in _members(file):
        name = member.name.removeprefix("./").encode(errors="backslashreplace").decode()
        if not (parts := re.fullmatch(r"((?:.*/)?[^./]+)\.([^/]+)", name)) or HIDDEN.search(name):
            continue
        key, suffix = parts[1], parts[2].lower()
        if not member.isfile() or member.issparse():
            raise UserError(
                f"{name} in {file.name} is a link or another special member. Write the file again with plain ones, "
                "as with tar --dereference --hard-dereference."
            )
        sample = samples[key]
        if suffix in sample.images or suffix in sample.others:
            raise UserError(f"{file.name} holds {name} twice. Write it again with a name for each sample.")
        if f".{suffix.rpartition('.')[2]}" in IMAGE_EXTENSIONS:
            digest = xxhash.xxh3_64_intdigest(stream.read(member.size))
            sample.images[suffix] = _Image(name, member.offset_data, member.size, digest)
        elif member.size <= LARGEST_LABEL_FILE and b"\0" not in (content := stream.read(member.size))[2:]:
            sample.others[suffix] = content
        yield key


def _members(file: File) -> Iterator[tuple[tarfile.TarInfo, IO[bytes]]]:
    """Yield each member, with the stream at the start of its content."""
    stream = io.BufferedReader(file.open(), READ_BYTES)
    if stream.peek().startswith(COMPRESSED_STARTS):
        raise compressed_tar(file.name)
    with tarfile.open(fileobj=stream, mode="r:", encoding="utf-8") as archive:
        for member in archive:
            if not member.isdir():
                stream.seek(member.offset_data)
                yield member, stream
        # tarfile takes a damaged header, or the end of a file that was cut short, for the archive's end.
        stream.seek(archive.offset)
        if len(rest := stream.read(READ_BYTES)) < tarfile.BLOCKSIZE:
            raise ValueError("it is cut short")
        if rest.strip(b"\0") or stream.read(1):
            raise ValueError(f"it is damaged at byte {archive.offset:,}, or is several archives in one file")


def _chosen_image(sample: _Sample, choice: str, key: str, file: File) -> _Image:
    if choice in sample.images:
        return sample.images[choice]
    if choice != "auto":
        raise UserError(f"{key} in {file.name} has no image {key}.{choice}. Add it, or change dataset.image_column.")
    if len(sample.images) > 1:
        raise UserError(
            f"{key} in {file.name} has several images: {listed(sample.images)}. Set dataset.image_column to one. "
            "If they are different samples, rename them, as a sample's name ends at its first dot."
        )
    return next(iter(sample.images.values()))


def _short_fields(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the heading and the text of each value that may tell a split or a subject, at any depth."""
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _short_fields(value, f"{prefix}{name}.")
        elif isinstance(value, float) and value.is_integer():
            yield prefix + name, str(int(value))
        elif name and isinstance(value, str | int) and len(str(value)) <= LONGEST_OTHER:
            yield prefix + name, str(value)


def _as_number(text: str) -> int | str:
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text


def _as_in_a_table(values: list[Any]) -> Any:
    if len(values) > 1:
        return tuple(values)
    return np.array(values[0], object) if isinstance(values[0], list) else values[0]
