"""Judges each label by what the other images say that it should be."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainer.audit.held_out import HeldOut
from trainer.audit.outliers import deviations, doubt_of
from trainer.datasets.base import Labels
from trainer.objectives import Objective

FEWEST_EXAMPLES = 4  # of a class, or the others cannot speak for it
MOST_FITTED, FEWEST_FITTED = 1 << 20, 5000  # images × classes, and images
USUAL_NOISE = 0.03
PRIOR_IMAGES = 20  # how many it takes to believe that a class has confusions of its own
ROUNDS = 10
LEAST_DOUBT = 0.1
ODD_NUMBER = 5.0  # in standard deviations of the errors


class Verdicts(NamedTuple):
    doubt: NDArray[np.float32]  # from 0 to 1; over a half, the label is likelier wrong than right
    suggested: Labels


Judge = Callable[[HeldOut, Labels, int], Verdicts]


def judge_for(objective: Objective) -> Judge | None:
    """None for an objective of the user's, whose labels could mean anything."""
    if objective.labelling.are_classes:
        return judge_classes
    return {"multilabel": judge_tags, "regression": judge_numbers}.get(objective.loss_kind or "")


def judge_classes(held_out: HeldOut, labels: Labels, classes: int) -> Verdicts:
    given = torch.from_numpy(labels)
    targets = torch.zeros((len(given), classes)).scatter_(1, given[:, None], 1)
    truth = _truth(held_out.predict(targets), given)
    truth = _truth(held_out.predict(truth), given)  # once more, now that the wrong labels no longer teach
    doubt = truth.scatter_(1, given[:, None], 0).sum(1) * (targets.sum(0)[given] >= FEWEST_EXAMPLES)
    return Verdicts(doubt.numpy(), truth.argmax(1).numpy())


def judge_tags(held_out: HeldOut, labels: Labels, _: int) -> Verdicts:
    """Each label is a question of two classes, and an image is as doubtful as its worst answer."""
    given = torch.from_numpy(labels).float()
    scores, doubts = held_out.predict(_filled(given)), torch.zeros_like(given)
    for at, known in enumerate(~given.isnan().T):
        answers, said = (given[known, at] >= 0.5).long(), scores[known, at]
        if answers.bincount(minlength=2).min() >= FEWEST_EXAMPLES:
            doubts[known, at] = _truth(torch.stack([1 - said, said], 1), answers).gather(1, 1 - answers[:, None])[:, 0]
    doubt = doubts.amax(1)
    is_wrong = doubts >= doubt.clamp(1e-9, 0.5)[:, None]
    return Verdicts(doubt.numpy(), torch.where(is_wrong, 1 - given, given).numpy())


def judge_numbers(held_out: HeldOut, labels: Labels, _: int) -> Verdicts:
    given = torch.from_numpy(labels).float()
    filled = _filled(given)
    middle, scale = filled.median(0).values, filled.std(0, correction=0).clamp(min=1e-30)
    targets = (filled - middle) / scale
    said = held_out.predict(targets)
    # A slipped decimal point would drag the predictions for its neighbours along.
    said = held_out.predict(torch.where(deviations(targets - said).abs() > ODD_NUMBER, said.clamp(-3, 3), targets))
    oddness = deviations((given - middle) / scale - said).abs().nan_to_num()
    worst = oddness.amax(1, keepdim=True)
    rounded = torch.tensor([[float(f"{value:.4g}") for value in row] for row in (said * scale + middle).tolist()])
    suggested = torch.where((oddness >= worst.clamp(max=ODD_NUMBER)) & ~given.isnan(), rounded, given)
    return Verdicts(doubt_of(worst[:, 0], ODD_NUMBER).numpy(), suggested.numpy())


def _filled(labels: Tensor) -> Tensor:
    return torch.where(labels.isnan(), labels.nanmean(0).nan_to_num(), labels)


def _truth(scores: Tensor, given: Tensor) -> Tensor:
    """The chance of each class being the true one, from an image's scores and the label that it was given.

    Labellers are taken to give the true class or, at rates that are learnt from the data, another.
    """
    chances, noise = _chances(scores, given)
    classes = scores.shape[1]
    even = torch.full((classes, classes), noise / max(1, classes - 1)).fill_diagonal_(1 - noise)
    rates = even  # given × true
    for _ in range(ROUNDS):
        truth = torch.nn.functional.normalize(chances * rates[given], p=1, dim=1, eps=1e-30)
        counts = (PRIOR_IMAGES * even).index_add_(0, given, truth)
        rates = counts / counts.sum(0)
    return truth


def _chances(scores: Tensor, given: Tensor) -> tuple[Tensor, float]:
    """Each class's chance from the scores alone, and the share of wrong labels, that best explain the labels.

    Each class has its own slope and offset, as a rare one's scores are always low.
    """
    classes = scores.shape[1]
    fitted = torch.randperm(len(given), generator=torch.Generator().manual_seed(0))
    fitted = fitted[: max(FEWEST_FITTED, MOST_FITTED // classes)]
    some_scores, some_given = scores[fitted], given[fitted, None]
    shared, own = torch.zeros(2, requires_grad=True), torch.zeros((2, classes), requires_grad=True)

    def model(scores: Tensor) -> tuple[Tensor, Tensor]:
        noise = torch.sigmoid(shared[1] + torch.tensor(2 * USUAL_NOISE).logit()) / 2
        return (scores * (2 + shared[0] + own[0] / 2).clamp(max=8).exp() + own[1]).softmax(1), noise

    def cost() -> Tensor:
        optimizer.zero_grad()
        chances, noise = model(some_scores)
        agrees = chances.gather(1, some_given)
        likelihood = agrees * (1 - noise) + (1 - agrees) * noise / max(1, classes - 1)
        value = (shared.square().sum() + own.square().sum()) / 2 - (likelihood + 1e-12).log().sum()
        value.backward()
        return value.detach()

    optimizer = torch.optim.LBFGS([shared, own], max_iter=50, history_size=10, line_search_fn="strong_wolfe")
    optimizer.step(cost)
    with torch.no_grad():
        chances, noise = model(scores)
    return chances, float(noise)
