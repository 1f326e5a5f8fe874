"""The run's dashboard: curves, pictures and text."""

import textwrap
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from tensorboard.compat.proto.summary_pb2 import Summary
from torch import Tensor
from torch.utils.tensorboard.summary import custom_scalars

from trainer.callbacks.diagnoser import Diagnoser
from trainer.callbacks.loggers import settings_of
from trainer.engine.callback import Callback, Metrics
from trainer.engine.run import Run
from trainer.engine.timing import TRAINING, in_order
from trainer.loading.finishing import Batch
from trainer.objectives import Evaluation, Objective
from trainer.reporting import cards, hparams
from trainer.reporting.drawing import SHOWN_IMAGES, drawable_name, titled, training_grid
from trainer.reporting.event_file import EventFile, next_event_path
from trainer.reporting.text import duration
from trainer.runs.folder import RunFolder

# The training images are drawn at the first checkpoint, outside the training pass, unless that takes this long to come.
PREVIEW_SECONDS = 30
MOST_PR_CURVES = 10  # of single classes, for each split


class TensorBoard(Callback):
    def __init__(self, diagnoser: Diagnoser) -> None:
        self._diagnoser = diagnoser
        self._preview: tuple[Tensor, Tensor] | None = None
        self._wants_preview = True

    def on_start(self, run: Run) -> None:
        self._first_step = run.step + 1 if run.is_resumed else 0
        self._file, self._opened_at = EventFile(next_event_path(run.folder, "run")), time.monotonic()
        # Points after the checkpoint are about to be made again, and would make the curves double back. A new run
        # purges too, because TensorBoard passes over the first purge that it reads.
        self._file.purge_from(self._first_step)
        self._file.add(custom_scalars(_layout(run.objective)), self._first_step)
        config = RunFolder(run.folder).config.read_text(encoding="utf-8", errors="replace")
        self._file.add(cards.text("config", textwrap.indent(config, "    ")), self._first_step)
        # A sweep writes its jobs' rows and results, since it knows the swept keys and the score that ranks them.
        self._is_job = (run.folder / hparams.JOB_ROW).exists()
        if not self._is_job:
            self._show_settings(run)

    def on_batch_end(self, run: Run, batch: Batch, loss: Tensor, logits: Tensor) -> None:
        if self._wants_preview:
            self._wants_preview = False
            self._preview = batch.images[:SHOWN_IMAGES].clone(), batch.labels[:SHOWN_IMAGES].clone()

    def on_log(self, run: Run, metrics: Metrics) -> None:
        self._file.add(cards.scalars(metrics | _overview(run, metrics)), run.step)
        if time.monotonic() - self._opened_at >= PREVIEW_SECONDS:
            self._show_preview(run)

    def on_checkpoint(self, run: Run) -> None:
        self._show_preview(run)

    def on_end(self, run: Run, metrics: Metrics) -> None:
        step = run.step if run.progress.best_step is None else run.progress.best_step  # of the weights that were scored
        for split, evaluation in (("val", run.val), ("test", run.test)):
            if evaluation:
                for card in (*_pictures(run, split, evaluation, step), *_pr_curves(run.objective, split, evaluation)):
                    self._file.add(card, step)
        seconds, classes = in_order(run.progress.seconds), run.data.classes
        whole, verdict = sum(seconds.values()), cards.literal(self._diagnoser.diagnosis(run.progress).text)
        rows = [(phase.replace("_", " "), duration(each), f"{each / whole:.0%}") for phase, each in seconds.items()]
        self._file.add(cards.text("verdict", verdict, cards.table(("phase", "time", "share"), rows)), run.step)
        if not all(name.isascii() for name in classes):  # the pictures may show only their numbers
            numbered = [(f"#{label}", name) for label, name in enumerate(classes)]
            self._file.add(cards.text("classes", cards.table(("number", "name"), numbered)), run.step)

    def on_exit(self, run: Run, error: BaseException | None) -> None:
        if not (error or self._is_job):
            summary, headline = RunFolder(run.folder).read_summary(), next(iter(run.objective.scores))
            results = hparams.results_of(summary, run.config.train.monitor, headline)
            self._file.add(hparams.results_card(results), run.step)

    def _show_settings(self, run: Run) -> None:
        row = hparams.row_card(hparams.columns_of(settings_of(run)))
        if run.is_resumed:  # perhaps with more epochs, or on other devices
            hparams.replace_row(run.folder, row)
        else:
            self._file.add(row, self._first_step)

    def _show_preview(self, run: Run) -> None:
        if self._preview is None:
            return
        (images, labels), self._preview = self._preview, None
        normalize, classes = run.config.transform.normalize, run.data.classes
        mean, std = (np.array(each, np.float32) for each in ((normalize.mean, normalize.std) if normalize else (0, 1)))
        names = [drawable_name(classes, label) for label in range(len(classes))]
        captions = [run.objective.labelling.caption(label, names) for label in labels.cpu().numpy()]
        grid = training_grid(images.permute(0, 2, 3, 1).cpu().numpy(), captions, mean, std)
        self._file.add(cards.picture("train/augmented_images", grid), self._first_step)


def _overview(run: Run, metrics: Metrics) -> Metrics:
    """Return copies of the main curves under tags that sort first, which is where TensorBoard opens.

    A laptop's screen has room for the first two, the HParams table for five, and a desktop's screen for six.
    """
    score, headline, monitor = next(iter(run.objective.scores)), run.objective.headline, run.config.train.monitor
    values = {
        "0_data_wait_fraction": metrics.get("throughput/data_wait_fraction"),
        "0_samples_per_sec": metrics.get("throughput/samples_per_sec"),
        f"1_val_{score}": metrics.get(f"val/{score}"),
        "2_val_loss": metrics.get("val/loss"),
        f"3_best_val_{monitor}": run.progress.best_score if f"val/{monitor}" in metrics else None,
        "4_train_loss": metrics.get("train/loss"),
        f"5_train_{headline}": metrics.get(f"train/{headline}"),
    }
    return {f"Overview/{name}": value for name, value in values.items() if value is not None}


def _pictures(run: Run, split: str, evaluation: Evaluation, step: int) -> Iterator[Summary]:
    title = f"Weights of step {step:,}"
    if run.step:
        title += f" of {run.step:,}"
    for name, picture in run.objective.pictures(evaluation, run.data.splits[split].images).items():
        yield cards.picture(f"{split}/{name}", titled(picture, title))
        if legend := picture.info.get("legend"):  # its tag sorts last, so that the tab still opens on the verdict
            yield cards.text(f"which_files/{split}/{name}", title, cards.table(legend[0], legend[1:]))


def _pr_curves(objective: Objective, split: str, evaluation: Evaluation) -> Iterator[Summary]:
    """Yield a curve for all classes together and one for each of the weakest, under tags that no score can have."""
    if curves := objective.curves(evaluation):
        yield cards.pr_curve(f"{split}_pr", curves.true.sum(0), curves.false.sum(0))
        for label in curves.weakest(MOST_PR_CURVES):
            yield cards.pr_curve(f"{split}_pr/{evaluation.classes[label]}", curves.true[label], curves.false[label])


def _layout(objective: Objective) -> dict[str, Any]:
    compared = {"Loss": "loss", objective.scores[objective.headline].title: objective.headline}
    return {
        "Train against validation": {
            title: ["Multiline", [f"train/{name}", f"val/{name}"]] for title, name in compared.items()
        },
        "Where the time goes": {
            "Milliseconds a step": ["Multiline", [f"time/{phase}_ms" for phase in TRAINING]],
            "Images a second": ["Multiline", ["throughput/samples_per_sec"]],
            "Memory, MB": ["Multiline", ["memory/.*"]],
        },
    }
