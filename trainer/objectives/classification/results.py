"""What a classifier said of each sample, and the counts and scores that follow from it."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.base import Indices
from trainer.objectives.base import Evaluation, share_interval


@dataclass(frozen=True)
class ClassResults:
    classes: list[str]
    rows: Indices  # of the split's images, ascending
    labels: Indices
    predicted: Indices
    confidence: NDArray[np.float32]
    label_rank: Indices  # how many classes the model put before the label: 0 when it is right, under 5 for top-5
    groups: Indices | None = None

    @classmethod
    def of(cls, evaluation: Evaluation) -> "ClassResults":
        columns = (evaluation.columns[name] for name in ("labels", "predicted", "confidence", "label_rank"))
        return replace(cls(evaluation.classes, evaluation.ids, *columns), groups=evaluation.groups)

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    @property
    def samples(self) -> int:
        return len(self.labels)

    @property
    def is_right(self) -> NDArray[np.bool_]:
        return self.labels == self.predicted

    @property
    def accuracy(self) -> float:
        return float(self.is_right.mean())

    @property
    def accuracy_interval(self) -> list[float]:
        """Wilson's interval for Kish's effective sample size, as a group's images are right or wrong together."""
        sizes = np.unique(self.rows if self.groups is None else self.groups, return_counts=True)[1]
        return share_interval(self.accuracy, self.samples**2 / int(np.square(sizes).sum()))

    @property
    def balanced_accuracy(self) -> float:
        return float(np.nanmean(self.per_class_accuracy))

    @property
    def macro_f1(self) -> float:
        mentions = self.class_counts + self.predicted_counts
        return float((2 * self.class_hits[mentions > 0] / mentions[mentions > 0]).mean())

    @property
    def majority_baseline(self) -> float:
        """The accuracy of always answering with the split's commonest class."""
        return float(self.class_counts.max() / self.samples)

    @property
    def confusion(self) -> Indices:
        """The confusion matrix, with a row for each true class and a column for each predicted one."""
        classes = self.num_classes
        return np.bincount(self.labels * classes + self.predicted, minlength=classes**2).reshape(classes, classes)

    @property
    def mistakes(self) -> list[list[int]]:
        """The true class, the predicted one and the count of each mistake that was made, the commonest first."""
        pairs = np.column_stack([self.labels, self.predicted])[self.labels != self.predicted]
        distinct, counts = np.unique(pairs, axis=0, return_counts=True)
        return np.column_stack([distinct, counts])[np.argsort(-counts, kind="stable")].tolist()

    @property
    def predicted_counts(self) -> Indices:
        return self._count(self.predicted)

    @property
    def class_counts(self) -> Indices:
        return self._count(self.labels)

    @property
    def class_hits(self) -> Indices:
        return self._count(self.labels[self.is_right])

    @property
    def per_class_accuracy(self) -> NDArray[np.float64]:
        """Each class's recall, and NaN for a class that the split lacks."""
        with np.errstate(invalid="ignore"):
            return self.class_hits / self.class_counts

    def _count(self, classes: Indices) -> Indices:
        return np.bincount(classes, minlength=self.num_classes)
