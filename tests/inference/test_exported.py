"""Graphs that preprocess, int8 and .pt2 files, and opening what was exported."""

import csv
import json
import shutil
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

import trainer
from tests.models.own_parts import SIDES, Net, fit_sides, lit, write_photos
from tests.running import ROOT, run_example
from trainer.errors import UserError
from trainer.inference.forward import prepared
from trainer.inference.graph_parts import Preprocessing
from trainer.inference.int8 import Int8
from trainer.inference.new_images import NewImages
from trainer.inference.preprocessing import describe_preprocessing
from trainer.objectives.classification import Classification
from trainer.tasks import evaluate, export, predict

STEP = "+transform.eval.{}={{_target_:torchvision.transforms.v2.{}}}".format
SIZES = [(1, 1), (3, 40), (16, 16), (41, 17), (90, 131), (1300, 900)]
IMAGES = [lit(SIDES[row % 3], *size, seed=row) for row, size in enumerate(SIZES)]
PHOTOS = [STEP("resize", "Resize,size:20"), STEP("crop", "CenterCrop,size:16")]


class Shifted(Classification):
    """Neither its calibration nor its predictions are those of a softmax, and applying either twice shows."""

    def calibrate(self, outputs, labels):
        return {"shift": [0.5, -1.0, 0.25]}

    def calibrated(self, outputs):
        return outputs * 0.5 + outputs.new_tensor(self.fitted["shift"]) if self.fitted else outputs

    def predictions(self, outputs):
        return outputs.sigmoid()


class WithSecrets(Net):
    def __init__(self, num_classes, in_channels, token=None, files=(), **_others):
        super().__init__(num_classes, in_channels)


def dense(num_classes):
    layers = [nn.Linear(768, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, num_classes)]
    return nn.Sequential(nn.Flatten(), *layers)


def facts_of(path):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), count=8)


@pytest.fixture(scope="module")
def run(tmp_path_factory, photos):
    folder = tmp_path_factory.mktemp("run")
    data = ["dataset=folder", f"dataset.root={photos}", "dataset.downscale=48", "dataset.val_fraction=0.25"]
    crop = "+transform.train.crop={_target_:torchvision.transforms.v2.Resize,size:[16,16]}"
    fit_sides(folder, *data, crop, *PHOTOS, f"objective._target_={__name__}.Shifted", "tta=flip")
    return folder


@pytest.fixture(scope="module")
def arrays_run(tmp_path_factory):
    fit_sides(folder := tmp_path_factory.mktemp("arrays"))
    return folder


@pytest.fixture(scope="module")
def files(tmp_path_factory, run):
    """Exported from a copy of the run, which is then gone."""
    folder = tmp_path_factory.mktemp("files")
    model = trainer.load(shutil.copytree(run, folder / "run"), ["predict.unsure_below=0.01"])
    for name in ("plain.onnx", "whole.onnx", "plain.pt2", "whole.pt2", "whole.safetensors"):
        model.export(folder / name, preprocess=name.startswith("whole"))
    shutil.rmtree(folder / "run")
    return folder


@pytest.mark.parametrize(
    "steps",
    [
        [STEP("pad", "Pad,padding:[1,2,3,4],fill:[9,8,7]"), STEP("grey", "Grayscale,num_output_channels:3")],
        [STEP("pad", "Pad,padding:2,padding_mode:reflect"), STEP("crop", "CenterCrop,size:[23,13]")],
        [STEP("a", "Pad,padding:3,padding_mode:symmetric"), STEP("b", "Pad,padding:1,padding_mode:edge")],
        [STEP("pad", "Pad,padding:[5,0]"), STEP("resize", "Resize,size:9,max_size:11,interpolation:bicubic")],
        [STEP("pad", "Pad,padding:[0,5]"), STEP("resize", "Resize,size:null,max_size:11,antialias:false")],
        [STEP("resize", "Resize,size:7,interpolation:nearest")],
        [STEP("resize", "Resize,size:[21,7],interpolation:nearest-exact")],
        [STEP("float", "ToDtype,dtype:float32,scale:true"), STEP("resize", "Resize,size:11")],
    ],
)
@pytest.mark.slow
def test_each_step_gives_the_runs_pixels_in_a_graph_and_from_a_file(arrays_run, tmp_path, steps):
    model = trainer.load(arrays_run, steps)
    opened = trainer.load(model.export(tmp_path / "model.safetensors"))._trained
    front = Preprocessing(describe_preprocessing(opened.inputs, model._trained.pipeline())["steps"])
    ours, theirs = (prepared(each, NewImages(IMAGES, each.inputs), None) for each in (model._trained, opened))
    for pixels, (_, expected), (_, reopened) in zip(IMAGES, ours, theirs, strict=True):
        torch.testing.assert_close(reopened, expected)
        levels = (front(torch.from_numpy(pixels)[None])[0] - expected).abs() * 127.5
        assert levels.max() < 2.01
        assert levels.mean() < 0.25  # the noise averages 49.5, so it often rounds the other way


@pytest.mark.slow
def test_a_graph_takes_images_of_any_size_and_gives_the_objectives_predictions(run, files):
    expected = trainer.load(run).predict(IMAGES).probabilities
    session, program = onnxruntime.InferenceSession(files / "whole.onnx"), torch.export.load(files / "whole.pt2")
    onnx.checker.check_model(files / "whole.onnx")
    for pixels, wanted in zip(IMAGES, expected, strict=True):
        batch = np.stack([pixels] * 3)
        in_onnx = session.run(["logits", "probabilities"], {"images": batch})
        for outputs in (in_onnx, program.module()(torch.from_numpy(batch))):
            logits, probabilities = (torch.as_tensor(each).detach() for each in outputs)
            np.testing.assert_allclose(probabilities, [wanted] * 3, atol=1e-3)
            torch.testing.assert_close(logits.sigmoid(), probabilities)


@pytest.mark.slow
def test_both_graphs_carry_the_same_metadata_and_no_path(files):
    facts = facts_of(files / "whole.onnx")
    assert facts["fitted"] == {"shift": [0.5, -1.0, 0.25]}
    assert (facts["objective"]["_target_"], facts["unsure_below"]) == (f"{__name__}.Shifted", 0.01)
    extra = dict.fromkeys(facts, "")
    torch.export.load(files / "whole.pt2", extra_files=extra)
    assert {key: json.loads(value) for key, value in extra.items()} == facts
    for file in files.iterdir():
        assert not any(str(place).encode() in file.read_bytes() for place in (ROOT, files.parent, sys.prefix))


@pytest.mark.slow
def test_the_example_agrees_with_predict_and_points_a_plain_file_to_the_option(run, files, photos, monkeypatch, capsys):
    expected = trainer.load(run).predict(photos)
    capsys.readouterr()
    run_example(monkeypatch, files / "whole.onnx", *expected.names)
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert [row["label"] for row in rows] == [SIDES[best] for best in expected.probabilities.argmax(1)]
    assert [float(row["confidence"]) for row in rows] == pytest.approx(expected.probabilities.max(1), abs=1e-3)
    with pytest.raises(SystemExit, match=r"export\.preprocess=true"):
        run_example(monkeypatch, files / "plain.onnx", expected.names[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plain.onnx", "whole.onnx", "plain.pt2", "whole.pt2", "whole.safetensors"])
def test_an_exported_file_gives_its_runs_answers_and_scores(run, files, photos, tmp_path, name):
    model, opened = trainer.load(run), trainer.load(files / name)
    np.testing.assert_allclose(opened.predict(IMAGES).probabilities, model.predict(IMAGES).probabilities, atol=1e-5)
    table = predict.run(
        trainer.compose(["task=predict", f"run={files / name}", f"input={photos}", f"output={tmp_path}/p.csv"])
    )
    assert [row["label"] for row in csv.DictReader(table.read_text("utf-8-sig").splitlines())] == model.predict(
        photos
    ).labels
    data = ["dataset=folder", f"dataset.root={photos}", "dataset.downscale=48"]
    report, expected = evaluate.run(trainer.compose(["task=evaluate", f"run={files / name}", *data])), model.evaluate()
    for key in ("split", "samples", "accuracy", "loss"):
        assert report[key] == pytest.approx(expected[key], abs=1e-4)


@pytest.mark.slow
def test_what_a_graph_cannot_do_is_said(files, tmp_path):
    opened = trainer.load(files / "plain.onnx")
    with pytest.raises(UserError, match="gives no embeddings"):
        opened.embed(IMAGES)
    with pytest.raises(UserError, match="cannot be exported again"):
        opened.export(tmp_path / "again.onnx")
    with pytest.raises(UserError, match=r"Add dataset=folder dataset\.root=PATH"):
        opened.evaluate()
    with pytest.raises(UserError, match="has tta=flip inside"):
        trainer.load(files / "plain.onnx", ["tta=none"])
    with pytest.raises(UserError, match="holds its own graph"):
        trainer.load(files / "plain.pt2", model=Net(3, 3))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["whole.onnx", "whole.pt2", "whole.safetensors"])
def test_a_damaged_file_is_refused_by_name(files, tmp_path, name):
    content = (files / name).read_bytes()
    for damaged in (b"", b"some text", content[: len(content) // 2]):
        (tmp_path / name).write_bytes(damaged)
        with pytest.raises(UserError, match=f"{name} cannot be read"):
            trainer.load(tmp_path / name)


@pytest.mark.slow
def test_a_file_of_the_first_release_opens_and_a_foreign_or_later_one_does_not(arrays_run, tmp_path):
    model = trainer.load(arrays_run)
    model._trained.objective.fitted = {}
    path, other = model.export(tmp_path / "model.safetensors"), tmp_path / "other.safetensors"
    with safe_open(path, "pt") as file:
        first = ("format_version", "classes", "input_shape", "preprocessing", "model", "weights", "tta", "inputs")
        metadata = {key: file.metadata()[key] for key in first}
    save_file(load_file(path), other, metadata)
    np.testing.assert_allclose(
        trainer.load(other).predict(IMAGES).probabilities, model.predict(IMAGES).probabilities, atol=1e-6
    )
    for changed, message in ((None, "another program's file"), (metadata | {"format_version": "3"}, "Upgrade trainer")):
        save_file(load_file(path), other, changed)
        with pytest.raises(UserError, match=f"other.safetensors .*{message}"):
            trainer.load(other)


def test_a_step_of_ones_own_is_refused_in_a_graph_and_repeated_from_a_file(arrays_run, tmp_path):
    model = trainer.load(arrays_run, [STEP("invert", "RandomInvert,p:1"), "export.preprocess=true"])
    with pytest.raises(UserError, match="cannot go in a graph: invert"):
        model.export(tmp_path / "model.onnx")
    opened = trainer.load(model.export(tmp_path / "model.safetensors"))
    np.testing.assert_allclose(opened.predict(IMAGES).probabilities, model.predict(IMAGES).probabilities, atol=1e-6)


@pytest.mark.slow
def test_wrong_options_are_refused_and_leave_no_file(run, tmp_path):
    with pytest.raises(UserError, match="many sizes"):
        trainer.load(run, ["transform.eval.crop=null"]).export(tmp_path / "model.onnx", preprocess=True)
    with pytest.raises(UserError, match=r"is for \.onnx files"):
        trainer.load(run).export(tmp_path / "model.pt2", int8=True)
    with pytest.raises(UserError, match=r"export\.int4"):
        trainer.load(run).export(tmp_path / "model.onnx", int4=True)
    assert not list(tmp_path.iterdir())


def test_paths_and_credentials_stay_out_of_the_metadata(arrays_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ann").mkdir()
    (tmp_path / "ann" / "e.pt").touch()
    places = r"'/home/ann/a.pt','C:\ann\b.pt','https://ann:pw@example.org/c.pt?key=1','timm/d','ann/e.pt'"
    secrets = [f"+model.{key}=abc" for key in ("token", "hf_key", "private_key", "apiToken", "passwd")]
    others = ["+model.tokens=[abc]", "+model.class_token=true", f"+model.files=[{places}]"]
    model = trainer.load(arrays_run, [f"model._target_={__name__}.WithSecrets", *secrets, *others])
    with safe_open(model.export(tmp_path / "model.safetensors"), "pt") as file:
        recorded = json.loads(file.metadata()["model"])
    files = ["a.pt", "b.pt", "c.pt", "timm/d", "e.pt"]
    assert recorded == {"_target_": f"{__name__}.WithSecrets", "class_token": True, "files": files}


@pytest.mark.slow
def test_an_export_and_a_report_name_no_photo_and_no_value_from_the_environment(tmp_path, monkeypatch):
    photos = write_photos(tmp_path / "clinic", count=4)
    monkeypatch.setenv("PHOTOS", str(photos))
    monkeypatch.setenv("LICENCE", "not-for-strangers")
    data = ("dataset=folder", "dataset.root=${oc.env:PHOTOS}", "transform=photos", "transform.size=16")
    own = (f"model._target_={__name__}.WithSecrets", "+model.licence=${oc.env:LICENCE}")
    fit_sides(tmp_path / "run", *data, *own, "+model.files=['${oc.env:PHOTOS}/left/a.pt']", "train.max_steps=1")
    model = trainer.load(tmp_path / "run")
    model.evaluate(output=tmp_path / "report.json")
    with safe_open(model.export(tmp_path / "model.safetensors"), "pt") as file:
        metadata = file.metadata()
    assert json.loads(metadata["model"])["licence"] == "${oc.env:LICENCE}"
    for text in (str(metadata), (tmp_path / "report.json").read_text("utf-8")):
        assert not any(words in text for words in ("clinic", "strangers", "left/", ".jpg", ".png"))
    assert len(metadata["data"]) < 400  # a digest for each split, and none for a photo
    assert trainer.load(tmp_path / "model.safetensors").predict(photos).labels == model.predict(photos).labels


@pytest.mark.slow
def test_int8_is_calibrated_on_training_images_and_scored_on_validation_ones(run, tmp_path, capsys):
    options = ["export.int8=true", "export.preprocess=true", f"output={tmp_path}/model.onnx"]
    path, model = export.run(trainer.compose(["task=export", f"run={run}", *options])), trainer.load(run)
    report, expected = facts_of(path)["int8"], model.evaluate(split="val")
    assert (report["method"], report["calibration_images"], report["samples"]) == ("static", 9, 6)
    assert report["float"]["score"] == expected["accuracy"]
    assert f"{report['int8']['milliseconds']:.2f} ms" in capsys.readouterr().out
    assert any(tensor.data_type == onnx.TensorProto.INT8 for tensor in onnx.load(path).graph.initializer)
    wanted = model.predict(IMAGES).probabilities
    np.testing.assert_allclose(trainer.load(path).predict(IMAGES).probabilities, wanted, atol=0.03)
    (found,) = onnxruntime.InferenceSession(path).run(["probabilities"], {"images": IMAGES[-1][None]})
    np.testing.assert_allclose(found[0], wanted[-1], atol=0.03)
    with pytest.raises(UserError, match=r"(?s)needs training images.*dataset\.root=PATH"):
        trainer.load(run, [f"dataset.root={tmp_path}/gone"]).export(tmp_path / "other.onnx", int8=True)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.slow
def test_linear_layers_are_quantized_without_data_and_the_test_split_is_not_scored(tmp_path, capsys):
    fit_sides(tmp_path, f"model._target_={__name__}.dense", "dataset.val_fraction=0", "tta=flip", "optimizer.lr=0.001")
    model = trainer.load(tmp_path)
    path = model.export(tmp_path / "model.onnx", int8=True)
    report, said = facts_of(path)["int8"], " ".join(capsys.readouterr().out.split())
    assert (report["method"], report["int8"]["score"]) == ("dynamic", None)
    assert report["int8"]["bytes"] < report["float"]["bytes"] / 2
    assert "has no validation split" in said
    assert "With export.preprocess=true" in said
    found = trainer.load(path).predict(IMAGES).probabilities
    np.testing.assert_allclose(found, model.predict(IMAGES).probabilities, atol=0.02)
    np.testing.assert_allclose(
        trainer.load(path).predict(Image.fromarray(IMAGES[0])).probabilities[0], found[0], atol=1e-6
    )


def test_int8_is_refused_when_it_is_worse_and_warned_of_when_no_faster(arrays_run, capsys):
    int8, plain = Int8(trainer.load(arrays_run)._trained, 0.01), {"score": 0.9, "bytes": 4, "milliseconds": 2}
    int8.refuse_worse(0.9, 0.89)
    int8.refuse_worse(0.9, 0.95)
    with pytest.raises(UserError, match=r"from 90\.00% to 88\.00%, so nothing is written"):
        int8.refuse_worse(0.9, 0.88)
    for milliseconds in (1, 2):
        graphs = {"float": plain, "int8": plain | {"milliseconds": milliseconds}}
        int8.show({"score": "accuracy", "samples": 100, "threads": 1, **graphs})
        assert ("no faster" in capsys.readouterr().out) == (milliseconds == 2)


@pytest.mark.parametrize("target", ["os.mkdir", "trainer.models.weight_files.Path.touch", "logging.FileHandler"])
@pytest.mark.slow
def test_a_file_cannot_call_whatever_is_installed(tmp_path, target):
    fit_sides(tmp_path / "run")
    file = trainer.load(tmp_path / "run").export(tmp_path / "model.safetensors")
    with safe_open(file, "pt") as opened:
        metadata = opened.metadata()
    call = {"_target_": target, "_args_": [str(tmp_path / "made")]}
    save_file(load_file(file), tmp_path / "edited.safetensors", metadata | {"objective": json.dumps(call)})
    with pytest.raises(UserError, match=r"would run what it names.*trust=true"):
        trainer.load(tmp_path / "edited.safetensors")
    assert not (tmp_path / "made").exists()
