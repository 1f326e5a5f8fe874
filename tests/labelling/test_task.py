import io
import shutil
import socket
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from PIL import Image

import trainer
from tests.audit.spoilt import photo, rows_of
from tests.labelling.heaps import ask, label_a_screen, labels_in, small_backbone, truth, write_heap
from tests.training.frozen import COLOURS, write_weights
from trainer import cli
from trainer.config import validate
from trainer.labelling import heap as heap_module
from trainer.labelling.heap import Heap
from trainer.labelling.label_file import LabelFile
from trainer.labelling.server import serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return small_backbone(write_weights(tmp_path_factory.mktemp("weights") / "model.safetensors"))


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_heap(tmp_path / "photos", 10)


def heap_of(photos, *overrides):
    file = LabelFile(photos.with_name("labels.csv"), map(str, photos.iterdir()))
    return Heap(file, validate(trainer.compose(overrides)))


def test_another_tool_labels_what_output_lists_and_copies_and_broken_files_are_not_listed(photos, backbone, capsys):
    Image.open(photos / "red-0.png").resize((48, 36)).save(photos / "red-small.jpg")
    shutil.copy(photos / "red-0.png", photos / "red-same.png")
    (photos / "broken.jpg").write_bytes(b"no photo")
    command = ["task=label", "input=photos", "label.file=labels.csv", "label.count=12", *backbone]
    table, screens = photos.with_name("labels.csv"), []
    for _ in range(3):
        assert cli.main([*command, "output=next.csv", "overwrite=true"]) == 0
        screens.append(rows := rows_of(photos.with_name("next.csv")))
        with table.open("a", encoding="utf-8") as file:
            file.writelines(f"{row['path']},{truth(row['path'])}\n" for row in rows)
    assert list(map(len, screens)) == [12, 12, 6] and "broken.jpg" in capsys.readouterr().out
    assert list(screens[0][0].items())[1:] == [("suggested", ""), ("confidence", "")]
    assert all(row["suggested"] == truth(row["path"]) and float(row["confidence"]) > 0.5 for row in screens[2])
    assert len(labels_in(table)) == 30 and "photos/red-small.jpg" not in labels_in(table)


def test_one_pattern_in_two_colours_is_shown_twice(photos, backbone):
    for name in ("red", "green"):
        photo(7, COLOURS[name]).save(photos / f"{name}-shirt.png")
    heap = heap_of(photos, *backbone, "label.count=40")
    list(heap.read())
    assert [each["copies"] for each in heap.screen()["photos"]] == [0] * 32


def test_labelling_begins_before_the_heap_is_read(photos, backbone, monkeypatch):
    monkeypatch.setattr(heap_module, "FIRST_PART", 8)
    heap = heap_of(photos, *backbone)
    with closing(heap.read()) as parts, serving(heap, "", 0) as address:
        next(parts)
        assert len(label_a_screen(address)) == ask(address, "state").json()["read"] == 8
        assert not label_a_screen(address)
        list(parts)
        assert len(label_a_screen(address)) == 22


def test_the_server_answers_only_its_own_page_and_only_with_the_heaps_photos(photos, backbone):
    heap = heap_of(photos, *backbone)
    Image.new("RGB", (9, 9)).save(photos.with_name("private.png"))
    with serving(heap, "page", 0) as address:
        assert urlsplit(address).hostname == "127.0.0.1"
        change = {"photos": [["photos/red-0.png", None, "red"]]}
        for wrong in (address[:-1], address.partition("token")[0], f"{address}é"):
            assert {ask(wrong, "", None).status_code, ask(wrong, "change", change).status_code} == {403}
        assert ask(address, "change", change, {"Host": "photos.example"}).status_code == 400
        assert ask(address, "change", {"classes": ["#N/A"]}).status_code == 400
        assert not heap.file.path.exists()
        assert ask(address, "", None, {"Host": "localhost:9000"}).text == "page"
        assert Image.open(io.BytesIO(ask(address, "photo", name="photos/red-0.png").content)).size == (96, 72)
        for name in ("private.png", "photos/../private.png", str(photos.with_name("private.png")), "labels.csv"):
            assert ask(address, "photo", name=name).status_code == ask(address, name).status_code == 404


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("label.file=labels.xlsx", "label.file=labels.csv"),
        ("input=nothing", "does not exist"),
        ("input=broken.jpg", "No photo can be used"),
        ("output=labels.csv", "is an input"),
        ("label.port={port}", "Choose another"),
    ],
)
def test_a_mistake_gets_one_message(photos, backbone, capsys, override, message):
    photos.with_name("broken.jpg").touch()
    command = ["task=label", "input=photos/red-0.png", "label.file=labels.csv", "overwrite=true", *backbone]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert cli.main([*command, override.format(port=taken.getsockname()[1])]) == 2
    assert message in capsys.readouterr().err
