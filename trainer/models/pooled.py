"""A vision transformer whose head reads several of its last blocks."""

from typing import Any

import torch
from torch import Tensor, nn

from trainer.models.kernel_head import FourierHead, KernelHead


class PooledTransformer(nn.Module):
    """Pools several blocks: the last keeps mostly what an image shows, and earlier ones its texture and layout."""

    def __init__(
        self, backbone: Any, blocks: int, num_classes: int, random_features: int | None, landmarks: int
    ) -> None:
        super().__init__()
        backbone.reset_classifier(0, "token" if backbone.has_class_token else "avg")
        backbone.norm = backbone.fc_norm = nn.Identity()  # their weights were learnt for the last block alone
        self.backbone, self.blocks = backbone, min(blocks, len(backbone.blocks))
        width = self.blocks * backbone.embed_dim * (1 + backbone.has_class_token)
        self.head: nn.Linear
        if landmarks:
            self.head = KernelHead(width, landmarks, num_classes)
        elif random_features is None:
            self.head = nn.Linear(width, num_classes)
        else:
            self.head = FourierHead(width, backbone.embed_dim, random_features, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        backbone, pooled = self.backbone, []
        for output in backbone.forward_intermediates(
            images, self.blocks, return_prefix_tokens=True, output_fmt="NLC", intermediates_only=True
        ):
            patches, prefix = output if backbone.num_prefix_tokens else (output, output)
            if backbone.has_class_token:
                pooled.append(nn.functional.layer_norm(prefix[:, 0], (backbone.embed_dim,)))
            pooled.append(nn.functional.layer_norm(patches, (backbone.embed_dim,)).mean(1))
        return self.head(torch.cat(pooled, 1))

    def get_classifier(self) -> nn.Module:
        return self.head
