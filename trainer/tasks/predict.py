"""task=predict: a run's labels for an image or a folder of them, written to a CSV file as they come."""

from pathlib import Path

from omegaconf import DictConfig

from trainer.console import console, progress_bar
from trainer.errors import UserError
from trainer.inference.model import TrainedModel
from trainer.inference.new_images import find_paths
from trainer.inference.opening import config_of_run, open_for_task
from trainer.inference.output_file import output_path, writing_table
from trainer.reporting.text import counted

DEFAULT_OUTPUT = "predictions.csv"


def run(config: DictConfig) -> Path:
    typed = config_of_run(config)
    if typed.input is None:
        raise UserError("task=predict needs an image or a folder of them. Add input=PATH")
    output = output_path(typed.output or DEFAULT_OUTPUT, (".csv",), overwrite=typed.overwrite)
    paths = find_paths(str(config.input), "input=")
    model, written = TrainedModel(open_for_task(typed)), 0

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
    passed_over = f", and passed over {counted(len(paths) - written, 'file')}" if written < len(paths) else ""
    console.print(f"Wrote {counted(written, 'prediction')} to {output}{passed_over}.")
    return output
