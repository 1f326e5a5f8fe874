"""The one file that evaluate, predict or export writes."""

import csv
import json
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from trainer.config.paths import absolute
from trainer.errors import UserError
from trainer.reporting.spreadsheet import as_text, looks_like_a_formula
from trainer.runs.files import move_into_place

Columns = Mapping[str, Sequence[Any]]
TABLE_SUFFIXES = (".csv", ".jsonl")
PARTIAL, DRAFTS, LOCK = ".partial-", "trainer-drafts", "lock"


def output_path(output: str | os.PathLike[str], suffixes: tuple[str, ...], *, overwrite: bool) -> Path:
    """Refuses a wrong name or a taken one now, rather than after the work."""
    path = absolute(Path(output))
    if path.is_dir():
        raise UserError(f"output={output} is a folder. Name a file in it, ending in {' or '.join(suffixes)}.")
    if path.suffix.lower() not in suffixes:
        raise UserError(f"output={output}: must end in {' or '.join(suffixes)}.")
    _refuse_taken(path, overwrite)
    return path


@contextmanager
def writing(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a draft that becomes `path` once it is whole. After a failure, whatever was there still is."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _drafts_in(path.parent) as folder:
            yield folder / path.name
            drafts = {draft: path.with_name(draft.name) for draft in folder.iterdir()}
            # ONNX puts weights of over 2 GB in a second file.
            for final in drafts.values():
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


@contextmanager
def writing_table(path: Path, *, overwrite: bool) -> Iterator[Callable[[Sequence[str], Columns], None]]:
    """Yield a function that adds a row for each of some images, from their names and further columns."""
    is_csv = path.suffix.lower() == ".csv"
    encoding = "utf-8-sig" if is_csv else "utf-8"  # without the mark, Excel reads a file in the system's code page
    with (
        writing(path, overwrite=overwrite) as draft,
        draft.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        table, is_begun, titles = csv.writer(file), False, list[str]()

        def add(names: Sequence[str], columns: Columns) -> None:
            nonlocal is_begun
            titles[:] = columns
            for name, *values in zip(names, *columns.values(), strict=True):
                row = dict(zip(columns, values, strict=True))
                if not is_csv:
                    file.write(json.dumps(_plain({"path": name, **row}), ensure_ascii=False, default=str) + "\n")
                    continue
                cells = flattened(row)
                if not is_begun:
                    table.writerow(["path", *map(as_text, cells)])
                    is_begun = True
                table.writerow([_path_cell(name), *map(_cell, cells.values())])

        yield add
        if is_csv and not is_begun:
            table.writerow(["path", *map(as_text, titles)])


def flattened(row: Mapping[str, Any]) -> dict[str, Any]:
    """A mapping or an array becomes a cell for each of its values, such as probability_cat or embedding_0."""
    cells: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, Mapping) or (isinstance(value, np.ndarray) and value.ndim):
            parts = value.items() if isinstance(value, Mapping) else enumerate(value)
            cells |= {f"{name}_{key}": part for key, part in parts}
        else:
            cells[name] = value
    return cells


def _plain(value: Any) -> Any:
    """JSON has no NaN, and none of NumPy's types."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _cell(value: Any) -> str:
    if isinstance(value, np.float32):  # with all its digits, as a feature has any scale. -1e-05 is no formula.
        return str(value)
    return f"{value:.6f}" if isinstance(value, float) else as_text(str(value))


def _path_cell(path: str) -> str:
    """Starting from the current folder keeps the path valid, where an apostrophe would not."""
    return os.curdir + os.sep + path if looks_like_a_formula(path) else path


def _refuse_taken(path: Path, overwrite: bool) -> None:
    if os.path.lexists(path) and not overwrite:
        raise UserError(f"{path} already exists. Choose another output, or add overwrite=true to replace it.")
