import json

import numpy as np
import pytest
import torch

import trainer
from tests.datasets.targets.tables import arrays, load, parquet, refusal, table, values
from trainer.datasets import ArrayImages, Data, Split
from trainer.datasets.sources.given import from_objects
from trainer.datasets.targets.tags import TagLabelling

TAGS = "objective=multilabel"
ROWS = [[1, 0], [1, 1], [0, 0], [0, 1]]


@pytest.mark.parametrize(
    "cells",
    [
        *(["sea", f"sea{mark}sun", "", "sun"] for mark in (",", ", ", " ", "  ", ";", "|", " | ")),
        ["sea,", "sun,sea,sun", ",", "sun"],
        ['["sea"]', '["sea", "sun"]', "[]", '["sun"]'],
        ["['sea']", "['sea', 'sun']", "[]", "['sun']"],
        ["['sea']", "['sea' 'sun']", "[]", "['sun']"],
        ["('sea',)", "('sea', 'sun')", "()", "{'sun'}"],
        ["[sea]", "[sea, sun]", "", "sun"],
        ["sea", '{"choices": ["sea", "sun"]}', "", "sun"],
    ],
    ids=str,
)
@pytest.mark.slow
def test_a_list_in_one_cell(tmp_path, cells):
    data = load(TAGS, *table(tmp_path, "labels", cells))
    assert (data.classes, values(data.train), data.warnings) == (["sea", "sun"], ROWS, [])


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["red wine", "red wine,tea", "", "tea"], ["red wine", "tea"]),
        (["carp, wild", "carp, wild|tea", "", "tea"], ["carp, wild", "tea"]),
        (["red wine", '["red wine", "tea"]', "", "tea"], ["red wine", "tea"]),
        (["0", "10,0", "", "10"], ["0", "10"]),
        (["2.0", "[2 10]", "", "10"], ["2", "10"]),
        (["[1, 0]", "[1, 1]", "[0, 0]", "[0, 1]"], ["label_0", "label_1"]),
    ],
)
@pytest.mark.slow
def test_names_and_numbers_in_a_list_stay_whole(tmp_path, cells, classes):
    data = load(TAGS, *table(tmp_path, "labels", cells))
    assert (data.classes, values(data.train)) == (classes, ROWS)


def test_one_separator_holds_for_all_tables(tmp_path):
    table(tmp_path, "tags", ["red wine"], "test.csv", [9])
    data = load(TAGS, *table(tmp_path, "tags", ["red wine;tea", "tea"]), f"dataset.test_file={tmp_path / 'test.csv'}")
    assert values(data.test) == [[1, 0]]
    assert "train.csv, row 3: 'sea,sun' has ','" in refusal(TAGS, *table(tmp_path, "tags", ["sea;sun", "sea,sun"]))


@pytest.mark.slow
def test_spaces_divide_labels_only_where_the_words_combine(tmp_path):
    source = table(tmp_path, "label", ["stop sign", "road sign", "tree"])
    assert "objective.separator=null for one, or 'objective.separator=\" \"'" in refusal(TAGS, *source)
    assert load(TAGS, *source, 'objective.separator=" "').classes == ["road", "sign", "stop", "tree"]
    source = table(tmp_path, "label", ["haze road", "haze road water", "clear road", "clear road water", "road water"])
    assert load(TAGS, *source).classes == ["clear", "haze", "road", "water"]
    source = table(tmp_path, "label", ["stop sign", "", "tree"])
    assert load(TAGS, *source).classes == ["stop sign", "tree"]
    assert load(TAGS, *source, "dataset.strict_reading=false").classes == ["sign", "stop", "tree"]
    assert values(load(TAGS, *source, known=["bus", "stop sign", "tree"]).train)[0] == [0, 1, 0]


def test_a_split_without_any_label_is_passed_over(tmp_path):
    data = load(TAGS, *table(tmp_path, "tags\tsplit", ["a,b\ttrain", "\ttrain", "\ttest"]))
    assert len(data.train) == 2 and data.test is None and "Passed over the test split" in data.warnings[0]


def test_repeated_rows(tmp_path):
    source = table(tmp_path, "label", ["red wine", "red wine", "", "tea", "tea", "tea"], images=[0, 1, 2, 3, 1, 1])
    data = load(TAGS, *source)
    assert (data.classes, values(data.train)) == (["red wine", "tea"], ROWS)
    assert "objective=multilabel" in refusal(*source)


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("TRUE", "False"), ("Yes", "no"), ("1,0", "0.0")])
@pytest.mark.slow
def test_a_column_for_each_label(tmp_path, yes, no):
    cells = [f"{n}\t{a}\t{b}\tby {n}" for n, (a, b) in enumerate([(yes, no), (yes, yes), (no, no), ("", yes)])]
    table(tmp_path, "sun\tsea", [f"{yes}\t{no}"], "test.csv", [9])
    data = load(TAGS, *table(tmp_path, "id\tsea\tsun\tnote", cells), f"dataset.test_file={tmp_path / 'test.csv'}")
    assert (data.classes, values(data.train)) == (["sea", "sun"], [*ROWS[:3], [None, 1]])
    assert values(data.test) == [[0, 1]]


@pytest.mark.slow
def test_ticks_without_zeros_and_a_lone_column(tmp_path):
    data = load(TAGS, *table(tmp_path, "sea\tsun\tnotes", ["x\t\t", "x\tx\t", "\t\t", "\tx\t"]))
    assert (data.classes, values(data.train)) == (["sea", "sun"], ROWS)
    lone = load(TAGS, *table(tmp_path, "blurred", ["1", "0", ""]))
    assert (lone.classes, values(lone.train)) == (["blurred"], [[1], [0], [None]])


@pytest.mark.slow
def test_blanks_and_minus_ones_are_absent_only_where_nothing_else_could_be(tmp_path):
    assert values(load(TAGS, *table(tmp_path, "sea\tsun", ["1\t-1", "1\t1", "-1\t-1", "-1\t1"])).train) == ROWS
    source = table(tmp_path, "sea\tsun", ["1\t", "1\t1", "\t-1", "\t1"])
    assert "objective.minus_one" in refusal(TAGS, *source)
    data = load(TAGS, *source, "objective.blank=absent", "objective.minus_one=unknown")
    assert data.warnings == ["Values of -1 are unknown, and left out of the loss and the scores: 1 in all."]
    source = table(tmp_path, "sea\tsun", ["1\t0", "1\t1", "\t0", "\t1"])
    assert "sea is 1 or blank" in refusal(TAGS, *source)
    assert values(load(TAGS, *source, "objective.blank=absent").train) == ROWS


@pytest.mark.slow
def test_a_confidence_decides_or_is_asked_about(tmp_path):
    flags = table(tmp_path, "label\tconfidence", ["sea\t1", "sun\t0", "sun\t1"], images=[0, 0, 1])
    assert values(load(TAGS, *flags).train) == [[1, 0], [0, 1]]
    shares = table(tmp_path, "label\tconfidence", ["sea\t0.9", "sun\t0.1", "sun\t0.8"], images=[0, 0, 1])
    assert "confidence may say whether" in refusal(TAGS, *shares)
    assert values(load(TAGS, *shares, "dataset.check_labels=false").train) == [[1, 1], [0, 1]]


@pytest.mark.slow
def test_a_flag_for_the_split_is_no_label_but_a_train_is(tmp_path):
    cells = ["1\t0\t1", "1\t1\t1", "0\t0\t1", "0\t1\t0"]
    data = load(TAGS, *table(tmp_path, "sea\tsun\ttrain", cells))
    assert (data.classes, len(data.test)) == (["sea", "sun"], 1)
    vehicles = table(tmp_path, "bus\tcar\ttrain", ["1\t0\t0", "1\t1\t0", "0\t0\t1"])
    assert load(TAGS, *vehicles).classes == ["bus", "car", "train"]


@pytest.mark.slow
def test_no_column_of_flags_is_quietly_lost(tmp_path):
    names = ["person", "lesion", "skin fold", "y"]
    assert load(TAGS, *table(tmp_path, "\t".join(names), ["1\t0\t1\t1", "0\t1\t1\t0"])).classes == names
    assert "c is '-1'" in refusal(TAGS, *table(tmp_path, "a\tb\tc", ["1\t0\t-1", "0\t1\t-1", "1\t1\t1"]))
    assert "took a, b for the labels" in load(TAGS, *table(tmp_path, "a\tb\tc", ["1\t0\tp", "1\t1\tq"])).warnings[0]


def test_faults_are_told_by_row(tmp_path):
    assert "row 4: sun is '-1'" in refusal(TAGS, *table(tmp_path, "sea\tsun", ["1\t0", "0\t1", "1\t-1", "1\t1"]))
    table(tmp_path, "tags", ["sea", "sea,snu"], "test.csv", [8, 9])
    message = refusal(TAGS, *table(tmp_path, "tags", ["sea,sun"]), f"dataset.test_file={tmp_path / 'test.csv'}")
    assert "test.csv, row 3: 'snu' is not among the training labels" in message
    source = table(tmp_path, "tags", ["sea,sun", "Sea", "sea"])
    assert "'sea' and 'Sea'" in refusal(TAGS, *source)
    assert load(TAGS, *source, "dataset.similar_labels=merge").classes == ["sea", "sun"]


@pytest.mark.slow
def test_arrays_and_parquet(tmp_path):
    data = load(TAGS, *arrays(tmp_path, [[1, 0], [np.nan, 1]], classes=["sea", "sun"]))
    assert (data.classes, values(data.train)) == (["sea", "sun"], [[1, 0], [None, 1]])
    assert "position 1: label_0 is -1" in refusal(TAGS, *arrays(tmp_path, [[1, 0, 0], [-1, 1, 1]]))
    features = {"kinds": {"feature": {"names": ["sea", "sun"], "_type": "ClassLabel"}, "_type": "Sequence"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    for columns in (
        {"tags": [["sea"], ["sun", "sea"], None, ["sun"]]},
        {"kinds": [[0], [1, 0], [], [1]], "metadata": metadata},
        {"id": [0, 1, 2, 3], "sea": [True, True, False, False], "sun": [0, 1, 0, 1]},
    ):
        data = load(TAGS, *parquet(tmp_path, **columns))
        assert (data.classes, values(data.train)) == (["sea", "sun"], ROWS)


class Listed(torch.utils.data.Dataset):
    def __init__(self, targets):
        self.targets = targets

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        return np.zeros((8, 8), np.uint8), self.targets[index]


@pytest.mark.parametrize(
    "labels", [torch.tensor(ROWS), [[0], [1, 0], [], [1]], [["sea"], {"sea", "sun"}, (), "sun"]], ids=range(3)
)
def test_python_objects(labels):
    for given in ((np.zeros((4, 8, 8), np.uint8), labels), Listed(labels)):
        data = from_objects({"train": given}, ["sea", "sun"], "auto", "", TagLabelling())
        assert values(data.train) == ROWS
        assert all(data.train.images.read(row).shape == (8, 8, 1) for row in range(4))


@pytest.mark.slow
def test_rare_labels_are_shared_out():
    labels = (np.random.default_rng(0).random((200, 4)) < 0.5).astype(np.float32)
    labels[:, 2:] = 0
    labels[:5, 2], labels[5:15, 3] = 1, 1
    images = ArrayImages(np.arange(200, dtype=np.uint8).reshape(200, 1, 1, 1))
    whole = Data(list("abcd"), Split.whole(images, labels))
    for override in ("dataset.val_fraction=0.2", *(f"+dataset.fold={fold}" for fold in range(5))):
        config = trainer.config.validate(trainer.compose(["dataset=given", override]))
        val = trainer.datasets.load_data(config.dataset, whole, TagLabelling()).val
        assert labels[val.rows].sum(0)[2:].tolist() == [1, 2]


def test_a_skipped_image_is_no_lost_class(tmp_path):
    source = table(tmp_path, "tags", ["a,b,c", "a", "b"])
    (tmp_path / "1.png").write_bytes(b"no image")
    assert values(load(TAGS, *source, "dataset.skip_unreadable=true").train) == [[1, 1, 1], [0, 1, 0]]
