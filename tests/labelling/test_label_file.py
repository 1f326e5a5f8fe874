import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.labelling.heaps import labels_in
from trainer.datasets.sources.table.samples import TableReader
from trainer.errors import UserError
from trainer.labelling.chooser import DISCARDED, SKIPPED
from trainer.labelling.label_file import Change, LabelFile

NAMES = [f"{number}.jpg" for number in range(4)]


def opened(folder, names=NAMES):
    for name in names:
        (folder / name).touch()
    return LabelFile(folder / "labels.csv", [str(folder / name) for name in names])


def give(file, decisions):
    before = file.read().decided
    return file.change(Change(photos=[(name, before.get(name), new) for name, new in decisions.items()]))


def test_the_table_holds_only_labels_and_the_rest_is_remembered(tmp_path):
    decisions = {"0.jpg": "cat", "1.jpg": SKIPPED, "2.jpg": DISCARDED}
    give(file := opened(tmp_path), decisions | {"3.jpg": "dog"})
    give(file, {"3.jpg": None})
    file.change(Change(classes=["owl", "cat"]))
    assert file.path.read_bytes() == "\ufeffpath,label\r\n0.jpg,cat\r\n".encode()
    again = opened(tmp_path).read()
    assert (again.decided, again.classes, again.lacking) == (decisions, ["owl", "cat"], {})


def test_a_change_leaves_what_was_decided_meanwhile_and_may_be_sent_twice(tmp_path):
    give(file := opened(tmp_path), {"0.jpg": "cat"})
    late = Change(photos=[("0.jpg", None, "dog"), ("1.jpg", None, "dog"), ("../secret.jpg", None, "dog")])
    assert file.change(late) == file.change(late) == ["0.jpg", "../secret.jpg"]
    assert labels_in(file.path) == {"0.jpg": "cat", "1.jpg": "dog"}


def test_two_commands_can_share_a_table(tmp_path):
    names = [f"{number}.jpg" for number in range(20)]
    files = [opened(tmp_path, names), opened(tmp_path, names)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda at: files[at % 2].change(Change(photos=[(names[at], None, "cat")])), range(20)))
    assert labels_in(files[0].path) == dict.fromkeys(names, "cat")


@pytest.mark.skipif(os.name == "nt", reason="Windows forbids these names")
def test_training_reads_odd_names_as_they_were_given(tmp_path):
    names = ["=1+1.jpg", " space.jpg", "#1.jpg", 'a,"b";.jpg', "猫\n.jpg", "~.jpg"]
    file = opened(tmp_path, [*names, "back\\slash.jpg"])
    classes = ["-ve", "=SUM(A1)", "Käfer", '"a", b', "007", "<b>"]
    give(file, dict(zip(file.photos, classes, strict=True)))
    rows = TableReader().read(file.path, "train")["train"]
    assert (list(rows.sources), rows.labels) == ([str(tmp_path / name) for name in names], classes)
    assert file.read().classes == classes and file.unnamed == [str(tmp_path / "back\\slash.jpg")]
    assert not any(cell[0] in "=+-@" for row in labels_in(file.path).items() for cell in row)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_an_edit_in_a_spreadsheet_is_kept_with_its_own_rows_and_columns(tmp_path, encoding):
    give(file := opened(tmp_path), {"0.jpg": "cat", "1.jpg": "cat", "2.jpg": "cat"})
    rows = ["My photos;;", "Note;Label;Path", "blurred;dog;0.JPG", ";;1.jpg", "ask Ann;cat;2.jpg", ";owl;other/9.jpg"]
    file.path.write_text("\n".join(rows), encoding)
    assert file.read().decided == {"0.jpg": "dog", "2.jpg": "cat", "other/9.jpg": "owl"} and not file.read().lacking
    give(file, {"1.jpg": "dog", "2.jpg": None, "3.jpg": "cat"})
    assert file.path.read_text("utf-8-sig").splitlines() == [
        *("My photos,,", "Note,Label,Path", "blurred,dog,0.JPG", ",dog,1.jpg"),
        *("ask Ann,,2.jpg", ",owl,other/9.jpg", ",cat,3.jpg"),
    ]


def test_labels_that_an_old_copy_overwrote_wait_to_be_put_back(tmp_path):
    give(file := opened(tmp_path), {"0.jpg": "cat"})
    old = file.path.read_bytes()
    give(file, {"1.jpg": "dog", "2.jpg": "dog"})
    file.path.write_bytes(old)
    give(file, {"3.jpg": "cat"})
    assert opened(tmp_path).read().lacking == {"1.jpg": "dog", "2.jpg": "dog"}
    give(file, {"1.jpg": "dog", "2.jpg": None})
    assert labels_in(file.path) == {"0.jpg": "cat", "3.jpg": "cat", "1.jpg": "dog"} and not file.read().lacking


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,suggested,confidence\n0.jpg,cat,0.9\n", "one headed label"),
        (b"path,label\n0.jpg,cat\n./0.jpg,dog\n", "row 3: 0.jpg is cat"),
        (b'path,label\n0.jpg,"cat\n1.jpg,dog\n', "row 2 opens a quote"),
        (b"path,label\n0.jpg,K\xe4fer\n", "Save it as CSV UTF-8"),
    ],
)
def test_a_table_that_could_be_misread_is_refused_and_left_alone(tmp_path, content, message):
    (file := opened(tmp_path)).path.write_bytes(content)
    with pytest.raises(UserError, match=message):
        file.change(Change(photos=[("3.jpg", None, "cat")]))
    assert file.path.read_bytes() == content
