"""Your model: plain PyTorch. conf/model/mine.yaml names it and gives its arguments."""

from torch import nn

POOLS = {"average": nn.AvgPool2d, "max": nn.MaxPool2d}


def net(num_classes: int, in_channels: int, width: int, pooling: str) -> nn.Module:
    """Return a small convolutional network. `num_classes` and `in_channels` are filled in from the data."""
    layers: list[nn.Module] = []
    for channels in (width, 2 * width, 4 * width):
        convolution = nn.Conv2d(in_channels, channels, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(channels), nn.ReLU(), POOLS[pooling](2)]
        in_channels = channels
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(16 * in_channels, num_classes))
