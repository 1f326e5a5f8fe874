"""The run's dashboard: curves, pictures and text."""

import io
import re
import textwrap
import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch import Tensor
from torch.utils.tensorboard import summary as summaries

from trainer.callbacks.verdict import Verdict
from trainer.engine.callback import Callback, Metrics
from trainer.engine.run import Run
from trainer.engine.timing import TRAINING, in_order
from trainer.loading.finishing import Batch
from trainer.objectives import Objective
from trainer.reporting.drawing import SHOWN_IMAGES, drawable_name, training_grid
from trainer.reporting.event_file import EventFile, next_event_path
from trainer.reporting.text import duration
from trainer.runs.folder import RunFolder

# The training images are drawn at the first checkpoint, outside the training pass, unless that takes this long to come.
PREVIEW_SECONDS = 30


class TensorBoard(Callback):
    def __init__(self, verdict: Verdict) -> None:
        self._verdict = verdict
        self._preview: tuple[Tensor, Tensor] | None = None
        self._wants_preview = True

    def on_start(self, run: Run) -> None:
        self._first_step = run.step + 1 if run.is_resumed else 0
        self._file, self._opened_at = EventFile(next_event_path(run.folder, "run")), time.monotonic()
        # Points after the checkpoint are about to be made again, and would make the curves double back. A new run
        # purges too, because TensorBoard passes over the first purge that it reads.
        self._file.purge_from(self._first_step)
        self._file.add(summaries.custom_scalars(_layout(run.objective)), self._first_step)
        config = RunFolder(run.folder).config.read_text(encoding="utf-8", errors="replace")
        self._say("config", textwrap.indent(config, "    "), self._first_step)

    def on_batch_end(self, run: Run, batch: Batch, loss: Tensor, logits: Tensor) -> None:
        if self._wants_preview:
            self._wants_preview = False
            self._preview = batch.images[:SHOWN_IMAGES].clone(), batch.labels[:SHOWN_IMAGES].clone()

    def on_log(self, run: Run, metrics: Metrics) -> None:
        # One event for all the values, which costs a tenth of one for each.
        values = [Summary.Value(tag=_encodable(tag), simple_value=value) for tag, value in metrics.items()]
        self._file.add(Summary(value=values), run.step)
        if time.monotonic() - self._opened_at >= PREVIEW_SECONDS:
            self._show_preview(run)

    def on_checkpoint(self, run: Run) -> None:
        self._show_preview(run)

    def on_end(self, run: Run, metrics: Metrics) -> None:
        for name, evaluation in (("val", run.val), ("test", run.test)):
            pictures = run.objective.pictures(evaluation, run.data.splits[name].images) if evaluation else {}
            for title, picture in pictures.items():
                self._show(f"{name}/{title}", picture, run.step)
        seconds, classes = in_order(run.progress.seconds), run.data.classes
        whole, verdict = sum(seconds.values()), _literal(self._verdict.diagnosis(run.progress).text)
        rows = [(phase.replace("_", " "), duration(each), f"{each / whole:.0%}") for phase, each in seconds.items()]
        self._say("verdict", f"{verdict}\n\n{_table(('phase', 'time', 'share'), rows)}", run.step)
        if not all(name.isascii() for name in classes):  # the pictures may show only their numbers
            numbered = [(f"#{label}", name) for label, name in enumerate(classes)]
            self._say("classes", _table(("number", "name"), numbered), run.step)

    def _show_preview(self, run: Run) -> None:
        if self._preview is None:
            return
        (images, labels), self._preview = self._preview, None
        normalize, classes = run.config.transform.normalize, run.data.classes
        mean, std = (np.array(each, np.float32) for each in ((normalize.mean, normalize.std) if normalize else (0, 1)))
        names = [drawable_name(classes, label) for label in range(len(classes))]
        captions = [run.objective.labelling.caption(label, names) for label in labels.cpu().numpy()]
        grid = training_grid(images.permute(0, 2, 3, 1).cpu().numpy(), captions, mean, std)
        self._show("train/augmented_images", grid, self._first_step)

    def _show(self, tag: str, picture: Image.Image, step: int) -> None:
        png = io.BytesIO()
        picture.save(png, "PNG", compress_level=1)
        image = Summary.Image(
            height=picture.height, width=picture.width, colorspace=3, encoded_image_string=png.getvalue()
        )
        self._file.add(Summary(value=[Summary.Value(tag=tag, image=image)]), step)

    def _say(self, tag: str, markdown: str, step: int) -> None:
        self._file.add(summaries.text(tag, markdown), step)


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


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *(map(_literal, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _literal(text: str) -> str:
    """Markdown that shows `text` as it is."""
    return re.sub(
        r"[\\`*\[\]<>&|#\n\r]|\b_+|_+\b", lambda found: "".join(f"&#{ord(c)};" for c in found[0]), _encodable(text)
    )


def _encodable(text: str) -> str:
    """Bytes of a file name that are not Unicode become question marks."""
    return text.encode(errors="replace").decode()
