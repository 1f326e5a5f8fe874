import shutil
import time

import pytest
import torch
from torch import nn

import trainer
from tests.running import identical, weights
from tests.strategies import simulated
from tests.strategies.processes import Child, posix_only
from tests.training.frozen import NET, Net, StopAt, fit, resume, write_colours
from trainer.datasets.cache.folder import store_dir
from trainer.features.backbone import FrozenBackbone
from trainer.features.cache import FEATURES

SHORT = (*NET, "train.epochs=3")
AUGMENTED = (*SHORT[:2], "transform=imagenet", "transform.size=24", "train.epochs=4")
STOP = (f"+callbacks.stop._target_={StopAt.__module__}.StopAt", "+callbacks.stop.step=6", "train.checkpoint_every=1")


@pytest.fixture(autouse=True)
def cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def photos(tmp_path):
    return write_colours(tmp_path / "photos")


def counts(summary):
    return summary["features"]["computed"], summary["features"]["reused"]


def assert_alike(first, second):
    torch.testing.assert_close(weights(first), weights(second), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "overrides",
    [
        SHORT,
        (*SHORT, "+model.dropout=0.5", "train.ema_decay=0.9", "train.accumulate=2", "loader.balanced=true"),
        (*AUGMENTED, "loader.views=2"),
    ],
)
@pytest.mark.slow
def test_cached_features_train_the_weights_that_images_do(photos, tmp_path, overrides):
    cached = fit(photos, tmp_path / "cached", *overrides)
    plain = fit(photos, tmp_path / "plain", *overrides, "train.cache_features=false")
    assert cached["features"]["splits"] == ["train", "val"] and plain["features"] is None
    assert_alike(tmp_path / "cached", tmp_path / "plain")
    assert cached["val"]["loss"] == pytest.approx(plain["val"]["loss"], abs=1e-4)


@pytest.mark.slow
def test_a_test_split_that_is_not_scored_gets_no_features(tmp_path):
    write_colours(tmp_path / "photos" / "train")
    write_colours(tmp_path / "photos" / "test", range(12, 15))
    summary = fit(tmp_path / "photos", tmp_path / "run", *SHORT, "train.test=false")
    assert counts(summary) == (36, 0) and summary["test"]["accuracy"] is None


@pytest.mark.slow
def test_the_front_does_not_run_in_the_epochs(photos, tmp_path):
    class Watch(trainer.Callback):
        calls = 0

        def on_start(self, run):
            run.model.front.register_forward_hook(lambda *_: setattr(self, "calls", self.calls + 1))

    fit(photos, tmp_path / "cached", *SHORT, callbacks=[cached := Watch()])
    fit(photos, tmp_path / "plain", *SHORT, "train.cache_features=false", callbacks=[plain := Watch()])
    assert cached.calls == 0 < plain.calls


@pytest.mark.slow
@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_a_frozen_backbone_of_either_library_is_cached(photos, tmp_path, library):
    model = (f"model={library}", "model.name=resnet18", "transform=photos", "transform.size=32", "train.precision=fp32")
    fit(photos, tmp_path / "first", *model, "train.max_steps=1")
    frozen = (*model, "model.freeze_backbone=true", f"train.init_from={tmp_path / 'first'}", "optimizer.lr=0.001")
    assert counts(fit(photos, tmp_path / "cached", *frozen, "train.epochs=2")) == (36, 0)
    fit(photos, tmp_path / "plain", *frozen, "train.epochs=2", "train.cache_features=false")
    assert_alike(tmp_path / "cached", tmp_path / "plain")


@pytest.mark.slow
def test_only_new_images_are_computed_whatever_the_fold_the_rate_or_the_place(photos, tmp_path):
    assert counts(fit(photos, tmp_path / "first", *SHORT)) == (36, 0)
    assert counts(fit(photos, tmp_path / "fold", *SHORT, "dataset.fold=2", "optimizer.lr=0.01")) == (0, 36)
    moved = write_colours(shutil.move(photos, tmp_path / "moved"), range(12, 14))
    assert counts(fit(moved, tmp_path / "more", *SHORT)) == (6, 36)


@pytest.mark.slow
def test_views_follow_the_image_and_not_its_position(photos, tmp_path):
    views = (*AUGMENTED, "loader.views=2", "dataset.val_fraction=0")
    assert counts(fit(photos, tmp_path / "first", *views)) == (72, 0)
    assert counts(fit(write_colours(photos, [100]), tmp_path / "more", *views)) == (6, 72)


@pytest.mark.parametrize(
    "change", ["seed=1", "transform.size=20", "transform.normalize.mean=0.3", "train.precision=bf16"]
)
@pytest.mark.slow
def test_other_weights_pixels_or_precision_share_no_features(photos, tmp_path, change):
    fit(photos, tmp_path / "first", *SHORT)
    assert counts(fit(photos, tmp_path / "second", *SHORT, change)) == (36, 0)


@pytest.mark.slow
def test_other_code_with_the_same_weights_shares_none(photos, tmp_path, monkeypatch):
    fit(photos, tmp_path / "first", *SHORT)
    monkeypatch.setattr(nn.ReLU, "forward", lambda _, values: values.abs())
    assert counts(fit(photos, tmp_path / "second", *SHORT)) == (36, 0)


@pytest.mark.slow
def test_damaged_and_torn_records_are_computed_again(photos, tmp_path):
    fit(photos, tmp_path / "first", *SHORT)
    (file,) = store_dir().glob(f"*/{FEATURES}")
    content = bytearray(file.read_bytes()[:-5])
    content[30] ^= 0x40
    file.write_bytes(content)
    assert counts(fit(photos, tmp_path / "second", *SHORT)) == (2, 34)
    assert counts(fit(photos, tmp_path / "third", *SHORT)) == (0, 36)
    assert identical(weights(tmp_path / "first"), weights(tmp_path / "second"))


@pytest.mark.slow
def test_a_full_cache_costs_only_the_reuse(photos, tmp_path, capsys):
    summary = fit(photos, tmp_path / "run", *SHORT, "dataset.cache=false", "dataset.cache_limit_gb=0.000001")
    assert counts(summary) == (36, 0)
    assert capsys.readouterr().out.count("The features cannot be kept") == 1


@pytest.mark.slow
def test_a_resume_is_exact_with_the_cache_gone(photos, tmp_path):
    fit(photos, tmp_path / "whole", *AUGMENTED, "loader.views=2", "+model.dropout=0.3")
    with pytest.raises(trainer.RunError, match="stopped by the test"):
        fit(photos, tmp_path / "broken", *AUGMENTED, "loader.views=2", "+model.dropout=0.3", *STOP)
    shutil.rmtree(tmp_path / "cache")
    assert counts(resume(tmp_path / "broken")) == (63, 0)
    assert identical(weights(tmp_path / "whole"), weights(tmp_path / "broken"))


@pytest.mark.slow
def test_ranks_share_the_work_and_agree_with_one_process(photos, tmp_path):
    overrides = (*SHORT, "train.head_penalty=auto", "loader.batch_size=13")  # the last batch leaves a rank empty
    ranks = fit(photos, tmp_path / "ranks", *overrides, "strategy=ddp", "strategy.devices=2")
    alone = fit(photos, tmp_path / "alone", *overrides)
    assert counts(ranks) == (36, 0) and ranks["chosen"] == alone["chosen"]
    assert_alike(tmp_path / "ranks", tmp_path / "alone")


@pytest.mark.slow
def test_callbacks_and_losses_still_get_the_images(photos, tmp_path):
    class Keep(trainer.Callback):
        def __init__(self):
            self.seen = []

        def on_batch_end(self, run, batch, loss, logits):
            images, _, _ = batch
            self.seen += [images, batch.images]

    def loss(logits, labels, images):
        return nn.functional.cross_entropy(logits, labels) * images.std()

    assert fit(photos, tmp_path / "cached", *SHORT, loss=loss, callbacks=[cached := Keep()])["features"]
    fit(photos, tmp_path / "plain", *SHORT, "train.cache_features=false", loss=loss, callbacks=[plain := Keep()])
    assert torch.equal(torch.cat(cached.seen), torch.cat(plain.seen))
    assert_alike(tmp_path / "cached", tmp_path / "plain")


@pytest.mark.slow
def test_layers_that_a_callback_thaws_train_from_then_on(photos, tmp_path):
    class Thaw(trainer.Callback):
        def on_step_end(self, run):
            if run.step == 6:
                run.optimizer.add_param_group({"params": list(run.model.front.requires_grad_().parameters())})

    fit(photos, tmp_path / "frozen", *SHORT)
    fit(photos, tmp_path / "cached", *SHORT, callbacks=[Thaw()])
    fit(photos, tmp_path / "plain", *SHORT, "train.cache_features=false", callbacks=[Thaw()])
    assert_alike(tmp_path / "cached", tmp_path / "plain")
    assert not torch.equal(*(weights(tmp_path / name)["front.0.weight"] for name in ("frozen", "cached")))


@pytest.mark.parametrize("hook", ["on_start", "on_epoch_start"])
@pytest.mark.slow
def test_frozen_weights_that_a_callback_replaces_are_used_from_then_on(photos, tmp_path, hook):
    def negate(self, run):
        with torch.no_grad():
            run.model.front[2].weight.neg_()

    negating = type("Negating", (trainer.Callback,), {hook: negate})
    cached = fit(photos, tmp_path / "cached", *SHORT, callbacks=[negating()])
    plain = fit(photos, tmp_path / "plain", *SHORT, "train.cache_features=false", callbacks=[negating()])
    assert_alike(tmp_path / "cached", tmp_path / "plain")
    assert cached["val"]["loss"] == pytest.approx(plain["val"]["loss"], rel=1e-4)


class Spatial(nn.Module):
    def __init__(self):
        super().__init__()
        self.front, self.out = nn.Conv2d(3, 8, 8, 8).requires_grad_(False), nn.Conv2d(8, 3, 1)

    def forward(self, images):
        return self.out(self.front(images)).amax((2, 3))


@pytest.mark.parametrize(("kind", "splits"), [(Spatial, ["train"]), (Net, ["train", "val"])])
@pytest.mark.slow
def test_validation_may_have_another_size_than_training(photos, tmp_path, kind, splits):
    sizes = "transform=photos", "transform.train.resize.size=[16,24]", "transform.eval.resize.size=[24,16]"
    summary = fit(photos, tmp_path / "run", *sizes, "train.epochs=2", model=kind())
    assert summary["features"]["splits"] == splits
    assert trainer.load(tmp_path / "run").evaluate()["loss"] == pytest.approx(summary["val"]["loss"], rel=1e-4)


@pytest.mark.slow
def test_dropout_is_not_lost_where_the_code_cannot_be_traced(photos, tmp_path):
    (model := Branching(dropout=0.5)).hidden.requires_grad_(False)
    assert fit(photos, tmp_path / "run", *SHORT[2:], model=model)["features"] is None


@pytest.mark.slow
def test_the_speed_counts_images_that_do_not_fill_a_batch(photos, tmp_path, monkeypatch):
    compute = FrozenBackbone.__call__
    monkeypatch.setattr(FrozenBackbone, "__call__", lambda *given: time.sleep(0.1) or compute(*given))
    features = fit(photos, tmp_path / "run", *SHORT)["features"]
    assert features["throughput"]["samples_per_sec"] < features["computed"] / 0.1


@pytest.mark.slow
def test_random_augmentation_is_kept_and_the_way_out_is_named(photos, tmp_path, capsys):
    assert fit(photos, tmp_path / "run", *AUGMENTED)["features"]["splits"] == ["val"]
    assert "loader.views=2" in capsys.readouterr().out


def test_a_run_of_a_few_steps_does_not_pass_over_all_its_images(photos, tmp_path):
    assert fit(photos, tmp_path / "run", *SHORT, "train.max_steps=2")["features"]["splits"] == ["val"]


@pytest.mark.slow
def test_a_limit_that_no_pass_fits_in_goes_without(photos, tmp_path):
    assert fit(photos, tmp_path / "run", *SHORT, "train.time_limit=0.001", "train.max_steps=1")["features"] is None


class Normed(Net):
    def __init__(self):
        super().__init__()
        self.front.append(nn.BatchNorm2d(16).requires_grad_(False))


class Branching(Net):
    def forward(self, images):
        return super().forward(images if images.sum() > 0 else -images)


class AcrossImages(Net):
    def forward(self, images):
        return super().forward(20 * (images - images.mean(0)))


@pytest.mark.slow
def test_a_last_layer_alone_is_cached_even_where_the_code_cannot_be_traced(photos, tmp_path):
    for name, is_on in (("cached", True), ("plain", False)):
        torch.manual_seed(0)
        (model := Branching()).hidden.requires_grad_(False)
        summary = fit(photos, tmp_path / name, *SHORT[2:], f"train.cache_features={is_on}", model=model)
        assert bool(summary["features"]) == is_on
    assert_alike(tmp_path / "cached", tmp_path / "plain")


@pytest.mark.parametrize(
    ("kind", "reason"),
    [(Normed, "still update their statistics"), (Branching, "cannot be followed"), (AcrossImages, "more than one")],
)
@pytest.mark.slow
def test_a_front_that_is_no_fixed_function_of_an_image_is_not_cached(photos, tmp_path, capsys, kind, reason):
    assert fit(photos, tmp_path / "run", *SHORT[2:], model=kind())["features"] is None
    assert reason in capsys.readouterr().out


@posix_only
@pytest.mark.slow
def test_an_accelerator_caches_solves_and_trains_as_the_cpu_does(photos, tmp_path):
    recipe = (*SHORT, "train.head_penalty=3")
    data = ("dataset=folder", f"dataset.root={photos}", "dataset.val_fraction=0.25", "loader.batch_size=4")
    child = Child(simulated.main, [*data, *recipe, f"output_dir={tmp_path / 'device'}"])
    assert child.wait() == 0, child.output
    fit(photos, tmp_path / "cpu", *recipe, "loader.batch_size=4", "strategy=cpu")
    torch.testing.assert_close(weights(tmp_path / "device"), weights(tmp_path / "cpu"), atol=1e-2, rtol=1e-2)
