"""A model's outputs and its embeddings from one forward pass."""

import torch
from torch import Tensor, nn

from trainer.config.schema import Views
from trainer.inference.forward import Embedding
from trainer.models.tta import with_views


class WithEmbedding(nn.Module):
    """Each row is the outputs, averaged over the views, and then the embedding of the plain image."""

    def __init__(self, model: nn.Module, views: Views) -> None:
        super().__init__()
        self.model, self.views = model, views

    def forward(self, images: Tensor) -> Tensor:
        tapped = _Tapped(self.model)
        outputs = with_views(tapped, self.views)(images)
        return torch.cat([outputs, tapped.embeddings[0]], 1)  # the plain view comes first


class _Tapped(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.embeddings: list[Tensor] = []

    def forward(self, images: Tensor) -> Tensor:
        outputs: list[Tensor] = []
        with self.model.register_forward_hook(lambda _model, _inputs, output: outputs.append(output)):
            self.embeddings.append(Embedding(self.model)(images))
        return outputs[0]
