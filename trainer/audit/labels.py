"""Judges each label by what the other images say that it should be."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trainer.audit.held_out import HeldOut
from trainer.audit.outliers import deviations, doubt_of
from trainer.datasets.base import Labels
from trainer.features.lbfgs import minimize
from trainer.objectives import Objective

FEWEST_EXAMPLES = 4  # of a class, or the others cannot speak for it
MOST_FITTED, FEWEST_FITTED = 1 << 20, 5000  # images × classes, and images
USUAL_NOISE, USUAL_SLOPE = 0.03, 12.0  # the share of wrong labels, and logits for each unit of score
PASSES = 2
SURE, CLEAR_LEAD = 0.7, 0.3  # a class's chance, and its score less another's
ODD_NUMBER, FAR_NUMBER = 5.0, 20.0  # in standard deviations of the errors


class Verdicts(NamedTuple):
    doubt: Tensor  # from 0 to 1; over a half, the label is likelier wrong than right
    suggested: Tensor
    is_sure: Tensor  # so that the suggestion needs no review


Predict = Callable[[Tensor], Tensor]  # from everyone's targets to what the others say of each
Judge = Callable[[Predict, Tensor, int], Verdicts]


def judge_for(objective: Objective) -> Judge | None:
    """Return the judge of an objective's labels, or None for a user's, whose labels could mean anything."""
    if objective.labelling.are_classes:
        return judge_classes
    return {"multilabel": judge_tags, "regression": judge_numbers}.get(objective.loss_kind or "")


def verdicts_of(
    judge: Judge, held_out: HeldOut, labels: Labels, outputs: int, advance: Callable[[int], None]
) -> Verdicts:
    """Judge the labels twice, so that those which were doubted no longer mislead their neighbours."""
    weights = torch.ones(len(labels))
    for _ in range(PASSES):
        verdicts = judge(partial(held_out.predict, weights=weights), torch.from_numpy(labels), outputs)
        weights = 1 - verdicts.doubt
        advance(1)
    return verdicts


def judge_classes(predict: Predict, given: Tensor, classes: int) -> Verdicts:
    return _from_scores(predict(torch.zeros((len(given), classes)).scatter_(1, given[:, None], 1)), given)


def judge_tags(predict: Predict, given: Tensor, _: int) -> Verdicts:
    """Judge each tag as a question of two classes. An image is as doubtful as its worst answer."""
    scores, doubts, is_sure = predict(_filled(given)), torch.zeros_like(given), torch.zeros_like(given).bool()
    for at, known in enumerate(~given.isnan().T):
        answers, said = (given[known, at] >= 0.5).long(), scores[known, at]
        if answers.bincount(minlength=2).min() >= FEWEST_EXAMPLES:
            tag = _from_scores(torch.stack([1 - said, said], 1), answers)
            doubts[known, at], is_sure[known, at] = tag.doubt, tag.is_sure
    doubt = doubts.amax(1)
    is_changed = doubts >= doubt.clamp(1e-9, 0.5)[:, None]
    return Verdicts(doubt, torch.where(is_changed, 1 - given, given), (is_sure == is_changed).all(1))


def judge_numbers(predict: Predict, given: Tensor, _: int) -> Verdicts:
    """Doubt the large errors. Far ones are sure only if few lie short of them, as many would in a long tail."""
    filled = _filled(given)
    middle, scale = filled.median(0).values, filled.std(0, correction=0).clamp(min=1e-30)
    said = predict((filled - middle) / scale)
    oddness = deviations((given - middle) / scale - said).abs().nan_to_num()
    worst = oddness.amax(1)
    rounded = torch.tensor([[float(f"{value:.4g}") for value in row] for row in (said * scale + middle).tolist()])
    is_replaced = (oddness >= worst.clamp(max=ODD_NUMBER)[:, None]) & ~given.isnan()
    is_far = worst >= FAR_NUMBER
    is_sure = is_far & (is_far.sum() > SURE * (worst >= ODD_NUMBER).sum())
    return Verdicts(doubt_of(worst, ODD_NUMBER), torch.where(is_replaced, rounded, given), is_sure)


def _filled(labels: Tensor) -> Tensor:
    return torch.where(labels.isnan(), labels.nanmean(0).nan_to_num(), labels)


def _from_scores(scores: Tensor, given: Tensor) -> Verdicts:
    """Judge classes by the scores that the other images give them.

    A hard image looks like a wrong label. So a sure suggestion needs a wider lead where close calls are common and
    wrong labels are rare, and never takes an image from a class that is hardly ever recognized.
    """
    others = _truth(scores, given).scatter_(1, given[:, None], 0)
    counts = given.bincount()
    doubt = others.sum(1) * (counts[given] >= FEWEST_EXAMPLES)
    chance, suggested = others.max(1)
    images = torch.arange(len(given))
    lead = scores[images, suggested] - scores[images, given]
    minority = len(given) - counts.max()  # as the easy images of a common class would hide the close calls
    needed = CLEAR_LEAD + (lead.abs() < CLEAR_LEAD).sum() / (doubt.sum() * minority).sqrt() / 2
    is_recognized = given.bincount(lead < 0)[given] >= FEWEST_EXAMPLES
    return Verdicts(doubt, suggested, (chance >= SURE) & (lead >= needed) & is_recognized)


def _truth(scores: Tensor, given: Tensor) -> Tensor:
    """Return the chance of each class being the true one, from an image's scores and its given label."""
    model = _Labellers(scores.shape[1])
    fitted = torch.randperm(len(given), generator=torch.Generator().manual_seed(0))
    fitted = fitted[: max(FEWEST_FITTED, MOST_FITTED // scores.shape[1])]
    sample = scores[fitted], given[fitted]

    def cost() -> Tensor:
        return sum(each.square().sum() for each in model.parameters()) / 2 - model(*sample).logsumexp(1).sum()

    minimize(cost, *model.parameters(), tolerance=1e-7, iterations=60)
    with torch.no_grad():
        return model(scores, given).softmax(1)


class _Labellers(nn.Module):
    """A model of label noise: the scores tell the true class, which is mislabelled as each other at some rate.

    Every parameter is a departure from the usual, with a standard normal prior.
    """

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.sharpness, self.noise = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))
        # Each class has its own, as a rare one's scores are always low.
        self.slopes, self.offsets = nn.Parameter(torch.zeros(classes)), nn.Parameter(torch.zeros(classes))
        self.confusions = nn.Parameter(torch.zeros(classes, classes))

    def forward(self, scores: Tensor, given: Tensor) -> Tensor:
        """Return the log of the chance, for each class, that it is the true one and this label was given."""
        slopes = USUAL_SLOPE * (self.sharpness / 2 + self.slopes / 4).clamp(max=5).exp()
        odds = math.log(USUAL_NOISE / max(1, len(slopes) - 1)) + self.noise + self.confusions
        rates = (-nn.functional.softplus(-odds)).masked_fill(torch.eye(len(slopes), dtype=torch.bool), 0)
        return (scores * slopes + self.offsets).log_softmax(1) + rates.log_softmax(0)[given]
