"""task=predict: a run's labels for an image or a folder of them, written to a CSV file as they come."""

import csv
import os
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch
from omegaconf import DictConfig
from torch import Tensor

from trainer.config.paths import absolute
from trainer.console import console, progress_bar
from trainer.datasets.base import Pixels
from trainer.datasets.cache_threads import map_rows
from trainer.datasets.files import FileImages, PathArray
from trainer.datasets.folder_scan import find_images
from trainer.errors import UserError
from trainer.models.tta import with_views
from trainer.reporting.spreadsheet import as_text, looks_like_a_formula
from trainer.reporting.text import counted
from trainer.seeding import host_generators_restored, seed_host
from trainer.strategies.single import Strategy
from trainer.tasks.conforming import Conformed
from trainer.tasks.outputs import output_path, writing
from trainer.tasks.trained import Trained, config_of_run, open_trained, transform_one

DEFAULT_OUTPUT = "predictions.csv"


def run(config: DictConfig) -> Path:
    typed = config_of_run(config)
    if typed.input is None:
        raise UserError("task=predict needs an image or a folder of them. Add input=PATH")
    output = output_path(typed.output or DEFAULT_OUTPUT, (".csv",), overwrite=typed.overwrite)
    paths = _find(str(config.input))
    trained = open_trained(typed)

    written = 0
    with (
        trained.on_one_device() as strategy,
        host_generators_restored(),
        writing(output, overwrite=typed.overwrite) as draft,
        # Without the byte-order mark, Excel reads the file in the system's code page.
        draft.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        table = csv.writer(file)
        table.writerow(["path", "label", "confidence"])
        for path, label, confidence in _predictions(trained, strategy, paths):
            table.writerow([_path_cell(path), as_text(label), f"{confidence:.6f}"])
            written += 1
        if not written:
            raise UserError(f"No image of input={typed.input} can be used, so nothing was written.")
    passed_over = f", and passed over {counted(len(paths) - written, 'file')}" if written < len(paths) else ""
    console.print(f"Wrote {counted(written, 'prediction')} to {output}{passed_over}.")
    return output


def _find(given: str) -> PathArray:
    """The paths begin as `given` does, so that the user recognizes them."""
    source = absolute(given) if given.startswith("~") else Path(given)
    if source.is_file():
        return PathArray([source])
    if not source.is_dir():
        raise UserError(f"input={given}: {absolute(given)} does not exist.")
    others: Counter[str] = Counter()
    paths = find_images(source, others)
    if others:
        counts = ", ".join(f"{count:,} {extension}" for extension, count in others.most_common())
        console.print(f"Passed over files that are not images: {counts}.")
    if not paths:
        raise UserError(f"input={given}: there are no images in {absolute(given)}.")
    return PathArray(paths)


@torch.no_grad()
def _predictions(trained: Trained, strategy: Strategy, paths: PathArray) -> Iterator[tuple[str, str, float]]:
    forward = with_views(strategy.for_evaluation(trained.model), trained.config.tta)
    prepared, layout = _prepared(trained, paths), trained.layout(strategy.device)
    shapes: set[torch.Size] = set()
    while batch := dict(islice(prepared, trained.config.loader.batch_size)):
        answers: dict[int, tuple[int, float]] = {}
        # A transform that keeps the proportions gives photos of several shapes.
        for shape in {image.shape for image in batch.values()}:
            if shape not in shapes:
                trained.check(shape, strategy.device)
                shapes.add(shape)
            rows = [row for row, image in batch.items() if image.shape == shape]
            images = torch.stack([batch[row] for row in rows]).to(strategy.device, memory_format=layout)
            confidences, labels = forward(images).softmax(1).max(1)
            answers.update(zip(rows, zip(labels.tolist(), confidences.tolist(), strict=True), strict=True))
        for row, (label, confidence) in sorted(answers.items()):
            yield paths[row], trained.classes[label], confidence


def _prepared(trained: Trained, paths: PathArray) -> Iterator[tuple[int, Tensor]]:
    """Threads decode ahead. The transform runs here, as it may be the user's code or draw from global generators."""
    images = Conformed(FileImages(paths, 1 if trained.inputs.channels == 1 else 3), trained.inputs)
    pipeline = trained.pipeline()

    def read(row: int) -> Pixels | UserError:
        try:
            return images.read(row)
        except UserError as error:
            return error

    with progress_bar(f"Predicting {counted(len(paths), 'image')}", len(paths)) as advance:
        for row, pixels in enumerate(map_rows(read, range(len(paths)), rows_per_task=2, advance=advance)):
            if isinstance(pixels, UserError):
                console.print(f"Passed over: {pixels}", style="yellow")
                continue
            seed_host(trained.config.seed)  # so that an image's answer does not depend on its neighbours
            try:
                yield row, transform_one(pipeline, torch.from_numpy(pixels).permute(2, 0, 1))
            except UserError as error:
                console.print(f"Passed over {paths[row]}: {error}", style="yellow")


def _path_cell(path: str) -> str:
    """Starting from the current folder keeps the path valid, where an apostrophe would not."""
    return os.curdir + os.sep + path if looks_like_a_formula(path) else path
