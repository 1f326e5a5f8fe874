import gc
import shutil

import numpy as np
import pytest
import torch
from torch import nn

import trainer
from tests.running import ROOT, fit, identical, scalars, weights
from tests.strategies import simulated
from tests.strategies.probes import NET, cue
from tests.strategies.processes import Child, posix_only, resuming, run, training
from tests.strategies.results import assert_same_run, checkpoint, distance, summary
from trainer.config import validate
from trainer.distillation.lessons import directions_of
from trainer.distillation.teacher import Teacher
from trainer.errors import Interrupted, UserError
from trainer.models.build import build_model
from trainer.objectives.classification import Classification

pytestmark = pytest.mark.slow

NAMES = ["red", "green", "blue"]
QUICK = ("dataset=given", "transform=normalize", "loader.batch_size=16", "strategy=cpu", "train.precision=fp32")
MLP = ("model=mlp", "optimizer=adamw", "train.epochs=3")


def colours(count=96, side=16, seed=0):
    """Noise in which the channel of the label is brighter."""
    labels = np.arange(count) % 3
    images = np.random.default_rng(seed).integers(0, 128, (count, side, side, 3)) + 100 * np.eye(3)[labels, None, None]
    return images.astype(np.uint8), labels


def fit_on(folder, *overrides, train=None, classes=NAMES, **given):
    config = trainer.compose([*QUICK, *(() if "model" in given else MLP), f"output_dir={folder}", *overrides])
    return trainer.fit(config, train=train or colours(), classes=classes, **given)


def resume(folder, *overrides):
    return trainer.fit(trainer.compose(resuming(folder, *overrides)))


def no_loss(logits, labels):
    return 0 * logits.sum()


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """It knows the colours in another order, at another size and under another normalization."""
    (images, labels), folder = colours(side=24, seed=1), tmp_path_factory.mktemp("teacher")
    own = ("transform.normalize.mean=[0.1,0.2,0.3]", "transform.normalize.std=[0.5,0.4,0.3]")
    fit_on(folder, *own, train=(images, (labels + 1) % 3), classes=["blue", "red", "green"])
    return folder


@pytest.fixture(scope="module")
def shapes_teacher(tmp_path_factory):
    fit(folder := tmp_path_factory.mktemp("shapes"), "strategy=cpu", "train.precision=fp32")
    return folder


@pytest.fixture
def lessons(monkeypatch):
    """Those of each run, as it gets them."""
    found, original = [], Teacher.lessons
    monkeypatch.setattr(Teacher, "lessons", lambda self: found.append(original(self)) or found[-1])
    return found


@pytest.fixture
def passes(monkeypatch, tmp_path):
    """A note of each time that a teacher is run, from an empty cache."""
    found, original = [], Teacher._asked
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(Teacher, "_asked", lambda *given: found.append(1) or original(*given))
    return found


def test_the_lessons_are_what_the_loaded_teacher_says(tmp_path, teacher, lessons, monkeypatch):
    monkeypatch.setattr(Classification, "calibrated", lambda _, outputs: outputs / 7)
    fit_on(tmp_path, f"distill.teacher={teacher}", "train.max_steps=1")
    ((ids, logits, directions),), model = lessons, trainer.load(teacher)
    images, columns = colours()[0][ids], [model.classes.index(name) for name in NAMES]
    assert len(ids) == summary(tmp_path)["train"]["samples"] < 96
    np.testing.assert_allclose(logits.softmax(1), model.predict(images).probabilities[:, columns], atol=1e-4)
    np.testing.assert_allclose(directions, directions_of(torch.from_numpy(model.embed(images))), atol=1e-3)


def test_directions_lose_the_mean_and_even_out_the_axes():
    embeddings = 50 + torch.tensor([[3.0, 1], [3, -1], [-3, 1], [-3, -1]])
    wanted = torch.tensor([3 / 2.5**0.5, 1 / 1.5**0.5])  # the spreads are 1.5 and 0.5 times their mean
    torch.testing.assert_close(directions_of(embeddings)[0], wanted / wanted.norm())
    assert not directions_of(torch.ones(5, 3)).any()


def test_a_student_learns_the_classes_from_the_teacher_alone(tmp_path, teacher):
    result = fit_on(tmp_path, f"distill.teacher={teacher}", loss=no_loss, test=colours(30, seed=2))
    assert result["test"]["accuracy"] == 1
    assert result["val"]["loss"] == 0 < scalars(tmp_path)["train/loss"][-1][1]


def test_embeddings_alone_train_the_body(tmp_path, teacher):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Tanh(), nn.Conv2d(8, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    body, head = model[0].weight.clone(), model[2].weight.clone()
    overrides = (f"distill.teacher={teacher}", "distill.output_weight=0", "optimizer=adamw", "optimizer.weight_decay=0")
    fit_on(tmp_path, *overrides, "dataset.val_fraction=0", "optimizer.lr=0.01", model=model, loss=no_loss)
    losses = [value for _, value in scalars(tmp_path)["train/loss"]]
    assert losses == sorted(losses, reverse=True) and losses[-1] < 0.9 * losses[0]
    assert not torch.equal(model[0].weight, body) and torch.equal(model[2].weight, head)
    gc.collect()
    assert not model[2]._forward_pre_hooks


def test_a_teacher_changes_nothing_but_the_loss(tmp_path, teacher):
    fit_on(tmp_path / "alone")
    fit_on(
        tmp_path / "barely", f"distill.teacher={teacher}", "distill.output_weight=1e-30", "distill.embedding_weight=0"
    )
    assert distance(tmp_path / "alone", tmp_path / "barely") < 1e-7


def test_a_grey_student_takes_a_colour_teacher_and_other_bands_are_refused(tmp_path, teacher):
    images, labels = colours()
    assert fit_on(tmp_path / "grey", f"distill.teacher={teacher}", train=(images[..., 0], labels))["steps"]
    with pytest.raises(UserError, match=r"distill\.teacher=.*takes images of 3 channels.* have 6"):
        fit_on(
            tmp_path / "bands", f"distill.teacher={teacher}", "dataset.layout=NHWC", train=(np.tile(images, 2), labels)
        )


class Centred(nn.Module):
    def __init__(self):
        super().__init__()
        self.centre = nn.Parameter(torch.ones(3))

    def forward(self, logits, labels, ids):
        return nn.functional.cross_entropy(logits, labels) + (logits - self.centre).square().mean() + 0 * ids.sum()


def test_a_student_and_its_own_loss_stand_without_the_teacher(tmp_path, teacher):
    copy, loss, test = shutil.copytree(teacher, tmp_path / "teacher"), Centred(), colours(30, seed=2)
    group = ("+optimizer.groups.own.select=loss.centre", "+optimizer.groups.own.lr=0.05")
    result = fit_on(tmp_path / "run", f"distill.teacher={copy}", *group, loss=loss, test=test)
    shutil.rmtree(copy)
    assert {name.partition(".")[2] for name in checkpoint(tmp_path / "run")["loss"]} == {
        *("centre", "projection", "offset", "_extra_state")
    }
    model = trainer.load(tmp_path / "run")
    assert (loss.centre - 1).abs().max() > 0.1
    assert model.evaluate(test)["loss"] == pytest.approx(result["test"]["loss"], rel=1e-5)
    assert model.predict(test[0][:3]).labels == NAMES
    assert model.export(tmp_path / "student.safetensors").exists()


@pytest.mark.parametrize(
    ("overrides", "classes", "message"),
    [
        ((), ["red", "green", "pink"], "other classes: it lacks pink, and the data lacks blue"),
        (("distill.teacher=nowhere",), NAMES, r"distill\.teacher=.*nowhere: it does not exist"),
        ((f"distill.teacher={ROOT / 'docs'}",), NAMES, r"^distill\.teacher=[^=]*not a run's folder"),
        ((f"distill.teacher={ROOT / 'README.md'}",), NAMES, "is no checkpoint"),
        (("distill.temperature=0",), NAMES, r"distill\.temperature=0: must be at least"),
        (("distill.output_weight=0", "distill.embedding_weight=0"), NAMES, "nothing to teach"),
    ],
)
def test_a_mistake_is_refused_before_the_teacher_runs(tmp_path, teacher, passes, overrides, classes, message):
    with pytest.raises(UserError, match=message):
        fit_on(tmp_path / "run", f"distill.teacher={teacher}", *overrides, classes=classes)
    assert not passes and not (tmp_path / "run" / "checkpoints").exists()


def test_answers_that_memory_cannot_hold_are_refused(tmp_path, teacher, passes, monkeypatch):
    monkeypatch.setattr("trainer.distillation.teacher.available_memory", lambda: 1000)
    with pytest.raises(UserError, match="do not fit in memory"):
        fit_on(tmp_path / "run", f"distill.teacher={teacher}")
    assert not passes


def test_a_model_without_a_last_layer_learns_the_probabilities(tmp_path, teacher):
    model = nn.Sequential(nn.BatchNorm2d(3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    result = fit_on(tmp_path, f"distill.teacher={teacher}", "train.epochs=1", model=model)
    assert any("has no embedding" in warning for warning in result["warnings"])
    assert "Learning the probabilities of" in (tmp_path / "train.log").read_text(encoding="utf-8")


def test_another_objective_learns_the_embeddings(tmp_path, teacher):
    images, labels = colours()
    own = ("objective._target_=examples.own_objective.Regression", "train.monitor=mae", "train.epochs=1")
    given, taught = {"train": (images, labels / 2), "classes": None, "loss": nn.MSELoss()}, tmp_path / "teacher"
    fit_on(taught, *own, **given)
    fit_on(tmp_path / "run", *own, f"distill.teacher={taught}", **given)
    assert checkpoint(tmp_path / "run")["loss"]["imitation.projection"].any()
    assert "Learning the embeddings of" in (tmp_path / "run" / "train.log").read_text(encoding="utf-8")
    with pytest.raises(UserError, match="MixUp and CutMix only with"):
        fit_on(tmp_path / "mixed", *own, f"distill.teacher={taught}", "transform=cifar_strong", **given)
    with pytest.raises(UserError, match="it has another objective"):
        fit_on(tmp_path / "other", *own, f"distill.teacher={teacher}", **given)


def test_a_mixed_image_is_taught_as_much_as_it_is_its_own(tmp_path, teacher):
    shares = []

    class Compare(trainer.Callback):
        def on_batch_end(self, run, batch, loss, logits):
            own = nn.functional.one_hot(torch.from_numpy(run.data.train.labels[batch.ids]), 3)
            row = int((batch.labels * own).sum(1).argmin())
            one = type(batch)(*(each[row : row + 1] for each in batch))
            whole = one._replace(labels=own[row : row + 1].argmax(1))
            mixed, plain = (run.learner.criterion(logits[row : row + 1], each, None) for each in (one, whole))
            shares.append((float(mixed / plain), float((one.labels * own[row]).sum())))

    mixup = "+transform.train.mix={_target_:torchvision.transforms.v2.MixUp,alpha:1}"
    overrides = (f"distill.teacher={teacher}", "distill.embedding_weight=0", "train.epochs=1", mixup)
    fit_on(tmp_path, *overrides, loss=no_loss, callbacks=[Compare()])
    found, wanted = zip(*shares, strict=True)
    assert found == pytest.approx(wanted, abs=1e-5) and min(wanted) < 0.5


def test_a_teacher_that_saw_the_validation_images_is_warned_of(tmp_path, shapes_teacher):
    def warnings(name, *overrides):
        result = fit(tmp_path / name, f"distill.teacher={shapes_teacher}", "train.max_steps=1", *overrides)
        return [warning for warning in result["warnings"] if "teacher" in warning]

    assert not warnings("same") and not warnings("avoided", "dataset.split_seed=1")
    (warning,) = warnings("other", "dataset.fold=0")
    assert "of the 40 validation images" in warning
    with pytest.raises(UserError, match="teacher were trained on"):
        warnings("refused", "dataset.fold=0", "dataset.overlap=drop")


def test_the_answers_are_kept_for_the_same_teacher_and_images_only(tmp_path, teacher, passes):
    def count(name, *overrides, **given):
        fit_on(tmp_path / name, f"distill.teacher={teacher}", "train.max_steps=2", *overrides, **given)
        return len(passes)

    assert (count("first"), count("again")) == (1, 1)
    (file,) = (tmp_path / "cache").rglob("index.npz")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    assert count("damaged") == 2
    assert all(identical(weights(tmp_path / "first"), weights(tmp_path / name)) for name in ("again", "damaged"))
    assert count("images", train=colours(seed=5)) == 3
    assert count("teacher", f"distill.teacher={tmp_path / 'first'}") == 4


EVERYTHING = (*NET, "+model.noisy=true", "optimizer=adamw", "train.ema_decay=0.9", "transform=cifar_strong")
EVERYTHING += ("train.accumulate=2", "train.precision=bf16", "strategy=cpu")


@pytest.fixture
def stopped(tmp_path, shapes_teacher):
    copy = shutil.copytree(shapes_teacher, tmp_path / "teacher")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted):
        patch.setenv("PROBE", cue(tmp_path / "notes", "SIGTERM", 8)["PROBE"])
        fit(tmp_path / "run", f"distill.teacher={copy}", *EVERYTHING)
    return tmp_path / "run"


@posix_only
def test_a_resume_is_exact_even_without_the_cache(tmp_path, stopped, shapes_teacher, passes):
    resume(stopped)
    assert passes
    fit(tmp_path / "unbroken", f"distill.teacher={shapes_teacher}", *EVERYTHING)
    assert_same_run(stopped, tmp_path / "unbroken")


@posix_only
def test_a_resume_notices_a_changed_or_missing_teacher(tmp_path, stopped, passes):
    before, saved = weights(stopped), checkpoint(tmp_path / "teacher", "best")
    next(iter(saved["model"].values())).mul_(2)
    torch.save(saved, tmp_path / "teacher" / "checkpoints" / "best.pt")
    with pytest.raises(UserError, match=r"distill\.teacher has changed"):
        resume(stopped)
    shutil.rmtree(tmp_path / "teacher")
    with pytest.raises(UserError, match=r"does not exist\. Put it back"):
        resume(stopped)
    with pytest.raises(UserError, match=r"cannot change distill\.teacher"):
        resume(stopped, "distill.teacher=null")
    assert not passes and identical(weights(stopped), before)


@posix_only
def test_two_ranks_learn_what_one_process_does(tmp_path, shapes_teacher):
    # The last batch, the teacher's too, leaves the second rank no image.
    recipe = (*NET, f"distill.teacher={shapes_teacher}", "transform=cifar_strong", "train.accumulate=2")
    recipe += ("dataset.train_size=129", "dataset.val_fraction=0")
    fit(tmp_path / "one", *recipe, "strategy=cpu")
    run(2, training(tmp_path / "two", *recipe), XDG_CACHE_HOME=str(tmp_path / "cache"))
    assert distance(tmp_path / "one", tmp_path / "two") < 1e-5


def test_the_rehearsal_of_a_time_limit_leaves_no_trace(tmp_path, shapes_teacher):
    recipe = (*NET, f"distill.teacher={shapes_teacher}", "train.max_steps=4", "strategy=cpu")
    fit(tmp_path / "plain", *recipe)
    fit(tmp_path / "limited", *recipe, "train.time_limit=20")
    assert identical(weights(tmp_path / "plain"), weights(tmp_path / "limited"))


@posix_only
def test_an_accelerator_learns_what_the_cpu_does_without_reading_back(tmp_path, shapes_teacher):
    recipe = (f"distill.teacher={shapes_teacher}", "transform=cifar_strong", "train.precision=fp32", "train.epochs=1")
    child = Child(simulated.main, training(tmp_path / "device", *recipe))
    assert child.wait() == 0, child.output
    fit(tmp_path / "cpu", *recipe, "strategy=cpu")
    assert distance(tmp_path / "device", tmp_path / "cpu") < 1e-4


def test_a_run_of_the_first_release_teaches(tmp_path):
    overrides = f"distill.teacher={ROOT / 'tests' / 'runs' / 'format_1'}", "train.epochs=1"
    with pytest.raises(UserError, match="did not record which images"):
        fit_on(tmp_path, *overrides, classes=[*"012"])
    fit_on(tmp_path, *overrides, "dataset.overlap=keep", classes=[*"012"])
    assert "imitation.projection" in checkpoint(tmp_path)["loss"]


@posix_only
def test_a_teacher_that_has_moved_is_named_again(tmp_path, stopped):
    moved = (tmp_path / "teacher").rename(tmp_path / "moved")
    assert resume(stopped, f"distill.teacher={moved}")["status"] == "finished"


def test_the_recipe_starts_its_head_at_zero():
    config = validate(trainer.compose(["experiment=distill", "model.pretrained=false"]))
    assert not build_model(config.model, 3, (3, 32, 32)).eval()(torch.rand(2, 3, 32, 32)).any()
