"""task=export, and a program that uses its plain ONNX files."""

import csv
import json
import runpy
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

import trainer
from tests.models.own_parts import SIDES, Net, checkpoint, fit_sides, write_photos
from tests.running import ROOT, identical
from trainer.config import validate
from trainer.datasets.images.files import FileImages
from trainer.errors import UserError
from trainer.inference.forward import prepared
from trainer.inference.opening import open_for_task
from trainer.models.kernel_head import KernelHead
from trainer.tasks import export, predict

SCRIPT = ROOT / "tests" / "tasks" / "recipe_follower.py"
WITHOUT_TORCH = (
    "import runpy, sys; sys.modules['torch'] = sys.modules['trainer'] = None; del sys.argv[0]; "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)
STEP = "+transform.eval.{}={{_target_:torchvision.transforms.v2.{}}}".format


def exported(run, output, *overrides):
    return export.run(trainer.compose(["task=export", f"run={run}", f"output={output}", *overrides]))


def metadata_of(path):
    with safe_open(path, "pt") as file:
        return {key: json.loads(value) for key, value in file.metadata().items() if key != "format"}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), count=4)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    fit_sides(folder, "model._target_=tests.models.own_parts.WithFeatures", "train.channels_last=true")
    return folder


@pytest.mark.slow
def test_onnx_takes_any_batch_and_a_script_without_torch_agrees_with_predict(run, photos, tmp_path):
    path = exported(run, tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == [path]
    assert str(ROOT).encode() not in path.read_bytes()
    session = onnxruntime.InferenceSession(path)
    ends = [(each.name, each.type, each.shape) for each in (*session.get_inputs(), *session.get_outputs())]
    assert ends == [("images", "tensor(float)", ["batch", 3, 16, 16]), ("logits", "tensor(float)", ["batch", 3])]
    model, images = Net(3, 3).eval(), torch.randn(7, 3, 16, 16)
    model.load_state_dict(checkpoint(run, "best")["model"])
    (logits,) = session.run(None, {"images": images.numpy()})
    torch.testing.assert_close(
        torch.from_numpy(logits), model(images) / checkpoint(run, "best")["fitted"]["temperature"]
    )

    table = predict.run(trainer.compose(["task=predict", f"run={run}", f"input={photos}", f"output={tmp_path}/p.csv"]))
    ours = list(csv.DictReader(table.read_text("utf-8-sig").splitlines()))
    command = [sys.executable, "-c", WITHOUT_TORCH, SCRIPT, path, *(row["path"] for row in ours)]
    theirs = list(csv.DictReader(subprocess.check_output(command, encoding="utf-8").splitlines()))
    assert [row["label"] for row in theirs] == [row["label"] for row in ours]
    confidences = ([float(row["confidence"]) for row in rows] for rows in (ours, theirs))
    assert next(confidences) == pytest.approx(next(confidences), abs=1e-5)


@pytest.mark.parametrize(
    "overrides",
    [
        ["+dataset.channels=1", "+dataset.white=2", "transform=none"],
        [STEP("pad", "Pad,padding:[1,2,3,4],fill:9"), STEP("grey", "Grayscale,num_output_channels:3")],
        [STEP("pad", "Pad,padding:2,padding_mode:reflect"), STEP("crop", "CenterCrop,size:[23,13]")],
        ["dataset=folder", "dataset.downscale=80", "transform=imagenet", "transform.eval.resize.max_size=300"],
        ["dataset=folder", "dataset.channels=1", "transform=imagenet", "transform.eval.resize.interpolation=bicubic"],
    ],
)
@pytest.mark.slow
def test_the_recorded_steps_give_the_models_input(tmp_path, photos, overrides):
    fit_sides(tmp_path, *overrides, f"dataset.root={photos}", "train.max_steps=1")
    recipe = metadata_of(exported(tmp_path, tmp_path / "model.safetensors"))["preprocessing"]
    preprocess = runpy.run_path(SCRIPT)["preprocess"]
    trained = open_for_task(validate(trainer.compose(["task=export", f"run={tmp_path}"])))
    paths = sorted((photos / "left").iterdir())
    for row, expected in prepared(trained, FileImages(paths, recipe["channels"]), None):
        np.testing.assert_allclose(preprocess(paths[row], recipe), expected, atol=1e-5)


@pytest.mark.slow
def test_safetensors_holds_the_best_weights_the_classes_and_the_preprocessing(run, tmp_path):
    path = exported(run, tmp_path / "model.safetensors")
    assert identical(load_file(path), checkpoint(run, "best")["model"])
    metadata = metadata_of(path)
    assert (metadata["classes"], metadata["input_shape"]) == (SIDES, [3, 16, 16])
    assert metadata["preprocessing"]["steps"] == [
        {"op": "resize", "size": [16, 16], "max_size": None, "interpolation": "bilinear", "antialias": True},
        {"op": "scale", "factor": pytest.approx(1 / 255), "offset": 0},
        {"op": "normalize", "mean": [0.5] * 3, "std": [0.5] * 3},
    ]
    with pytest.raises(UserError, match="overwrite=true"):
        exported(run, path)


def test_a_step_that_cannot_be_recorded_is_named(run, tmp_path, capsys):
    path = exported(run, tmp_path / "model.safetensors", STEP("invert", "RandomInvert,p:1"))
    assert {"op": "custom", "name": "invert"} in metadata_of(path)["preprocessing"]["steps"]
    assert "must repeat them: invert" in capsys.readouterr().out


@pytest.mark.slow
def test_what_cannot_be_exported_is_refused_and_leaves_no_file(run, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="cannot be expressed in ONNX"):
        exported(run, tmp_path / "model.onnx", "model._target_=tests.models.own_parts.Branching")
    with pytest.raises(UserError, match=r"must end in \.onnx or \.pt2 or \.safetensors"):
        exported(run, tmp_path / "model.pt")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(UserError, match=r'needs onnxscript.*pip install "hydra-image-trainer\[export\]"'):
        exported(run, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def with_landmarks(num_classes):
    return torch.nn.Sequential(torch.nn.Flatten(), KernelHead(768, 5, num_classes))


@pytest.mark.slow
def test_a_head_that_holds_training_photos_is_exported_only_with_consent(tmp_path):
    fit_sides(run := tmp_path / "run", f"model._target_={__name__}.with_landmarks", "train.max_steps=1")
    for name in ("model.onnx", "model.pt2", "model.safetensors"):
        with pytest.raises(UserError, match=r"(?s)single training photos.*task=train .*run.*export\.landmarks=true"):
            exported(run, tmp_path / name)
    assert list(tmp_path.iterdir()) == [run]
    assert "1.landmarks" in load_file(exported(run, tmp_path / "model.safetensors", "export.landmarks=true"))
