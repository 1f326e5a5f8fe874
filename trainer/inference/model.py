"""What `trainer.load` returns. The predict, evaluate and export tasks are calls of it."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from trainer.config import importing_from
from trainer.errors import UserError
from trainer.inference.export import export
from trainer.inference.forward import Embedding, WithEmbedding, outputs_in_batches
from trainer.inference.graph_parts import Graph, verdicts
from trainer.inference.new_images import NewImages
from trainer.inference.opening import Trained
from trainer.inference.options import checked_options, with_options
from trainer.inference.scoring import calibrate_for_tta, score
from trainer.inference.unfamiliar import familiarity_of
from trainer.models.tta import with_views

EMBEDDING = "embedding"


@dataclass(frozen=True)
class Predictions:
    """A row for each image, in the order that they were given.

    Attributes:
        names: Each file's path, or the position of an image that was in memory.
        probabilities: An array of images × classes, in the order of `model.classes`.
        columns: The answers as `task=predict` writes them, by column.
    """

    names: list[str]
    probabilities: NDArray[np.float32]
    columns: dict[str, list[Any]]

    def __len__(self) -> int:
        return len(self.names)

    @property
    def labels(self) -> list[str]:
        """The name of each image's likeliest class, or `unsure` where `unsure_below` says so."""
        return self._column("label")

    @property
    def confidences(self) -> NDArray[np.float32]:
        """The probability of each image's likeliest class."""
        return np.array(self._column("confidence"), np.float32)

    @property
    def embeddings(self) -> NDArray[np.float32] | None:
        """An array of images × features as from `model.embed`, if `embeddings=True` asked for it."""
        return np.stack(self.columns[EMBEDDING]) if EMBEDDING in self.columns else None

    def _column(self, name: str) -> list[Any]:
        if name not in self.columns:
            raise UserError(f"These answers have no {name}. They are in .columns: {', '.join(self.columns)}.")
        return self.columns[name]


class TrainedModel:
    """A run's weights with its class names and its preprocessing.

    Wherever a method takes `images`, give one or a list of: a path to a file or a folder, a pattern such as
    `photos/**/*.jpg`, a PIL image, or an array or tensor of H×W, H×W×C or C×H×W with the range of the training data.
    An array with a fourth axis is a batch.
    """

    def __init__(self, trained: Trained) -> None:
        self._trained = trained
        with importing_from([trained.config.working_dir]):
            calibrate_for_tta(trained)

    def __repr__(self) -> str:
        return f"<TrainedModel: {type(self.module).__name__}, {len(self.classes)} classes, from {self._trained.file}>"

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the logits."""
        return self._trained.classes

    @property
    def module(self) -> nn.Module:
        """The bare module, in evaluation mode. It takes preprocessed float32 N×C×H×W images."""
        return self._trained.model

    def predict(self, images: Any, **options: Any) -> Predictions:
        """Label images. One that cannot be read raises `UserError`.

        `options` replace the keys under `predict` in the config: `top_k`, `probabilities`, `embeddings`,
        `unsure_below` and `unfamiliar`.
        """
        batches = list(self.predict_batches(images, **options))
        columns = {name: [value for batch in batches for value in batch.columns[name]] for name in batches[0].columns}
        names = [name for batch in batches for name in batch.names]
        return Predictions(names, np.concatenate([batch.probabilities for batch in batches]), columns)

    def predict_batches(
        self, images: Any, on_unusable: Callable[[UserError], None] | None = None, **options: Any
    ) -> Iterator[Predictions]:
        """As `predict`, a batch at a time. With `on_unusable`, a bad image is reported to it and left out."""
        trained, objective, width = self._trained, self._trained.objective, len(self.classes)
        chosen = checked_options(trained.config.predict, options, objective)
        answers, new = with_options(objective.answers, chosen), NewImages(images, trained.inputs)
        graph = trained.model if isinstance(trained.model, Graph) and trained.model.width else None  # that gives it
        familiarity = familiarity_of(trained) if chosen.unfamiliar and not graph else None

        def wrap(model: nn.Module) -> Any:
            kind = WithEmbedding if chosen.embeddings or familiarity else with_views
            return kind(Graph(graph.run) if graph else model, trained.config.tta)

        for rows, outputs in outputs_in_batches(trained, new, wrap, on_unusable):
            predictions = objective.predictions(objective.calibrated(outputs[:, :width].contiguous()))
            columns = answers(predictions, self.classes)
            if chosen.unfamiliar:
                for name, values in verdicts(familiarity(outputs) if familiarity else outputs).items():
                    if name in columns:
                        raise UserError(f"predict.unfamiliar=true would replace the target {name}. Rename that column.")
                    columns[name] = values.tolist()
            if chosen.embeddings:
                columns[EMBEDDING] = list(outputs[:, width:].numpy())
            yield Predictions(list(map(new.name, rows)), predictions.numpy(), columns)

    def embed(self, images: Any) -> NDArray[np.float32]:
        """An array of images × features: what the model's last layer is given."""
        trained = self._trained
        batches = outputs_in_batches(trained, NewImages(images, trained.inputs), Embedding, None)
        return torch.cat([features for _, features in batches]).numpy()

    def evaluate(
        self,
        data: Any = None,
        *,
        split: str = "auto",
        output: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """Score the model, and return the report that `task=evaluate` writes.

        Args:
            data: A folder of class folders, a pair (images, labels) or a Dataset. Labels are class names, or their
                positions in `classes`. Without it, the run's own data is read.
            split: `train`, `val` or `test`. `auto` is test, else val, else all of the data.
            output: A `.json` file for the report, or a `.csv` or `.jsonl` file for a row for each image.
            overwrite: Whether `output` may replace a file.
        """
        with importing_from([self._trained.config.working_dir]):
            return score(self._trained, data, split, output, overwrite=overwrite)

    def export(self, path: str | os.PathLike[str], *, overwrite: bool = False, **options: Any) -> Path:
        """Write an `.onnx`, `.pt2` or `.safetensors` file, with the class names and the preprocessing in its metadata.

        `options` replace the keys under `export` in the config, as in `int8=True`.
        """
        with importing_from([self._trained.config.working_dir]):
            return export(self._trained, path, overwrite=overwrite, **options)
