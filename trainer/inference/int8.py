"""export.int8: quantizes an ONNX file, and measures what that costs and gains."""

import shutil
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainer.console import console
from trainer.errors import UserError
from trainer.inference.data import configured_data
from trainer.inference.forward import prepared
from trainer.inference.opening import Trained, for_graph
from trainer.inference.scoring import evaluate_split, for_model
from trainer.models.kernel_head import DirectionHead
from trainer.reporting.text import counted, table
from trainer.training.given import Given

SAMPLED_IMAGES = 64
TIMED_ROUNDS = 30


class Int8:
    """Quantizes a run's graph. It reads the data at once, so that its absence is known before the long work."""

    def __init__(self, trained: Trained, tolerance: float) -> None:
        self._tolerance = tolerance
        self.trained, self.data, self.absence = trained, None, ""
        try:
            self.data, _ = configured_data(trained)
        except (UserError, OSError) as error:
            self.absence = f"the run's data cannot be read: {error}\nIf it has moved, add dataset.root=PATH"

    def convert(self, path: Path, example: Tensor) -> dict[str, Any]:
        """Replace the graph in `path`. Return the method, and the figures of both graphs."""
        from trainer.inference.onnx_file import open_network
        from trainer.inference.quantizing import quantize

        if len(list(path.parent.iterdir())) > 1:
            raise UserError("export.int8=true: the model is too large to quantize, as its weights need a second file.")
        console.print("Quantizing to int8")
        with tempfile.TemporaryDirectory() as folder:
            files = {"float": path, "int8": Path(folder, "int8.onnx")}
            head_layers = 2 if any(isinstance(each, DirectionHead) for each in self.trained.model.modules()) else 1
            report = quantize(path, files["int8"], self._training_images, head_layers)
            graphs = {name: open_network(file) for name, file in files.items()}
            console.print("Timing both graphs")
            for name, latency in _latencies(graphs, example).items():
                figures = {"bytes": files[name].stat().st_size, "milliseconds": latency}
                report[name] = {"score": self._score(graphs[name], name), **figures}
            self.refuse_worse(report["float"]["score"], report["int8"]["score"])
            shutil.copyfile(files["int8"], path)
        samples = len(self.data.val) if self.data and self.data.val else 0
        return report | {
            "score": next(iter(self.trained.objective.scores)),
            "samples": samples,
            "threads": torch.get_num_threads(),
        }

    def refuse_worse(self, plain: float | None, int8: float | None) -> None:
        score = next(iter(self.trained.objective.scores.values()))
        if plain is None or int8 is None or not score.beats(plain, int8):
            return
        # An error in the user's units has no points, so a share of it stands in.
        if round(abs(plain - int8) - self._tolerance * (1 if score.higher_is_better else plain), 9) > 0:
            raise UserError(
                f"int8 takes the validation {score.title} from {score.shown(plain)} to {score.shown(int8)}, so nothing "
                "is written. Export without export.int8, or raise export.int8_tolerance."
            )

    def show(self, report: dict[str, Any]) -> None:
        score, plain, int8 = self.trained.objective.scores[report["score"]], report["float"], report["int8"]
        rows = [["", score.title, "Size", "Latency"]] + [
            [name, score.shown(each["score"]), f"{each['bytes'] / 1e6:,.1f} MB", f"{each['milliseconds']:,.2f} ms"]
            for name, each in (("float", plain), ("int8", int8))
        ]
        speedup = plain["milliseconds"] / int8["milliseconds"]
        scored = f" Scored on {counted(report['samples'], 'validation image')}." if report["samples"] else ""
        console.print(
            f"\n{table(rows)}\n\nint8 is {speedup:.2f} times as fast, for one image on "
            f"{counted(report['threads'], 'thread')} of this CPU.{scored}"
        )
        if speedup <= 1:
            console.print(
                "Warning: int8 is no faster here. Time it where it will run, or keep the float file.", style="yellow"
            )
        if not report["samples"]:
            cause = self.absence or "the run has no validation split."
            console.print(f"Warning: The int8 file was not scored, because {cause}", style="yellow")

    def _training_images(self) -> Tensor:
        if self.data is None:
            raise UserError(f"export.int8=true needs training images for a convolutional network, but {self.absence}")
        trained, train = self.trained, self.data.train
        rows = np.random.default_rng(trained.config.seed).permutation(train.rows)[:SAMPLED_IMAGES].tolist()
        return torch.stack([image for _, image in prepared(trained, train.images, None, rows)])

    def _score(self, graph: nn.Module, name: str) -> float | None:
        if not (self.data and self.data.val):
            return None
        # The run's loss is not wanted, and may need more of the model than a graph gives.
        no_loss = Given(loss=lambda outputs, _labels: outputs.sum() * 0)
        trained = replace(
            self.trained, model=graph, config=for_graph(self.trained.config), given=no_loss, checkpoint={}
        )
        evaluation, _ = evaluate_split(trained, for_model(self.data.val, self.data.classes, trained), f"Scoring {name}")
        return evaluation.finite_scores[next(iter(trained.objective.scores))]


def _latencies(graphs: dict[str, Any], image: Tensor) -> dict[str, float]:
    """Return median milliseconds. The graphs take turns, so that a busy machine slows them alike."""
    times: dict[str, list[float]] = {name: [] for name in graphs}
    for _ in range(TIMED_ROUNDS):
        for name, graph in graphs.items():
            graph(image)  # the other one has emptied the CPU's caches
            start = time.perf_counter()
            graph(image)
            times[name].append(time.perf_counter() - start)
    return {name: 1000 * statistics.median(each) for name, each in times.items()}
