"""The rules on the values of labels hold for every source."""

import io
import tarfile

import numpy as np
import pytest

from tests.datasets.sources.tables import advised
from tests.datasets.targets.tables import arrays, load, parquet, picture, refusal, table


def folders(root, labels):
    for number, label in enumerate(labels):
        (root / "photos" / str(label)).mkdir(parents=True, exist_ok=True)
        (root / "photos" / str(label) / f"{number}.png").write_bytes(picture(number))
    return ["dataset=folder", f"dataset.root={root / 'photos'}", "dataset.cache=false"]


def shards(root, labels):
    with tarfile.open(root / "train-0.tar", "w") as archive:
        for number, label in enumerate(labels):
            for ending, content in (("png", picture(number)), ("cls", str(label).encode())):
                (member := tarfile.TarInfo(f"{number}.{ending}")).size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return ["dataset=shards", f"dataset.root={root}"]


SOURCES = {
    "folders": folders,
    "table": lambda root, labels: table(root, "label", labels),
    "parquet": lambda root, labels: parquet(root, label=labels),
    "shards": shards,
    "arrays": arrays,
}


@pytest.fixture(params=SOURCES)
def source(request, tmp_path):
    return lambda labels: SOURCES[request.param](tmp_path, labels)


def counts(data):
    return dict(zip(data.classes, np.bincount(data.train.labels[data.train.rows]).tolist(), strict=True))


@pytest.mark.slow
def test_two_spellings_of_a_class(source):
    given = source(["red fox", "red fox", "red_fox", "hare"] * 2)
    merge, keep = advised(refusal(*given))
    assert counts(load(*given, merge)) == {"hare": 2, "red fox": 6}
    assert len(load(*given, keep).classes) == len(load(*given, "dataset.strict_reading=false").classes) == 3


@pytest.mark.parametrize("labels", [["hare", "fox", "NA"], ["hare", "fox", "no_label"], [1, 0, -1]], ids=str)
@pytest.mark.slow
def test_a_mark_for_no_label(source, labels):
    given = source(labels * 2)
    leave_out, accept = advised(refusal(*given))
    assert counts(load(*given, leave_out)) == {str(labels[1]): 2, str(labels[0]): 2}
    assert len(load(*given, accept).classes) == 3


def test_row_numbers(source):
    assert "are different for 12 of the 12 images" in refusal(*source(list(range(12))))


@pytest.mark.slow
def test_a_trained_models_spelling_is_followed(source):
    assert load(*source([0, 1, 1, 0]), known=["00000", "00001"]).classes == ["00000", "00001"]


@pytest.mark.parametrize(
    "labels", [[-1, 1], [-2, -1, 0, 1], ["none", "mild"], ["A+", "A-", "A"], ["1-2", "12"]], ids=str
)
@pytest.mark.slow
def test_real_classes_raise_no_question(tmp_path, labels):
    assert len(load(*table(tmp_path, "label", labels * 3)).classes) == len(labels)


@pytest.mark.slow
def test_a_held_out_table_follows_the_training_spelling_or_is_secret(tmp_path):
    given = *table(tmp_path, "label", ["007", "012"]), f"dataset.test_file={tmp_path / 'test.csv'}"
    table(tmp_path, "label", [12, 7], "test.csv", [8, 9])
    assert load(*given).test.labels.tolist() == [1, 0]
    table(tmp_path, "label", [-1, -1], "test.csv", [8, 9])
    assert load(*given).test is None


@pytest.mark.parametrize("slip", ["haer", "fox (too dark)"])
@pytest.mark.slow
def test_a_rare_class_is_a_slip_only_if_it_is_like_another(tmp_path, slip):
    assert len(load(*table(tmp_path, "label", ["hare", "fox"] * 3 + ["badger"])).classes) == 3
    given = table(tmp_path, "label", ["hare", "fox"] * 3 + [slip])
    assert len(load(*given, *advised(refusal(*given))).classes) == 3


@pytest.mark.slow
def test_a_tag_for_no_label(tmp_path):
    given = "objective=multilabel", *table(tmp_path, "tags", ["sea;sun", "NA", "sun"])
    assert load(*given, advised(refusal(*given))[0]).train.labels.tolist() == [[1, 1], [0, 0], [0, 1]]
