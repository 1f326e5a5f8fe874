"""What the engine, the callbacks and the tasks ask of an objective."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from trainer.datasets.base import Images, Indices, Split
from trainer.datasets.labels import Labelling
from trainer.objectives.curves import Curves
from trainer.reporting.scores import LOSS as LOSS
from trainer.reporting.scores import Score

# How a caution begins if one answer for every image does as well. The run adds the advice that suits it.
NOTHING_LEARNED = "Training has not converged on anything useful"
DEVIATIONS_95 = 1.96


def finite(value: float) -> float | None:
    """Return the value, or None for NaN and infinity, which JSON lacks."""
    return float(value) if math.isfinite(value) else None


def share_interval(share: float, samples: float) -> list[float]:
    """Return Wilson's 95% interval for a share of that many samples."""
    prior = DEVIATIONS_95**2 / samples
    reach = math.sqrt(prior * share * (1 - share) + prior**2 / 4)
    return [min(1.0, max(0.0, (share + prior / 2 + side * reach) / (1 + prior))) for side in (-1, 1)]


@dataclass(frozen=True)
class Evaluation:
    """What a model said of each sample of a split, and the scores that follow.

    `ids` are the samples' rows in the split's images, ascending. Each of `columns` has a row for each of them.
    Where these samples fitted the calibration, `cross_fitted` has each one under a calibration that others fitted.
    """

    classes: list[str]
    ids: Indices
    columns: dict[str, NDArray[Any]]
    scores: dict[str, float] = field(default_factory=dict)
    raw: tuple[Tensor, Tensor] | None = None  # the outputs and labels that a calibration was fitted to
    cross_fitted: "Evaluation | None" = None
    groups: Indices | None = None  # of each sample, where some are copies or share a subject

    def within(self, split: Split) -> "Evaluation":
        """Return the evaluation with the groups that its samples have in `split`."""
        return self if split.groups is None else replace(self, groups=split.groups[self.ids])

    @property
    def samples(self) -> int:
        return len(self.ids)

    @property
    def finite_scores(self) -> dict[str, float | None]:
        return {name: finite(value) for name, value in self.scores.items()}


def kept_columns(evaluation: Evaluation) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the labels and the predictions, which are the columns that `Objective.keep` gives by default."""
    return evaluation.columns["labels"], evaluation.columns["predictions"]


class Objective(ABC):
    """Owns all that depends on the form of the labels: the scores, the predictions and the reports.

    A subclass gives `labelling`, `scores` and the three abstract methods. The others only make reports richer.

    `outputs` are the model's, N×len(classes) in float32, and `classes` names them. `headline_sum`, `for_loss`,
    `calibrate` and `calibrated` get them as they are, and the other methods as `calibrated` has left them.
    """

    labelling: Labelling
    scores: ClassVar[Mapping[str, Score]]  # besides the loss; the first is the one that sweeps show
    # For the refusal of what cannot suit it: the kind of loss that it takes, and why each of some keys must stay off.
    loss_kind: ClassVar[str | None] = None
    unsuited: ClassVar[Mapping[str, str]] = {}
    fitted: Mapping[str, Any] = {}  # what `prepare` and `calibrate` gave, which checkpoints and exported files keep

    @property
    def headline(self) -> str:
        """The score that is followed during training, which must be a mean over the samples."""
        return next(iter(self.scores))

    @property
    def calibrates(self) -> bool:
        return type(self).calibrate is not Objective.calibrate

    @abstractmethod
    def headline_sum(self, outputs: Tensor, labels: Tensor) -> Tensor | float:
        """Sum the headline score over a training batch. On a GPU it must stay a tensor, or every step would wait."""

    @abstractmethod
    def score(self, evaluation: Evaluation) -> dict[str, float]:
        """Return a value for each of `scores`, from the columns that `keep` gave."""

    @abstractmethod
    def answers(self, predictions: Tensor, classes: Sequence[str]) -> dict[str, list[Any]]:
        """Return the columns of `task=predict`, with a value for each row of `predictions`."""

    def prepare(self, labels: Tensor) -> dict[str, Any]:
        """Return JSON values for `fitted`, from the training labels, before the loss is built."""
        return {}

    def for_loss(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs and the labels that any loss is called with."""
        return outputs, labels

    def for_metrics(self, labels: Tensor) -> Tensor:
        """Return the labels as the user's metrics get them."""
        return labels

    def calibrate(self, outputs: Tensor, labels: Tensor) -> dict[str, Any]:
        """Return JSON values for `fitted`, from samples that the weights were not trained on, at each validation."""
        return {}

    def calibrated(self, outputs: Tensor) -> Tensor:
        """Return the outputs with `fitted` applied, which may be empty. An exported graph ends with this."""
        return outputs

    def predictions(self, outputs: Tensor) -> Tensor:
        """Return the outputs as users and their metrics see them, such as probabilities for logits."""
        return outputs

    def keep(self, outputs: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Return what an evaluation holds of each sample, with all that depends on `fitted`."""
        return {"labels": labels, "predictions": self.predictions(outputs)}

    def rows(self, evaluation: Evaluation) -> dict[str, list[Any]]:
        """Return the columns of `task=evaluate output=x.csv`."""
        names = {"labels": "label", "predictions": "predicted"}
        return {
            title: [self.labelling.caption(each, evaluation.classes) for each in evaluation.columns[name]]
            for name, title in names.items()
        }

    def errors(self, evaluation: Evaluation) -> NDArray[Any] | None:
        """Return each sample's errors for `task=compare`: whether it is wrong, or by how much.

        There is a column for each of the labels' columns, and unknown labels are masked.
        """
        return None

    def summary(self, evaluation: Evaluation | None) -> dict[str, Any]:
        """Return further fields of a split in summary.json. They are None for a split that was not scored."""
        return {}

    def summary_rows(self, splits: Sequence[dict[str, Any]]) -> tuple[list[list[str]], list[list[str]]]:
        """Return the rows above and below the loss in a run's closing table, which has a column for each split."""
        rows = [[score.title, *(score.shown(split[name]) for split in splits)] for name, score in self.scores.items()]
        return rows, []

    def cautions(self, evaluation: Evaluation) -> list[str]:
        """Return sentences on why the result of a run, as its validation or test shows it, is less than it seems."""
        return []

    def report(self, evaluation: Evaluation) -> dict[str, Any]:
        """Return further fields of `task=evaluate`'s report."""
        return {}

    def report_tables(self, report: dict[str, Any]) -> list[list[list[str]]]:
        """Return a report as tables for people. The loss and the count are added to the first."""
        return [[[score.title, score.shown(report[name])] for name, score in self.scores.items()]]

    def pictures(self, evaluation: Evaluation, images: Images) -> dict[str, Image.Image]:
        """Return the dashboard's pictures by name. One's `info["legend"]` may hold a table of text, heading first."""
        return {}

    def curves(self, evaluation: Evaluation) -> Curves | None:
        """Return the counts behind the dashboard's precision-recall curves."""
        return None
