"""Copies and subjects that a model knows are not scored, however it came to know them."""

import json
import shutil

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

import trainer
from tests.datasets.scenes import UNGUARDED, scene, shot, write
from trainer.cli import main
from trainer.objectives.base import share_interval
from trainer.runs.folder import RunFolder

pytestmark = pytest.mark.slow

NO_HOLDOUT = "dataset.val_fraction=0"


def shots(people, numbers, name="{c}/p{s}/{n}.png"):
    return {name.format(c="ab"[s % 2], s=s, half=s // 2, n=n): shot(s, n) for s in people for n in numbers}


def train(run, *overrides):
    words = ["model=mlp", "transform.size=8", "train.epochs=1", f"output_dir={run}"]
    return trainer.fit(trainer.compose([*words, *overrides]))


def scores(run, *overrides):
    assert main(["task=evaluate", f"run={run}", *overrides, f"output={run}.json", "overwrite=true"]) == 0
    return json.loads(run.with_name(f"{run.name}.json").read_text(encoding="utf-8"))


def as_released(run):
    """Remove what no release stored."""
    config = OmegaConf.load(run / "config.yaml")
    del config.record
    OmegaConf.save(config, run / "config.yaml")
    RunFolder(run).manifest.unlink()
    for file in (run / "checkpoints").glob("*.pt"):
        torch.save(torch.load(file, weights_only=True) | {"config": OmegaConf.to_yaml(config)}, file)


@pytest.fixture
def own(tmp_path):
    return write(tmp_path / "own", shots(range(20), range(4)))


@pytest.fixture
def later(tmp_path):
    """New shots of the twenty subjects, and twenty new subjects."""
    return write(tmp_path / "later", shots(range(40), range(4, 8)))


@pytest.mark.parametrize("is_released", [True, False])
def test_a_run_that_did_not_search_its_data_scores_only_new_subjects(tmp_path, own, later, is_released):
    train(run := tmp_path / "run", *own, *UNGUARDED, NO_HOLDOUT)
    if is_released:
        as_released(run)
        write(tmp_path / "own", shots([39], [0]))  # which it was not trained on
        later = later[1:]
    found = scores(run, *later)
    assert (found["samples"], found["left_out"]) == (80, 80)
    assert found["accuracy_interval"] == pytest.approx(share_interval(found["accuracy"], 20))
    assert scores(run, *later, *UNGUARDED)["samples"] == 160


@pytest.mark.parametrize(
    ("key", "source"),
    [
        *(("train.init_from", source) for source in ("run", "released", "checkpoint", "export")),
        *(("distill.teacher", source) for source in ("run", "released")),
    ],
)
def test_a_model_knows_what_its_first_weights_or_its_teacher_knew(tmp_path, own, later, key, source):
    train(first := tmp_path / "first", *own, NO_HOLDOUT, *(UNGUARDED if source == "released" else ()))
    if source == "released":
        as_released(first)
    elif source == "checkpoint":
        first = shutil.copy(RunFolder(first).last, tmp_path / "alone.pt")
    elif source == "export":
        first = trainer.load(first).export(tmp_path / "first.safetensors")
    others = write(tmp_path / "others", shots(range(50, 70), range(4)))
    train(second := tmp_path / "second", *others, f"{key}={first}")
    assert scores(second, *later)["left_out"] == 80

    summary = train(third := tmp_path / "third", *later, f"train.init_from={second}", "dataset.val_fraction=0.9")
    assert summary["val"]["samples"] == 80 and scores(third)["trained_on"] == 0
    assert main(["task=resume", f"run={third}", "train.epochs=2"]) == 0
    with pytest.raises(trainer.UserError, match=r"dataset\.fold=null"):
        train(tmp_path / "fold", *later, f"train.init_from={second}", "dataset.fold=0")


def test_subjects_that_had_one_training_image_are_known_by_their_names(tmp_path):
    name = "{c}/p{s}_{n}x.png"
    train(run := tmp_path / "run", *write(tmp_path / "own", shots(range(60), [0], name)), NO_HOLDOUT)
    assert scores(run, *write(tmp_path / "same", shots(range(80), [1], name)))["left_out"] == 60
    strangers = {name.format(c="ab"[s % 2], s=s, n=1): shot(s + 100, 1) for s in range(80)}
    assert scores(run, *write(tmp_path / "strangers", strangers))["left_out"] == 0


def test_subjects_that_had_one_training_image_are_known_by_any_column(tmp_path):
    def table(name, people, offset=0):
        images = {f"{name}/{(s + len(name)) * len(name) * 79 % 1009}.png": shot(s + offset, len(name)) for s in people}
        write(tmp_path, images)
        rows = [f"{path},{'ab'[s % 2]},r{s}" for s, path in zip(people, images, strict=True)]
        (file := tmp_path / f"{name}.csv").write_text("\n".join(["image,label,reel", *rows]), encoding="utf-8")
        return "dataset=csv", f"dataset.file={file}"

    train(run := tmp_path / "run", *table("own", range(60)), NO_HOLDOUT)
    assert scores(run, *table("same", range(80)))["left_out"] == 60
    assert scores(run, *table("strangers", range(80), 100))["left_out"] == 0


@pytest.mark.parametrize(("first", "second"), [("{s}", "{s:04}"), ("{s:03}", "{s}")])
def test_a_subject_is_known_however_its_number_is_padded(tmp_path, first, second):
    own = write(tmp_path / "own", shots(range(20), range(4), f"{{c}}/P{first}/{{n}}.png"))
    train(run := tmp_path / "run", *own, NO_HOLDOUT)
    later = write(tmp_path / "later", shots(range(30), [5, 6], f"{{c}}/p{second}/{{n}}.png"))
    assert scores(run, *later)["left_out"] == 40


def test_clips_whose_numbers_start_again_in_each_split_are_known(tmp_path):
    test = {f"test/{'ab'[s % 2]}/clip{s // 2}/{n}.png": shot(s + 100, n) for s in range(20) for n in range(4)}
    images = shots(range(20), range(4), "train/{c}/clip{half}/{n}.png") | test
    train(run := tmp_path / "run", *write(tmp_path / "own", images), NO_HOLDOUT)
    assert scores(run, *write(tmp_path / "new", shots(range(30), [5, 6], "{c}/clip{half}/{n}.png")))["left_out"] == 40


def test_rows_without_a_group_are_still_searched_for_their_subjects(tmp_path):
    write(tmp_path, images := shots(range(20), range(4)) | shots([0, 1, 30, 31], [5, 6]))
    cells = ("test," if name[-5] > "4" else f"train,{name.split('/')[1]}" for name in images)
    rows = [f"{name},{name[0]},{rest}" for name, rest in zip(images, cells, strict=True)]
    (file := tmp_path / "samples.csv").write_text("\n".join(["path,label,split,group", *rows]), encoding="utf-8")
    assert train(tmp_path / "run", "dataset=csv", f"dataset.file={file}", NO_HOLDOUT)["dataset"]["overlap"] == 8


def test_runs_are_compared_on_the_subjects_that_neither_knows(tmp_path):
    images = shots(range(20), range(4), "train/{c}/p{s}/{n}.png") | shots(
        range(16, 26), [5, 6], "test/{c}/p{s}/{n}.png"
    )
    data, output = write(tmp_path / "data", images), tmp_path / "comparison.json"
    train(tmp_path / "clean", *data, NO_HOLDOUT)
    train(old := tmp_path / "old", *data, NO_HOLDOUT, *UNGUARDED)
    as_released(old)
    assert (scores(old)["samples"], scores(old)["trained_on"]) == (20, 8)
    assert main(["task=compare", f"run={old}", f"against={tmp_path / 'clean'}", f"output={output}"]) == 0
    assert json.loads(output.read_text(encoding="utf-8"))["samples"] == 12


def test_a_run_without_fingerprints_is_not_ranked_with_one_that_was_split_otherwise(tmp_path, own, capsys):
    train(tmp_path / "runs" / "new", *own)
    summary = train(old := tmp_path / "runs" / "old", *own, *UNGUARDED)
    RunFolder(old).write_summary({key: value for key, value in summary.items() if key != "fingerprints"})
    assert main(["task=compare", f"run={tmp_path / 'runs'}"]) == 0
    assert "validation images differ" in capsys.readouterr().out


def test_copies_in_arrays_from_python_count_once_in_the_interval(tmp_path, own):
    train(tmp_path / "run", *own)
    images, labels = np.stack([scene(n) for n in range(20)] * 5), ["a", "b"] * 50
    found = trainer.load(tmp_path / "run").evaluate((images, labels))
    assert found["accuracy_interval"] == pytest.approx(share_interval(found["accuracy"], 20))


def test_validation_images_that_come_as_other_data_lead_with_the_runs_headline(tmp_path):
    images = shots(range(20), range(4), "train/{c}/p{s}/{n}.png") | shots(range(20, 26), [0], "val/{c}/p{s}/{n}.png")
    summary = train(run := tmp_path / "run", *write(tmp_path / "data", images), "train.epochs=2")
    assert scores(run, f"dataset.root={tmp_path / 'data' / 'val'}")["headline"] == summary["headline"]
    assert "headline" not in scores(run, *write(tmp_path / "new", shots(range(30, 36), [0])))
