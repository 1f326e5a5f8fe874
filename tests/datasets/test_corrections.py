import shutil

import numpy as np
import openpyxl
import pytest

import trainer
from tests.audit.spoilt import photo
from tests.datasets.image_files import noise
from tests.running import identical, weights
from tests.training.frozen import StopAt
from trainer.audit.catalogue import Catalogue
from trainer.config import validate
from trainer.datasets import load_data
from trainer.datasets.corrections import HEADING, Correction, read_corrections
from trainer.datasets.names import Names
from trainer.datasets.targets.classes import CLASSES
from trainer.datasets.targets.numbers import NumberLabelling
from trainer.datasets.targets.tags import TagLabelling

ODD = ["=cmd.png", 'a, "b".png', "né;猫.png", "#1.png", "tab\t.png"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for number, place in enumerate(f"{split}/{name}" for split in ("train", "test") for name in ("cat", "-dog")):
        (root / place).mkdir(parents=True)
        for at, name in enumerate([*(f"{at}.png" for at in range(8)), *ODD * (place == "train/cat")]):
            photo([number, at]).save(root / place / name)
    return root


def overrides(root, file):
    return ["dataset=folder", f"dataset.root={root}", f"dataset.corrections={file}"]


def load(root, file, *more):
    return load_data(validate(trainer.compose([*overrides(root, file), *more])).dataset)


def labels_of(data):
    names = Names(data)
    return {
        names.short(each.images, row): data.classes[each.labels[row]]
        for each in data.splits.values()
        for row in each.rows
    }


def written(tmp_path, text, encoding="utf-8"):
    (file := tmp_path / "corrections.csv").write_bytes(text.encode(encoding))
    return file


@pytest.mark.slow
def test_rows_relabel_and_remove_and_nothing_else_changes(root, tmp_path):
    rows = [
        "train/cat/0.png,relabel,-dog",
        f"{root}/test/cat/1.png,remove,",
        "train\\-dog\\2.png,Remove",
        "train/-dog/2.png,relabel,cat",
        "train/cat/3.png,keep,",
        "train/cat/gone.png,remove,",
    ]
    data = load(root, written(tmp_path, "\n".join(["path,action,label", *rows])))
    expected = labels_of(load(root, "null")) | {"train/cat/0.png": "-dog"}
    del expected["test/cat/1.png"], expected["train/-dog/2.png"]
    assert labels_of(data) == expected and data.details["corrections"] == {"relabelled": 1, "removed": 2}
    assert [each for each in data.warnings if "gone.png" in each]


def test_odd_names_come_back_and_are_no_formulas(root, tmp_path):
    file = written(tmp_path, HEADING + "".join(Correction(name, "relabel", "-dog").line for name in ODD))
    assert "./=cmd.png,relabel,'-dog" in file.read_text(encoding="utf-8")
    assert {labels_of(load(root, file))[f"train/cat/{name}"] for name in ODD} == {"-dog"}


@pytest.mark.slow
def test_names_that_differ_by_a_space_at_the_start_are_told_apart(tmp_path):
    names = [f"{folder}/{file}" for folder in ("cat", " cat", "\u200bcat") for file in ("0.png", " 0.png")]
    for at, name in enumerate([*names, "dog/0.png"]):
        (file := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        photo([at]).save(file)
    for name in names:
        file = written(tmp_path, HEADING + Correction(name, "remove").line)
        data = load(tmp_path / "photos", file, "dataset.similar_labels=keep")
        assert set(names) - set(labels_of(data)) == {name}


@pytest.mark.parametrize(("delimiter", "encoding"), [(";", "utf-8-sig"), ("\t", "utf-16"), (None, None)])
def test_the_table_may_be_saved_from_a_spreadsheet(tmp_path, delimiter, encoding):
    rows = [["Action", "note", "Path", "label"], ["relabel", "", "né 猫.png", "a, b"], ["remove", "x", "b.png", ""]]
    if delimiter:
        file = written(tmp_path, "\r\n".join(map(delimiter.join, rows)), encoding)
    else:
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(file := tmp_path / "corrections.xlsx")
    assert list(read_corrections(file).values()) == [
        Correction("né 猫.png", "relabel", "a, b"),
        Correction("b.png", "remove"),
    ]


def test_a_table_with_no_decisions_changes_nothing(root, tmp_path):
    assert labels_of(load(root, written(tmp_path, HEADING))) == labels_of(load(root, "null"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,issue,label,suggested,score\na.png,label,a,b,1", "must name the columns path and action"),
        ("path,action\ntrain/cat/0.png,delete", "row 2: the action is delete"),
        ("path,action,label\ntrain/cat/0.png,relabel,", r"gives no label.*multilabel, \[\]"),
        ("path,action,label\ntrain/cat/0.png,relabel,a,b", "more cells"),
        ("path,action,label\ntrain/cat/0.png,relabel,cats", "row 2: cats is not one of .* Did you mean cat"),
        ("path,action,label,Label\ntrain/cat/0.png,relabel,cat,-dog", "two columns named label"),
        ("path,action\ncat/0.png,remove", "could be train/cat/0.png or test/cat/0.png"),
        ("path,action,scope\ntrain/cat/0.png,remove,test", "the scope is test"),
        ("path,action\nbird.png,remove", "names no image of this data"),
        (
            "path,action\n" + "".join(f"train/-dog/{at}.png,remove\n" for at in range(8)),
            "no training image of the class",
        ),
    ],
)
@pytest.mark.slow
def test_a_faulty_table_is_refused_by_name(root, tmp_path, text, message):
    with pytest.raises(trainer.UserError, match=f"corrections.csv.*{message}"):
        load(root, written(tmp_path, text))


def audited(root, tmp_path, action, label="", **options):
    """Write the row that an audit of the data would, for every other image."""
    data = load(root, "null", "dataset.val_fraction=0")
    catalogue = Catalogue(data, CLASSES, **options)
    rows = (catalogue.correction(image, action, label, "label") for image in range(0, len(catalogue), 2))
    return written(tmp_path, HEADING + "".join(row.line for row in rows))


def scored(data):
    split = data.test or data.val
    return [(split.images.name(row), split.labels[row]) for row in split.rows]


@pytest.mark.parametrize("action", ["relabel", "remove"])
@pytest.mark.parametrize(
    ("folder", "holdout"), [(".", "val_fraction=0.2"), ("train", "val_fraction=0.3"), ("train", "fold=1")]
)
@pytest.mark.slow
def test_an_audits_rows_spare_the_split_that_is_scored(root, tmp_path, action, folder, holdout):
    root, holdout = root / folder, f"dataset.{holdout}"
    before, after = (load(root, file, holdout) for file in ("null", audited(root, tmp_path, action, "cat")))
    assert scored(after) == scored(before) and labels_of(after) != labels_of(before)
    assert scored(load(root, audited(root, tmp_path, action, "cat", test_labels=True), holdout)) != scored(before)


@pytest.mark.slow
def test_a_row_reaches_only_the_image_that_it_was_made_for(root, tmp_path):
    root = shutil.copytree(root, tmp_path / "photos")
    (root / "train/cat/3.png").unlink()
    with pytest.raises(trainer.UserError, match="the data lacks the cat/3"):
        load(root, written(tmp_path, "path,action,label\ncat/3.png,relabel,-dog"))
    file = audited(root, tmp_path, "remove")
    first = read_corrections(file)[2].path
    assert first not in labels_of(load(root, file))
    photo([9, 9]).save(root / first)
    data = load(root, file)
    assert first in labels_of(data) and f"the data lacks: {first}" in data.warnings[-1]


@pytest.mark.slow
def test_a_numbered_name_needs_its_folder_where_folders_repeat_such_names(root, tmp_path):
    root = shutil.copytree(root / "train", tmp_path / "photos")
    (root / "cat/3.png").unlink()
    with pytest.raises(trainer.UserError, match=r"row 2: 3\.png could be -dog/3\.png, or an image of another folder"):
        load(root, file := written(tmp_path, "path,action\n3.png,remove"))
    assert "-dog/3.png" not in labels_of(load(root, file, "dataset.strict_reading=false"))  # as stored runs have it
    data = load(root, written(tmp_path, "path,action\n-dog/3.png,remove\n#1.png,remove"))
    assert data.details["corrections"]["removed"] == 2


@pytest.mark.slow
def test_a_run_names_its_corrections_and_keeps_them_from_other_data(root, tmp_path, capsys):
    file = written(tmp_path, "path,action,label\ntest/cat/0.png,relabel,-dog")
    small = ["model=lenet", "transform.size=32", "train.max_steps=1", f"output_dir={tmp_path / 'run'}"]
    trainer.fit(trainer.compose([*overrides(root, file), *small]))
    assert "1 image relabelled and 0 removed" in capsys.readouterr().out
    other = shutil.copytree(root, tmp_path / "other")
    for at, path in enumerate(other.rglob("*.png")):
        photo([7, at]).save(path)
    for place, cats in ((root, 7), (other, 8)):
        report = trainer.load(tmp_path / "run", [f"dataset.root={place}"]).evaluate()
        assert report["per_class"]["cat"]["samples"] == cats


@pytest.mark.slow
def test_arrays_keep_their_spared_rows_when_the_run_is_reopened(tmp_path):
    rows = "".join(f"train image {at},relabel,0,training\n" for at in range(0, 60, 2))
    file = written(tmp_path, f"path,action,label,scope\n{rows}")
    np.savez(tmp_path / "a.npz", x_train=np.stack([noise(at, 8, 8) for at in range(60)]), y_train=np.arange(60) % 3)
    source = ["dataset=arrays", f"dataset.file={tmp_path / 'a.npz'}", f"dataset.corrections={file}", "model=mlp"]
    first = trainer.fit(trainer.compose([*source, "train.epochs=1", f"output_dir={tmp_path / 'run'}"]))
    again = trainer.fit(trainer.compose(["task=resume", f"run={tmp_path / 'run'}", "train.epochs=2"]))
    assert first["val"]["per_class_samples"] == again["val"]["per_class_samples"] == {"0": 2, "1": 2, "2": 2}


def test_images_without_files_are_named_by_split_and_number(tmp_path):
    file = written(tmp_path, "path,action\ntest image 3,remove\n")
    config = trainer.compose(["dataset.train_size=20", "dataset.test_size=10", f"dataset.corrections={file}"])
    data = load_data(validate(config).dataset)
    assert len(data.train) + len(data.val) == 20 and data.test.rows.tolist() == [0, 1, 2, 4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize(
    ("labelling", "label"),
    [
        (TagLabelling(), [1, 0, np.nan]),
        (TagLabelling(), [0, 0, 0]),
        (TagLabelling(), [1, 1, 1]),
        (NumberLabelling(), [-1.2345678, 3e8, np.nan]),
    ],
)
def test_other_labels_come_back_as_they_were_written(labelling, label):
    label, names = np.array(label, np.float32), ["sea", "a;b", "c d"]
    np.testing.assert_array_equal(labelling.from_written(labelling.written(label, names), label * 0, names), label)


def test_labels_joined_in_another_way_are_told_the_right_one():
    with pytest.raises(ValueError, match="Write several labels as a;b"):
        TagLabelling().from_written("sea, sky", np.zeros(2, np.float32), ["sea", "sky"])


@pytest.mark.parametrize("text", ["2,5", "1 2", "inf", "many"])
def test_a_doubtful_number_is_refused(text):
    with pytest.raises(ValueError, match="must be a number"):
        NumberLabelling().from_written(text, np.zeros(1, np.float32), ["count"])


@pytest.mark.slow
def test_a_run_resumes_after_a_move_and_not_with_other_corrections(root, tmp_path):
    file = written(tmp_path, text := "path,action,label\ntrain/cat/0.png,relabel,-dog\ntrain/cat/1.png,remove,\n")
    small = [*overrides(root, file), "model=lenet", "transform.size=32", "train.epochs=2", "loader.batch_size=8"]
    small.append("dataset.group_duplicates=true")
    whole = trainer.fit(trainer.compose([*small, f"output_dir={tmp_path / 'whole'}"]))
    assert trainer.load(tmp_path / "whole").evaluate(split="val")["loss"] == pytest.approx(whole["val"]["loss"])
    with pytest.raises(trainer.RunError):
        trainer.fit(trainer.compose([*small, f"output_dir={tmp_path / 'run'}"]), callbacks=[StopAt(4)])
    resuming = ["task=resume", f"run={tmp_path / 'run'}"]
    written(tmp_path, text.replace("0.png", "2.png"))
    with pytest.raises(trainer.UserError, match=r"dataset\.corrections as they were"):
        trainer.fit(trainer.compose(resuming), callbacks=[])
    moved = shutil.copytree(root, tmp_path / "moved")
    file = written(tmp_path, text).rename(tmp_path / "moved.csv")
    trainer.fit(trainer.compose([*resuming, *overrides(moved, file)[1:]]), callbacks=[])
    assert identical(weights(tmp_path / "whole"), weights(tmp_path / "run"))
