"""The run's dashboard: curves, pictures and text."""

import io
import re
import textwrap
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch import Tensor
from torch.utils.tensorboard import summary as summaries

from trainer.config.schema import NormalizeConfig
from trainer.datasets.base import Images
from trainer.engine.evaluation import Evaluation
from trainer.engine.events import EpochResult, Interval, Listener
from trainer.engine.timing import TRAINING, Phase, in_order
from trainer.reporting import pictures
from trainer.reporting.event_file import EventFile, next_event_path
from trainer.reporting.text import duration

MEGABYTE = 1e6
# The training images are drawn at the first checkpoint, outside the training pass, unless that takes this long to come.
PREVIEW_SECONDS = 30

LAYOUT = {
    "Train against validation": {
        "Loss": ["Multiline", ["train/loss", "val/loss"]],
        "Accuracy": ["Multiline", ["train/accuracy", "val/accuracy"]],
    },
    "Where the time goes": {
        "Milliseconds a step": ["Multiline", [f"time/{phase}_ms" for phase in TRAINING]],
        "Images a second": ["Multiline", ["throughput/samples_per_sec"]],
        "Memory, MB": ["Multiline", ["memory/.*"]],
    },
}


class TensorBoardReporter(Listener):
    def __init__(
        self,
        folder: Path,
        device: torch.device,
        resumed_step: int | None,
        classes: list[str],
        normalize: NormalizeConfig | None,
    ) -> None:
        self._first_step = 0 if resumed_step is None else resumed_step + 1
        self._file = EventFile(next_event_path(folder, "run"))
        # Points after the checkpoint are about to be made again, and would make the curves double back. A new run
        # purges too, because TensorBoard passes over the first purge that it reads.
        self._file.purge_from(self._first_step)
        self._device, self._classes, self._normalize = device, classes, normalize
        self._process = psutil.Process()
        self._preview: tuple[Tensor, Tensor] | None = None
        self._opened_at = time.monotonic()
        self._file.add(summaries.custom_scalars(LAYOUT), self._first_step)

    def show_config(self, text: str) -> None:
        self._say("config", textwrap.indent(text.encode(errors="replace").decode(), "    "), self._first_step)

    def began(self, images: Tensor, labels: Tensor) -> None:
        self._preview = images[: pictures.SHOWN_IMAGES].clone(), labels[: pictures.SHOWN_IMAGES].clone()

    def logged(self, interval: Interval) -> None:
        train = {
            "loss": interval.tally.loss,
            "accuracy": interval.tally.accuracy,
            "lr": interval.rate,
            "grad_norm": interval.grad_norm,
        }
        throughput = vars(speed) if (speed := interval.throughput) else {}
        spent: dict[str, float | None] = {
            f"{phase}_ms": 1000 * interval.seconds.get(phase, 0.0) / interval.steps for phase in TRAINING
        }
        self._write(interval.step, train=train, throughput=throughput, time=spent, memory=self._memory())
        if time.monotonic() - self._opened_at >= PREVIEW_SECONDS:
            self._show_preview()

    def epoch_ended(self, result: EpochResult) -> None:
        self._show_preview()
        if result.val:
            self._write(result.step, val={"loss": result.val.loss, "accuracy": result.val.accuracy})

    def tested(self, step: int, test: Evaluation) -> None:
        self._write(step, test={"loss": test.loss, "accuracy": test.accuracy})

    def show_mistakes(self, step: int, split: str, evaluation: Evaluation, images: Images) -> None:
        self._show(f"{split}/confusion_matrix", pictures.confusion_chart(evaluation, self._classes), step)
        if grid := pictures.mistakes_grid(evaluation, images, self._classes):
            self._show(f"{split}/confident_mistakes", grid, step)

    def show_verdict(self, step: int, verdict: str, seconds: dict[Phase, float]) -> None:
        whole = sum(seconds.values())
        rows = [
            (phase.replace("_", " "), duration(each), f"{each / whole:.0%}")
            for phase, each in in_order(seconds).items()
        ]
        self._say("verdict", f"{_literal(verdict)}\n\n{_table(('phase', 'time', 'share'), rows)}", step)
        numbered = [(f"#{label}", name) for label, name in enumerate(self._classes)]
        if not all(name.isascii() for name in self._classes):  # the pictures may show only their numbers
            self._say("classes", _table(("number", "name"), numbered), step)

    def flush(self) -> None:
        self._show_preview()

    def _show_preview(self) -> None:
        if self._preview is None:
            return
        (images, labels), self._preview = self._preview, None
        mean, std = (self._normalize.mean, self._normalize.std) if self._normalize else (0, 1)
        # A mixed sample is named after its larger part.
        named = (labels if labels.ndim == 1 else labels.argmax(1)).tolist()
        pixels = images.permute(0, 2, 3, 1).cpu().numpy()
        grid = pictures.training_grid(
            pixels, named, self._classes, np.array(mean, np.float32), np.array(std, np.float32)
        )
        self._show("train/augmented_images", grid, self._first_step)

    def _show(self, tag: str, picture: Image.Image, step: int) -> None:
        png = io.BytesIO()
        picture.save(png, "PNG", compress_level=1)
        image = Summary.Image(
            height=picture.height, width=picture.width, colorspace=3, encoded_image_string=png.getvalue()
        )
        self._file.add(Summary(value=[Summary.Value(tag=tag, image=image)]), step)

    def _memory(self) -> dict[str, float | None]:
        memory: dict[str, float | None] = {"resident_mb": self._process.memory_info().rss / MEGABYTE}
        if self._device.type == "cuda":
            memory["gpu_peak_mb"] = torch.cuda.max_memory_allocated(self._device) / MEGABYTE
            memory["gpu_reserved_mb"] = torch.cuda.memory_reserved(self._device) / MEGABYTE
        return memory

    def _write(self, step: int, **groups: dict[str, float | None]) -> None:
        """One event for all the values, which costs a tenth of one for each."""
        values = [
            Summary.Value(tag=f"{group}/{name}", simple_value=value)
            for group, scalars in groups.items()
            for name, value in scalars.items()
            if value is not None
        ]
        self._file.add(Summary(value=values), step)

    def _say(self, tag: str, markdown: str, step: int) -> None:
        self._file.add(summaries.text(tag, markdown), step)


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *(map(_literal, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _literal(text: str) -> str:
    """Markdown that shows `text` as it is. Bytes of a file name that are not Unicode become question marks."""
    text = text.encode(errors="replace").decode()
    return re.sub(r"[\\`*\[\]<>&|#\n\r]|\b_+|_+\b", lambda found: "".join(f"&#{ord(c)};" for c in found[0]), text)
