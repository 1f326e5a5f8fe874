"""A user's own transform steps."""

import random

import numpy as np
import torch


def speckle(image):
    """Draws from all three global generators, and writes to its input."""
    image[0, 0, :3] = torch.tensor([int(torch.randint(256, ())), np.random.randint(256), random.randrange(256)])
    return image


def fail_on_dark(image):
    if image.max() == 0:
        raise ValueError("too dark")
    return image


def trim_dark(image):
    return image[:, 1:] if image.max() == 0 else image
