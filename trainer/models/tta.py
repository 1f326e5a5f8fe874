"""Test-time augmentation: a model's logits, averaged over views of each image."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from trainer.config.schema import Views
from trainer.models.build import logits_of

Model = TypeVar("Model", bound=Callable[[Tensor], Any])


class Averaged(nn.Module):
    def __init__(self, model: Callable[[Tensor], Any], *, shift: bool) -> None:
        super().__init__()
        self.model, self.shift = model, shift

    def forward(self, images: Tensor) -> Tensor:
        layout = torch.contiguous_format if images.is_contiguous() else torch.channels_last
        logits = self._with_mirror(images, layout)
        if not self.shift:
            return logits
        padded = nn.functional.pad(images, (1, 1, 1, 1), "reflect" if min(images.shape[2:]) > 1 else "replicate")
        up_left, down_right = (self._with_mirror(view, layout) for view in (padded[..., 2:, 2:], padded[..., :-2, :-2]))
        return logits / 2 + (up_left + down_right) / 4

    def _with_mirror(self, images: Tensor, layout: torch.memory_format) -> Tensor:
        plain, mirrored = (
            logits_of(self.model(view.contiguous(memory_format=layout))) for view in (images, images.flip(3))
        )
        return (plain + mirrored) / 2


def with_views(model: Model, views: Views) -> Model | Averaged:
    """Return `model`, which must be in evaluation mode, with its logits averaged over the views."""
    return model if views == "none" else Averaged(model, shift=views == "flip_shift").eval()
