"""task=predict: a run's answers for an image, a folder or a pattern, written to a file as they come."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from omegaconf import DictConfig

from trainer.console import console, progress_bar
from trainer.datasets.images.files import PathArray
from trainer.errors import UserError
from trainer.inference.model import EMBEDDING, TrainedModel
from trainer.inference.new_images import find_paths
from trainer.inference.opening import config_of_run, open_for_task
from trainer.inference.output_file import (
    TABLE_SUFFIXES,
    Row,
    flattened,
    is_csv,
    output_path,
    refuse_input,
    table_rows,
    write_table,
)
from trainer.reporting.text import counted, table

DEFAULT_OUTPUT = "predictions.csv"
UNREADABLE = "unreadable"


def run(config: DictConfig) -> Path:
    """Return the file that was written."""
    typed = config_of_run(config)
    if typed.input is None:
        raise UserError("task=predict needs an image, a folder of them or a pattern. Add input=PATH")
    given = str(config.input)  # as it was typed, so that the paths begin alike
    # Whoever asks about one photo after another sees the answers, and a script learns that the file lacks them.
    wants_file = typed.output or typed.overwrite or typed.predict.embeddings or not os.path.isfile(typed.input)  # noqa: PTH113
    if not wants_file and os.path.lexists(DEFAULT_OUTPUT):
        answer = TrainedModel(open_for_task(typed)).predict(given)
        _show(*table_rows(answer.names, answer.columns))
        raise UserError(
            f"{DEFAULT_OUTPUT} already exists, and was left as it was, without this answer. "
            "Add overwrite=true to replace it, or output=FILE."
        )
    output = output_path(typed.output or DEFAULT_OUTPUT, TABLE_SUFFIXES, overwrite=typed.overwrite)
    paths, trained = find_paths(given, "input="), open_for_task(typed)
    refuse_input(output, trained.config, trained.stored)
    write_table(output, _rows(TrainedModel(trained), paths, flat=is_csv(output)), overwrite=typed.overwrite)
    console.print(f"Wrote {counted(len(paths), 'row')} to {output}.")
    return output


def _rows(model: TrainedModel, paths: PathArray, *, flat: bool) -> Iterator[Row]:
    """Yield a row for each path, in order. That of a file which cannot be used is empty, but for the reason."""
    errors: deque[UserError] = deque()
    batches, failures = model.predict_batches(paths, on_unusable=errors.append), 0
    answers = (row for batch in batches for row in table_rows(batch.names, batch.columns))
    with progress_bar(f"Predicting {counted(len(paths), 'image')}", len(paths)) as advance:
        if not (first := next(answers, None)):
            raise UserError("\n".join(["No image can be used, so nothing was written.", *map(str, errors)]))
        answer: Row | None = first
        empty = dict.fromkeys(flattened(first[1]) if flat else first[1])
        for path in paths:
            if answer and answer[0] == path:
                yield answer
                answer = next(answers, None)
            else:
                console.print(reason := str(errors.popleft()), style="yellow")
                failures += 1
                yield path, empty | {UNREADABLE: reason}
            advance(1)
    if failures:
        console.print(f"No answer for {counted(failures, 'file')}: the column {UNREADABLE} says why.", style="yellow")
    if len(paths) == 1:
        _show(first)


def _show(row: Row) -> None:
    path, values = row
    cells = flattened({name: value for name, value in values.items() if name != EMBEDDING})
    rows = [[name, f"{value:.6g}" if isinstance(value, float) else str(value)] for name, value in cells.items()]
    console.print(f"\n{path}\n{table(rows)}\n")
