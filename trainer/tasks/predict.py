"""task=predict: a run's answers for an image, a folder or a pattern, written to a file as they come."""

import os
from pathlib import Path

from omegaconf import DictConfig

from trainer.config import Config
from trainer.console import console, progress_bar
from trainer.errors import UserError
from trainer.inference.model import EMBEDDING, Predictions, TrainedModel
from trainer.inference.new_images import find_paths
from trainer.inference.opening import config_of_run, open_for_task
from trainer.inference.output_file import TABLE_SUFFIXES, flattened, output_path, writing_table
from trainer.inference.scoring import calibration_warnings
from trainer.reporting.text import counted, table

DEFAULT_OUTPUT = "predictions.csv"


def run(config: DictConfig) -> Path | None:
    """The file that was written, if any."""
    typed = config_of_run(config)
    if typed.input is None:
        raise UserError("task=predict needs an image, a folder of them or a pattern. Add input=PATH")
    given = str(config.input)  # as it was typed, so that the paths begin alike
    # Whoever asks about one photo after another wants the answers, and has not asked for a file.
    wants_file = typed.output or typed.overwrite or typed.predict.embeddings or not os.path.isfile(typed.input)  # noqa: PTH113
    if not wants_file and os.path.lexists(DEFAULT_OUTPUT):
        _show(_open(typed).predict(given))
        console.print(
            f"{DEFAULT_OUTPUT} exists, and was left as it was. For a file, add output=FILE or overwrite=true."
        )
        return None
    output = output_path(typed.output or DEFAULT_OUTPUT, TABLE_SUFFIXES, overwrite=typed.overwrite)
    paths = find_paths(given, "input=")
    model, written = _open(typed), 0

    def pass_over(error: UserError) -> None:
        console.print(f"Passed over: {error}", style="yellow")
        advance(1)

    with (
        writing_table(output, overwrite=typed.overwrite) as write,
        progress_bar(f"Predicting {counted(len(paths), 'image')}", len(paths)) as advance,
    ):
        for batch in model.predict_batches(paths, on_unusable=pass_over):
            write(batch.names, batch.columns)
            written += len(batch)
            advance(len(batch))
        if not written:
            raise UserError(f"No image of input={typed.input} can be used, so nothing was written.")
    if len(paths) == 1:
        _show(batch)
    passed_over = f", and passed over {counted(len(paths) - written, 'file')}" if written < len(paths) else ""
    console.print(f"Wrote {counted(written, 'prediction')} to {output}{passed_over}.")
    return output


def _open(config: Config) -> TrainedModel:
    trained = open_for_task(config)
    for warning in calibration_warnings(trained):
        console.print(f"Warning: {warning}", style="yellow")
    return TrainedModel(trained)


def _show(one: Predictions) -> None:
    cells = flattened({name: values[0] for name, values in one.columns.items() if name != EMBEDDING})
    rows = [[name, f"{value:.6g}" if isinstance(value, float) else str(value)] for name, value in cells.items()]
    console.print(f"\n{one.names[0]}\n{table(rows)}\n")
