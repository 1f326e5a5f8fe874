"""Small images, and short ways to configure and run steps."""

import numpy as np
import torch

from trainer.config.schema import Component, NormalizeConfig
from trainer.transforms.build import build_pipeline
from trainer.transforms.forms import batched_form
from trainer.transforms.per_image import as_tensor
from trainer.transforms.step import StepInput

SIZE = (13, 18)
HALF = NormalizeConfig(mean=0.5, std=0.5)


def pictures(count=16, channels=3, size=SIZE, dtype=torch.uint8):
    """Noise, which is the hardest case for interpolation, in channels-last memory as the data sets hold it."""
    pixels = np.random.default_rng(0).integers(0, 256, (count, *size, channels), np.uint8)
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    return images if dtype == torch.uint8 else images / 255


def form_of(transform, channels=3, size=SIZE, dtype=torch.uint8):
    return batched_form(transform, StepInput(channels, size, is_float=dtype != torch.uint8))


def noise_for(step, count):
    return np.random.default_rng(1).random((count, step.noise_width))


def draw(step, count, size=SIZE):
    return torch.from_numpy(step.draw(noise_for(step, count), tuple(size)))


def levels_apart(ours, theirs):
    """The difference of each value, in 8-bit levels."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    return (ours.float() - theirs.float()).abs() * (1 if ours.dtype == torch.uint8 else 255)


def assert_same_distribution(ours, theirs):
    """A Kolmogorov-Smirnov test of each column at a level of 0.0001, and a comparison of the rank correlations."""
    ours, theirs = np.asarray(ours).astype(np.float32).T, np.asarray(theirs).astype(np.float32).T

    def share_up_to(column, values):
        return np.searchsorted(np.sort(column), values, "right") / len(column)

    for first, second in zip(ours, theirs, strict=True):
        values = np.union1d(first, second)
        gap = np.abs(share_up_to(first, values) - share_up_to(second, values)).max()
        assert gap < 2.23 * np.sqrt(1 / len(first) + 1 / len(second))
    ranks = [np.array([share_up_to(column, column) for column in sample]) for sample in (ours, theirs)]
    varied = (ranks[0].std(1) > 0.05) & (ranks[1].std(1) > 0.05)
    if varied.sum() > 1:
        assert np.abs(np.corrcoef(ranks[0][varied]) - np.corrcoef(ranks[1][varied])).max() < 0.12


def tv(name, **arguments):
    return {"_target_": f"torchvision.transforms.v2.{name}", **arguments}


def old(name, **arguments):
    return {"_target_": f"torchvision.transforms.{name}", **arguments}


def pipeline_of(steps, normalize=HALF, **data):
    components = {name: step and Component.model_validate(step) for name, step in steps.items()}
    data = {"key": "transform.train", "channels": 3, "size": SIZE, "num_classes": 5} | data
    return build_pipeline(components, normalize, **data)


def run_per_image(pipeline, image):
    for step in pipeline.steps:
        image = step.per_image(image)
    return image


def run_batched(pipeline, images):
    """As the loader does: image by image up to the last step without a batched form, then batched."""
    split = max((place + 1 for place, step in enumerate(pipeline.steps) if step.why_not_batched), default=0)
    for step in pipeline.steps[:split]:
        images = [step.per_image(image) for image in images]
    images = torch.stack([as_tensor(image) for image in images])
    for step in pipeline.steps[split:]:
        images = step.batched.apply(images, draw(step.batched, len(images), images.shape[2:]))
    return images
