"""A loss with parameters of its own, which pulls each image's features towards its class's centre.

python examples/centre_loss.py train.epochs=2
"""

import sys

import torch
from torch import nn
from torch.nn import functional

import trainer

CLASSES, FEATURES = 10, 64


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(block(3, 16), block(16, 32), block(32, FEATURES))
        self.head = nn.Linear(FEATURES, CLASSES)

    def forward(self, images):
        features = self.body(images).mean((2, 3))
        return self.head(features), features  # the logits come first


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())


class CentreLoss(nn.Module):
    def __init__(self, weight=0.1):
        super().__init__()
        self.weight = weight
        self.centres = nn.Parameter(torch.zeros(CLASSES, FEATURES))  # trained and saved with the model

    def forward(self, logits, labels, output):  # an argument named `output` gets all that the model returned
        _, features = output
        pull = functional.mse_loss(features, self.centres[labels])
        return functional.cross_entropy(logits, labels) + self.weight * pull


def main(overrides):
    torch.manual_seed(0)
    return trainer.fit(trainer.compose(overrides), model=Net(), loss=CentreLoss())


if __name__ == "__main__":
    main(sys.argv[1:])
