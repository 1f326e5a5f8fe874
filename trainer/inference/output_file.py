"""The one file that evaluate, predict or export writes."""

import csv
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from trainer.config.paths import absolute
from trainer.errors import UserError
from trainer.reporting.spreadsheet import as_text, looks_like_a_formula
from trainer.runs.files import move_into_place

Columns = Mapping[str, Sequence[Any]]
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
    # Without the byte-order mark, Excel reads the file in the system's code page.
    with (
        writing(path, overwrite=overwrite) as draft,
        draft.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        table = csv.writer(file)

        def add(names: Sequence[str], columns: Columns) -> None:
            if not file.tell():
                table.writerow(["path", *map(as_text, columns)])
            table.writerows(zip(map(_path_cell, names), *(map(_cell, each) for each in columns.values()), strict=True))

        yield add


def _cell(value: Any) -> str:
    return f"{value:.6f}" if isinstance(value, float) else as_text(str(value))


def _path_cell(path: str) -> str:
    """Starting from the current folder keeps the path valid, where an apostrophe would not."""
    return os.curdir + os.sep + path if looks_like_a_formula(path) else path


def _refuse_taken(path: Path, overwrite: bool) -> None:
    if os.path.lexists(path) and not overwrite:
        raise UserError(f"{path} already exists. Choose another output, or add overwrite=true to replace it.")
