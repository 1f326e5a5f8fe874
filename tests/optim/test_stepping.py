from copy import deepcopy
from functools import partial

import pytest
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from trainer.optim.optimizers import adamw, sgd
from trainer.optim.stepping import STEPS_BETWEEN_CLEARINGS, take_step


@pytest.mark.parametrize(
    "make",
    [
        sgd,
        partial(sgd, momentum=0.9),
        partial(sgd, momentum=0.9, nesterov=True, weight_decay=0.01),
        partial(torch.optim.SGD, momentum=0.9, dampening=0.1, maximize=True, fused=True),
        partial(torch.optim.SGD, momentum=0.9),
        adamw,
    ],
)
def test_the_weights_are_those_of_the_optimizers_own_step(make):
    ours = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    theirs, inputs = deepcopy(ours), torch.randn(8, 4)
    for model in (ours, theirs):
        optimizer = make(list(model.parameters()), lr=0.01)
        for step in range(STEPS_BETWEEN_CLEARINGS + 3):
            model.zero_grad()
            (model[0] if step % 5 == 4 else model)(inputs).tanh().mean().backward()
            take_step(optimizer, step) if model is ours else optimizer.step()
    assert all(map(torch.equal, ours.parameters(), theirs.parameters()))


def test_a_hook_still_hears_of_each_step():
    optimizer, heard = sgd([nn.Parameter(torch.ones(1))], lr=0.1), []
    optimizer.register_step_post_hook(lambda *_: heard.append("own"))
    take_step(optimizer, 1)
    with register_optimizer_step_pre_hook(lambda *_: heard.append("global")):
        take_step(sgd([nn.Parameter(torch.ones(1))], lr=0.1), 1)
    assert heard == ["own", "global"]


def test_the_momentum_of_a_dead_unit_never_becomes_denormal():
    weight = nn.Parameter(torch.ones(1))
    optimizer, seen = sgd([weight], lr=0.1, momentum=0.9), set()
    for step in range(1000):
        weight.grad = torch.tensor([float(step == 0)])
        take_step(optimizer, step)
        seen.add(float(optimizer.state[weight]["momentum_buffer"]))
    assert min(seen) == 0
    assert min(seen - {0}) >= torch.finfo().tiny
