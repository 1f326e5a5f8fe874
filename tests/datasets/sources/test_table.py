import csv
import io
import random
import unicodedata
import zipfile

import numpy as np
import pytest

from tests.datasets.image_files import all_pixels, noise, workbook, write_files
from tests.datasets.sources.tables import CLEAN, FORMS, PAIRS, advised, lines, load, read, refusal, save
from trainer.datasets.sources.table.formats import workbook as workbook_format
from trainer.datasets.sources.table.rows import MAX_ROW_BYTES
from trainer.errors import UserError


@pytest.fixture
def folder(tmp_path):
    write_files(tmp_path, *(name for name, _ in PAIRS))
    return tmp_path


def test_the_shipped_option_loads_a_table(folder):
    data = load(save(folder, CLEAN), "dataset.cache=auto")
    assert (data.classes, data.train.labels.tolist(), data.warnings) == (["cat", "dog"], [1, 0] * 4, [])
    assert all_pixels(data.train.images) == [noise(seed).tolist() for seed in range(8)]
    assert data.details["columns"] == {"image": "image", "label": "label"}


@pytest.mark.parametrize("form", FORMS)
def test_every_ordinary_form_reads_as_the_clean_one(folder, form):
    assert read(save(folder, FORMS[form])) == (PAIRS, [])


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_of_forms_is_read_back(folder, seed):
    pick = random.Random(seed).choice
    names, encoding = pick(
        [
            (["a, b", 'c "d"', "e;f", "g\th", "none"], pick(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])),
            (["café", "größe"], "cp1252"),
            (["正常", "缺陷", "划痕样品"], "gbk"),
        ]
    )
    expected = [(name, names[n % len(names)]) for n, (name, _) in enumerate(PAIRS)]
    spell = pick([str, lambda name: name[:-4], lambda name: int(name[:-4]), lambda name: folder / name])
    order, pad = pick([1, -1]), pick(["", " "])
    rows = [*pick([[], [["image", "label"]], [["File Name", "Class"]]]), *([spell(n), pad + c] for n, c in expected)]
    rows = [*pick([[], [["Survey"]], [[], ["Survey", ""]]]), *(row[::order] for row in rows), *pick([[], [["", ""]]])]
    dialect = {"delimiter": pick(",;\t"), "lineterminator": pick(["\n", "\r\n"]), "quoting": pick([0, csv.QUOTE_ALL])}
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    given = None if encoding.startswith("utf") else encoding
    assert read(save(folder, text.getvalue().encode(encoding)), encoding=given)[0] == expected


@pytest.mark.parametrize("original", [CLEAN.encode(), FORMS["workbook"]], ids=["text", "workbook"])
@pytest.mark.slow
def test_a_damaged_table_never_crashes_and_changes_one_row_at_most_unannounced(folder, original):
    chance = random.Random(0)
    for _ in range(150):
        content = bytearray(original)
        content[chance.randrange(len(content))] = chance.choice(b'\0\n",; x\xff')
        try:
            pairs, warnings = read(save(folder, bytes(content)))
        except UserError as error:
            assert "labels.csv" in str(error)
        else:
            assert warnings or (len(pairs) == len(PAIRS) and len(set(pairs) - set(PAIRS)) <= 1)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "café größe"),
        ("cp1250", "żółw łoś"),
        ("cp1251", "кошка Собака"),
        ("gb18030", "正常 缺陷A"),
        ("cp932", "ねこ 犬"),
        ("cp950", "正常 缺陷 刮痕樣品"),
    ],
)
@pytest.mark.slow
def test_a_guess_at_a_code_page_is_shown_and_not_trained_on(folder, encoding, text):
    file = save(folder, f"image,label\n00001.jpg,{text}\n00002.jpg,other\n".encode(encoding))
    message = refusal(file)
    assert text in message and text in load(file, *advised(message)).classes
    assert text in load(file, "dataset.strict_reading=false").classes


def test_a_table_in_two_encodings_is_refused(folder):
    with pytest.raises(UserError, match=r"is not UTF-8.*dataset\.encoding"):
        read(save(folder, CLEAN.replace("cat", "café").encode().replace(b"dog", "thé".encode("cp1252"))))


def test_an_encoding_matters_only_for_the_labels_and_the_files(folder):
    notes = lines("{name},{label},还不错", "image,label,备注")
    assert read(save(folder, notes.encode("gbk"))) == (PAIRS, [])
    write_files(folder, "狗.jpg")
    with pytest.raises(UserError, match=r"dataset\.encoding"):
        read(save(folder, f"{CLEAN}狗.jpg,cat\n".encode("gbk")), skip_unreadable=True)
    with pytest.raises(UserError, match=r"dataset\.encoding"):
        read(save(folder, lines("{name},0,1", "image,猫,狗").replace("0,1", "1,0", 4).encode("gbk")))


def test_an_encoding_can_be_given(folder):
    file = save(folder, CLEAN.replace("cat", "개").replace("dog", "고양이").encode("cp949"))
    told = load(file, "dataset.encoding=cp949")
    assert (told.classes, told.warnings) == (["개", "고양이"], [])
    with pytest.raises(UserError, match="row 2 is not utf-8"):
        read(file, encoding="utf8")
    with pytest.raises(UserError, match="must be an encoding"):
        read(file, encoding="excel")


def test_paths_start_from_the_root_or_the_table_in_any_spelling(tmp_path):
    write_files(tmp_path, "photos/Cats/a.png", f"photos/{unicodedata.normalize('NFD', 'é')}.png", "b.v2.png")
    file = save(tmp_path, "image,label\ncats\\a.png,x\né,y\nb.v2,x\n")
    images = load(file, f"dataset.root={tmp_path / 'photos'}").train.images
    assert all_pixels(images) == [noise(seed).tolist() for seed in range(3)]
    with pytest.raises(UserError, match=r"dataset\.root .* such as .*photos"):
        read(save(tmp_path, "image,label\né,y\n"))


REFUSALS = {
    CLEAN + "9.jpg,cat\n,dog\n": r"2 of 10 images .* '9.jpg' \(row 10\), '' \(row 11\)",
    "9,cat\n" + lines("{n},{label}"): r"'9' \(row 1\)",
    CLEAN.replace("2.jpg,cat", "2.jpg,cat."): r"row 3: 'cat' and 'cat\.' differ",
    CLEAN + "1,cat\n": r"00001.jpg is 'dog' in row 2 and 'cat' in row 10",
    CLEAN.replace("2.jpg,cat", "2.jpg,Cat"): r"row 3: 'cat' and 'Cat' differ",
    CLEAN.replace("2.jpg,cat", "2.jpg,c at"): r"row 3: 'cat' and 'c at' differ",
    CLEAN.replace("2.jpg,cat", "2.jpg,cta"): r"row 3: no other image has 'cta'. Did you mean cat",
    CLEAN.replace("2.jpg,cat", "2.jpg,cat, tabby"): "row 3 has more cells",
    lines('{name},{label},"5', "image,label,notes"): "row 2 opens a quote",
    lines("{name},{label},x", "image,label,class"): r"could hold the label \(label, class\)",
    lines("{name},{label},x", "image,kind,colour"): r"columns are 'image', 'kind', 'colour'. Set dataset.label_column",
    lines("{name},{label},fold{n}", "image,label,split"): r"the split is 'fold1'.* in rows 2, 3",
    lines("{name},", "image,label"): "has no label",
    "image,label\n": "no rows below it",
    "": "it is empty",
    b"\xd0\xcf\x11\xe0": r"an \.xls file",
    b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR": "not text",
}


@pytest.mark.parametrize("content", REFUSALS, ids=range(len(REFUSALS)))
def test_a_doubtful_table_is_refused_by_row(folder, content):
    with pytest.raises(UserError, match=REFUSALS[content]):
        read(save(folder, content))


def test_an_id_that_fits_two_files_is_refused(folder):
    write_files(folder, "001.png")
    assert read(save(folder, CLEAN.replace(".jpg", "")))[0] == PAIRS
    with pytest.raises(UserError, match=r"row 2: '1' could be .*00001\.jpg, .*001\.png"):
        read(save(folder, FORMS["zeros dropped"]))


def test_rows_that_are_left_out_are_reported(folder):
    pairs, warnings = read(save(folder, CLEAN + "2.jpg,\n3,#N/A\n1,dog\n9,dog\n"), skip_unreadable=True)
    assert pairs == PAIRS
    for warning, expected in zip(
        warnings, ["rows 10, 11, for want", "'9' (row 13)", "row 12, for repeating"], strict=True
    ):
        assert expected in warning


def test_what_is_assumed_is_announced(folder):
    pairs, (warning,) = read(save(folder, lines("{name},{label}", "Aufnahme,Tier")))
    assert pairs == PAIRS and "Tier for the labels, under the header Aufnahme, Tier" in warning
    pairs, (warning,) = read(save(folder, CLEAN + "Total,8\n"))
    assert pairs == PAIRS and "row 10, which is a total" in warning


def test_numbered_labels_are_not_taken_for_numbered_files(folder):
    content = lines("{label},{n}").replace("cat", "1").replace("dog", "2")
    assert read(save(folder, content))[0] == [(name, "1" if label == "cat" else "2") for name, label in PAIRS]


def test_pixels_follow_their_numbers_and_may_be_saved_by_numpy(tmp_path):
    order = sorted(range(25), key=str)
    rows = [["label", *(f"pixel{n}" for n in order)], [0, *order], [1, *order]]
    data = load(save(tmp_path, "\n".join(",".join(map(str, row)) for row in rows)))
    assert data.train.images.read(0).ravel().tolist() == list(range(25))
    np.savetxt(tmp_path / "saved.csv", [[label, *range(25)] for label in (0, 12)], delimiter=",")
    saved = load(tmp_path / "saved.csv")
    assert saved.classes == ["0", "12"] and all_pixels(saved.train.images) == all_pixels(data.train.images)


def test_similar_labels_are_merged_or_kept_on_request(folder):
    file = save(folder, CLEAN.replace("2.jpg,cat", "2.jpg,Cat"))
    assert load(file, "dataset.similar_labels=merge").classes == ["cat", "dog"]
    assert load(file, "dataset.similar_labels=keep").classes == ["Cat", "cat", "dog"]


def test_numbers_are_classes_in_numeric_order(folder):
    assert load(save(folder, CLEAN.replace("cat", "10.0", 1).replace("cat", "10").replace("dog", "9"))).classes == [
        "9",
        "10",
    ]


def test_columns_are_chosen_by_name_or_position(folder):
    file = save(folder, lines("{name},{label},n{n}", "image,kind,colour"))
    assert (
        load(file, "dataset.label_column=Kind").classes
        == load(file, "dataset.label_column=2").classes
        == ["cat", "dog"]
    )
    with pytest.raises(UserError, match=r"label_column=kin: .* no such column"):
        load(file, "dataset.label_column=kin")


@pytest.mark.parametrize(
    ("heading", "values"), [("split", ["Train", "valid", "TEST"]), ("wo", ["training", "val", "test"])]
)
@pytest.mark.slow
def test_a_split_column_is_followed(folder, heading, values):
    rows = [f"{name},{label},{values[max(0, n - 5)]}" for n, (name, label) in enumerate(PAIRS)]
    file = save(folder, "\n".join([f"image,label,{heading}", *rows]))
    data = load(file)
    assert (len(data.train), data.val.labels.tolist(), data.test.labels.tolist()) == (6, [1], [0])
    assert len(load(file, "dataset.split_column=null").train) == 8


def test_a_class_named_train_is_not_a_split(folder):
    assert load(save(folder, CLEAN.replace("cat", "train").replace("dog", "test"))).classes == ["test", "train"]


def test_a_further_table_shares_the_classes(folder):
    file = save(folder, CLEAN)
    data = load(file, f"dataset.test_file={save(folder, 'id,label' + chr(10) + '1,dog', 'test.csv')}")
    assert data.test.labels.tolist() == [1] and "1 of the 8 training images have a copy in test" in data.warnings[0]
    with pytest.raises(UserError, match=r"val\.csv, row 1: no training image has 'fox'"):
        load(file, f"dataset.val_file={save(folder, '00001.jpg,fox', 'val.csv')}")


@pytest.mark.slow
def test_groups_stay_together_and_the_order_of_rows_changes_no_split(folder):
    def held(header, rows, seed):
        data = load(save(folder, "\n".join([header, *rows])), "dataset.val_fraction=0.5", f"dataset.split_seed={seed}")
        return sorted(int(data.val.images.name(row)[-9:-4]) for row in data.val.rows)

    rows = [f"{name},{label},p{n // 2}" for n, (name, label) in enumerate(PAIRS)]
    for seed in range(2):
        first, second, third, fourth = held("image,label,patient_id", rows, seed)
        assert (first % 2, second, third % 2, fourth) == (1, first + 1, 1, third + 1)
        assert held("image,label,note", rows, seed) == held("image,label,note", rows[::-1], seed)


def test_the_sheet_with_the_columns_is_read_unless_another_is_named(folder):
    content = workbook(Notes=[["Read me"]], All=[["image", "label"], *PAIRS], Few=[["image", "label"], *PAIRS[:2]])
    file = save(folder, content, "labels.xlsx")
    assert "on the sheets All, Few. Choose one with dataset.sheet" in refusal(file)
    with_notes = workbook(Notes=[["Read me"]], All=[["image", "label"], *PAIRS])
    assert read(save(folder, with_notes, "notes.xlsx")) == (PAIRS, [])
    assert read(file, sheet="Few") == (PAIRS[:2], [])
    with pytest.raises(UserError, match="Notes, All, Few"):
        read(file, sheet="Many")


@pytest.mark.parametrize("header", ["label,pixel{}", "label,1x{}", None])
def test_a_table_of_pixels(tmp_path, header):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 25))
    rows = [f"{n % 2}," + ",".join(map(str, row)) for n, row in enumerate(pixels)]
    names = ["label," + ",".join(header[6:].format(n) for n in range(25))] if header else []
    data = load(save(tmp_path, "\n".join([*names, *rows])))
    np.testing.assert_array_equal(data.train.images.pixels, pixels.reshape(6, 5, 5, 1).astype(np.uint8), strict=True)
    assert (data.classes, data.train.labels.tolist()) == (["0", "1"], [0, 1] * 3)
    with pytest.raises(UserError, match=f"row {len(names) + 7} has a pixel that is missing"):
        load(save(tmp_path, "\n".join([*names, *rows, "1,2,3"])))


def test_a_table_of_deep_pixels_gets_a_range(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 25))
    file = save(tmp_path, "\n".join(f"{n % 2}," + ",".join(map(str, row * 16)) for n, row in enumerate(pixels)))
    data = load(file)
    assert data.details["fitted"] == {"value_range": [0, 4095]}
    assert np.abs(data.train.images.pixels.reshape(6, 25) - pixels).max() <= 1
    assert load(file, "dataset.value_range=[0,8191]").train.images.pixels.max() <= 127


def test_colour_pixels_need_their_shape(tmp_path):
    planes = np.random.default_rng(0).integers(0, 256, (2, 3, 5, 6))
    rows = [",".join(map(str, [*image.ravel(), name])) for image, name in zip(planes, "ab", strict=True)]
    file = save(tmp_path, "\n".join([",".join([*(f"pixel_{n}" for n in range(90)), "label"]), *rows]))
    with pytest.raises(UserError, match=r"90 pixels in a row.*dataset\.image_shape"):
        load(file)
    assert (load(file, "dataset.image_shape=[3,5,6]").train.images.pixels == planes.transpose(0, 2, 3, 1)).all()


def test_a_row_may_be_long_up_to_the_limit(folder):
    notes = lines("{name},{label},", "image,label,notes")
    assert read(save(folder, notes.rstrip() + "x" * 2**18))[0] == PAIRS
    with pytest.raises(UserError, match="row 9 is longer than the limit of 16,777,216 bytes"):
        read(save(folder, notes.rstrip() + "x" * MAX_ROW_BYTES))


def test_a_workbook_that_unpacks_past_the_limit_is_refused(folder, monkeypatch):
    file = save(folder, FORMS["workbook"], "labels.xlsx")
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(2**20))
    monkeypatch.setattr(workbook_format, "MAX_UNPACKED_BYTES", 2**20)
    with pytest.raises(UserError, match="more than the limit of 1,048,576"):
        read(file)
