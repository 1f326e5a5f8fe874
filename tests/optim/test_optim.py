import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

import trainer
from trainer.config import build, validate
from trainer.optim.ema import MovingAverage

STEPS = 40


def configured(*overrides):
    return validate(trainer.compose(overrides))


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("constant", lambda optimizer: lr_scheduler.ConstantLR(optimizer, 1)),
        ("cosine", lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, STEPS)),
        ("linear", lambda optimizer: lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)),
        ("step", lambda optimizer: lr_scheduler.MultiStepLR(optimizer, [20, 30])),
    ],
)
@pytest.mark.slow
def test_without_warm_up_a_schedule_is_torchs(name, reference):
    config = configured(f"scheduler={name}", "scheduler.warmup_steps=0")
    schedule = build(config.scheduler, "scheduler", total_steps=STEPS)
    optimizer = torch.optim.SGD([nn.Parameter(torch.zeros(1))], lr=1)
    scheduler = reference(optimizer)
    for step in range(STEPS):
        assert schedule(step) == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()


@pytest.mark.parametrize("name", ["constant", "cosine", "linear", "step", "onecycle"])
def test_warm_up_climbs_to_the_full_rate(name):
    config = configured(f"scheduler={name}", "scheduler.warmup_fraction=0.25")
    schedule = build(config.scheduler, "scheduler", total_steps=STEPS)
    factors = [schedule(step) for step in range(STEPS)]
    assert 0 < factors[0] <= 0.1 and factors[10] == 1 and factors[-1] > 0
    assert factors[:11] == sorted(factors[:11]) and factors[10:] == sorted(factors[10:], reverse=True)
    assert build(config.scheduler, "scheduler", total_steps=1)(0) == 1


@pytest.mark.parametrize(
    ("overrides", "reference"),
    [
        (["optimizer=sgd"], lambda weights: torch.optim.SGD(weights, 0.05, 0.9, nesterov=True, weight_decay=5e-4)),
        (["optimizer=sgd", "optimizer.momentum=0"], lambda weights: torch.optim.SGD(weights, 0.05, weight_decay=5e-4)),
        (["optimizer=adamw"], lambda weights: torch.optim.AdamW(weights, 0.002, weight_decay=0.05)),
    ],
)
def test_an_optimizer_steps_as_torchs_plain_one_even_when_its_first_step_overflows(overrides, reference):
    ours, theirs = (nn.Parameter(torch.arange(40.0)) for _ in range(2))
    optimizers = build(configured(*overrides).optimizer, "optimizer", [ours]), reference([theirs])
    for weights, optimizer in zip((ours, theirs), optimizers, strict=True):
        scaler = torch.amp.GradScaler("cpu")
        for factor in (float("inf"), 1, 1, 1):
            optimizer.zero_grad()
            scaler.scale(factor * weights.sin().sum()).backward()
            scaler.step(optimizer)
            scaler.update()
    torch.testing.assert_close(ours, theirs)
    assert not torch.equal(ours, torch.arange(40.0))


def test_the_average_follows_weights_and_buffers_and_forgets_the_start_quickly():
    model = nn.BatchNorm1d(1)
    average = MovingAverage(model, 0.9)
    model.weight.data.fill_(11)
    model.running_mean.fill_(10)
    model.num_batches_tracked.fill_(7)
    average.update(step=0)
    assert [float(each) for each in average.module.state_dict().values()] == pytest.approx([10, 0, 9, 1, 7])
    average.update(step=1000)
    assert float(average.module.weight) == pytest.approx(10.1)


def test_the_average_keeps_an_infinite_mask():
    model = torch.nn.Linear(1, 1)
    model.register_buffer("mask", torch.tensor([0, -torch.inf]))
    average = MovingAverage(model, 0.9)
    average.update(0)
    assert average.module.mask.tolist() == [0, -torch.inf]
