"""A loss with state of its own, which may ask for more than the logits."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

import trainer
from tests.callbacks.tools import Interrupt, callback, fit_with, interrupt, resume
from tests.running import fit, identical
from tests.strategies.probes import NET
from tests.strategies.processes import posix_only, resuming, run, training
from tests.strategies.results import assert_same_run, checkpoint, distance


class Biased(nn.Module):
    def __init__(self, num_classes=10):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(num_classes))

    def forward(self, logits, labels):
        return functional.cross_entropy(logits + self.bias, labels)


class Remembering(Biased):
    def __init__(self, num_classes=10):
        super().__init__(num_classes)
        self.register_buffer("mean", torch.zeros(num_classes))

    def forward(self, logits, labels):
        if self.training:
            self.mean.lerp_(logits.detach().mean(0), 0.5)
        return super().forward(logits - self.mean, labels)


class KeepsLoss(trainer.Callback):
    """Puts each rank's own copy in the checkpoint."""

    def on_checkpoint(self, run):
        self.state = dict(run.loss.state_dict())

    def state_dict(self):
        return self.state


class TwoOutputs(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form, self.body, self.head = form, nn.Conv2d(3, 4, 32), nn.Linear(4, 10)

    def forward(self, images):
        features = self.body(images).flatten(1)
        logits = self.head(features)
        return (logits, features) if self.form is tuple else {"features": features, "logits": logits}


def activated(logits, labels, activation):
    return functional.cross_entropy(activation(logits), labels)


def own_loss(target):
    return "loss=custom", f"loss._target_={__name__}.{target.__name__}"


def test_a_given_loss_trains_and_ends_with_the_best_epochs_state(tmp_path):
    fit_with(tmp_path, loss=(loss := Remembering()))
    assert loss.bias.all() and loss.mean.all() and not loss.training
    assert identical(loss.state_dict(), checkpoint(tmp_path, "best")["loss"])


@pytest.mark.slow
def test_a_module_among_a_functions_arguments_trains(tmp_path):
    fit(tmp_path, *own_loss(activated), "+loss.activation._target_=torch.nn.PReLU", "optimizer.weight_decay=0")
    assert checkpoint(tmp_path)["loss"]["activation.weight"] != 0.25


@pytest.mark.slow
def test_a_group_can_select_the_losss_parameters(tmp_path):
    fit(
        tmp_path,
        *own_loss(Biased),
        "+optimizer.groups.held={select:loss,until:0.5}",
        "scheduler=constant",
        "train.max_steps=2",
    )
    fit(tmp_path / "one", *own_loss(Biased), "scheduler=constant", "train.max_steps=1")
    assert identical(checkpoint(tmp_path)["loss"], checkpoint(tmp_path / "one")["loss"])


@pytest.mark.slow
def test_parameters_and_buffers_resume_exactly(tmp_path):
    whole, broken, overrides = tmp_path / "whole", tmp_path / "broken", (*own_loss(Remembering), "train.ema_decay=0.9")
    result = fit(whole, *overrides)
    interrupt(broken, *overrides)
    resume(broken)
    assert_same_run(broken, whole)
    assert identical(checkpoint(broken)["loss"], checkpoint(whole)["loss"])
    assert trainer.load(broken).evaluate()["loss"] == result["test"]["loss"]


@posix_only
@pytest.mark.slow
@pytest.mark.parametrize("accumulate", [1, 2])
def test_two_ranks_train_a_loss_as_one_does_even_if_one_has_no_samples(tmp_path, accumulate):
    # Each epoch's second batch has one sample.
    overrides = (
        *NET,
        *own_loss(Biased),
        *callback(KeepsLoss),
        "loader.batch_size=179",
        f"train.accumulate={accumulate}",
    )
    fit(tmp_path / "one", *overrides)
    run(2, training(tmp_path / "two", *overrides))
    first, second = (states["callbacks.keepsloss"] for states in checkpoint(tmp_path / "two")["callbacks"])
    assert identical(first, second) and first["bias"].all()
    torch.testing.assert_close(first["bias"], checkpoint(tmp_path / "one")["loss"]["bias"], rtol=0, atol=1e-6)
    assert distance(tmp_path / "one", tmp_path / "two") < 1e-6


@posix_only
@pytest.mark.slow
def test_buffers_agree_and_resume_exactly_on_two_ranks(tmp_path):
    whole, broken, overrides = tmp_path / "whole", tmp_path / "broken", (*own_loss(Remembering), *callback(KeepsLoss))
    run(2, training(whole, *overrides))
    run(2, training(broken, *overrides, *callback(Interrupt, step=8)), 130)
    run(2, resuming(broken))
    assert_same_run(broken, whole)
    for states in checkpoint(broken)["callbacks"]:
        assert identical(states["callbacks.keepsloss"], checkpoint(whole)["loss"])


@pytest.mark.slow
def test_the_loss_follows_the_mode(tmp_path):
    modes = []

    class Watching(Biased):
        def forward(self, logits, labels):
            modes.append((self.training, torch.is_grad_enabled()))
            return super().forward(logits, labels)

    fit_with(tmp_path, loss=Watching())
    assert set(modes) == {(True, True), (False, False)}
    assert modes.count((True, True)) == 12


@pytest.mark.parametrize("form", [tuple, dict])
@pytest.mark.slow
def test_the_loss_gets_the_images_the_ids_and_the_whole_output(tmp_path, form):
    model, seen = TwoOutputs(form), []

    def loss(logits, labels, images, ids, output):
        assert type(output) is form
        assert logits is output[0 if form is tuple else "logits"]
        torch.testing.assert_close(output, model(images))
        if model.training:
            seen.extend(ids.tolist())
        return functional.cross_entropy(logits, labels)

    fit_with(tmp_path, "train.epochs=1", "dataset.val_fraction=0", model=model, loss=loss)
    assert sorted(seen) == list(range(200))
    assert "plays no part" not in (tmp_path / "train.log").read_text(encoding="utf-8")


@pytest.mark.parametrize("form", [tuple, dict])
@pytest.mark.slow
def test_a_second_output_that_the_loss_does_not_take_is_warned_of_once(tmp_path, form):
    fit_with(tmp_path, model=TwoOutputs(form))
    assert (tmp_path / "train.log").read_text(encoding="utf-8").count("give your loss an argument named output") == 1


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (nn.CrossEntropyLoss(reduction="none"), "must return one number"),
        (lambda logits, labels, pictures: logits.sum(), r"fails on logits of shape \(2, 10\).*pictures"),
    ],
)
def test_an_unusable_loss_is_refused_before_the_first_step(tmp_path, loss, message):
    with pytest.raises(trainer.UserError, match=message):
        fit_with(tmp_path, loss=loss)
    assert not (tmp_path / "checkpoints" / "last.pt").exists()


@pytest.mark.parametrize("mixes", [False, True])
@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.slow
def test_ids_lead_to_files(tmp_path, cache, mixes):
    for shade in range(10, 250, 10):
        (folder := tmp_path / "photos" / "ab"[shade % 20 // 10]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((16, 16, 3), shade, np.uint8)).save(folder / f"{shade}.png")
    batches, validated = [], []

    class Tracing(trainer.Callback):
        def on_batch_end(self, run, batch, loss, logits):
            files = [Path(run.data.train.images.name(each)) for each in batch.ids]
            batches.append((files, 255 * batch.images.mean((1, 2, 3)), batch.labels))

        def on_end(self, run, metrics):
            validated.extend(Path(run.data.val.images.name(each)) for each in run.val.ids)

    overrides = ["dataset=folder", f"dataset.root={tmp_path / 'photos'}", f"dataset.cache={cache}", "transform=none"]
    overrides += ["model=mlp", "train.epochs=1", "loader.batch_size=8", "loader.num_workers=0"]
    overrides += ["+transform.train.mix._target_=torchvision.transforms.v2.MixUp"] * mixes
    for name in ("cold", "warm"):
        batches.clear(), validated.clear()
        trainer.fit(trainer.compose([*overrides, f"hydra.run.dir={tmp_path / name}"]), callbacks=[Tracing()])
        named = [*validated, *(file for files, _, _ in batches for file in files)]
        assert sorted(named) == sorted((tmp_path / "photos").rglob("*.png"))
        for files, shades, labels in batches:
            own = torch.tensor([[int(file.stem), file.parent.name == "b"] for file in files]).float()
            found = torch.stack([shades, labels[:, 1] if mixes else labels], 1)
            # MixUp blends each sample with the one before it, by one share for the whole batch.
            share = (found - own.roll(1, 0))[0, 0] / (own - own.roll(1, 0))[0, 0] if mixes else 1.0
            torch.testing.assert_close(found, own.roll(1, 0).lerp(own, share), rtol=0, atol=0.01)
