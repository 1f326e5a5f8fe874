"""predict.unfamiliar, from a run and from its exported files."""

import csv
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import trainer
from tests.models.own_parts import NET, SIDES, checkpoint, fit_sides, lit
from tests.running import run_example
from tests.training.frozen import fit, resume, write_colours, write_weights
from trainer.errors import UserError
from trainer.tasks import predict

ON = "predict.unfamiliar=true"
STRANGE = list(np.random.default_rng(0).integers(0, 2, (8, 9, 10, 3), np.uint8).repeat(8, 1).repeat(8, 2) * 255)


def familiarity(model, images):
    return np.array(model.predict(images, unfamiliar=True).columns["familiarity"])


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return write_colours(tmp_path_factory.mktemp("new"), range(100, 130), noise=12)


@pytest.fixture(scope="module")
def mixed(new):
    return [np.asarray(Image.open(path)) for path in sorted(new.glob("*/10[01].png"))] + STRANGE[:2]


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    """A run of experiment=photos that did not ask for it, and whose photos are gone."""
    folder = tmp_path_factory.mktemp("solved")
    photos, weights = write_colours(folder / "photos", range(50), noise=12), write_weights(folder / "w.safetensors")
    recipe = ("experiment=photos", "model.name=test_vit", f"model.weights_file={weights}", "transform.size=32")
    fit(photos, folder / "run", *recipe, "strategy=cpu", "train.precision=fp32")
    resume(folder / "run")
    shutil.rmtree(photos)
    return folder / "run"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    data = ("dataset.train_size=300", "dataset.val_fraction=0.3", "train.precision=fp32")
    fit_sides(folder := tmp_path_factory.mktemp("trained"), *data, "tta=flip")
    return folder


@pytest.mark.slow
def test_a_solved_run_flags_other_images_without_its_photos(solved, new, tmp_path):
    model = trainer.load(solved)
    assert "familiarity" not in model.predict(STRANGE).columns
    answers = model.predict(STRANGE, unfamiliar=True, embeddings=True)
    assert np.mean(answers.columns["unfamiliar"]) > 0.8 and np.array_equal(answers.embeddings, model.embed(STRANGE))
    assert np.array_equal(answers.probabilities, model.predict(STRANGE).probabilities)

    file = predict.run(
        trainer.compose(["task=predict", f"run={solved}", f"input={new}", f"output={tmp_path}/a.csv", ON])
    )
    rows = list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))
    assert list(rows[0]) == ["path", "label", "confidence", "familiarity", "unfamiliar"]
    assert all(row["unfamiliar"] == str(float(row["familiarity"]) < 0.05) for row in rows)
    assert np.mean([row["unfamiliar"] == "False" for row in rows]) > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model.onnx", "model.pt2", "model.safetensors"])
def test_an_exported_file_gives_the_runs_answers(solved, mixed, tmp_path, name, monkeypatch, capsys):
    model = trainer.load(solved, [ON])
    wanted, file = model.predict(mixed), model.export(tmp_path / name)
    found = trainer.load(file).predict(mixed)
    assert found.columns["unfamiliar"] == wanted.columns["unfamiliar"] and len(set(found.columns["unfamiliar"])) == 2
    assert found.columns["familiarity"] == pytest.approx(wanted.columns["familiarity"], abs=1e-3)
    assert found.probabilities == pytest.approx(wanted.probabilities, abs=1e-3)
    without = trainer.load(file).predict(mixed, unfamiliar=False)
    assert list(without.columns) == ["label", "confidence"] and without.probabilities.shape == (len(mixed), 3)
    if name == "model.onnx":
        outputs = [each.name for each in onnxruntime.InferenceSession(file).get_outputs()]
        assert outputs == ["logits", "probabilities", "familiarity", "unfamiliar"]
        paths = [tmp_path / f"{number}.png" for number in range(len(mixed))]
        for path, pixels in zip(paths, mixed, strict=True):
            Image.fromarray(pixels).save(path)
        capsys.readouterr()
        run_example(monkeypatch, file, *paths)
        rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
        assert [row["unfamiliar"] for row in rows] == list(map(str, wanted.columns["unfamiliar"]))
        assert [float(row["familiarity"]) for row in rows] == pytest.approx(wanted.columns["familiarity"], abs=0.03)


@pytest.mark.slow
def test_any_other_run_learns_it_from_its_own_images(trained, tmp_path, capsys):
    model, new = trainer.load(trained, [ON]), [lit(SIDES[row % 3], 16, 16, seed=1000 + row) for row in range(200)]
    wanted = familiarity(model, new)
    assert np.mean(wanted >= 0.05) > 0.9
    assert np.mean(familiarity(model, STRANGE) < 0.05) > 0.8
    file = model.export(tmp_path / "model.pt2")
    assert "Its outputs: logits, familiarity, unfamiliar." in capsys.readouterr().out
    assert familiarity(trainer.load(file), new) == pytest.approx(wanted, abs=2e-3)
    _, values, verdicts = torch.export.load(file).module()(torch.zeros(2, 3, 16, 16))
    assert (values.shape, verdicts.dtype) == ((2,), torch.bool)


@pytest.mark.slow
def test_a_transform_for_new_images_is_not_applied_to_the_runs_own(trained):
    invert = "+transform.eval.invert={_target_:torchvision.transforms.v2.RandomInvert,p:1}"
    images = np.stack([lit(side, 16, 16, seed=1000) for side in SIDES])
    wanted = familiarity(trainer.load(trained), images)
    assert familiarity(trainer.load(trained, [invert]), 255 - images) == pytest.approx(wanted, abs=1e-3)


def fit_arrays(folder, objective, names):
    images = np.stack([lit(SIDES[row % 3], 16, 16, seed=row) for row in range(240)])
    np.savez(
        folder / "data.npz", x_train=images, y_train=np.eye(3, dtype=np.float32)[np.arange(240) % 3], classes=names
    )
    data = ("dataset=arrays", f"dataset.file={folder}/data.npz", "dataset.val_fraction=0.3", "transform=normalize")
    trainer.fit(trainer.compose([f"objective={objective}", *data, *NET, "train.epochs=1", f"output_dir={folder}/run"]))
    return trainer.load(folder / "run")


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["multilabel", "regression"])
def test_tags_and_numbers_have_it_too(tmp_path, objective):
    model = fit_arrays(tmp_path, objective, SIDES)
    assert (
        np.mean(familiarity(model, [lit(SIDES[row % 3], 16, 16, seed=1000 + row) for row in range(90)]) >= 0.05) > 0.9
    )
    assert np.mean(familiarity(model, STRANGE) < 0.05) > 0.5


@pytest.mark.slow
def test_a_target_of_the_same_name_is_not_replaced(tmp_path):
    with pytest.raises(UserError, match="would replace the target familiarity"):
        familiarity(fit_arrays(tmp_path, "regression", ["familiarity", "size", "age"]), STRANGE)


@pytest.mark.slow
def test_what_cannot_give_it_is_refused(solved, tmp_path):
    with pytest.raises(UserError, match="int8=true would shift the threshold"):
        trainer.load(solved, [ON]).export(tmp_path / "small.onnx", int8=True)
    file = trainer.load(solved).export(tmp_path / "plain.safetensors")
    with pytest.raises(UserError, match=r"holds no threshold.*the run's folder"):
        familiarity(trainer.load(file), STRANGE)
    fit_sides(tmp_path / "few", "dataset.val_fraction=0.1")
    assert checkpoint(tmp_path / "few")["familiarity"] is None
    with pytest.raises(UserError, match=r"needs 20 validation images.*has 8 and 72"):
        familiarity(trainer.load(tmp_path / "few"), STRANGE)
