"""Scores a model on a split, counting each sample once however many ranks share the work."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trainer.config.schema import Views
from trainer.datasets.base import Indices
from trainer.loading.loader import Loader
from trainer.loading.order import Chunk
from trainer.models.losses import Loss
from trainer.models.tta import with_views
from trainer.strategies.single import Strategy


@dataclass(frozen=True)
class Evaluation:
    """What the model said of each sample. Every score but the loss follows from that."""

    loss: float
    num_classes: int
    rows: Indices  # of the split's images, ascending
    labels: Indices
    predicted: Indices
    confidence: NDArray[np.float32]
    label_rank: Indices  # how many classes the model put before the label: 0 when it is right, under 5 for top-5

    @property
    def samples(self) -> int:
        return len(self.labels)

    @property
    def accuracy(self) -> float:
        return float((self.labels == self.predicted).mean())

    @property
    def balanced_accuracy(self) -> float:
        return float(np.nanmean(self.per_class_accuracy))

    @property
    def macro_f1(self) -> float:
        mentions = self.class_counts + self._count(self.predicted)
        return float((2 * self.class_hits[mentions > 0] / mentions[mentions > 0]).mean())

    @property
    def majority_baseline(self) -> float:
        """The accuracy of always answering with the split's commonest class."""
        return float(self.class_counts.max() / self.samples)

    @property
    def confusion(self) -> Indices:
        """Counts, with a row for each true class and a column for each predicted one."""
        classes = self.num_classes
        return np.bincount(self.labels * classes + self.predicted, minlength=classes**2).reshape(classes, classes)

    @property
    def class_counts(self) -> Indices:
        return self._count(self.labels)

    @property
    def class_hits(self) -> Indices:
        return self._count(self.labels[self.labels == self.predicted])

    @property
    def per_class_accuracy(self) -> NDArray[np.float64]:
        """NaN for a class that the split lacks."""
        with np.errstate(invalid="ignore"):
            return self.class_hits / self.class_counts

    def _count(self, classes: Indices) -> Indices:
        return np.bincount(classes, minlength=self.num_classes)


@torch.no_grad()
def evaluate(
    model: nn.Module,
    loss: Loss,
    loader: Loader,
    strategy: Strategy,
    num_classes: int,
    after_batch: Callable[[], None] = lambda: None,
    tta: Views = "none",
) -> Evaluation:
    """Every pass is epoch 0 of the loader, so that even a random transform scores the same weights the same."""
    strategy.share_buffers(model)
    forward = with_views(strategy.for_evaluation(model), tta)
    rows = loader.order.select(Chunk(0, range(len(loader)))).rows
    loss_sum = torch.zeros((), device=strategy.device)
    labels, predicted, ranks = torch.empty((3, len(rows)), dtype=torch.int64, device=strategy.device)
    confidence = torch.empty(len(rows), device=strategy.device)
    done = 0
    for images, batch_labels in loader.batches(0):
        if len(images):
            logits, part = forward(images), slice(done, done + len(images))
            loss_sum += loss(logits, batch_labels) * len(images)
            labels[part], predicted[part] = batch_labels, logits.argmax(1)
            confidence[part] = logits.softmax(1).amax(1)
            ranks[part] = _label_rank(logits, batch_labels)
            done += len(images)
        after_batch()

    columns: list[NDArray[Any]] = [rows, *(column.cpu().numpy() for column in (labels, predicted, confidence, ranks))]
    loss_sums, shares = zip(*strategy.gather((float(loss_sum), columns)), strict=True)
    columns = [np.concatenate(column) for column in zip(*shares, strict=True)]
    ascending = np.argsort(columns[0], kind="stable")
    return Evaluation(sum(loss_sums) / loader.samples, num_classes, *(column[ascending] for column in columns))


def _label_rank(logits: Tensor, labels: Tensor) -> Tensor:
    """Ties go to the earlier class, as they do in argmax."""
    own = logits.gather(1, labels[:, None])
    earlier = torch.arange(logits.shape[1], device=logits.device) < labels[:, None]
    return torch.where(earlier, logits >= own, logits > own).sum(1)
