"""Where a table's images lie, and the forms that published tables take."""

import json
import os
import re
import zlib
from pathlib import Path

import pytest

from tests.datasets.image_files import write_files
from tests.datasets.sources.tables import FORMS, PAIRS, advised, load, read, refusal, save
from trainer.datasets.assembly import assemble
from trainer.datasets.sources.table import paths
from trainer.datasets.sources.table.load import load_table
from trainer.errors import UserError

IDS = range(1, 13)
KIND = {n: ("fern", "moss", "reed")[n % 3] for n in IDS}


def place(root, template, ids=IDS):
    write_files(root, *(template.format(n=n, kind=KIND.get(n)) for n in ids), first=zlib.crc32(template.encode()))


def table(root, header="id,label", row="{n},{kind}", ids=IDS, name="labels.csv"):
    (root / name).parent.mkdir(exist_ok=True, parents=True)
    return save(root, "\n".join([header, *(row.format(n=n, kind=KIND[n]) for n in ids)]) + "\n", name)


def folders(split, root):
    return {Path(split.images.name(row)).parent.relative_to(root.resolve()).as_posix() for row in split.rows}


def labels(data):
    return {
        int(re.findall(r"\d+", data.train.images.name(row))[-1]): data.classes[data.train.labels[row]]
        for row in data.train.rows
    }


@pytest.mark.parametrize(
    ("header", "row", "template"),
    [
        ("id,label", "{n},{kind}", "a/b/c/{n:03}.png"),
        ("id,label", "{n}.png,{kind}", "photos/{kind}/{n}.png"),
        ("path,label", "{kind}\\{n}.png,{kind}", "all/photos/{kind}/{n}.png"),
        ("", "leaf{n} {kind}", "photos/leaf{n}.png"),
        ("sample,label", "leaf{n},{kind}", "photos/leaf{n}.png"),
    ],
)
@pytest.mark.slow
def test_images_are_found_at_any_depth(tmp_path, header, row, template):
    place(tmp_path, template)
    data = load(table(tmp_path, header, row))
    assert labels(data) == KIND and "found its images by name" in data.warnings[0]


@pytest.mark.parametrize("first", ["one", "."])
def test_images_in_several_folders_are_all_read_even_when_skipping(tmp_path, first):
    place(tmp_path, first + "/{n}.png", IDS[:6])
    place(tmp_path, "two/{n}.png", IDS[6:])
    assert labels(load(table(tmp_path), "dataset.skip_unreadable=true")) == KIND


def test_a_stored_run_still_skips_what_lies_in_subfolders(tmp_path):
    place(tmp_path, "{n}.png", IDS[:6])
    place(tmp_path, "two/{n}.png", IDS[6:])
    assert len(load(table(tmp_path), "dataset.skip_unreadable=true", "dataset.infer_layout=false").train) == 6


@pytest.mark.parametrize("other", ["test", "test1", "TestImages", "testset/deep", "valid", "train_masks"])
@pytest.mark.slow
def test_training_labels_never_go_to_another_splits_images(tmp_path, other):
    place(tmp_path, other + "/{n}.png")
    file = table(tmp_path)
    if "masks" not in other:
        assert other not in refusal(file).replace(str(tmp_path), "")
    place(tmp_path, "train/{n}.png", IDS[:-1])
    assert "1 of 12 images" in refusal(file)
    place(tmp_path, "train/{n}.png", IDS[-1:])
    assert folders(load(file).train, tmp_path) == {"train"}


@pytest.mark.slow
def test_each_list_starts_from_the_folder_of_its_split(tmp_path):
    root = tmp_path / "plants"
    for split in ("train", "val", "test"):
        place(root, split + "/{n}.png")
    train, val, test = (table(root, "", "{n}.png {kind}", name=f"lists/{name}.txt") for name in "abc")
    others = f"dataset.val_file={val}", f"dataset.test_file={test}"
    data = load(train, *others, *advised(refusal(train, *others)))
    assert {name: folders(split, root) for name, split in data.splits.items()} == {s: {s} for s in data.splits}
    assert len(data.splits) == 3


@pytest.mark.slow
def test_held_out_rows_may_be_cut_from_the_training_folder(tmp_path):
    place(tmp_path, "train/{n}.png")
    place(tmp_path, "test/{n}.png")
    rows = [f"{n},{KIND[n]},{'train' if n < 7 else 'val' if n < 10 else 'test'}" for n in IDS]
    file = save(tmp_path, "\n".join(["id,label,split", *rows]))
    (override,) = advised(refusal(file))
    assert [folders(split, tmp_path) for split in load(file, override).splits.values()] == [{"train"}] * 3


def test_one_table_for_the_folders_of_all_splits_keeps_them_apart(tmp_path):
    place(tmp_path, "train/{n}.png", IDS[:9])
    place(tmp_path, "test/{n}.png", IDS[9:])
    data = load(table(tmp_path))
    assert (len(data.train), folders(data.test, tmp_path)) == (9, {"test"}) and "3 test" in data.warnings[1]


def test_a_class_folder_is_not_a_split(tmp_path):
    place(tmp_path, "test/{n}.png", IDS[:6])
    place(tmp_path, "exam/{n}.png", IDS[6:])
    file = save(tmp_path, "id,label\n" + "".join(f"{n},{'test' if n < 7 else 'exam'}\n" for n in IDS))
    assert len(load(file).train) == 12


def test_an_ambiguous_name_is_refused_with_the_roots_that_fit(tmp_path):
    for folder in ("by day", "night", "test"):
        place(tmp_path, folder + "/{n}.png")
    place(tmp_path, "samples/{n}.png", [1])
    file = table(tmp_path)
    found = [folders(load(file, override).train, tmp_path) for override in advised(refusal(file))]
    assert found == [{"by day"}, {"night"}]


@pytest.mark.parametrize("count", [2, 40])
def test_no_root_is_advised_for_names_that_each_class_folder_repeats(tmp_path, count):
    write_files(tmp_path, *(f"photos/kind{n}/a.png" for n in range(count)))
    message = refusal(save(tmp_path, "image,label\n" + "".join(f"a.png,{n}\n" for n in range(count))))
    assert "row 2: 'a.png' could be" in message and not advised(message)


@pytest.mark.parametrize("count", [2, 40])
@pytest.mark.parametrize("template", ["{split}/Kind{n}", "photos/kind{n}/{split}"])
@pytest.mark.slow
def test_a_name_that_each_class_folder_repeats_is_settled_by_the_label(tmp_path, template, count):
    rows = [(n, split) for n in range(count) for split in ("train", "val")]
    write_files(tmp_path, *(template.format(n=n, split=split) + "/a.png" for n, split in rows))
    data = load(save(tmp_path, "image,label,split\n" + "".join(f"a.png,kind{n},{split}\n" for n, split in rows)))
    for name, split in data.splits.items():
        found = {Path(split.images.name(row)).parent: data.classes[split.labels[row]] for row in split.rows}
        assert found == {tmp_path.resolve() / template.format(n=n, split=name): f"kind{n}" for n in range(count)}


def test_a_file_that_its_class_lacks_is_not_taken_from_another(tmp_path):
    write_files(tmp_path, "cat/1.png", "dog/1.png", "dog/2.png")
    message = refusal(save(tmp_path, "image,label\n1.png,cat\n1.png,dog\n2.png,cat\n"))
    assert "1 of 3 images are not in" in message and "'2.png' (row 4)" in message


def test_a_label_chooses_no_folder_for_a_name_that_is_listed_once(tmp_path):
    write_files(tmp_path, "0/a.png", "0/b.png", "1/a.png", "1/b.png")
    assert "could be" in refusal(save(tmp_path, "image,label\na.png,0\nb.png,1\n"))


def test_a_test_folder_as_the_root_of_training_labels_is_refused(tmp_path):
    place(tmp_path, "test/{n}.png")
    assert "for testing" in refusal(table(tmp_path, name="trainLabels.csv"), f"dataset.root={tmp_path / 'test'}")


@pytest.mark.slow
def test_paths_into_the_folder_of_a_split_belong_to_it(tmp_path):
    names = [f"{'train' if n < 10 else 'test'}/{KIND[n]}/{n}.png" for n in IDS]
    write_files(tmp_path, *names)
    file = save(tmp_path, "".join(f"{name},{name.split('/')[1]}\n" for name in names))
    data = load(file)
    assert (len(data.train), len(data.test)) == (9, 3)
    assert len(load(file, "dataset.strict_reading=false").train) == 12


@pytest.mark.parametrize(
    "path",
    [
        "/home/someone/old name/{kind}/p {n}.png",
        "D:\\Work\\{kind}\\p {n}.png",
        "../input/plants/{kind}/p {n}.png",
        "/data/upload/3/p {n}.png",
        "/data/local-files/?d=plants/{kind}/p%20{n}.png",
        "https://labels.example/media/{kind}/p%20{n}.png?signature=a/b",
        "s3://bucket/p {n}.png",
    ],
)
@pytest.mark.slow
def test_paths_of_another_machine_are_found_under_the_root(tmp_path, path):
    place(tmp_path, "photos/{kind}/p {n}.png")
    file = table(tmp_path, "image,label", path + ",{kind}", name="lists/labels.csv")
    assert labels(load(file, f"dataset.root={tmp_path / 'photos'}")) == KIND


@pytest.mark.parametrize("top", ["Plants-v1.0", "."])
def test_paths_may_begin_with_a_name_that_the_tables_folder_once_had(tmp_path, monkeypatch, top):
    monkeypatch.setattr(paths.ImageFinder, "search", lambda *_: [])  # as in a tree that is too large for it
    place(tmp_path, "images/{kind}/{n}.png")
    assert labels(load(table(tmp_path, "path,label", top + "/images/{kind}/{n}.png,{kind}"))) == KIND


@pytest.mark.parametrize(("top", "others"), [("train", "."), ("north", "south"), ("north", "north/old")])
def test_a_lost_folder_is_not_replaced_by_another(tmp_path, top, others):
    place(tmp_path, others + "/{kind}/{n}.png")
    assert "12 of 12 images are not in" in refusal(table(tmp_path, "path,label", top + "/{kind}/{n}.png,{kind}"))


@pytest.mark.parametrize(
    ("header", "row"),
    [("patientId,Target", "p{n}"), ("id,label", "p{n}"), ("file,label", "p{n}.dcm"), ("file,label", "scans/p{n}.dcm")],
)
def test_images_in_another_format_are_refused_by_its_name(tmp_path, header, row):
    (tmp_path / "scans").mkdir()
    for n in IDS:
        (tmp_path / "scans" / f"p{n}.dcm").write_bytes(bytes(128) + b"DICM" + bytes([n]))
    with pytest.raises(UserError, match=r"\.dcm files.* Convert"):
        load(table(tmp_path, header, row + ",{kind}")).train.images.read(0)


@pytest.mark.parametrize("lost", ["/old/train/moss/1.png,moss", "/old/test/fern/1.png,fern"])
def test_another_machines_path_takes_no_namesake_from_another_class_or_split(tmp_path, lost):
    write_files(tmp_path, "train/fern/1.png", "train/moss/2.png")
    file = save(tmp_path, f"image,label\n/old/train/fern/1.png,fern\n/old/train/moss/2.png,moss\n{lost}\n")
    assert "1 of 3 images are not in" in refusal(file)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (json.dumps({"info": {}, "images": [{"id": 1}], "annotations": []}), "COCO"),
        (json.dumps({"images": [{"id": 1}, {"id": 2}]}, indent=1), "COCO"),
        ('<?xml version="1.0"?>\n<annotations/>', "XML"),
        ("<annotation>\n<filename>1.png</filename>", "XML"),
        (b"SQLite format 3\0", "SQLite"),
        (b"MATLAB 5.0 MAT-file", "MATLAB"),
        (b"\x80\x04\x95", "pickle"),
    ],
    ids=range(7),
)
@pytest.mark.slow
def test_another_format_is_refused_by_its_name(tmp_path, content, name):
    assert re.search(f"{name}.* to a CSV file", refusal(save(tmp_path, content, "labels.json")))


@pytest.mark.parametrize("form", FORMS)
def test_inferring_changes_no_ordinary_form(tmp_path, form):
    write_files(tmp_path, *(name for name, _ in PAIRS))
    assert read(save(tmp_path, FORMS[form]), infer_layout=True) == (PAIRS, [])


@pytest.mark.slow
def test_skipping_is_advised_only_for_a_few_images_that_are_nowhere_near(tmp_path):
    root = tmp_path / "plants"
    place(root, "one/{n}.png", IDS[:6])
    file = table(root / "one")
    assert "skip_unreadable" not in refusal(file)
    place(root, "one/{n}.png", IDS[6:-1])
    assert advised(refusal(file)) == ["dataset.skip_unreadable=true"]
    place(root, "two/{n}.png", IDS[-1:])
    assert labels(load(file, *advised(refusal(file)))) == KIND


def test_the_search_follows_each_link_once_and_has_a_limit(tmp_path):
    place(tmp_path, "photos/{n}.png")
    for name in "ab":
        (tmp_path / "photos" / name).symlink_to(tmp_path)
        (tmp_path / name).symlink_to(tmp_path / "photos")
    assert labels(load(table(tmp_path))) == KIND
    finder = paths.ImageFinder([tmp_path], most_folders=2)
    assert finder.search("1") == [] and finder.gave_up


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.slow
def test_a_pipe_is_refused_as_the_table_and_as_an_image(tmp_path):
    place(tmp_path, "{n}.png", IDS[1:])
    os.mkfifo(tmp_path / "1.png")
    assert "is a pipe" in refusal(tmp_path / "1.png")
    file = table(tmp_path, row="{n}.png,{kind}")
    assert "'1.png' (row 2, not a regular file)" in refusal(file)
    assert len(load(file, "dataset.skip_unreadable=true").train) == 11


COMMENTED = {
    "prose": ('# image and label list, by name, with notes\n# the "good ones', "p{n}.png {kind}"),
    "prose in the same words": ("# label image", "p{n}.png {kind}"),
    "many": ("# a, b; c\n" * 150 + "image,label", "p{n}.png,{kind}"),
    "between rows": ("image,label", "p{n}.png,{kind}\n# checked, twice, by me"),
    "header": ("# notes\n# image size label", "p{n} 7 {kind}"),
    "loose header": ("#Image CLASS-ID SPECIES BREED ID\n#ID: 1 to 3", "p{n} {kind} 1 2"),
    "a title that names the images": ("Images", "p{n}.png,{kind}"),
    "slashes": ("// made by a script", "p{n}.png\t{kind}\n// next"),
    "a column named #": ("#,image,label", "{n},p{n}.png,{kind}"),
    "numbers with #": ("no,image,label", "#{n},p{n}.png,{kind}"),
}


@pytest.mark.parametrize("form", COMMENTED)
@pytest.mark.slow
def test_comments_are_not_rows(tmp_path, form):
    place(tmp_path, "p{n}.png")
    data = load(table(tmp_path, *COMMENTED[form]))
    assert (labels(data), data.warnings) == (KIND, [])


def test_a_row_is_commented_out_unless_its_file_starts_with_the_mark(tmp_path):
    write_files(tmp_path, "#1.png", "2.png", "3.png", "4.png")
    data = load(save(tmp_path, "image,label\n#1.png,a\n2.png,b\n#3.png,a\n4.png,b\n"))
    assert labels(data) == {1: "a", 2: "b", 4: "b"} and "left out row 4" in data.warnings[0]


def test_many_rows_like_comments_may_be_a_class(tmp_path):
    place(tmp_path, "{n}.png")
    file = save(tmp_path, "label,image\n" + "".join(f"{('a', 'b', '% c')[n % 3]},{n}.png\n" for n in IDS))
    assert load(file, *advised(refusal(file))).classes == ["% c", "a", "b"]


@pytest.mark.parametrize(
    "record",
    [
        lambda n: {"file_name": f"{n}.png", "label": KIND[n]},
        lambda n: dict([("label", [KIND[n]]), ("id", n)][:: 1 if n % 2 else -1]),
        lambda n: {"image": {"path": f"{n}.png"}, **({"note": 'a, "b"'} if n > 5 else {}), "class": KIND[n]},
    ],
)
@pytest.mark.slow
def test_json_lines(tmp_path, record):
    place(tmp_path, "{n}.png")
    data = load(save(tmp_path, "\r\n\r\n".join(json.dumps(record(n)) for n in IDS).encode("utf-8-sig"), "a.jsonl"))
    assert (labels(data), data.warnings) == (KIND, [])


@pytest.mark.parametrize(("indent", "encoding"), [(None, "utf-8"), (2, "utf-8-sig"), (2, "utf-16")])
@pytest.mark.slow
def test_a_json_list_of_rows(tmp_path, indent, encoding):
    place(tmp_path, "{n}.png")
    rows = [{"image": {"path": f"{n}.png"}, "label": [KIND[n]], **({"note": None} if n > 5 else {})} for n in IDS]
    data = load(save(tmp_path, json.dumps(rows, indent=indent).encode(encoding), "export.json"))
    assert (labels(data), data.warnings) == (KIND, [])


@pytest.mark.parametrize(
    ("rest", "problem"),
    [
        (b', {"id": 2, "label": "b"}', "Expecting ',' delimiter: line 1"),
        (b", 7]", "one JSON object for each row"),
        (b', {"id": 2, "label": "\xff"}]', "not utf-8-sig text, so set dataset.encoding"),
        (b', {"id": 99, "label": "b"}]', r"'99' \(row 2\)"),
    ],
    ids=["cut short", "no object", "other encoding", "missing image"],
)
def test_a_faulty_json_list_is_refused(tmp_path, rest, problem):
    place(tmp_path, "{n}.png")
    with pytest.raises(UserError, match=problem):
        load(save(tmp_path, b'[{"id": 1, "label": "a"}' + rest, "a.json"), "dataset.encoding=utf-8")


@pytest.mark.parametrize(
    ("rest", "problem"),
    [
        ('{"id": 2, "label": "b"', "row 2 is not one whole JSON object"),
        ("[1]", "row 2 is not one whole JSON object"),
        ('{"id": ' + "[" * 100_000, "row 2 is not one whole JSON object"),
        (json.dumps(dict.fromkeys(range(5000))), "limit of 4,096 different keys"),
        ('{"id": 2, "label": ["a", "b"]}', "the tags a, b"),
    ],
    ids=range(5),
)
def test_faulty_json_lines_are_refused(tmp_path, rest, problem):
    place(tmp_path, "{n}.png")
    with pytest.raises(UserError, match=problem):
        assemble(load_table(save(tmp_path, '{"id": 1, "label": "a"}\n' + rest, "a.jsonl")))


@pytest.mark.parametrize(
    ("header", "row", "advice"),
    [
        ("", "{kind}/{n}", "use dataset=folder"),
        ("", "{kind}/{n}.png tall {kind}", "put quotes around each label"),
    ],
)
def test_choosing_a_column_is_not_the_advice_where_none_would_do(tmp_path, header, row, advice):
    place(tmp_path, "{kind}/{n}.png")
    assert advice in refusal(table(tmp_path, header, row))


def test_quoted_labels_of_several_words_are_read(tmp_path):
    place(tmp_path, "{n}.png")
    assert load(table(tmp_path, "", '{n}.png "tall {kind}"')).classes == ["tall fern", "tall moss", "tall reed"]


@pytest.mark.parametrize("nested", [False, True])
def test_label_studios_exports(tmp_path, nested):
    write_files(tmp_path, *(name for name, _ in PAIRS))
    tasks = []
    for at, (name, label) in enumerate(PAIRS):
        image, result = {"image": f"/data/upload/1/{name}"}, [{"value": {"choices": [label]}, "type": "choices"}]
        own = {"data": image, "annotations": [{"result": result}]} if nested else {**image, "choice": label}
        tasks.append({"id": len(PAIRS) - at, "lead_time": at / 3, **own})  # the ids fit other files
    assert read(save(tmp_path, json.dumps(tasks), "export.json"), infer_layout=True)[0] == PAIRS
