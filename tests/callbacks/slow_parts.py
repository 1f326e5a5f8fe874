"""Steps and models that take time, on the real clock or on one that only they move."""

import os
import time
from types import SimpleNamespace

from torch import nn

from trainer import launch
from trainer.engine import timing

clock = SimpleNamespace(now=0.0)


def use_virtual_clock(monkeypatch):
    clock.now = 0.0
    for module in (timing, launch):
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    return clock


class Tick:
    def __init__(self, seconds):
        self.seconds = seconds

    def __call__(self, image):
        clock.now += self.seconds
        return image


class Sleep:
    def __init__(self, seconds, rank=None):
        self.seconds, self.rank = seconds, rank

    def __call__(self, image):
        if self.rank is None or os.environ["RANK"] == str(self.rank):
            time.sleep(self.seconds)
        return image


class TickingNet(nn.Linear):
    def __init__(self, num_classes, seconds):
        super().__init__(3 * 32 * 32, num_classes)
        self.seconds = seconds

    def forward(self, images):
        clock.now += self.seconds
        return super().forward(images.flatten(1))


class ViewingNet(nn.Linear):
    """Like the tutorial's model, it cannot take channels_last."""

    def __init__(self, num_classes):
        super().__init__(3 * 32 * 32, num_classes)

    def forward(self, images):
        return super().forward(images.view(len(images), -1))


def step(name, **arguments):
    """The overrides that append one of these steps as `slow`."""
    return [
        f"+transform.train.slow.{key}={value}" for key, value in {"_target_": f"{__name__}.{name}", **arguments}.items()
    ]


def model(name, **arguments):
    return ["model=custom", f"model._target_={__name__}.{name}", *(f"+model.{k}={v}" for k, v in arguments.items())]
