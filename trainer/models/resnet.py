"""ResNet-18 (He et al., 2015) for small images: a 3×3 first layer and no early pooling."""

from pydantic import PositiveInt
from torch import Tensor, nn

from trainer.config import checked


@checked
class ResNet18(nn.Sequential):
    prefers_channels_last = True

    def __init__(self, num_classes: int, in_channels: int, width: PositiveInt = 64) -> None:
        layers: list[nn.Module] = [_normalized_conv(in_channels, width, 3), nn.ReLU(inplace=True)]
        inputs = width
        for stage in range(4):
            outputs = width * 2**stage
            layers += [Residual(inputs, outputs, stride=2 if stage else 1), Residual(outputs, outputs, stride=1)]
            inputs = outputs
        super().__init__(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, num_classes))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            _normalized_conv(inputs, outputs, 3, stride), nn.ReLU(inplace=True), _normalized_conv(outputs, outputs, 3)
        )
        self.shortcut = nn.Identity() if stride == 1 else _normalized_conv(inputs, outputs, 1, stride)

    def forward(self, features: Tensor) -> Tensor:
        return (self.branch(features) + self.shortcut(features)).relu_()


def _normalized_conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))
