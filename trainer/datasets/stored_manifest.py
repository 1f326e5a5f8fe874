"""The manifest that a run keeps, so that reopening it finds the same samples and guesses nothing.

Image files are listed with their labels. Any other source is read again, and its rows get the split and the labels that
they had.
"""

import io
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
from pydantic import TypeAdapter

from trainer.config.environment import with_references
from trainer.config.paths import absolute, is_url, located
from trainer.config.schema import DatasetConfig
from trainer.config.tree import map_text
from trainer.datasets import load_data, read_data
from trainer.datasets.base import Data, Split
from trainer.datasets.cache.values import limit_gb
from trainer.datasets.corrections import Corrections
from trainer.datasets.damage import reading
from trainer.datasets.holdout import Mask, move_to_validation
from trainer.datasets.images.files import FileImages, PathArray
from trainer.datasets.images.opening import open_files
from trainer.datasets.known_images import KnownImages, joined
from trainer.datasets.labels import Labelling
from trainer.datasets.options import ImageOptions
from trainer.errors import UserError
from trainer.reporting.text import listed
from trainer.runs.files import write_atomically

# A Path for each of a million rows costs seconds.
# ruff: noqa: PTH118, PTH120

TABLES = ("file", "val_file", "test_file")
COLUMNS = ("labels", "chosen", "groups", "group_digests")


class DataChanged(UserError):
    """Some of the files that a run read were changed or lost. The message names them."""

    problem: str  # without the advice

    @classmethod
    def of(cls, files: str) -> "DataChanged":
        problem = f"The data has changed since this run began: {files}."
        error = cls(f"{problem} Put the originals back, point dataset.root at the original data, or start a new run.")
        error.problem = problem
        return error


@dataclass(frozen=True)
class StoredManifest:
    facts: dict[str, Any]
    columns: dict[str, NDArray[Any]]  # named as in "train/labels", with a row for each image that was read

    @classmethod
    def of(cls, data: Data, config: DatasetConfig, earlier: KnownImages | None = None) -> "StoredManifest":
        """Describe data that is corrected and divided. Every path in it starts from a place that `config` names.

        `earlier` are the images that the first weights or the teacher know.
        """
        places, train = _places(config), data.train
        is_held_out = data.val is not None and data.val.labels is train.labels
        held = data.val.rows if data.val and is_held_out else ()
        own_splits = {name: split for name, split in data.splits.items() if not (name == "val" and is_held_out)}
        columns: dict[str, Any] = {"train/held": _mask(held, train)}
        for name, split in own_splits.items():
            columns |= {f"{name}/chosen": _mask(split.rows, split), f"{name}/groups": split.groups}
        columns["train/chosen"] |= columns["train/held"]
        if known := joined(KnownImages.of(data), earlier):
            columns |= {f"known/{key}": column for key, column in known._asdict().items()}
        if data.shards:
            columns |= {f"{name}/labels": split.labels for name, split in own_splits.items()}
        folders = {}
        for name, files in data.files.items() if config.target.startswith("trainer.") else ():
            if name not in own_splits:  # a fold has taken its place, or all of it is in the test split
                continue
            split, (folder, names) = data.splits[name], _below_one_folder(files.paths)
            folders[name] = _route_to(folder, places)
            places[f"{name} images"] = folder
            own = {"paths": names, "checksums": files.checksums(), "labels": split.labels}
            own["group_digests"] = split.group_digests
            columns |= {f"{name}/{key}": column for key, column in own.items()}
        # Whether the cache has room is found out anew each time.
        texts = {"source": data.source, "warnings": [each for each in data.warnings if "cannot be cached" not in each]}
        for key, place in sorted(places.items(), key=lambda item: -len(item[1])):
            texts = _replaced(texts, place, f"<{key}>")
        facts = with_references({**texts, "details": data.details})
        facts |= {"classes": data.classes, "folders": folders, "shards": data.shards}
        facts["held_out"] = {name: each.images.fingerprint() for name, each in own_splits.items() if name != "train"}
        facts["checksums"] = {key: _checksum(config, key) for key in ("corrections", *(TABLES if folders else ()))}
        return cls(facts, {key: column for key, column in columns.items() if column is not None})

    def save(self, path: Path) -> None:
        facts = np.frombuffer(json.dumps(self.facts).encode(), np.uint8)
        np.savez(content := io.BytesIO(), facts=facts, **self.columns)  # type: ignore[arg-type]
        write_atomically(path, content.getbuffer())

    @classmethod
    def load(cls, path: Path) -> "StoredManifest | None":
        if not path.exists():
            return None
        advice = "Restore it from a copy, or delete it to have the data read again."
        with reading(path, "a run's manifest", advice), path.open("rb") as file, np.load(file) as archive:
            columns = dict(archive)
            return cls(json.loads(columns.pop("facts").tobytes()), columns)

    @property
    def known(self) -> KnownImages | None:
        """The images that the run's weights were trained on, by which new data is told from them."""
        if "known/sketches" not in self.columns:
            return None
        return KnownImages._make(self.columns[f"known/{key}"] for key in KnownImages._fields)

    def changed_tables(self, config: DatasetConfig) -> list[str]:
        """Return the keys, of the tables and the corrections, whose files are not those that the run read."""
        return [key for key, checksum in self.facts["checksums"].items() if _checksum(config, key) != checksum]

    @property
    def follows_root(self) -> bool:
        """Whether dataset.root leads to all the images. A table's may be found from its own folder."""
        return all("root" in start for start, _ in self.facts["folders"].values())

    def reopen(self, config: DatasetConfig, labelling: Labelling, *, strict: bool) -> Data | None:
        """Return the run's data, or None if a reader must find it.

        A file that was changed or lost is named: in an error if `strict`, and otherwise it is left out.
        """
        if "corrections" in self.changed_tables(config):
            return None
        if self.facts["shards"]:
            return self._reopen_shards(config, labelling, strict)
        return self._reopen_files(config, labelling, strict) if self.facts["folders"] else None

    def divide(self, whole: Data, config: DatasetConfig, labelling: Labelling) -> Data | None:
        """Hold out the rows that the run did, of data that was read again. Return None if they do not fit it."""
        held, fingerprints = self.columns["train/held"], self.facts.get("held_out", {})
        corrections = Corrections(whole, config, labelling)
        if "val_overlap" in self.facts["details"] and "val" not in fingerprints:  # none of it was left
            whole = replace(whole, val=None)
        has_new_val = whole.val and held.any() and "fold" not in self.facts["details"]
        if has_new_val or len(held) != len(whole.train.labels):
            return None
        data = load_data(config.unsplit.model_copy(update={"corrections": None}), whole, labelling)
        data = corrections.before_holdout(data)
        for name, split in data.splits.items():
            if name == "train" or fingerprints.get(name) == split.images.fingerprint():
                rows = split.rows[self.columns[f"{name}/chosen"][split.rows]]
                own: dict[str, Any] = {name: replace(split, rows=rows, groups=self.columns.get(f"{name}/groups"))}
                data = replace(data, **own)
        return corrections.after_holdout(self._finished(data, held, _places(config)))

    def _reopen_shards(self, config: DatasetConfig, labelling: Labelling, strict: bool) -> Data | None:
        shards = self.facts["shards"]
        config = config.model_copy(update=self.facts["details"].get("read_with", {}))
        names = {split: list(each) for split, each in shards.items()}
        try:
            whole = read_data(config, labelling, self.facts["classes"], files=names)
        except UserError as error:  # which names the file
            raise DataChanged.of(str(error).rstrip(".")) from error
        found = {file: checksum for each in whole.shards.values() for file, checksum in each.items()}
        if changed := [file for each in shards.values() for file in each if found.get(file) != each[file]]:
            raise DataChanged.of(f"changed {listed(file or whole.source for file in changed)}")
        data = self.divide(whole, config, labelling)
        return data and self._with_own_labels(data, strict)

    def _with_own_labels(self, data: Data, strict: bool) -> Data:
        """Put the run's labels in place of any that now read differently, or refuse those if `strict`."""
        splits, changed = dict[str, Any](), []
        for name, split in data.splits.items():
            labels = self.columns.get(f"{name}/labels", self.columns["train/labels"])
            if data.classes != self.facts["classes"] or not np.array_equal(labels, split.labels, equal_nan=True):
                if strict or len(labels) != len(split.labels):
                    raise DataChanged.of(f"changed the {name} labels")
                changed.append(name)
            splits[name] = replace(split, labels=labels)
        if not changed:
            return data
        warning = f"The {listed(changed)} labels are not those that the run read. The run keeps the ones that it had."
        return replace(data, classes=self.facts["classes"], warnings=[*data.warnings, warning], **splits)

    def _reopen_files(self, config: DatasetConfig, labelling: Labelling, strict: bool) -> Data | None:
        options = TypeAdapter(ImageOptions).validate_python(config.arguments)
        limit_gb.set(options.cache_limit_gb)
        places, present, problems = _places(config), {}, list[str]()
        for name, (start, route) in self.facts["folders"].items():
            if start not in places:
                return None
            folder = places[f"{name} images"] = _joined(places[start], route)
            files = FileImages(_paths_in(folder, self.columns[f"{name}/paths"]), options.decoding)
            if not (kept := files.exist()).any() and (name == "train" or "file" in places):
                return None  # the reader finds images that have moved apart from their table, or says what is wrong
            kept = self._unchanged(name, files, kept, problems)
            present[name] = kept, files.only(kept)
        if problems and (strict or not present["train"][0].any()):
            raise DataChanged.of("; ".join(problems))

        warnings = [f"Images have changed since the run, and are left out: {each}." for each in problems]
        for key in self.changed_tables(config):
            warnings.append(
                f"{config.arguments.get(key)} (dataset.{key}) is not the table that the run read. The run keeps the "
                "rows and labels that it had."
            )
        splits = {}
        for name, (kept, files) in present.items():
            if not len(files):
                continue
            images = open_files(files, options, name, warnings, survey=False)
            own: Any = {
                key: column[kept] for key in COLUMNS if (column := self.columns.get(f"{name}/{key}")) is not None
            }
            rows = np.flatnonzero(own.pop("chosen"))
            splits[name] = Split(images, rows=rows, digests=files.digests(), paths=files.paths, **own)
        splits["train"] = replace(splits["train"], strata=labelling.strata(splits["train"].labels))
        data = Data.of(self.facts["classes"], splits, "", warnings)
        return self._finished(data, self.columns["train/held"][present["train"][0]], places)

    def _unchanged(self, split: str, files: FileImages, exist: Mask, problems: list[str]) -> Mask:
        """Return a mask of the files that are as the run read them, and note those that were lost or changed."""
        differ = np.zeros_like(exist)
        differ[exist] = files.only(exist).checksums() != self.columns[f"{split}/checksums"][exist]
        for what, mask in (("lost", ~exist), ("changed", differ)):
            if mask.any():
                problems.append(f"{what} {_named(files.paths, mask)}")
        return exist & ~differ

    def _finished(self, data: Data, held: NDArray[np.bool_], places: dict[str, str]) -> Data:
        """Hold out the recorded rows, and restore what was said about the data."""
        texts = {key: self.facts[key] for key in ("source", "warnings")}
        for key, place in places.items():
            texts = _replaced(texts, f"<{key}>", place)
        if (held := held[data.train.rows]).any():
            data = move_to_validation(data, held)
        warnings = list(dict.fromkeys([*texts["warnings"], *data.warnings]))
        details = self.facts["details"] | data.details
        return replace(data, source=data.source or texts["source"], warnings=warnings, details=details)


def _places(config: DatasetConfig) -> dict[str, str]:
    """Return the files and folders that the config names. A table's images are known by their real paths."""
    places = {}
    for key in ("root", *TABLES, "corrections"):
        if value := getattr(config, key, None):
            place = places[key] = located(str(value))
            folder = places[f"{key} folder"] = place if key == "root" else os.path.dirname(place)
            places[f"real {key} folder"] = folder if is_url(folder) else os.path.realpath(folder)
    return places


def _route_to(folder: str, places: dict[str, str]) -> tuple[str, str]:
    """Return the nearest of the places, and the way from it to `folder`."""
    routes = [
        (key, Path(os.path.relpath(folder, place)).as_posix())
        for key, place in places.items()
        if key.endswith("folder") and "corrections" not in key and Path(place).drive == Path(folder).drive
        if key.startswith("real") or Path(folder).is_relative_to(place)  # from a link, .. leads elsewhere
    ]
    return min(routes, key=lambda route: route[1].split("/").count(".."), default=("", ""))


def _joined(start: str, route: str) -> str:
    return os.path.normpath(os.path.join(start, route)) if route.startswith("..") else str(Path(start, route))


def _below_one_folder(paths: PathArray) -> tuple[str, NDArray[np.uint8]]:
    """Return the folder that holds all the files, and their paths from there with a zero byte between them."""
    folder = os.path.dirname(os.path.commonprefix([min(paths), max(paths)]))  # noqa: RUF071
    start = len(os.path.join(folder, ""))
    names = "\0".join(path[start:] for path in paths).replace(os.sep, "/")
    return folder, np.frombuffer(os.fsencode(names), np.uint8)


def _paths_in(folder: str, names: NDArray[np.uint8]) -> Iterator[str]:
    start = os.path.join(folder, "")
    return (start + name[0] for name in re.finditer("[^\0]+", os.fsdecode(names.tobytes()).replace("/", os.sep)))


def _checksum(config: DatasetConfig, key: str) -> str | None:
    if (file := getattr(config, key, None)) and (path := absolute(file)).is_file():
        return xxhash.xxh3_64_hexdigest(path.read_bytes())
    return "missing" if file else None


def _mask(rows: Any, split: Split) -> NDArray[np.bool_]:
    return np.isin(np.arange(len(split.labels)), rows)


def _replaced(texts: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    return map_text(texts, lambda text: text.replace(old, new))


def _named(paths: PathArray, mask: NDArray[np.bool_]) -> str:
    return listed(compress(paths, mask), 3)
