"""The one file that evaluate, predict or export writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from trainer.config.paths import absolute
from trainer.errors import UserError
from trainer.runs.files import move_into_place


def output_path(output: str, suffixes: tuple[str, ...], *, overwrite: bool) -> Path:
    """Refuses a wrong name or a taken one now, rather than after the work."""
    path = absolute(output)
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
        with TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
            yield Path(folder, path.name)
            drafts = {draft: path.with_name(draft.name) for draft in Path(folder).iterdir()}
            # ONNX puts weights of over 2 GB in a second file.
            for final in drafts.values():
                _refuse_taken(final, overwrite)
            for draft, final in drafts.items():
                move_into_place(draft, final)
    except OSError as error:
        raise UserError(
            f"{path} cannot be written: {error.strerror or error}. Close it if it is open, or choose another output."
        ) from error


def _refuse_taken(path: Path, overwrite: bool) -> None:
    if os.path.lexists(path) and not overwrite:
        raise UserError(f"{path} already exists. Choose another output, or add overwrite=true to replace it.")
