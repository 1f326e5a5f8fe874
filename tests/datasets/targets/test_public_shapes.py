"""Tables in the shapes of well-known public sets."""

import numpy as np
import pytest

from tests.datasets.targets.tables import arrays, load, refusal, table, values

TAGS, NUMBERS = "objective=multilabel", "objective=regression"


def test_a_heading_that_commas_divide_is_no_label(tmp_path):
    source = table(tmp_path, "Finding Labels\tSpacing[x\ty]", ["No Finding\t0.1\t0.1", "Mass|Hernia\t0.2\t0.2"])
    data = load(TAGS, *source)
    assert (data.classes, values(data.train)) == (["Hernia", "Mass", "No Finding"], [[0, 0, 1], [1, 1, 0]])
    assert "More than one column" in refusal(*source)


@pytest.mark.slow
def test_minus_one_without_zeros_is_absent(tmp_path):
    source = table(tmp_path, "Bald\tYoung", ["1\t-1", "-1\t1", "\t1"])
    assert "objective.minus_one" in refusal(TAGS, *source)  # since the blank could be the no
    assert values(load(TAGS, *source, "objective.minus_one=absent").train) == [[1, 0], [0, 1], [None, 1]]
    assert values(load(TAGS, *arrays(tmp_path, [[1, -1], [-1, 1]])).train) == [[1, 0], [0, 1]]
    assert "objective=multilabel" in refusal(*source) and "objective=regression" not in refusal(*source)


@pytest.mark.slow
def test_uncertain_and_unmentioned_findings(tmp_path):
    source = TAGS, *table(tmp_path, "Age\tNo Finding\tEdema", ["60\t1.0\t0.0", "41\t\t-1.0", "35\t\t1.0"])
    assert "objective.minus_one" in refusal(*source)
    assert "objective.blank=absent" in refusal(*source, "objective.minus_one=present")
    data = load(*source, "objective.minus_one=present", "objective.blank=unknown")
    assert values(data.train) == [[1, 0], [None, 1], [None, 1]]
    assert any("lacks No Finding" in each for each in data.warnings)
    data = load(*source, "objective.minus_one=unknown", "objective.blank=absent")
    assert values(data.train) == [[1, 0], [0, None], [0, 1]]


def test_repeated_rows_that_deny_a_label(tmp_path):
    cells = ["sea\t1", "sun\t0", "sun\t1", "sea\t1", "sea\t0"]
    data = load(TAGS, *table(tmp_path, "LabelName\tConfidence", cells, images=[0, 0, 1, 1, 2]))
    assert (data.classes, values(data.train)) == (["sea", "sun"], [[1, 0], [1, 1], [0, 0]])


def test_a_header_without_a_heading_for_the_images(tmp_path):
    source = table(tmp_path, "", ["1\t-1\t1", "-1\t1\t-1"])
    file = tmp_path / "train.csv"
    file.write_text(file.read_text().replace("image\t", "Bald\tMale\tYoung\t"))
    data = load(TAGS, *source)
    assert (data.classes, values(data.train)) == (["Bald", "Male", "Young"], [[1, 0, 1], [0, 1, 0]])


@pytest.mark.slow
def test_columns_without_a_header_get_advice_that_works(tmp_path):
    source = table(tmp_path, "", ["1.5\t7", "2.5\t8"])
    file = tmp_path / "train.csv"
    file.write_text(file.read_text().partition("\n")[2])
    assert "dataset.label_column=[2,3]" in refusal(NUMBERS, *source)
    assert values(load(NUMBERS, *source, "dataset.label_column=[2,3]").train) == [[1.5, 7], [2.5, 8]]


@pytest.mark.parametrize("heading", ["male\tEyes\tage", "male\tclass\tage"])
@pytest.mark.slow
def test_flags_beside_a_target_are_no_targets(tmp_path, heading):
    source = table(tmp_path, heading, ["1\t0\t63", "0\t1\t42", "1\t1\t28"])
    assert load(NUMBERS, *source).classes == ["age"]


def test_a_target_beside_flags_is_pointed_to_regression(tmp_path):
    for heading, cells in (("age\tmale", ["63\tTrue", "42\tFalse"]), ("age\ta\tb", ["63\t1\t0", "42\t0\t1"])):
        assert "objective=regression" in refusal(*table(tmp_path, heading, cells))


@pytest.mark.slow
def test_a_test_table_is_scored_on_the_same_target(tmp_path):
    source = NUMBERS, *table(tmp_path, "age", ["63", "42"]), f"dataset.test_file={tmp_path / 'test.csv'}"
    table(tmp_path, "height", ["170"], "test.csv", [9])
    assert "other label columns (height)" in refusal(*source)
    table(tmp_path, "height\tage", ["170\t30"], "test.csv", [9])
    assert values(load(*source).test) == [[30]]


def test_an_offset_that_would_swallow_the_differences(tmp_path):
    assert "Subtract 1700000000 " in refusal(NUMBERS, *arrays(tmp_path, 1_700_000_000 + np.arange(100)))
    assert len(load(NUMBERS, *arrays(tmp_path, 1_700_000_001 + 10**5 * np.arange(100))).train) == 100


@pytest.mark.parametrize(
    "classes",
    [
        ["Aves;Corvidae;Pica", "Aves;Paridae;Parus", "Aves;Paridae;Poecile"],
        ["[0, 10]", "[10, 20]", "[20, 30]"],
    ],
)
@pytest.mark.slow
def test_paths_and_ranges_are_still_classes(tmp_path, classes):
    data = load(*table(tmp_path, "label", classes))
    assert (data.classes, data.warnings) == (classes, [])
