"""A vision transformer whose head reads several of its last blocks."""

from typing import Any

import torch
from torch import Tensor, nn


class PooledTransformer(nn.Module):
    """The last block keeps mostly what pretraining asked of it, and earlier ones more of texture and colour."""

    def __init__(self, backbone: Any, blocks: int, num_classes: int) -> None:
        super().__init__()
        backbone.reset_classifier(0, "token" if backbone.has_class_token else "avg")
        backbone.fc_norm = nn.Identity()
        self.backbone, self.blocks = backbone, min(blocks, len(backbone.blocks))
        self.head = nn.Linear(self.blocks * backbone.embed_dim * (1 + backbone.has_class_token), num_classes)

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.backbone.forward_intermediates(
            images, self.blocks, return_prefix_tokens=True, norm=True, output_fmt="NLC", intermediates_only=True
        )
        pooled = []
        for output in outputs:
            patches, prefix = output if self.backbone.num_prefix_tokens else (output, output)
            pooled += [prefix[:, 0], patches.mean(1)] if self.backbone.has_class_token else [patches.mean(1)]
        return self.head(torch.cat(pooled, 1))

    def get_classifier(self) -> nn.Module:
        return self.head
