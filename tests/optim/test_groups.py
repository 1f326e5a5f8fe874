import copy

import pytest
import torch
from torch.nn.functional import cross_entropy

import trainer
from tests.running import fit, scalars, weights
from trainer.config import validate
from trainer.errors import UserError
from trainer.models.speednet import SpeedNet
from trainer.optim.groups import build_groups, load_optimizer
from trainer.optim.optimizers import sgd

SMALL = ("model=speednet", "model.widths=[8]", "model.whitening_bias=true")


def division(*overrides):
    model = SpeedNet(10, 3, (32, 32), widths=[8], depth=1, whitening_bias=True)
    names = {parameter: name for name, parameter in model.named_parameters()}
    return {
        group.key.rpartition(".")[2]: (
            type(group.optimizer).__name__,
            {key: group.optimizer.defaults[key] for key in ("lr", "weight_decay")},
            [names[parameter] for parameter in group.optimizer.param_groups[0]["params"]],
        )
        for group in build_groups(validate(trainer.compose(overrides)).optimizer, model)
    }


def test_a_group_takes_the_optimizers_arguments_but_for_its_own():
    found = division("optimizer.lr=0.3", "+optimizer.groups.plain={select: vectors, weight_decay: 0}")
    assert found == {
        "optimizer": ("SGD", {"lr": 0.3, "weight_decay": 0.0005}, ["body.1.weight", "head.weight"]),
        "plain": ("SGD", {"lr": 0.3, "weight_decay": 0}, ["whitening.bias", "body.3.bias"]),
    }


def test_a_group_without_a_target_keeps_each_parameter_with_its_kind_of_optimizer():
    config = validate(trainer.compose(["optimizer=muon", "+optimizer.groups.slow={select: [head, body.1], lr: 0.001}"]))
    groups = build_groups(config.optimizer, SpeedNet(10, 3, (32, 32), widths=[8]))
    found = [(type(group.optimizer).__name__, group.optimizer.defaults["lr"]) for group in groups]
    assert found == [("Muon", 0.08), ("AdamW", 0.01), ("AdamW", 0.001), ("Muon", 0.001)]


def test_muon_gets_kernels_and_nothing_else_of_their_shape():
    model = torch.nn.Conv2d(2, 2, 1, bias=False)
    model.layer_scale = torch.nn.Parameter(torch.ones(2, 1, 1))
    muon, rest = build_groups(validate(trainer.compose(["optimizer=muon"])).optimizer, model)
    assert [group.optimizer.param_groups[0]["params"][0].ndim for group in (muon, rest)] == [4, 3]


def test_the_last_group_to_select_a_parameter_gets_it():
    found = division("experiment=cifar10_94")
    assert {key: (kind, names) for key, (kind, _, names) in found.items()} == {
        "optimizer": ("Muon", ["body.1.weight"]),
        "biases": ("SGD", ["body.3.bias"]),
        "whitening": ("SGD", ["whitening.bias"]),
        "head": ("SGD", ["head.weight"]),
    }


@pytest.mark.slow
def test_a_group_that_ends_early_stops_changing(tmp_path):
    early = (*SMALL, "scheduler=constant", "+optimizer.groups.early={select: whitening, _target_: torch.optim.SGD}")
    early += ("+optimizer.groups.early.lr=0.5",)
    fit(tmp_path / "half", *early, "train.epochs=1")
    fit(tmp_path / "whole", *early, "+optimizer.groups.early.until=0.5")
    half, whole = weights(tmp_path / "half"), weights(tmp_path / "whole")
    assert half["whitening.bias"].any()
    assert not torch.equal(half["head.weight"], whole["head.weight"])
    assert torch.equal(half["whitening.bias"], whole["whitening.bias"])


def test_several_optimizers_share_one_loss_scaler_and_one_clip(tmp_path):
    summary = fit(tmp_path, *SMALL, "train.precision=fp16", "train.clip_norm=1", "train.epochs=1")
    assert summary["status"] == "finished"
    assert 0 < scalars(tmp_path)["train/grad_norm"][-1][1] < 100


def test_muon_on_a_model_without_convolutions_says_whose_rate_counts(tmp_path):
    fit(tmp_path, "model=mlp", "optimizer=muon", "train.max_steps=1")
    assert "optimizer.lr has no effect" in (tmp_path / "train.log").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["+optimizer.groups.top.select=haed"], "top.select=haed matches no parameter.*Did you mean head"),
        (["+optimizer.groups.top.lr=0.1"], "optimizer.groups.top.select"),
        (["+optimizer.groups.top={select: head, lrr: 1}"], "optimizer.groups.top.lrr is not an argument.*lr"),
        (["+optimizer.groups.top={select: head, lr: -1}"], "optimizer.groups.top.lr=-1"),
        (["+optimizer.groups.top={select: head, until: 2}"], "optimizer.groups.top.until=2"),
        (["optimizer=muon", "optimizer.groups.rest=null"], "Muon cannot train biases"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(UserError, match=message):
        division(*overrides)


@pytest.mark.slow
def test_the_record_recipes_rates_take_the_steps_of_its_published_ones():
    config = validate(trainer.compose(["experiment=cifar10_94"]))
    ours = SpeedNet(10, 3, (6, 6), [256], depth=1, whitening_bias=True, pool="max").double()
    theirs = copy.deepcopy(ours)
    theirs.head.weight.data *= 256
    rates = [(0.053, [theirs.whitening.bias, theirs.body[2].bias]), (0.67, [theirs.head.weight])]
    published = [{"params": weights, "lr": rate, "weight_decay": 0.004 / rate} for rate, weights in rates]
    optimizers = [group.optimizer for group in build_groups(config.optimizer, ours)[1:]]
    optimizers.append(torch.optim.SGD(published, momentum=0.85, nesterov=True))
    images, labels = torch.randn(2000, 3, 6, 6).double(), torch.randint(10, (2000,))
    for _ in range(2):
        (cross_entropy(ours(images), labels) + cross_entropy(theirs(images) / 256, labels, reduction="sum")).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(ours(images), theirs(images) / 256, rtol=0, atol=1e-4)


def test_a_state_saved_in_another_layout_goes_on_as_it_would_have():
    def stepped(optimizer, weight):
        weight.grad = torch.empty_like(weight).copy_(gradient)
        optimizer.step()
        return weight

    gradient, saved = torch.randn(4, 3, 2, 2), torch.nn.Parameter(torch.zeros(4, 3, 2, 2))
    first = sgd([saved], lr=1, momentum=0.9)
    moved = torch.nn.Parameter(stepped(first, saved).detach().contiguous(memory_format=torch.channels_last))
    second = sgd([moved], lr=1, momentum=0.9)
    load_optimizer(second, copy.deepcopy(first.state_dict()))
    torch.testing.assert_close(stepped(second, moved), stepped(first, saved))
