"""Steps as users write them."""

import random

import numpy as np
import torch
from PIL import ImageOps
from torchvision.transforms import v2


def invert(image, top=255):
    return top - image.clamp(max=top)


def invert_in_place(image):
    return image.bitwise_not_()


def invert_with_pil(image):
    return ImageOps.invert(image)


def invert_as_array(image):
    return 255 - np.array(image.convert("RGB"))


def scaled(image):
    return image.double() / 255


def unscaled(image):
    return image.float()


def three_channels(image):
    return image.expand(3, -1, -1)


def gamble(image):
    return image + int(random.random() + np.random.rand() + torch.rand(()))


def forgets_to_return(image):
    image.flip(2)


def make_steps(side=5):
    return v2.Compose([v2.CenterCrop(side), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])


READY_MADE = make_steps()


class InvertingCrop(v2.CenterCrop):
    def forward(self, image):
        return 255 - super().forward(image)
