"""A run keeps its manifest, and is reopened by it."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageFilter

import trainer
from tests.models.own_parts import fit_sides
from tests.running import identical, weights
from tests.training.photos import add_photos, validated
from trainer.audit.examine import Subject
from trainer.cli import main
from trainer.config import validate


def start(run, *data, epochs=1):
    return fit_sides(run, *data, f"train.epochs={epochs}", "scheduler=constant", "dataset.val_fraction=0.25")


def resume(run, *overrides):
    return main(["task=resume", f"run={run}", "train.epochs=2", *overrides])


def folder(root):
    return "dataset=folder", f"dataset.root={add_photos(root, range(16))}"


def table(root):
    files = sorted(add_photos(root, range(16)).rglob("*.png"))
    rows = [f"{file.relative_to(root)},{file.parent.name},p{n // 2}\n" for n, file in enumerate(files)]
    (root / "list.csv").write_text("".join(["image,label,patient\n", *rows]), encoding="utf-8")
    return "dataset=csv", f"dataset.file={root / 'list.csv'}"


@pytest.mark.slow
@pytest.mark.parametrize("make", [folder, table])
def test_data_that_moved_and_grew_changes_no_run(tmp_path, make, capsys):
    run, moved = tmp_path / "run", tmp_path / "moved"
    kind, place = make(tmp_path / "photos")
    unbroken = start(tmp_path / "unbroken", kind, place, epochs=2)
    start(run, kind, place)
    before, held = (run / "manifest.npz").read_bytes(), validated(run)
    add_photos((tmp_path / "photos").rename(moved), range(16, 40))
    shutil.copytree(moved / "ash", moved / "oak")
    place = place.replace(str(tmp_path / "photos"), str(moved))
    report = trainer.load(run, [place]).evaluate()
    assert (report["split"], report["samples"], report["trained_on"]) == ("val", 4, 0)

    if make is table:
        with (moved / "list.csv").open("a", encoding="utf-8") as file:
            file.write(f"{next((moved / 'oak').iterdir())},oak,p0\n")
    assert resume(run, place) == 0
    assert ("is not the table that the run read" in " ".join(capsys.readouterr().out.split())) == (make is table)
    assert identical(weights(run), weights(unbroken["run_dir"]))
    assert (validated(run), (run / "manifest.npz").read_bytes()) == (held, before)


@pytest.mark.slow
def test_files_that_were_changed_or_lost_are_named(tmp_path, capsys):
    run, photos = tmp_path / "run", tmp_path / "photos"
    start(run, *folder(photos))
    held = validated(run)
    lost, changed, other = (next(photos.rglob(name)) for name in sorted(held)[:3])
    lost.unlink()
    shutil.copy(other, changed)
    capsys.readouterr()
    assert resume(run) == 2
    assert f"lost {lost}; changed {changed}." in capsys.readouterr().err
    assert validated(run) == held - {lost.name, changed.name}
    said = capsys.readouterr().out
    assert str(lost) in said and str(changed) in said


@pytest.mark.slow
def test_it_holds_no_absolute_path_and_keeps_the_warnings(tmp_path, monkeypatch):
    run, photos = tmp_path / "run", add_photos(tmp_path / "s3cret-place", range(16))
    (photos / "empty").mkdir()
    monkeypatch.setenv("PHOTOS", str(photos))
    summary = start(run, "dataset=folder", "dataset.root=${oc.env:PHOTOS}")
    content = (run / "manifest.npz").read_bytes()
    assert b"s3cret" not in content and tmp_path.name.encode() not in content
    resumed = trainer.fit(trainer.compose(["task=resume", f"run={run}", "train.epochs=2"]))
    assert resumed["warnings"] == summary["warnings"] and "without images" in summary["warnings"][0]
    assert resumed["dataset"] == summary["dataset"]


@pytest.mark.slow
def test_a_run_without_one_gets_it_on_a_resume_and_a_damaged_one_is_named(tmp_path, capsys):
    start(run := tmp_path / "run", *folder(tmp_path / "photos"))
    content = (file := run / "manifest.npz").read_bytes()
    file.write_bytes(content[:-99])
    assert resume(run) == 2 and f"Cannot read {file}" in capsys.readouterr().err
    file.unlink()
    assert resume(run) == 0
    assert file.read_bytes() == content


@pytest.mark.slow
def test_another_table_is_other_data(tmp_path):
    start(run := tmp_path / "run", *table(tmp_path))
    lines = (tmp_path / "list.csv").read_text(encoding="utf-8").splitlines(keepends=True)
    new = [f"{file},{file.parent.name},q\n" for file in add_photos(tmp_path / "new", range(50, 53)).rglob("*.png")]
    (tmp_path / "few.csv").write_text("".join(lines[:1] + new), encoding="utf-8")
    for key, split in (("file", "all"), ("test_file", "test"), ("val_file", "val")):
        report = trainer.load(run, [f"dataset.{key}={tmp_path / 'few.csv'}"]).evaluate()
        assert (report["split"], report["samples"]) == (split, 3)


@pytest.mark.slow
def test_the_same_table_with_other_images_is_other_data(tmp_path):
    start(run := tmp_path / "run", *table(tmp_path / "photos"))
    for file in shutil.copytree(tmp_path / "photos", tmp_path / "blurred").rglob("*.png"):
        Image.open(file).filter(ImageFilter.BLUR).save(file)
    report = trainer.load(run, [f"dataset.root={tmp_path / 'blurred'}"]).evaluate()
    assert (report["split"], report["samples"], report["left_out"]) == (
        "all",
        4,
        12,
    )  # the others show the same patients


@pytest.mark.slow
def test_arrays_are_divided_as_recorded_whatever_the_holdout_would_say_now(tmp_path, monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (16, 16, 16, 3), np.uint8)
    np.savez(tmp_path / "a.npz", x=images, y=np.arange(16) % 2)
    start(run := tmp_path / "run", "dataset=arrays", f"dataset.file={tmp_path / 'a.npz'}")
    held = validated(run)
    monkeypatch.setattr("trainer.datasets.holdout._hashes", lambda split, groups, seed: -groups)
    assert resume(run) == 0
    assert validated(run) == held


def write_shard(file, numbers):
    files = [add_photos(file.parent.with_name("loose") / str(n), [n]).rglob("*.png") for n in numbers]
    rows = {"image": [{"bytes": next(each).read_bytes()} for each in files], "label": [n % 2 for n in numbers]}
    file.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(rows), file, row_group_size=2)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["parquet", "shards"])
def test_a_new_shard_changes_nothing_and_a_changed_or_lost_one_is_named(tmp_path, kind, capsys):
    run, root = tmp_path / "run", tmp_path / "data"
    write_shard(root / "train-0.parquet", range(8))
    write_shard(root / "train-1.parquet", range(8, 16))
    start(run, f"dataset={kind}", f"dataset.root={root}")
    held = validated(run)
    write_shard(root / "train-2.parquet", range(16, 24))
    write_shard(root / "test-0.parquet", range(24, 28))
    assert validated(run) == held and trainer.load(run).evaluate()["split"] == "val"
    assert resume(run) == 0

    write_shard(root / "train-1.parquet", range(30, 38))
    assert resume(run, "train.epochs=3") == 2 and "changed train-1.parquet" in capsys.readouterr().err
    trainer.load(run).evaluate()
    assert "changed train-1.parquet" in capsys.readouterr().out
    (root / "train-1.parquet").unlink()
    assert resume(run, "train.epochs=3") == 2 and "train-1.parquet" in capsys.readouterr().err


@pytest.mark.slow
def test_ranks_resume_by_it_and_an_audit_goes_by_it(tmp_path):
    run, photos = tmp_path / "run", tmp_path / "photos"
    start(run, *folder(photos), "dataset.fold=1", "dataset.folds=4")
    held = validated(run)
    add_photos(photos, range(16, 24))
    assert resume(run, "strategy=ddp", "strategy.devices=2") == 0
    assert validated(run) == held
    subject = Subject.of(validate(trainer.compose(["task=audit", f"run={run}"])))
    assert (subject.is_own, len(subject.data.train), len(subject.data.val)) == (True, 12, 4)
