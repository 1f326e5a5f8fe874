"""Runs a trained model over new images, in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor, nn

from trainer.config import importing_from
from trainer.config.schema import Views
from trainer.datasets.base import Images, Pixels
from trainer.datasets.images.threads import map_rows
from trainer.errors import UserError
from trainer.features.last_layer import call_last_layer
from trainer.inference.graph_parts import Graph
from trainer.inference.new_images import LikeTraining
from trainer.inference.opening import Trained
from trainer.inference.preprocessing import needed_inputs
from trainer.models.tta import with_views
from trainer.seeding import seed_host
from trainer.transforms.per_image import as_tensor
from trainer.transforms.pipeline import Pipeline

OnUnusable = Callable[[UserError], None] | None


def outputs_in_batches(
    trained: Trained,
    images: Images,
    wrap: Callable[[nn.Module], nn.Module],
    on_unusable: OnUnusable,
    rows: Sequence[int] | None = None,
) -> Iterator[tuple[list[int], Tensor]]:
    """Yield the rows of each batch and the wrapped model's outputs. Between batches the process is as it was."""
    ready = prepared(trained, images, on_unusable, rows)
    checked: set[torch.Size] = set()
    while True:
        with trained.on_one_device() as strategy, importing_from([trained.config.working_dir]), torch.no_grad():
            if not (batch := dict(islice(ready, trained.config.loader.batch_size))):
                return
            forward, layout = wrap(strategy.for_evaluation(trained.model)), trained.layout(strategy.device)
            outputs: dict[int, Tensor] = {}
            # A transform that keeps the proportions gives photos of several shapes.
            for shape in {image.shape for image in batch.values()}:
                if shape not in checked:
                    trained.check(shape, strategy.device)
                    checked.add(shape)
                alike = [row for row, image in batch.items() if image.shape == shape]
                stacked = torch.stack([batch[row] for row in alike]).to(strategy.device, memory_format=layout)
                outputs.update(zip(alike, forward(stacked).cpu(), strict=True))
        yield list(batch), torch.stack([outputs[row] for row in batch])


def prepared(
    trained: Trained, images: Images, on_unusable: OnUnusable, rows: Sequence[int] | None = None
) -> Iterator[tuple[int, Tensor]]:
    """Yield each image's row and the model's input for it.

    Threads decode ahead. The transform runs here, as it may be the user's code or draw from global generators.
    """
    images = LikeTraining(images, needed_inputs(trained))
    pipeline, rows = trained.pipeline(), range(len(images)) if rows is None else rows

    def read(row: int) -> Pixels | UserError:
        try:
            return images.read(row)
        except UserError as error:
            return error

    for row, pixels in zip(rows, map_rows(read, rows, rows_per_task=2), strict=True):
        try:
            if isinstance(pixels, UserError):
                raise pixels
            seed_host(trained.config.seed)  # so that an image's answer does not depend on its neighbours
            yield row, transform_one(pipeline, torch.tensor(pixels).permute(2, 0, 1), images.name(row))
        except UserError as error:
            if not on_unusable:
                raise
            on_unusable(error)


def transform_one(pipeline: Pipeline, image: Tensor, name: str = "an image") -> Tensor:
    """Take a C×H×W image, which a step may write to, through the pipeline."""
    for step in pipeline.steps:
        try:
            image = step.per_image(image)
        except Exception as error:
            raise UserError(
                f"transform.eval.{step.name} failed on {name} with {type(error).__name__}: {error}"
            ) from error
    return as_tensor(image).float()


class Embedding(nn.Module):
    """Gives the input of the layer that makes the logits. A convolution's is averaged over the image."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        if any(isinstance(part, Graph) for part in model.modules()):
            raise UserError("An exported graph gives no embeddings. Open the run's folder, or a .safetensors file.")
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self._with_logits(images)[1]

    def _with_logits(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, call = call_last_layer(self.model, images)
        if not call:
            raise UserError(
                "The model ends in no Linear or Conv2d layer with an output for each class to embed before."
            )
        return logits, call.embeddings


class WithEmbedding(Embedding):
    """Gives rows of the logits, averaged over the views, followed by the embedding of the plain image."""

    def __init__(self, model: nn.Module, views: Views) -> None:
        super().__init__(model)
        self.views = views

    def forward(self, images: Tensor) -> Tensor:
        embeddings = []

        def model(view: Tensor) -> Tensor:
            logits, of_view = self._with_logits(view)
            embeddings.append(of_view)
            return logits

        logits = with_views(model, self.views)(images)
        return torch.cat([logits, embeddings[0]], 1)  # the plain view comes first
