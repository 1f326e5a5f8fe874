"""A second head halfway up the model, which only the loss looks at.

python examples/auxiliary_head.py train.epochs=2
"""

import sys

import torch
from torch import nn
from torch.nn import functional

import trainer


class Net(nn.Module):
    def __init__(self, classes=10):
        super().__init__()
        self.lower, self.upper = nn.Sequential(block(3, 16), block(16, 32)), block(32, 64)
        self.auxiliary, self.head = nn.Linear(32, classes), nn.Linear(64, classes)

    def forward(self, images):
        halfway = self.lower(images)
        return {
            "logits": self.head(self.upper(halfway).mean((2, 3))),  # what is scored, predicted and exported
            "auxiliary": self.auxiliary(halfway.mean((2, 3))),
        }


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())


def both_heads(logits, labels, output):  # an argument named `output` gets all that the model returned
    return functional.cross_entropy(logits, labels) + 0.3 * functional.cross_entropy(output["auxiliary"], labels)


def main(overrides):
    torch.manual_seed(0)
    return trainer.fit(trainer.compose(overrides), model=Net(), loss=both_heads)


if __name__ == "__main__":
    main(sys.argv[1:])
