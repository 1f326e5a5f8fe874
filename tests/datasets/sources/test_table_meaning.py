"""What a table's labels and other columns mean."""

import io
import zipfile

import numpy as np
import pytest

from tests.datasets.image_files import workbook, write_files
from tests.datasets.sources.tables import advised, load, refusal, save
from trainer.datasets.assembly import assemble
from trainer.datasets.labels import Labelling
from trainer.datasets.sources.table.load import load_table


def table(folder, header, rows, name="labels.csv"):
    write_files(folder, *(f"p{n}.png" for n in range(len(rows))))
    return save(folder, f"image,{header}\n" + "".join(f"p{n}.png,{row}\n" for n, row in enumerate(rows)), name)


def names(data, split="train"):
    return [data.classes[label] for label in data.splits[split].labels]


@pytest.mark.parametrize("pair", [("1", "1,000"), ("5", "5.000"), ("1.1", "1.10")])
@pytest.mark.slow
def test_different_numbers_stay_different(tmp_path, pair):
    assert load(table(tmp_path, "label", [f'"{label}"' for label in pair * 2])).classes == list(pair)


def test_a_stored_run_keeps_its_reading(tmp_path):
    rows = [f"{label},s{n // 3}" for n, label in enumerate(["1", "1.000", "a", "b", "a b", "a b"])]
    data = load(table(tmp_path, "label,subject", rows), "dataset.infer_layout=false")
    assert data.classes == ["1", "a", "a b", "b"] and "group" not in data.details["columns"]


@pytest.mark.parametrize("rows", [["a", "b", "a|b"], [f"{n}.37" for n in range(12)]], ids=["tags", "measurements"])
@pytest.mark.slow
def test_what_is_not_classes_is_refused_unless_the_user_insists(tmp_path, rows):
    file = table(tmp_path, "label", rows)
    assert names(load(file, *advised(refusal(file)))) == rows


@pytest.mark.parametrize(("one", "zero"), [("1", "0"), ("1.0", "0.0"), ("TRUE", "False"), ("1", "")])
@pytest.mark.parametrize("classes", ["fern,moss,reed", "x,y,z", "person,car,name", "2,1,0"])
@pytest.mark.slow
def test_one_hot_columns(tmp_path, classes, one, zero):
    classes, rows = classes.split(","), [",".join(one if n == at else zero for at in range(3)) for n in (0, 1, 2, 1)]
    val = table(tmp_path, ",".join(classes[::-1]), rows[:1], "val.csv")
    data = load(table(tmp_path, ",".join(classes), rows), f"dataset.val_file={val}", "dataset.overlap=keep")
    assert names(data) == [*classes, classes[1]] and names(data, "val") == classes[2:]


def test_one_hot_columns_among_others_are_advised_as_a_list(tmp_path):
    file = table(tmp_path, "site,red oak,2,银杏", ["north,1,0,0", "south,0,1,0", "north,0,0,1"])
    assert names(load(file, *advised(refusal(file)))) == ["red oak", "2", "银杏"]
    assert names(load(file, "dataset.label_column=[3,4,5]")) == ["red oak", "2", "银杏"]
    assert "row 2: site is 'north'" in refusal(file, "dataset.label_column=[2,3]")
    assert "label_column" in refusal(file, "dataset.label_column=[]")


@pytest.mark.parametrize(("last", "problem", "name"), [("1,1", "tags a, b", "a+b"), ("0,0", "all 0", "none")])
@pytest.mark.slow
def test_rows_with_several_ones_or_none_need_a_decision(tmp_path, last, problem, name):
    file = table(tmp_path, "a,b", ["1,0", "0,1", last])
    message = refusal(file)
    assert problem in message and names(load(file, *advised(message))) == ["a", "b", name]


def test_a_slip_in_a_one_hot_column_is_named_and_a_total_left_out(tmp_path):
    rows = ["1,0,0", "0,1,0", "0,0,1"] * 2
    assert "row 8: b is 'l'" in refusal(table(tmp_path, "a,b,c", [*rows, "0,l,0"]))
    file = table(tmp_path, "a,b,c", rows)
    assert names(load(save(tmp_path, file.read_text() + "Total,2,2,2"))) == list("abcabc")


@pytest.mark.slow
def test_many_blank_labels_may_be_a_class(tmp_path):
    file = table(tmp_path, "label", ["dent", "crack", ""] * 4)
    assert names(load(file, *advised(refusal(file)))) == ["dent", "crack"] * 4
    secret = table(tmp_path, "label,split", ["dent,train", "crack,train", ",test"] * 4)
    assert list(load(secret).splits) == ["train"]


@pytest.mark.parametrize("header", ["category,diagnosis", "species,class"])
@pytest.mark.slow
def test_a_vague_heading_does_not_win_over_a_specific_one(tmp_path, header):
    rows = ["a,x", "b,y", "a,z"]
    assert "More than one column" in refusal(table(tmp_path, header, rows))
    assert names(load(table(tmp_path, "label,diagnosis", rows))) == ["a", "b", "a"]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Bare Mossy Tall ", "p{n}.png 1 {flag} -1"),
        ("Bare,Mossy", "p{n}.png,0,{flag}"),
        ("image,Mossy", "r{n},p{n}.png,{flag}"),
    ],
)
@pytest.mark.slow
def test_a_header_without_its_first_heading_shifts_no_column(tmp_path, header, row):
    write_files(tmp_path, *(f"p{n}.png" for n in range(4)))
    file = save(tmp_path, "\n".join([header, *(row.format(n=n, flag=int(n == 2)) for n in range(4))]))
    assert names(load(file, "dataset.label_column=Mossy")) == list("0010")


def test_a_header_that_may_lack_any_heading_is_refused(tmp_path):
    write_files(tmp_path, "a.png", "b.png")
    file = save(tmp_path, "kind,site,\na.png,fern,north\nb.png,moss,south")
    assert "2 headings for 3 columns" in refusal(file, "dataset.label_column=site")


def test_pixels_in_one_cell(tmp_path):
    rows = [f"{n % 2},{' '.join(str(n + at) for at in range(25))}" for n in range(4)]
    data = load(save(tmp_path, "\n".join(["emotion,pixels", *rows])))
    assert names(data) == list("0101") and data.train.images.read(3)[1, :, 0].tolist() == [8, 9, 10, 11, 12]
    assert "same number of pixels" in refusal(save(tmp_path, "\n".join(["emotion,pixels", *rows, "1,2 3"])))


def test_the_other_columns_are_handed_on(tmp_path):
    file = table(tmp_path, "label,clip,split", ["a,c1,train", ",c2,train", "b,c3,train", "b,,test"])
    assert [rows.columns for rows in load_table(file).splits.values()] == [{"clip": ["c1", "c3"]}, {"clip": [""]}]


def test_a_label_of_0_and_1_beside_flags_stays_the_label(tmp_path):
    assert names(load(table(tmp_path, "target,left,right", ["0,1,0", "1,1,0", "1,0,1"]))) == ["0", "1", "1"]


def test_another_objective_gets_the_cells_unchecked(tmp_path):
    class Cells(Labelling):
        def plain(self, values, split):
            return values

        def numbered(self, labels, names, warnings):
            return names or ["value"], {"train": np.array(labels["train"], float)}

    file = table(tmp_path, "target,depth", [f"{n}.37,2" for n in range(12)])
    options = {"labelling": Cells(), "infer_layout": True, "cache": False}
    assert assemble(load_table(file, **options), Cells()).train.labels[1] == 1.37
    both = assemble(load_table(file, label_column=["target", "depth"], **options), Cells())
    assert (both.classes, both.train.labels[1].tolist()) == (["target", "depth"], [1.37, 2])


@pytest.mark.parametrize("heading", ["subject", "Person ID", "speaker", "patient_no"])
@pytest.mark.slow
def test_people_stay_on_one_side_of_the_split(tmp_path, heading):
    file = table(tmp_path, f"label,{heading}", [f"{'ab'[n % 2]},s{n // 4}" for n in range(16)])
    data = load(file, "dataset.val_fraction=0.25")
    assert len(data.val) == 4 and len({row // 4 for row in data.val.rows}) == 1
    assert len(set(data.train.group_digests)) == 4
    assert "group" not in load(file, "dataset.group_column=null").details["columns"]


@pytest.mark.parametrize(("header", "row"), [("person", "{0}"), ("label,person", "{0},Dr {0}")])
def test_people_who_are_the_classes_are_no_groups(tmp_path, header, row):
    data = load(table(tmp_path, header, [row.format(name) for name in "abab"]), "dataset.val_fraction=0.5")
    assert sorted(data.val.labels[data.val.rows]) == [0, 1]


def test_one_class_is_enough_for_a_run_that_has_begun(tmp_path):
    file = table(tmp_path, "label", ["moss", "moss"])
    assert "two or more" in refusal(file)
    assert names(assemble(load_table(file, cache=False), known_classes=["fern", "moss"])) == ["moss", "moss"]


@pytest.mark.parametrize(
    ("rows", "limit"),
    [
        ('<row r="2000000000"><c r="A2000000000"><v>1</v></c></row>', "1,048,576 rows"),
        ("".join(f'<row r="{n}"><c r="XFD{n}"/></row>' for n in range(4, 5000)), "50,000,000 empty cells"),
    ],
    ids=["far row", "far column"],
)
@pytest.mark.slow
def test_a_workbook_that_is_nearly_all_gaps_is_refused(tmp_path, rows, limit):
    plain = io.BytesIO(workbook(Plants=[["image", "label"], ["a.png", "a"], ["b.png", "b"]]))
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"</sheetData>", f"{rows}</sheetData>".encode()))
    assert f"sheet Plants has more than the limit of {limit}" in refusal(tmp_path / "a.xlsx")
