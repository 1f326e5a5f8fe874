import csv
import sys

import pytest
import torch
import yaml

import trainer
from tests.running import identical, scalars, weights
from tests.training.frozen import NET, StopAt, fit, resume, write_colours, write_weights
from trainer.models.from_timm import DEFAULT_BACKBONE
from trainer.tasks import doctor
from trainer.training import choosing
from trainer.training.choosing import LARGER_BACKBONE, Candidate

STATIC = "+model.dynamic_img_size=false"  # as DINOv2 is, so that the forward pass can be traced


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_colours(tmp_path_factory.mktemp("photos"), range(20), noise=12)


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    file = write_weights(tmp_path_factory.mktemp("weights") / "model.safetensors")
    return (
        "experiment=photos",
        "model.name=test_vit",
        f"model.weights_file={file}",
        "strategy=cpu",
        "dataset.download=false",
    )


@pytest.fixture(scope="module")
def solved(photos, recipe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, fit(photos, folder, *recipe)


@pytest.mark.slow
def test_the_head_is_solved_without_steps_and_reported_like_any_run(solved, photos):
    folder, summary = solved
    assert (summary["status"], summary["steps"]) == ("finished", 0) and summary["val"]["accuracy"] > 0.9
    assert summary["throughput"]["samples_per_sec"] > 0 and summary["diagnosis"]["findings"] == ["features"]
    assert summary["cross_validation"]["samples"] == 45 and summary["cross_validation"]["accuracy"] > 0.9
    assert summary["fitted"]["temperature"] != 1
    assert {"val/accuracy", "throughput/samples_per_sec"} <= scalars(folder).keys()
    (row,) = csv.DictReader((folder / "metrics.csv").read_text().splitlines())
    assert row["epoch"] == "0" and float(row["train/accuracy"]) > 0.9
    assert trainer.load(folder).evaluate()["accuracy"] == summary["val"]["accuracy"]
    assert set(trainer.load(folder).predict(photos / "red").labels) == {"red"}


@pytest.mark.slow
def test_what_was_chosen_is_stored_and_repeats_the_run_as_overrides(solved, photos, recipe, tmp_path):
    folder, summary = solved
    assert summary["chosen"].keys() == {
        "transform.size",
        "model.tuned_blocks",
        "model.pooled_blocks",
        "model.random_features",
        "train.head_penalty",
    }
    stored = yaml.safe_load((folder / "config.yaml").read_text())
    assert (stored["transform"]["size"], stored["model"]["tuned_blocks"]) == (192, 0)
    (line,) = (line for line in (folder / "train.log").read_text().splitlines() if "Chosen" in line)
    again = fit(photos, tmp_path, *recipe, *line.partition("Chosen")[2].split())
    assert again["chosen"] == {} and identical(weights(folder), weights(tmp_path))


@pytest.mark.parametrize("is_better", [False, True])
@pytest.mark.slow
def test_tuned_blocks_are_kept_only_if_they_validate_better(photos, recipe, tmp_path, is_better):
    # A strong penalty leaves the solved head right, but unsure.
    direction = ("optimizer=sgd", "optimizer._target_=torch.optim.SGD", f"+optimizer.maximize={not is_better}")
    tuning = (
        *direction,
        STATIC,
        "model.tuned_blocks=2",
        "train.head_penalty=1000",
        "train.precision=fp32",  # so few steps change less than bf16 rounds
        "train.monitor=loss",
        "train.epochs=2",
    )
    summary = fit(photos, tmp_path, *recipe, "transform.size=48", *tuning, "optimizer.lr=0.001")
    assert summary["steps"] == 12 and (summary["weights"]["step"] > 0) == is_better
    assert summary["features"]["splits"] == ["train", "val"]
    best, last = weights(tmp_path, "best"), weights(tmp_path)
    first = trainer.models.weight_files.read_weight_file(trainer.config.paths.absolute(recipe[2].partition("=")[2]))
    changed = {name for name in last if "blocks" in name and not torch.equal(last[name], first.weights[name[9:]])}
    assert {name.split(".")[2] for name in changed} == {"4", "5"}
    assert all(torch.equal(best[name], first.weights[name[9:]]) for name in changed) != is_better


@pytest.mark.slow
def test_tuning_resumes_exactly(photos, recipe, tmp_path):
    tuning = (
        *recipe,
        STATIC,
        "transform.size=48",
        "model.tuned_blocks=1",
        "train.epochs=2",
        "train.checkpoint_every=2",
    )
    whole = fit(photos, tmp_path / "whole", *tuning)
    for step in (1, 9):
        stop = (f"+callbacks.stop._target_={StopAt.__module__}.StopAt", f"+callbacks.stop.step={step}")
        with pytest.raises(trainer.RunError, match="stopped by the test"):
            fit(photos, tmp_path / str(step), *tuning, *stop)
        resumed = resume(tmp_path / str(step))
        assert all(resumed[key] == whole[key] for key in ("val", "chosen", "fitted", "weights"))
        assert identical(weights(tmp_path / "whole"), weights(tmp_path / str(step)))


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.slow
def test_a_photo_or_two_of_each_class_is_enough(recipe, tmp_path, count):
    root = write_colours(tmp_path / "photos", range(count), noise=5)
    fit(root, tmp_path / "run", *recipe, "transform.size=32", "dataset.val_fraction=0")
    assert set(trainer.load(tmp_path / "run").predict(root / "blue").labels) == {"blue"}


def test_a_balanced_loader_is_not_ignored(photos, recipe, tmp_path):
    with pytest.raises(trainer.UserError, match=r"loss\.class_weights=balanced"):
        fit(photos, tmp_path, *recipe, "loader.balanced=true")


@pytest.mark.slow
def test_folds_count_images_and_not_views(photos, recipe, tmp_path):
    summary = fit(photos, tmp_path, *recipe, "transform=photos_flip", "transform.size=64", "loader.views=2")
    assert summary["cross_validation"]["samples"] == 45


@pytest.mark.slow
def test_folds_neither_score_nor_calibrate_a_backbone_that_was_trained_on_them(solved, photos, recipe, tmp_path):
    fit(photos, tmp_path / "tuned", *recipe, "model.tuned_blocks=1", "train.epochs=1", "dataset.val_fraction=0.2")
    first = f"train.init_from={tmp_path / 'tuned/checkpoints/last.pt'}"
    summary = fit(photos, tmp_path / "after", *recipe, first)
    assert summary["cross_validation"] is None and summary["fitted"]["temperature"] != 1
    assert fit(photos, tmp_path / "fair", *recipe, f"train.init_from={solved[0]}")["cross_validation"]["samples"] == 45


def test_a_solved_head_does_not_offer_more_epochs(solved, capsys):
    assert resume(solved[0], "train.epochs=9") == solved[1]
    assert "model.tuned_blocks=3" in capsys.readouterr().out


@pytest.mark.slow
def test_the_doctor_measures_the_size_that_a_run_would_choose(solved, photos, recipe, tmp_path, capsys):
    data = "dataset=folder", f"dataset.root={photos}", f"output_dir={tmp_path}"
    doctor.run(trainer.compose([*recipe, *data, "task=doctor", "doctor.budget_seconds=1"]))
    assert f"transform.size={solved[1]['chosen']['transform.size']}" in capsys.readouterr().out


class Machine:
    """Stands in for the measurement alone, with the seconds that an image of 112 pixels takes."""

    def __init__(self, monkeypatch, tmp_path, photos):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setattr(choosing._Chooser, "_measure", lambda chooser, choice, must=False: self(chooser, choice))
        self.photos, self.seconds, self.has_larger = photos, 0.1, True

    def __call__(self, chooser, choice):
        if choice.name == LARGER_BACKBONE and not self.has_larger:
            return False
        cost = self.seconds * choice.work / Candidate(DEFAULT_BACKBONE, 112, 0).work
        chooser.measured[choice._replace(tuned_blocks=0)] = cost, 0.0, 0.0
        return True

    def choose(self, *overrides, device="cpu"):
        data_keys = ["dataset=folder", f"dataset.root={self.photos}"]
        config = trainer.config.validate(
            trainer.compose(
                ["experiment=photos", "model.pooled_blocks=4", "model.random_features=0", *data_keys, *overrides]
            )
        )
        data = trainer.datasets.load_data(config.dataset)
        strategy = choosing.Strategy("single", torch.device(device), "fp32")
        return tuple(choosing.choose(config, data, strategy, choosing.time.perf_counter(), None).values())


@pytest.fixture
def machine(monkeypatch, tmp_path, photos):
    return Machine(monkeypatch, tmp_path, photos)


@pytest.mark.slow
def test_more_time_buys_larger_images_then_tuning_then_a_larger_backbone(machine):
    assert machine.choose() == (DEFAULT_BACKBONE, 196, 0)
    assert machine.choose("train.time_limit=9") == (DEFAULT_BACKBONE, 112, 0)
    assert machine.choose("train.time_limit=35") == (DEFAULT_BACKBONE, 224, 0)
    assert machine.choose("train.time_limit=100") == (DEFAULT_BACKBONE, 224, 3, 12)
    assert machine.choose("train.time_limit=1000") == (LARGER_BACKBONE, 224, 3, 12)
    assert machine.choose(device="cuda") == (LARGER_BACKBONE, 224, 3)


def test_what_the_user_fixed_or_the_machine_lacks_is_not_chosen(machine):
    assert machine.choose("train.time_limit=1000", "transform.size=98", "model.tuned_blocks=0") == (LARGER_BACKBONE,)
    assert machine.choose("train.time_limit=1000", "dataset.val_fraction=0") == (LARGER_BACKBONE, 224, 0)
    machine.has_larger = False
    assert machine.choose("train.time_limit=999")[:3] == machine.choose(device="cuda") == (DEFAULT_BACKBONE, 224, 3)


def test_a_rerun_keeps_the_choice_whose_features_are_cached_and_other_photos_do_not(machine, tmp_path):
    machine.photos = write_colours(tmp_path / "own", range(20))
    first = machine.choose("train.time_limit=9")
    machine.seconds /= 3
    write_colours(machine.photos, range(20, 24))
    assert machine.choose("train.time_limit=9") == first
    machine.photos = write_colours(tmp_path / "other", range(30, 50))
    assert machine.choose("train.time_limit=9")[1] > first[1]


@pytest.mark.slow
def test_a_real_measurement_meets_a_hopeless_limit_with_the_smallest_size_and_a_warning(
    photos, recipe, tmp_path, capsys
):
    summary = fit(photos, tmp_path, *recipe, "train.time_limit=0.01")
    assert (summary["chosen"]["transform.size"], summary["steps"]) == (64, 0)
    assert "train.time_limit=0.01 is too short" in capsys.readouterr().out


@pytest.mark.slow
def test_missing_weights_or_timm_get_one_message_with_the_fix(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    with pytest.raises(trainer.UserError, match=f"from timm/{DEFAULT_BACKBONE} .* model.weights_file=PATH"):
        fit(photos, tmp_path / "run", "experiment=photos", "dataset.download=false")
    wrong = write_weights(tmp_path / "other.safetensors", "test_resnet")
    with pytest.raises(trainer.UserError, match="does not hold the weights of test_vit"):
        fit(photos, tmp_path / "run", "experiment=photos", "model.name=test_vit", f"model.weights_file={wrong}")
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(trainer.UserError, match=r"pip install .*\[timm\]"):
        fit(photos, tmp_path / "run", "experiment=photos", "train.time_limit=60")
    assert not (tmp_path / "run").exists()


def test_mixing_is_refused_before_any_features(photos, tmp_path):
    mixing = "+transform.train.mix._target_=torchvision.transforms.v2.MixUp"
    with pytest.raises(trainer.UserError, match="cannot learn from mixed images"):
        fit(photos, tmp_path, *NET, "train.head_penalty=auto", mixing)


def test_a_run_from_scratch_on_few_photos_leads_here(solved, photos, tmp_path):
    summary = fit(photos, tmp_path, "transform.size=32", "train.max_steps=1")
    assert any("experiment=photos" in text for text in summary["cautions"])
    assert not any("experiment=photos" in text for text in solved[1]["cautions"])


@pytest.mark.slow
def test_numbers_are_read_from_every_block(recipe, tmp_path):
    levels = torch.arange(20, 220, 5)
    images = (levels[:, None, None, None] + torch.randint(30, (len(levels), 32, 32, 3))).to(torch.uint8)
    overrides = ["dataset=given", *recipe[:3], "objective=regression", "transform.size=32", f"output_dir={tmp_path}"]
    summary = trainer.fit(trainer.compose(overrides), train=(images, levels.float()))
    assert summary["chosen"]["model.pooled_blocks"] == 12 and summary["cross_validation"]["r2"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("name", "int8"), [("model.onnx", True), ("model.pt2", False), ("model.safetensors", False)])
def test_its_exported_files_give_its_answers(solved, photos, tmp_path, name, int8):
    model = trainer.load(solved[0], ["train.precision=fp32"])
    own, exported = (each.predict(photos) for each in (model, trainer.load(model.export(tmp_path / name, int8=int8))))
    assert exported.probabilities == pytest.approx(own.probabilities, abs=0.1 if int8 else 1e-4)
    assert model.embed(photos).shape == (60, 4 * 2 * 64)


def test_no_stored_row_is_like_one_photo(solved, photos):
    model = trainer.load(solved[0])
    head, features = model.module.head, torch.from_numpy(model.embed(photos))
    stored = {name: value for name, value in weights(solved[0]).items() if name.startswith("head.")}
    assert {name: value.shape[:-1] for name, value in stored.items()} == {
        "head.weight": (3,),
        "head.bias": (),
        "head.mean": (),
        "head.deviation": (),
    }
    assert torch.cosine_similarity(head.expand(features)[:, None], stored["head.weight"], dim=2).max() < 0.5


@pytest.mark.slow
def test_solving_shows_progress(photos, recipe, tmp_path, capsys):
    fit(photos, tmp_path, *recipe, "transform.size=32")
    assert "Solving the head" in capsys.readouterr().out


@pytest.mark.parametrize("penalty", ["1e30", "1e39"])
def test_a_penalty_that_leaves_nothing_to_learn_is_refused_before_the_features(
    photos, recipe, tmp_path, capsys, penalty
):
    with pytest.raises(trainer.UserError, match="the head would learn nothing"):
        fit(photos, tmp_path, *recipe, "transform.size=32", f"train.head_penalty={penalty}")
    assert "Computing features" not in capsys.readouterr().out


@pytest.mark.slow
def test_a_size_that_the_patches_do_not_fill_is_refused(photos, recipe, tmp_path):
    for size, nearest in ((69, "64 or 80"), (13, "16")):
        with pytest.raises(trainer.UserError, match=f"Change transform.size so that the side is {nearest}\\."):
            fit(photos, tmp_path, *recipe, STATIC, f"transform.size={size}")
    shrinking = "model=timm", "model.name=test_convnext", "transform.size=64", "train.progressive_resize=[0.6,1]"
    with pytest.raises(trainer.UserError, match=r"the 0\.6 in train.progressive_resize so that the side is 36 or 40"):
        fit(photos, tmp_path, *shrinking)


@pytest.mark.slow
def test_ranks_solve_the_same_head(solved, photos, recipe, tmp_path):
    summary = fit(photos, tmp_path, *recipe, "strategy=ddp", "strategy.devices=2")
    assert all(summary[key] == solved[1][key] for key in ("chosen", "cross_validation"))
    torch.testing.assert_close(weights(tmp_path), weights(solved[0]), atol=1e-2, rtol=1e-2)


@pytest.mark.gpu
def test_a_gpu_goes_on_to_tune_the_last_blocks(photos, recipe, tmp_path):
    summary = fit(photos, tmp_path, *recipe, STATIC, "strategy=single", "train.epochs=1")
    assert summary["chosen"]["model.tuned_blocks"] == 3 and summary["steps"] > 0
    assert summary["features"]["splits"] == ["train", "val"] and summary["val"]["accuracy"] > 0.9
