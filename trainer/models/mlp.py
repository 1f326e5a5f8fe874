"""A multi-layer perceptron on the flattened image."""

from collections.abc import Sequence

from pydantic import PositiveInt
from torch import nn

from trainer.config import checked
from trainer.config.schema import Fraction
from trainer.models.dense import Dense


@checked
class MLP(nn.Sequential):
    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        image_size: tuple[int, int],
        hidden: Sequence[PositiveInt] = (256,),
        dropout: Fraction = 0.0,
    ) -> None:
        layers: list[nn.Module] = [nn.Flatten()]
        features = in_channels * image_size[0] * image_size[1]
        for width in hidden:
            layers += [Dense(features, width), nn.ReLU(inplace=True), nn.Dropout(dropout)]
            features = width
        super().__init__(*layers, nn.Linear(features, num_classes))
