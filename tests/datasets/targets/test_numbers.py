import re
import shlex

import numpy as np
import pytest

from tests.datasets.sources.tables import advised
from tests.datasets.targets.tables import arrays, load, parquet, refusal, table, values
from trainer.datasets.targets.numbers import NumberLabelling

NUMBERS = "objective=regression"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "-2", "3e-7", ".25", "\u22124"], [1.5, -2, 3e-7, 0.25, -4]),
        (["1,5", "1,234", "2,000", "1.234,5"], [1.5, 1.234, 2, 1234.5]),
        (["1.5", "1,234", "2,000", "1,234.5"], [1.5, 1234, 2000, 1234.5]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["3,0", "1,234"], [3, 1.234]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1\u202f234,5", "1'000"], [1234.5, 1000]),
        (["1,5 kg", "2KG"], [1.5, 2]),
        (["$1,234.50", "-$3"], [1234.5, -3]),
        (["1.234", "2.345"], [1.234, 2.345]),
    ],
    ids=str,
)
@pytest.mark.slow
def test_numbers_as_spreadsheets_write_them(tmp_path, cells, expected):
    data = load(NUMBERS, *table(tmp_path, "weight", cells), "dataset.check_labels=false")
    assert (data.classes, [row[0] for row in values(data.train)]) == (["weight"], expected)


@pytest.mark.parametrize(
    ("cell", "others", "point", "comma"), [("1,234", "2,500", 1234, 1.234), ("1.234", "950", 1.234, 1234)]
)
@pytest.mark.slow
def test_a_mark_that_could_be_either_is_refused_until_it_is_settled(tmp_path, cell, others, point, comma):
    source = table(tmp_path, "price", [cell, others])
    assert f"row 2: price is '{cell}', which is {point} with objective.decimal=point" in refusal(NUMBERS, *source)
    for mark, expected in (("point", point), ("comma", comma)):
        assert values(load(NUMBERS, *source, f"objective.decimal={mark}").train)[0] == [expected]


@pytest.mark.parametrize("cell", ["heavy", "1-2", "1,2,3", "4 g", "1e99", "2020-01-02", "1 2", "inf"])
def test_a_fault_is_told_by_row(tmp_path, cell):
    assert f"row 4: weight is {cell!r}" in refusal(NUMBERS, *table(tmp_path, "weight", ["1", "2", cell, "4", "5"]))


@pytest.mark.slow
def test_several_columns_with_blanks(tmp_path):
    source = table(tmp_path, "id\tx\ty\tnote", ["1\t1,5\t1,234\ta", "2\tNA\t3\tb", "3\t\t\tc", "4\t4\t#DIV/0!\td"])
    data = load(NUMBERS, *source)
    assert (data.classes, values(data.train)) == (["x", "y"], [[1.5, 1.234], [None, 3], [4, None]])
    assert any("left out row 4" in warning for warning in data.warnings)
    assert load(NUMBERS, *source, "dataset.label_column=x").classes == ["x"]
    assert load(NUMBERS, *table(tmp_path, "width\ttarget", ["640\t1", "640\t2"])).classes == ["target"]


def test_three_digits_after_every_point_may_be_thousands_between_semicolons(tmp_path):
    source = table(tmp_path, "price", ["1.234", "2.500"])
    (file := tmp_path / "train.csv").write_text(file.read_text().replace("\t", ";"))
    assert "1234 with objective.decimal=comma" in refusal(NUMBERS, *source)


@pytest.mark.parametrize("make", [table, parquet], ids=["table", "parquet"])
@pytest.mark.slow
def test_bookkeeping_is_not_a_target_unasked(tmp_path, make):
    if make is table:
        source = table(tmp_path, "Image Width\tfile_size\tage", ["640\t91\t30", "480\t77\t41"])
    else:
        source = parquet(tmp_path, width=[640, 480], file_size=[91, 77], age=[30, 41])
    assert load(NUMBERS, *source, advised(refusal(NUMBERS, *source))[0]).classes == ["age"]


@pytest.mark.parametrize("far", [-9999, 999, -1, 61000])
@pytest.mark.slow
def test_a_value_far_outside_the_others_is_named(tmp_path, far):
    ages = [far if n in (3, 20) else 20 + n for n in range(40)]
    source = table(tmp_path, "age", list(map(str, ages)))
    message = refusal(NUMBERS, *source)
    leave_out, accept = advised(message)
    assert f"rows 5, 22: age is {far}," in message
    assert np.isnan(load(NUMBERS, *source, leave_out).train.labels[:, 0]).nonzero()[0].tolist() == [3, 20]
    assert load(NUMBERS, *source, accept).train.labels[3] == far
    assert "position 3, 20" in refusal(NUMBERS, *arrays(tmp_path, ages))


@pytest.mark.parametrize("seed", range(5))
def test_skewed_values_that_are_real_are_accepted(seed):
    random = np.random.default_rng(seed)
    prices, counts = random.lognormal(5, 2, 300), random.negative_binomial(0.3, 0.05, 300)
    two_kinds = np.append(random.normal(5, 1, 200), random.normal(900, 9, 100))
    labelling, values = NumberLabelling(), np.stack([prices, counts, two_kinds, random.pareto(1.2, 300)], 1)
    assert labelling.numbered({"train": labelling.plain(values, "train")}, None, [])[1]["train"].shape == (300, 4)


@pytest.mark.slow
def test_arrays_and_parquet(tmp_path):
    assert values(load(NUMBERS, *arrays(tmp_path, [0.5, 7])).train) == [[0.5], [7]]
    assert "position 1" in refusal(NUMBERS, *arrays(tmp_path, [0.5, np.inf]))
    for columns, classes in (
        ({"image_id": [1, 2], "age": [3, None], "mass": [0.5, 2.0]}, ["age", "mass"]),
        ({"label": [[3, None], [0.5, 2.0]]}, ["value_0", "value_1"]),
    ):
        data = load(NUMBERS, *parquet(tmp_path, **columns))
        assert data.classes == classes and np.nansum(data.train.labels) == 5.5


def test_validation_spans_the_range(tmp_path):
    data = load(NUMBERS, *table(tmp_path, "age", list(map(str, range(100)))), "dataset.val_fraction=0.1")
    assert sorted(data.val.labels[data.val.rows, 0] // 10) == list(range(10))


WEIGHTS = [f"{n},{n % 9 + 1}7" for n in range(40)]


@pytest.mark.parametrize(
    ("objective", "make", "classes"),
    [
        ("classification", lambda at: table(at, "tags", ["a", "b", "a b"]), ["a", "b"]),
        ("classification", lambda at: table(at, "label", ["a", "b", "a+b"]), ["a", "b"]),
        ("classification", lambda at: table(at, "a\tb", ["1\t0", "1\t1"]), ["a", "b"]),
        ("classification", lambda at: table(at, "a\tb", ["yes\tno", "yes\tyes"]), ["a", "b"]),
        ("classification", lambda at: table(at, "target", [f"{each} kg" for each in WEIGHTS]), ["target"]),
        ("classification", lambda at: table(at, "a\tb", ["19\t3", "7\t2.5"]), ["a", "b"]),
        ("classification", lambda at: arrays(at, [0.5, 2]), ["value"]),
        ("classification", lambda at: arrays(at, [[0.5, 2], [3, 4]]), ["value_0", "value_1"]),
        ("classification", lambda at: arrays(at, [[1, 1], [0, 1]]), ["label_0", "label_1"]),
        ("classification", lambda at: parquet(at, labels=[["a"], ["a", "b"]]), ["a", "b"]),
        ("classification", lambda at: parquet(at, a=[1, 0], b=[1, 1]), ["a", "b"]),
        ("classification", lambda at: parquet(at, mass=[1.5, 7]), ["mass"]),
        ("multilabel", lambda at: table(at, "target", WEIGHTS), ["target"]),
        ("multilabel", lambda at: table(at, "a\tb", ["19\t3", "7\t2.5"]), ["a", "b"]),
        ("multilabel", lambda at: arrays(at, [0.5, 2]), ["value"]),
        ("regression", lambda at: table(at, "label", ["cat", "dog"]), ["cat", "dog"]),
    ],
    ids=range(16),
)
@pytest.mark.slow
def test_the_advice_to_change_the_objective_works(tmp_path, objective, make, classes):
    source = make(tmp_path)
    advice = re.search(
        r"objective=\w+( \S*objective\.separator=\S+(?=\.))?", refusal(f"objective={objective}", *source)
    )
    assert load(*shlex.split(advice[0]), *source).classes == classes


@pytest.mark.slow
def test_what_another_objective_suits_better_is_announced(tmp_path):
    assert "objective=classification" in load("objective=multilabel", *table(tmp_path, "label", ["a", "b"])).warnings[0]
    assert "objective=multilabel" in load(NUMBERS, *table(tmp_path, "a\tb", ["1\t0", "1\t1"])).warnings[-1]
