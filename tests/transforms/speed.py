"""Prints the time of each batched form beside torchvision, image by image, for docs/performance.md."""

import timeit
from functools import partial

import torch
from torchvision.transforms import v2

from tests.transforms.tools import draw, form_of, pictures

SIZE = (32, 32)
TRANSFORMS = {
    "`RandomCrop`, padding 4": v2.RandomCrop(32, 4),
    "`RandomHorizontalFlip`": v2.RandomHorizontalFlip(),
    "`Resize` to 64": v2.Resize(64),
    "`RandomResizedCrop`": v2.RandomResizedCrop(32),
    "`RandomRotation`": v2.RandomRotation(15),
    "`RandomAffine`, bilinear": v2.RandomAffine(15, (0.1, 0.1), (0.9, 1.1), 5, v2.InterpolationMode.BILINEAR),
    "`ColorJitter`": v2.ColorJitter(0.4, 0.4, 0.4),
    "`ColorJitter` with hue": v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
    "`RandomGrayscale`": v2.RandomGrayscale(),
    "`RandomErasing`": v2.RandomErasing(),
}


def batched(step, images):
    step.apply(images, draw(step, len(images), SIZE))


def singly(transform, images):
    torch.stack([transform(image) for image in images])


if __name__ == "__main__":
    torch.set_num_threads(1)
    batch = pictures(256, size=SIZE)
    print("| Step | Batched | torchvision, image by image |\n| --- | --- | --- |")
    for name, transform in TRANSFORMS.items():
        jobs = partial(batched, form_of(transform, size=SIZE), batch), partial(singly, transform, batch.contiguous())
        rounds = torch.tensor([[timeit.timeit(job, number=1) for job in jobs] for _ in range(11)])
        ours, theirs = rounds.median(0).values * 1000
        print(f"| {name} | {ours:.1f} | {theirs:.0f} |")
