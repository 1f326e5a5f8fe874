"""Small pretrained-looking models, and photos to train them on."""

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

import trainer

COLOURS = {"red": (170, 110, 110), "green": (110, 170, 110), "blue": (110, 110, 170)}


def write_colours(folder, numbers=range(12), noise=25):
    for label, (name, colour) in enumerate(COLOURS.items()):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            random = np.random.default_rng([label, number])
            pixels = colour + random.normal(0, noise, 3) + random.normal(0, 20, (70 + number % 3, 80, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name / f"{number}.png")
    return folder


def write_weights(file, name="test_vit"):
    torch.manual_seed(0)
    save_file(timm.create_model(name).state_dict(), file)
    return file


class Net(nn.Module):
    """As users write them: functions between the layers, and a front that they freeze themselves."""

    def __init__(self, num_classes=3, dropout=0.0):
        super().__init__()
        self.front = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 16, 3)).requires_grad_(False)
        self.hidden, self.out, self.dropout = nn.Linear(16, 12), nn.Linear(12, num_classes), dropout

    def forward(self, images):
        features = self.front(images).mean((2, 3))
        features = nn.functional.dropout(features.view(features.size(0), -1), self.dropout, self.training)
        return self.out(self.hidden(features).tanh())


class StopAt(trainer.Callback):
    """Fails once, in the first process."""

    def __init__(self, step):
        self.step = step

    def on_step_end(self, run):
        if run.step == self.step and not run.is_resumed:
            raise trainer.RunError("stopped by the test")


NET = ("model=custom", f"model._target_={__name__}.Net", "transform=photos", "transform.size=24")


def fit(root, folder, *overrides, **parts):
    data = ("dataset=folder", f"dataset.root={root}", "dataset.val_fraction=0.25", "loader.batch_size=8")
    return trainer.fit(trainer.compose([*data, f"output_dir={folder}", *overrides]), **parts)


def resume(folder, *overrides):
    return trainer.fit(trainer.compose(["task=resume", f"run={folder}", *overrides]))
