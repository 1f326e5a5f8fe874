"""The recipe of PyTorch's CIFAR-10 tutorial in plain PyTorch. It prints its test accuracy.

python -m benchmarks.tutorial ROOT
"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from benchmarks.contenders.torch_training import lenet

EPOCHS = 2


class AnyCopy(datasets.CIFAR10):
    """Without the checksums, which only the official files pass."""

    def _check_integrity(self) -> bool:
        return True

    def _load_meta(self) -> None:
        pass


def loader(root: str, *, train: bool) -> DataLoader:
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.5] * 3)])
    return DataLoader(AnyCopy(root, train, transform), batch_size=4, shuffle=train, num_workers=2)


def main(root: str) -> None:
    training, test = loader(root, train=True), loader(root, train=False)
    model = lenet()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    for _ in range(EPOCHS):
        for images, labels in training:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
    with torch.no_grad():
        correct = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in test)
    print(correct / len(test.dataset))


if __name__ == "__main__":
    main(sys.argv[1])
