"""LeNet, with the layer sizes of PyTorch's CIFAR-10 tutorial."""

from torch import nn

from trainer.config import checked
from trainer.errors import UserError

SMALLEST_SIDE = 16


@checked
class LeNet(nn.Sequential):
    prefers_channels_last = True

    def __init__(self, num_classes: int, in_channels: int, image_size: tuple[int, int]) -> None:
        if min(image_size) < SMALLEST_SIDE:
            raise UserError(
                f"model=lenet needs images of at least {SMALLEST_SIDE}×{SMALLEST_SIDE} pixels, and these are "
                f"{image_size[0]}×{image_size[1]}. Use model=convnet or model=mlp."
            )
        height, width = (((side - 4) // 2 - 4) // 2 for side in image_size)
        super().__init__(
            nn.Conv2d(in_channels, 6, 5),
            nn.MaxPool2d(2),  # the same result as after the ReLU, and leaves it a quarter of the work
            nn.ReLU(inplace=True),
            nn.Conv2d(6, 16, 5),
            nn.MaxPool2d(2),
            nn.ReLU(inplace=True),
            nn.Flatten(),
            nn.Linear(16 * height * width, 120),
            nn.ReLU(inplace=True),
            nn.Linear(120, 84),
            nn.ReLU(inplace=True),
            nn.Linear(84, num_classes),
        )
