"""Scores are not flattered by images that the weights were trained on."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import trainer
from tests.datasets.image_files import noise
from tests.models.own_parts import checkpoint, fit_sides
from tests.training.photos import add_photos, validated
from trainer.cli import main
from trainer.config import compose, validate
from trainer.datasets import load_data

KEEP = "dataset.overlap=keep"


def held_out(*overrides):
    val = load_data(validate(compose([*overrides, "dataset.cache=false"])).dataset).val
    return {Path(val.images.name(row)).name for row in val.rows}


def train(run, root, *overrides):
    return fit_sides(run, "dataset=folder", f"dataset.root={root}", "train.epochs=1", *overrides)


def refusal(run, root, *overrides):
    """Return what stops the run, after checking that the override makes a warning of it."""
    with pytest.raises(trainer.UserError, match=KEEP) as error:
        train(run, root, *overrides)
    (warning,) = train(run, root, *overrides, KEEP)["warnings"]
    assert warning in str(error.value)
    return warning


@pytest.mark.slow
def test_a_new_photo_leaves_the_others_where_they_were(tmp_path):
    folder = ("dataset=folder", f"dataset.root={add_photos(tmp_path, range(200))}")
    before = held_out(*folder)
    assert len(before) == 20 and len(before & held_out(*folder, "dataset.split_seed=1")) < 10
    for number in range(200, 230):
        after = held_out(folder[0], f"dataset.root={add_photos(tmp_path, [number])}")
        assert len(after) == round((number + 1) / 10)
        assert len(after - before) <= 1 and len(before - after) <= 1
        before = after


@pytest.mark.slow
def test_a_new_photo_leaves_the_folds_almost_as_they_were(tmp_path):
    folder = ("dataset=folder", f"dataset.root={add_photos(tmp_path, range(100))}")
    before = [held_out(*folder, f"dataset.fold={fold}") for fold in range(5)]
    add_photos(tmp_path, [100])
    after = [held_out(*folder, f"dataset.fold={fold}") for fold in range(5)]
    assert sorted(map(len, after)) == [20, 20, 20, 20, 21] and len(set().union(*after)) == 101
    assert all(len(old & new) >= 18 for old, new in zip(before, after, strict=True))


@pytest.mark.slow
def test_a_group_stays_held_out_when_it_grows_and_others_join(tmp_path):
    def people(count):
        files = [add_photos(tmp_path, [n]) and f"{('ash', 'elm')[n % 2]}/{n * 7919 % 1000:03}.png" for n in count]
        rows = [f"{file},{file[:3]},p{n % 40 if n < 160 else -n}" for n, file in zip(count, files, strict=True)]
        (tmp_path / "list.csv").write_text("\n".join(["image,label,patient", *rows]), encoding="utf-8")
        chosen = held_out("dataset=csv", f"dataset.file={tmp_path / 'list.csv'}")
        return {row.split(",")[2] for row in rows if row[4:11] in chosen}

    assert len(first := people(range(80))) == 4
    assert people(range(160)) == first
    assert len(people(range(161)) & first) >= 3


@pytest.mark.slow
def test_weights_are_never_validated_on_what_they_were_trained_on(tmp_path):
    photos, first, second, third = (tmp_path / name for name in ("photos", "first", "second", "third"))
    train(first, add_photos(photos, range(60)))
    trained = {path.name for path in photos.rglob("*.png")} - validated(first)
    add_photos(photos, range(60, 70))
    assert not trained & validated(first)

    summary = train(second, photos, f"train.init_from={first}", "dataset.split_seed=5")
    chosen = validated(second)
    assert len(chosen) == summary["val"]["samples"] == 7 and not trained & chosen
    train(third, photos, f"train.init_from={second}", "dataset.split_seed=6")
    assert validated(third) <= chosen

    shutil.rmtree(first)
    assert main(["task=resume", f"run={second}", "train.epochs=2"]) == 0


@pytest.mark.slow
def test_a_leak_that_cannot_be_avoided_is_refused(tmp_path):
    photos, first = add_photos(tmp_path / "photos", range(40)), tmp_path / "first"
    train(first, photos, "dataset.val_fraction=0")
    assert "trained on 4 of the 4 validation images" in refusal(tmp_path / "second", photos, f"train.init_from={first}")
    assert train(tmp_path / "unscored", photos, f"train.init_from={first}", "dataset.val_fraction=0")["warnings"] == []

    old = checkpoint(first)
    torch.save({key: old[key] for key in old if not key.startswith("trained_")}, tmp_path / "old.pt")
    warning = refusal(tmp_path / "third", add_photos(photos, [40]), f"train.init_from={tmp_path / 'old.pt'}")
    assert "did not record which" in warning


@pytest.mark.slow
def test_evaluating_leaves_out_the_images_that_were_trained_on(tmp_path, capsys):
    photos, run = add_photos(tmp_path / "photos", range(20)), tmp_path / "run"
    train(run, photos, "dataset.val_fraction=0")
    other = add_photos(tmp_path / "other", range(15, 30))
    for path in list(other.rglob("*.png")):
        path.rename(path.with_name(f"renamed {path.name}"))
    report = trainer.load(run).evaluate(other)
    assert (report["samples"], report["left_out"], report["trained_on"]) == (10, 5, 0)
    assert trainer.load(run).evaluate(other, split="train")["trained_on"] == 5
    with pytest.raises(trainer.UserError, match="none is left to score"):
        trainer.load(run).evaluate(photos)
    assert main(["task=evaluate", f"run={run}", "dataset=folder", f"dataset.root={other}"]) == 0
    assert "trained on 5 of these 15 images" in capsys.readouterr().out


@pytest.mark.slow
def test_a_grown_folder_is_scored_without_the_training_images_and_their_near_copies(tmp_path):
    def add(numbers):
        for number in numbers:
            (path := photos / ("ash", "elm")[number % 2] / f"{number}.png").parent.mkdir(parents=True, exist_ok=True)
            coarse = Image.fromarray(noise(number, 10, 10))
            coarse.resize((64, 64), Image.Resampling.BICUBIC).save(path)

    photos, run = tmp_path / "photos", tmp_path / "run"
    add(range(20))
    train(run, photos, "dataset.val_fraction=0")
    add(range(20, 26))
    for number in (0, 2):
        Image.open(photos / "ash" / f"{number}.png").resize((48, 48)).save(photos / "ash" / f"copy{number}.jpg")
    report = trainer.load(run, ["dataset=folder", f"dataset.root={photos}"]).evaluate()
    assert (report["split"], report["samples"], report["left_out"]) == ("all", 6, 22)


@pytest.mark.slow
def test_an_export_is_scored_by_its_runs_record_or_not_at_all(tmp_path):
    photos, run = add_photos(tmp_path / "photos", range(20)), tmp_path / "run"
    train(run, photos, "dataset.val_fraction=0", "dataset.overlap=keep")
    file, other = (
        trainer.load(run).export(tmp_path / "model.safetensors"),
        add_photos(tmp_path / "other", range(15, 30)),
    )
    file = file.rename(tmp_path / "renamed.safetensors")
    report = trainer.load(file).evaluate(other)
    assert (report["samples"], report["left_out"], report["trained_on"]) == (10, 5, 0)

    run.rename(tmp_path / "moved")
    train(run, other, "dataset.val_fraction=0")  # whose record is of other images
    with pytest.raises(trainer.UserError, match=r"which of these 15 images.*add dataset\.overlap=keep"):
        trainer.load(file).evaluate(other)
    report = trainer.load(file, ["dataset.overlap=keep"]).evaluate(other)
    assert (report["samples"], report["trained_on"]) == (15, None)
    command = ["task=evaluate", f"run={file}", "dataset=folder", f"dataset.root={other}"]
    assert (main(command), main([*command, "dataset.overlap=keep"])) == (2, 0)


@pytest.mark.slow
def test_arrays_are_recognized_too(tmp_path):
    images, labels = np.stack([noise(seed, 16, 16) for seed in range(50)]), np.arange(50) % 2
    config = compose(["dataset=given", "model=lenet", "train.epochs=1", f"output_dir={tmp_path}"])
    trainer.fit(config, train=(images[:40], labels[:40]))
    assert trainer.load(tmp_path).evaluate((images[::-1], labels[::-1]))["left_out"] == 36


def forget_the_record(run):
    """As the first release wrote its checkpoints."""
    for file in (run / "checkpoints").glob("*.pt"):
        saved = torch.load(file, weights_only=True)
        torch.save({key: saved[key] for key in saved if not key.startswith("trained_") and key != "config"}, file)


@pytest.mark.slow
def test_weights_without_a_record_have_their_split_made_again(tmp_path):
    photos, first = add_photos(tmp_path / "photos", range(60)), tmp_path / "first"
    train(first, photos, "dataset.stable_split=false", "dataset.colour_profiles=false")
    forget_the_record(first)
    shutil.copy(first / "checkpoints" / "best.pt", tmp_path / "alone.pt")
    trainer.load(first).export(tmp_path / "exported.safetensors")
    for source, *others in (["first", "dataset.split_seed=3"], ["alone.pt"], ["exported.safetensors"]):
        run = tmp_path / "runs" / source[:3]
        assert train(run, photos, f"train.init_from={tmp_path / source}", *others)["warnings"] == []
        assert main(["task=resume", f"run={run}", "train.epochs=2"]) == 0
        assert validated(run) == validated(first)

    with safe_open(export := tmp_path / "exported.safetensors", "pt") as file:
        metadata = {key: value for key, value in file.metadata().items() if key != "data"}
    save_file(load_file(export), tmp_path / "old.safetensors", metadata)
    warning = refusal(tmp_path / "unsure", photos, f"train.init_from={tmp_path / 'old.safetensors'}")
    assert "did not record which" in warning and validated(tmp_path / "unsure") == validated(first)


def scene(number):
    return Image.fromarray(noise(number, 10, 10)).resize((32, 32), Image.Resampling.BICUBIC)


@pytest.mark.parametrize("has_digests", [False, True])
@pytest.mark.slow
def test_a_run_without_a_manifest_is_compared_with_its_own_data(tmp_path, has_digests):
    def save(image, name):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / name)

    for number in range(26):
        save(scene(number), f"{'photos' if number < 20 else 'other'}/{'ab'[number % 2]}/{number}.png")
    train(run := tmp_path / "run", photos := tmp_path / "photos", "dataset.stable_split=false")
    first, second, *_ = sorted({path.name for path in photos.glob("a/*")} - validated(run))
    shutil.copy(photos / "a" / first, other := tmp_path / "other" / "a")
    Image.open(photos / "a" / second).resize((28, 28)).save(other / "smaller.jpg", quality=95)
    (run / "manifest.npz").unlink()
    if not has_digests:
        forget_the_record(run)
    report = trainer.load(run).evaluate(other.parent)
    assert (report["samples"], report["left_out"], report["trained_on"]) == (6, 2, 0)

    save(scene(30), "photos/a/0 new.png")  # which moves the others to new places in the split
    if not has_digests:
        for scored, split in ((None, "val"), (photos, "train")):
            with pytest.raises(trainer.UserError, match=f"data has changed.*split={split}"):
                trainer.load(run).evaluate(scored)
    assert trainer.load(run).evaluate(split="val")["trained_on"] == (0 if has_digests else None)
    shutil.rmtree(photos)
    assert trainer.load(run).evaluate(other.parent)["samples"] == 8 - has_digests


@pytest.mark.slow
def test_the_items_of_a_dataset_without_files_are_known_by_their_sketches(tmp_path):
    items = [(scene(number), "ab"[number % 2]) for number in range(20)]
    words = ["dataset=given", "model=mlp", "train.epochs=1", "dataset.val_fraction=0"]
    trainer.fit(compose([*words, f"output_dir={tmp_path}"]), train=items[:12])
    report = trainer.load(tmp_path).evaluate(items)
    assert (report["samples"], report["left_out"], report["trained_on"]) == (8, 12, 0)


@pytest.mark.slow
def test_a_table_that_is_grouped_only_now_has_its_leak_counted(tmp_path):
    files = sorted(add_photos(tmp_path, range(40)).rglob("*.png"))
    rows = [f"{file},{file.parent.name},p{n // 5}" for n, file in enumerate(files)]
    (tmp_path / "list.csv").write_text("\n".join(["image,label,subject", *rows]), encoding="utf-8")
    table = ("dataset=csv", f"dataset.file={tmp_path / 'list.csv'}", "train.epochs=1")
    fit_sides(tmp_path / "first", *table, "dataset.stable_split=false", "dataset.infer_layout=false")
    forget_the_record(tmp_path / "first")
    warning, *_ = fit_sides(tmp_path / "second", *table, f"train.init_from={tmp_path / 'first'}", KEEP)["warnings"]
    assert "of the 5 validation images" in warning


@pytest.mark.slow
def test_what_was_not_recorded_stays_unknown_down_the_chain(tmp_path):
    photos, export = add_photos(tmp_path / "photos", range(40)), tmp_path / "first.safetensors"
    train(tmp_path / "first", photos)
    trainer.load(tmp_path / "first").export(export)
    shutil.rmtree(tmp_path / "first")
    add_photos(photos, [40])
    for run, source in ((tmp_path / "second", export), (tmp_path / "third", tmp_path / "second")):
        warning = refusal(run, photos, f"train.init_from={source}")
        assert "did not record which" in warning and trainer.load(run).evaluate()["trained_on"] is None
    assert fit_sides(tmp_path / "other classes", f"train.init_from={export}")["warnings"] == []


@pytest.mark.slow
def test_a_class_that_is_left_without_validation_is_named(tmp_path):
    train(tmp_path / "first", photos := add_photos(tmp_path / "photos", range(40)), "dataset.val_fraction=0")
    start = f"train.init_from={tmp_path / 'first'}"
    assert "every image of elm, so validation" in refusal(tmp_path / "second", add_photos(photos, [40, 42]), start)
    assert train(tmp_path / "third", add_photos(photos, [41, 43]), start)["warnings"] == []


@pytest.mark.slow
def test_a_dataset_that_lists_its_files_is_split_as_their_folder_is(tmp_path):
    def pixels(*overrides):
        val = load_data(validate(compose([*overrides, f"dataset.root={tmp_path}"])).dataset).val
        return {val.images.read(row).tobytes() for row in val.rows}

    image_folder = ("dataset=custom", "dataset._target_=torchvision.datasets.ImageFolder")
    add_photos(tmp_path, range(1, 101))
    before = pixels(*image_folder)
    assert len(before) == 10 and before == pixels("dataset=folder")
    add_photos(tmp_path, [0])
    assert len(before & pixels(*image_folder)) >= 9
