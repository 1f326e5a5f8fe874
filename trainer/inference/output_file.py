"""The one file that evaluate, predict or export writes."""

import csv
import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock

from trainer.config import Config
from trainer.config.paths import absolute
from trainer.config.stored import SWEEP_FILE
from trainer.config.tree import texts
from trainer.errors import UserError
from trainer.reporting.spreadsheet import as_text, looks_like_a_formula
from trainer.runs.files import move_into_place

Columns = Mapping[str, Sequence[Any]]
Row = tuple[str, Mapping[str, Any]]  # an image's name, and its values by column
TABLE_SUFFIXES = (".csv", ".jsonl")
PARTIAL, DRAFTS, LOCK = ".partial-", "trainer-drafts", "lock"
# What runs and sweeps keep under a name that an output could have, each with the file that marks their folder.
RECORDS = {
    **dict.fromkeys(("summary.json", "metrics.csv", "trace.json"), "train.log"),
    **dict.fromkeys((SWEEP_FILE, "results.csv"), SWEEP_FILE),
}


def output_path(output: str | os.PathLike[str], suffixes: tuple[str, ...], *, overwrite: bool) -> Path:
    """Return the output's path, refusing a wrong name or a taken one before the work."""
    path = absolute(Path(output))
    if path.is_dir():
        raise UserError(f"output={output} is a folder. Name a file in it, ending in {' or '.join(suffixes)}.")
    if path.suffix.lower() not in suffixes:
        raise UserError(f"output={output}: must end in {' or '.join(suffixes)}.")
    _refuse_taken(path, overwrite)
    return path


def refuse_input(path: Path, *configs: Config) -> None:
    """Refuse an output that is a file named in one of the configs, such as the table of labels, by whatever path."""
    for config in configs:
        for key, text in texts(config.model_dump(by_alias=True, exclude={"output"})):
            with suppress(OSError, ValueError):  # most texts name no file
                if path.samefile(text):
                    raise UserError(
                        f"{path} is an input, given as {key}, so it is not replaced. Choose another output."
                    )


@contextmanager
def writing(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a draft that becomes `path` once it is whole. After a failure, whatever was there still is."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _drafts_in(path.parent) as folder:
            yield folder / path.name
            drafts = {draft: path.with_name(draft.name) for draft in folder.iterdir()}
            for final in drafts.values():
                # ONNX puts weights of over 2 GB in a second file, which is ours only beside an earlier export.
                if os.path.lexists(final) and not os.path.lexists(path):
                    raise UserError(f"{path.name} needs the name {final}, which is taken. Choose another output.")
                _refuse_taken(final, overwrite)
            for draft, final in drafts.items():
                move_into_place(draft, final)
    except OSError as error:
        raise UserError(
            f"{path} cannot be written: {error.strerror or error}. Close it if it is open, or choose another output."
        ) from error


@contextmanager
def _drafts_in(parent: Path) -> Iterator[Path]:
    """A folder that is locked while its process lives, so that the next process can clear what a killed one left."""
    for drafts in list(parent.glob(f"{PARTIAL}*/{DRAFTS}")):
        with suppress(OSError, NotImplementedError):
            with FileLock(drafts.with_name(LOCK), timeout=0):
                pass
            shutil.rmtree(drafts.parent)
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=parent) as folder, ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # on a drive without locks, nothing is cleared
            stack.enter_context(FileLock(Path(folder, LOCK)))
        Path(folder, DRAFTS).mkdir()
        yield Path(folder, DRAFTS)


def table_rows(names: Sequence[str], columns: Columns) -> Iterator[Row]:
    """Yield a row for each image, from their names and further columns."""
    for name, *values in zip(names, *columns.values(), strict=True):
        yield name, dict(zip(columns, values, strict=True))


def is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def write_table(path: Path, rows: Iterable[Row], *, overwrite: bool, titles: Iterable[str] = ()) -> None:
    """Write a CSV or JSON Lines file. A CSV file has the `titles`, and after them any others that a row brings."""
    # Without the mark, Excel reads a file in the system's code page.
    encoding = "utf-8-sig" if is_csv(path) else "utf-8"
    with (
        writing(path, overwrite=overwrite) as draft,
        draft.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        if is_csv(path):
            _write_csv(file, dict.fromkeys(titles), rows, draft.parent)
        else:
            for name, row in rows:
                file.write(json.dumps(_plain({"path": name, **row}), ensure_ascii=False, default=str) + "\n")


def _write_csv(file: IO[str], titles: dict[str, None], rows: Iterable[Row], scratch: Path) -> None:
    """Write the rows, which wait on the disk, as the heading is known only after the last of them."""
    with tempfile.TemporaryFile("w+", dir=scratch) as waiting:
        for name, row in rows:
            cells = {title: _cell(value) for title, value in flattened(row).items()}
            titles |= dict.fromkeys(cells)
            print(json.dumps([_path_cell(name), *(cells.get(title, "") for title in titles)]), file=waiting)
        waiting.seek(0)
        table = csv.writer(file)
        table.writerow(["path", *map(as_text, titles)])
        for line in map(json.loads, waiting):
            table.writerow(line + [""] * (1 + len(titles) - len(line)))


def flattened(row: Mapping[str, Any]) -> dict[str, Any]:
    """Give each value of a mapping or an array a cell of its own, such as probability_cat or embedding_0."""
    cells: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, Mapping) or (isinstance(value, np.ndarray) and value.ndim):
            parts = value.items() if isinstance(value, Mapping) else enumerate(value)
            cells |= {f"{name}_{key}": part for key, part in parts}
        else:
            cells[name] = value
    return cells


def _plain(value: Any) -> Any:
    """Convert a value for JSON, which has no NaN and none of NumPy's types."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, np.float32):  # with all its digits, as a feature has any scale. -1e-05 is no formula.
        return str(value)
    return f"{value:.6f}" if isinstance(value, float) else as_text(str(value))


def _path_cell(path: str) -> str:
    """Keep a path from looking like a formula. A leading ./ leaves it valid, as an apostrophe would not."""
    return os.curdir + os.sep + path if looks_like_a_formula(path) else path


def _refuse_taken(path: Path, overwrite: bool) -> None:
    if not os.path.lexists(path):
        return
    if path.is_symlink():
        raise UserError(f"{path} already exists, as a link to {path.readlink()}. Name that file, or another output.")
    if path.name.lower() in RECORDS and path.with_name(RECORDS[path.name.lower()]).exists():
        raise UserError(f"{path} already exists, as the record of a run or a sweep. Choose another output.")
    if not overwrite:
        raise UserError(f"{path} already exists. Choose another output, or add overwrite=true to replace it.")
