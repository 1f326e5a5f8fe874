"""task=check output=samples.csv, and reading that table back."""

import csv
import shlex

import numpy as np
import pytest

import trainer
from tests.datasets.image_files import write_files
from tests.datasets.targets.tables import arrays, table
from trainer.cli import main
from trainer.config import validate
from trainer.datasets import load_data
from trainer.objectives import build_objective


def load(*overrides):
    config = validate(trainer.compose([*overrides, "dataset.cache=false"]))
    return load_data(config.dataset, None, build_objective(config.objective).labelling)


def samples(data):
    """The split, the label and the group of each file."""
    return {
        split.images.name(row): (
            name,
            str(split.labels[row]),
            "" if split.group_names is None else split.group_names[row],
        )
        for name, split in data.splits.items()
        for row in split.rows
    }


def check(file, *overrides):
    assert main(["task=check", f"output={file}", "transform=normalize", *overrides]) == 0
    with file.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.reader(stream))


def advice(capsys):
    return shlex.split(capsys.readouterr().out.partition("python -m trainer")[2].splitlines()[0])


@pytest.mark.slow
def test_a_folder_is_read_back_from_anywhere_and_after_a_spreadsheet(tmp_path, capsys):
    write_files(tmp_path / "photos", *(f"{name}/{n}.png" for name in ("=1+1", "grün, hell", "-a") for n in range(4)))
    data = ["dataset=folder", f"dataset.root={tmp_path / 'photos'}", "dataset.val_fraction=0.25"]
    rows = check(file := tmp_path / "out" / "samples.csv", *data)
    assert rows[0] == ["path", "label", "split", "group"]
    assert {row[1] for row in rows[1:]} == {"'=1+1", "grün, hell", "'-a"}
    assert advice(capsys) == ["dataset=csv", f"dataset.file={file}"]
    with (saved := tmp_path / "saved.csv").open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, delimiter=";").writerows(rows)
    before = load(*data)
    for each in (file, saved):
        after = load("dataset=csv", f"dataset.file={each}")
        assert (after.classes, samples(after), after.warnings) == (before.classes, samples(before), [])


@pytest.mark.parametrize(
    ("objective", "heading", "cells", "written"),
    [
        ("classification", "label", ["a", "b"], "label"),
        ("multilabel", "tags", ["sea;sun", "sun", "", "sea"], "label"),
        ("multilabel", "tags", ['["red wine"]', '["ale"]'], "label"),
        ("multilabel", "sun\tsea", ["1\t0", "0\t", "1\t1", "0\t1"], "sun sea"),
        ("regression", "label", ["1.234", "5", "-0.00001", "12.5"], "label"),
        ("regression", "age\theight", ["3\t1.5", "40\t", "-2\t0.25", "7\t9"], "age height"),
    ],
)
@pytest.mark.slow
def test_labels_and_groups_are_read_back(tmp_path, capsys, objective, heading, cells, written):
    cells = [f"{cells[n % len(cells)]}\t{n // 4}" for n in range(16)]
    data = [*table(tmp_path, f"{heading}\tpatient", cells), f"objective={objective}", "dataset.val_fraction=0.25"]
    assert check(tmp_path / "samples.csv", *data)[0] == ["path", *written.split(), "split", "group"]
    before, after = load(*data), load(*advice(capsys))
    assert (after.classes, samples(after)) == (before.classes, samples(before))
    assert len(after.val) == 4 and len(set(after.train.group_names)) == 3


def test_samples_that_are_no_files_are_named_as_corrections_name_them(tmp_path, capsys):
    data = arrays(tmp_path, np.arange(10) % 2)
    rows = check(tmp_path / "samples.csv", *data)
    assert rows[1] == ["train image 0", "0", "train", ""] or rows[-1] == ["train image 0", "0", "val", ""]
    assert "dataset=csv cannot read it" in capsys.readouterr().out


def test_no_file_is_replaced_unasked_and_never_the_table_itself(tmp_path, capsys):
    data = table(tmp_path, "label", list("abab"))
    for more, said in (([], "already exists"), (["overwrite=true"], "is an input")):
        assert main(["task=check", f"output={tmp_path / 'train.csv'}", *data, *more]) == 2
        assert said in capsys.readouterr().err
