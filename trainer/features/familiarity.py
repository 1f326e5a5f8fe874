"""predict.unfamiliar: how like the training images an image is, judged without keeping any of them."""

import math

import torch
from torch import Tensor, nn

from trainer.datasets.base import Indices
from trainer.models.kernel_head import standardization
from trainer.objectives import Objective
from trainer.objectives.classification import Classification
from trainer.seeding import host_generators_restored, seed_host

REJECTED = 0.05  # the share of familiar images, and the familiarity below which an image is unfamiliar
MOST_AXES, FOLDS = 96, 5
FEWEST_SHARING = 3  # an axis must have more variance than this many images or groups could give it
LOGIT_WEIGHT = 0.75
State = dict[str, Tensor]


class Familiarity(nn.Module):
    """Turns rows of logits and embeddings into rows of the logits and the familiarity.

    It adds how much of an embedding lies along the training images' principal axes, which is little for another kind
    of image, to the largest logit, which is low for another class.
    """

    def __init__(self, state: State) -> None:
        super().__init__()
        for name, value in state.items():
            self.register_buffer(name, torch.as_tensor(value))

    def forward(self, rows: Tensor) -> Tensor:
        state = dict(self.named_buffers())
        logits, embeddings = rows.tensor_split([-len(state["mean"])], 1)
        evidence = torch.stack([_squares(embeddings, state).sum(1), logits.amax(1)], 1)
        return torch.cat([logits, (evidence @ state["slopes"] + state["offset"]).sigmoid()[:, None]], 1)


def fit_familiarity(
    embeddings: Tensor, groups: Indices, held_out: Tensor, logits: Tensor, objective: Objective
) -> State | None:
    """Return the state of a `Familiarity`, or None if the images are too few.

    The rows `held_out` set the threshold. Their `logits` must come from weights that they did not teach.
    """
    if (expected := REJECTED * len(held_out)) < 1:
        return None
    members = torch.tensor(groups).unique(return_inverse=True)[1]
    state = _principal_axes(embeddings, min(MOST_AXES, embeddings.shape[1] // 2 + 1))
    squares = _squares(embeddings, state)
    largest = torch.zeros_like(squares).index_add(0, members, squares).amax(0).clamp(min=1)
    state["axes"] = state["axes"][:, squares.sum(0) > FEWEST_SHARING * largest]
    if not (count := state["axes"].shape[1]):
        return None
    explained = torch.empty(len(embeddings))
    for fold in range(FOLDS):
        held = members % FOLDS == fold
        explained[held] = _squares(embeddings[held], _principal_axes(embeddings[~held], count)).sum(1)

    evidence = torch.stack([explained[held_out], logits.amax(1)], 1)
    weights = torch.tensor([1, LOGIT_WEIGHT * isinstance(objective, Classification)]) / (evidence.std(0) + 1e-6)
    scores = (evidence @ weights).sort().values
    # A standard error lower, so that most runs keep their 95%, and not only half of the runs.
    threshold = scores[int(expected - expected**0.5)]
    slope = math.log(1 / REJECTED - 1) / (scores.median() - threshold + 1e-6)
    return state | {"slopes": slope * weights, "offset": -slope * scores.median()}


def _principal_axes(embeddings: Tensor, count: int) -> State:
    mean, deviation = standardization(embeddings)
    with host_generators_restored():
        seed_host(0)
        axes = torch.svd_lowrank(nn.functional.normalize((embeddings - mean) / deviation), count)[2]
    return {"mean": mean, "deviation": deviation, "axes": axes}


def _squares(embeddings: Tensor, state: State) -> Tensor:
    """Return the share of each standardized embedding's squared length that lies along each axis."""
    return (nn.functional.normalize((embeddings - state["mean"]) / state["deviation"]) @ state["axes"]) ** 2
