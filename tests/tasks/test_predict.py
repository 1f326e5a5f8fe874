import codecs
import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

import trainer
from tests.models.own_parts import SIDES, Net, checkpoint, fit_sides, lit, write_photos
from trainer import cli
from trainer.errors import UserError
from trainer.inference.output_file import table_rows, write_table
from trainer.tasks import predict

NAMES = {"left": "左边", "right": "=1+1", "top": "-1"}


def predictions(run, source, *overrides):
    output = predict.run(trainer.compose(["task=predict", f"run={run}", f"input={source}", *overrides]))
    with output.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def photo_run(tmp_path_factory):
    """Moved since it was trained, on photos that are gone."""
    root = tmp_path_factory.mktemp("photos")
    photos = write_photos(root / "photos", count=4, names=NAMES)
    small = ("transform.train.crop.size=16", "transform.eval.resize.size=18", "transform.eval.crop.size=16")
    whole = ("transform.train.flip=null", "transform.train.crop.scale=[0.9,1]", "dataset.val_fraction=0")
    fit_sides(
        root / "run",
        "dataset=folder",
        f"dataset.root={photos}",
        "dataset.check_labels=false",  # -1 is a class
        "transform=imagenet",
        *small,
        *whole,
        "train.epochs=15",
    )
    shutil.rmtree(photos)
    return (root / "run").rename(root / "moved")


@pytest.mark.parametrize("stored", [[], ["+dataset.channels=1"], ["+dataset.channels=1", "+dataset.white=3"]])
@pytest.mark.slow
def test_a_model_of_small_arrays_labels_photos_of_any_size(tmp_path, stored):
    fit_sides(tmp_path / "run", *stored, "transform.normalize.mean=auto")
    rows = predictions(tmp_path / "run", write_photos(tmp_path / "photos", count=4), "loader.batch_size=5")
    assert [row["label"] for row in rows] == [side for side in SIDES for _ in range(4)]
    assert all(Path(row["path"]).parent.name == row["label"] for row in rows)


@pytest.mark.slow
def test_the_confidence_is_the_models_on_torchvisions_pixels(photo_run):
    photo = Image.fromarray(lit("left", 50, 77))
    photo.save("photo.png")
    steps = [v2.ToImage(), v2.Resize(18), v2.CenterCrop(16), v2.ToDtype(torch.float32, scale=True)]
    image = v2.Compose([*steps, v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])(photo)
    model = Net(3, 3).eval()
    model.load_state_dict(checkpoint(photo_run)["model"])
    (row,) = predictions(photo_run, "photo.png")
    assert row["path"] == "photo.png"
    assert float(row["confidence"]) == pytest.approx(model(image[None]).softmax(1).max().item(), abs=1e-5)


def test_excel_keeps_chinese_and_runs_no_formula(photo_run):
    write_photos(Path("@照片, new"), count=1)
    rows = predictions(photo_run, "@照片, new")
    assert Path("predictions.csv").read_bytes().startswith(codecs.BOM_UTF8 + b"path,label,confidence\r\n")
    assert [row["label"] for row in rows] == ["左边", "'=1+1", "-1"]
    assert all(row["path"].startswith(".") and Path(row["path"]).is_file() for row in rows)


def test_every_file_that_looks_like_an_image_has_a_row_in_order(photo_run, capsys):
    photos = write_photos(Path("photos"), count=1)
    photo = (photos / "top" / "0.jpg").read_bytes()
    odd = {".hidden.jpg": photo, "a.cr3": b"raw", "cut.jpg": photo[:900], "download": photo, "x.jpg.bak": photo}
    for name, content in (odd | {"top/z.jpg": b"", "notes.txt": b"BMW", "._cut.jpg": b"\0\5\26\7"}).items():
        (photos / name).write_bytes(content)
    rows = predictions(photo_run, photos, "loader.batch_size=2")
    names = [*odd, "left/0.jpg", "right/0.jpg", "top/0.jpg", "top/z.jpg"]
    assert [Path(row["path"]) for row in rows] == [photos / name for name in names]
    assert [row["label"] for row in rows] == ["-1", "", "", "-1", "-1", "左边", "'=1+1", "-1", ""]
    for row in rows:
        assert (row["path"] in row["unreadable"]) == (not row["label"]) == (not row["confidence"])
    said = capsys.readouterr().out
    assert "cut.jpg" in said and "not images: 1 .txt." in said and "No answer for 3 files" in said
    with pytest.raises(UserError, match=r"a\.cr3"):
        trainer.load(photo_run).predict(photos)


@pytest.mark.slow
def test_the_columns_keep_their_places_when_the_first_file_is_unreadable(photo_run):
    photos = write_photos(Path("photos"), ["top"], count=1)
    (whole,) = predictions(photo_run, photos, *ALL_OPTIONS)
    (photos / "empty.jpg").touch()
    bad, good = predictions(photo_run, photos, *ALL_OPTIONS, "overwrite=true")
    assert list(good.items()) == [*whole.items(), ("unreadable", "")]
    assert [title for title, cell in bad.items() if cell] == ["path", "unreadable"]
    file = predict.run(trainer.compose(["task=predict", f"run={photo_run}", "input=photos", "output=a.jsonl"]))
    first, _ = map(json.loads, file.read_text("utf-8").splitlines())
    assert first == {"path": bad["path"], "label": None, "confidence": None, "unreadable": bad["unreadable"]}


@pytest.mark.slow
def test_a_file_is_replaced_only_when_asked_and_only_by_a_whole_one(photo_run, tmp_path):
    photos, earlier = write_photos(Path("photos"), count=1), Path("predictions.csv")
    earlier.write_text("mine")
    Path("empty.jpg").touch()
    with pytest.raises(UserError, match="overwrite=true"):
        predictions(photo_run, photos)
    with pytest.raises(UserError, match="nothing was written"):
        predictions(photo_run, "empty.jpg", "overwrite=true")
    assert earlier.read_text() == "mine"
    assert len(predictions(photo_run, photos, "overwrite=true")) == 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty.jpg", "photos", "predictions.csv"]


ALL_OPTIONS = ("predict.top_k=2", "predict.unsure_below=1", "predict.probabilities=true", "predict.embeddings=true")


@pytest.mark.slow
def test_both_formats_hold_what_python_gives(photo_run):
    write_photos(Path("new [1]"), count=2)
    source, options = "new [1]/**/[0-9].*", (*ALL_OPTIONS, "loader.batch_size=4")
    rows = predictions(photo_run, source, *options)
    file = predict.run(
        trainer.compose(["task=predict", f"run={photo_run}", f"input={source}", "output=a.jsonl", *options])
    )
    lines = [json.loads(line) for line in file.read_text("utf-8").splitlines()]
    model = trainer.load(photo_run, options)
    result = model.predict(source)
    assert len(result) == 6
    assert [row["path"] for row in rows] == [line["path"] for line in lines] == result.names
    plain = ["path", "label", "confidence", "label_2", "confidence_2", "unsure", "likeliest"]
    chances = [f"probability_{name}" for name in model.classes]
    features = [f"embedding_{index}" for index in range(result.embeddings.shape[1])]
    assert (list(rows[0]), list(lines[0])) == ([*plain, *chances, *features], [*plain, "probability", "embedding"])
    np.testing.assert_allclose(
        [[float(row[name]) for name in chances] for row in rows], result.probabilities, atol=1e-6
    )
    np.testing.assert_array_equal(np.float32([[row[name] for name in features] for row in rows]), result.embeddings)
    np.testing.assert_array_equal([line["embedding"] for line in lines], result.embeddings)
    for name in (*plain[1:], "probability"):
        assert [line[name] for line in lines] == result.columns[name]
    assert "'=1+1" in {row["likeliest"] for row in rows} and "=1+1" in {line["likeliest"] for line in lines}


def test_odd_numbers_and_names_stay_valid_in_both_formats():
    columns = {"value": [float("nan")], "embedding": [np.float32([-1e-9, np.inf])]}
    for name in ("a.jsonl", "a.csv"):
        write_table(Path(name), table_rows(["caf\udce9.jpg"], columns), overwrite=False)
    expected = {"path": "caf\udce9.jpg", "value": None, "embedding": [pytest.approx(-1e-9), None]}
    assert json.loads(Path("a.jsonl").read_text("utf-8")) == expected
    assert Path("a.csv").read_text("utf-8").endswith(",nan,-1e-09,inf\n")


@pytest.mark.slow
def test_a_second_photo_is_answered_on_the_screen_but_without_success_beside_the_older_file(photo_run, capsys):
    write_photos(Path("photos"), count=1)

    def ask(side, *more):
        file = predict.run(trainer.compose(["task=predict", f"run={photo_run}", f"input=photos/{side}/0.jpg", *more]))
        said = capsys.readouterr().out
        assert ["label", NAMES[side]] in [line.split() for line in said.splitlines()]
        return file, said

    file, _ = ask("left")
    first = file.read_bytes()
    assert cli.main(["task=predict", f"run={photo_run}", "input=photos/top/0.jpg"]) == 2
    said = capsys.readouterr()
    assert ["label", NAMES["top"]] in [line.split() for line in said.out.splitlines()]
    assert "was left as it was" in said.err and file.read_bytes() == first
    for asks_for_a_file in ("output=predictions.csv", "predict.embeddings=true"):
        with pytest.raises(UserError, match="already exists"):
            ask("top", asks_for_a_file)
    assert ask("top", "overwrite=true")[0].read_bytes() != first


@pytest.mark.parametrize(
    ("source", "overrides", "message"),
    [
        ("absent", [], "does not exist"),
        ("empty", [], "no images"),
        ("photos", ["input=null"], "input=PATH"),
        ("photos", ["output=photos"], "is a folder"),
        ("photos", ["output=photos/top/0.jpg", "overwrite=true"], "must end in .csv"),
        ("photos/*.gif", [], "matches no images"),
        ("photos", ["predict.unsure_below=80"], "at most 1"),
        ("photos", ["output=photos/top/0.jpg/a.csv"], "cannot be written"),
    ],
)
@pytest.mark.slow
def test_mistakes_are_refused(photo_run, source, overrides, message):
    write_photos(Path("photos"), count=1)
    Path("empty").mkdir()
    with pytest.raises(UserError, match=message):
        predictions(photo_run, source, *overrides)
