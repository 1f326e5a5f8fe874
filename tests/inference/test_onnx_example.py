"""examples/predict_onnx.py gives predict's answers without torch, whatever the file and the kind of export."""

import csv
import subprocess
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

import trainer
from tests.models.own_parts import fit_sides, lit, write_photos
from tests.running import ROOT

pytestmark = pytest.mark.slow
WITHOUT_TORCH = (
    "import runpy, sys; sys.modules['torch'] = sys.modules['trainer'] = None; del sys.argv[0]; "
    "runpy.run_path(sys.argv[0])"
)


def swapped_profile():
    """sRGB with its red and blue exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, pixels = tmp_path_factory.mktemp("files"), lit("left", 45, 70) // np.uint8([1, 2, 4])
    photo, turned = Image.fromarray(pixels), Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    clear = Image.fromarray(np.dstack([pixels, lit("left", 45, 70, channels=1)]))
    photo.save(folder / "turned.jpg", exif=turned)
    photo.convert("CMYK").save(folder / "cmyk.jpg")
    photo.convert("L").save(folder / "grey.jpg")
    photo.quantize(4).save(folder / "palette.png", transparency=0, icc_profile=swapped_profile())
    clear.save(folder / "clear.png")
    clear.save(folder / "profile.png", icc_profile=swapped_profile())
    clear.convert("LA").save(folder / "clear-grey.png")
    Image.fromarray(pixels[:, :, 0] * np.uint16(257)).save(folder / "deep.png")
    return sorted(folder.iterdir())


def answers(model, files):
    command = [sys.executable, "-c", WITHOUT_TORCH, ROOT / "examples" / "predict_onnx.py", model, *files]
    return list(csv.DictReader(subprocess.check_output(command, encoding="utf-8").splitlines()))


@pytest.mark.parametrize(
    ("preprocess", "overrides"),
    [
        (True, ["transform=photos"]),
        (False, ["transform=photos"]),
        (False, ["transform=photos_crop", "transform.train.flip=null", "dataset.channels=1", "dataset.downscale=40"]),
    ],
)
def test_ordinary_files_get_predicts_answers(tmp_path, files, preprocess, overrides):
    data = ("dataset=folder", f"dataset.root={write_photos(tmp_path / 'photos', count=4)}", "dataset.val_fraction=0")
    fit_sides(tmp_path / "run", *data, *overrides, "transform.size=16", "train.precision=fp32", "train.epochs=5")
    model = trainer.load(tmp_path / "run")
    rows, expected = answers(model.export(tmp_path / "model.onnx", preprocess=preprocess), files), model.predict(files)
    assert np.ptp(expected.confidences) > 0.1  # or any reading of the files would pass
    assert [row["label"] for row in rows] == expected.labels
    assert [float(row["confidence"]) for row in rows] == pytest.approx(expected.confidences, abs=3e-3)


@pytest.mark.parametrize("objective", ["multilabel", "regression"])
def test_a_plain_graph_gives_the_other_objectives_answers(tmp_path, files, objective):
    images = np.stack([lit(side, 16, 16, seed=seed) for side in ("left", "top") for seed in range(8)])
    settings = ["dataset=given", f"objective={objective}", "model=mlp", "train.max_steps=2", "train.precision=fp32"]
    config = trainer.compose([*settings, "dataset.val_fraction=0", f"output_dir={tmp_path / 'run'}"])
    trainer.fit(config, train=(images, np.eye(2, dtype=np.float32).repeat(8, 0)), classes=["a", "b"])
    model = trainer.load(tmp_path / "run")
    rows = answers(model.export(tmp_path / "model.onnx"), files)
    for title, expected in model.predict(files).columns.items():
        found = [row[title] for row in rows]
        if title == "label":
            assert found == list(map(";".join, expected))
        else:
            assert list(map(float, found)) == pytest.approx(expected, abs=3e-3)
