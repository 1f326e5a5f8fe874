import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

import trainer
from tests.running import identical, weights
from trainer import UserError, cli
from trainer.objectives.classification import Classification

CLASSES = ["blue", "green", "red"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for label, name in enumerate(CLASSES):
        (root / name).mkdir()
        for number in range(8):
            pixels = random.integers(100, size=(10, 12, 3), dtype=np.uint8)
            pixels[..., 2 - label] += 100
            Image.fromarray(pixels).save(root / name / f"{number}.png")
    return root


@pytest.fixture(scope="module")
def summary(photos, tmp_path_factory):
    data = ["dataset=folder", f"dataset.root={photos}", "dataset.cache=true", "dataset.val_fraction=0.25"]
    model = ["transform=none", "model=mlp", "model.hidden=[7]", "train.precision=fp32", "strategy=cpu"]
    length = ["loader.batch_size=5", "train.epochs=2", "optimizer.lr=0.002"]
    return trainer.fit(trainer.compose([*data, *model, *length, f"output_dir={tmp_path_factory.mktemp('run')}"]))


@pytest.fixture(scope="module")
def run(summary):
    return Path(summary["run_dir"])


@pytest.fixture(scope="module")
def model(run):
    return trainer.load(run)


@pytest.fixture(scope="module")
def files(photos):
    return sorted(photos.glob("*/*.png"))


@pytest.fixture(scope="module")
def arrays(files):
    return np.stack([np.array(Image.open(file)) for file in files])


@pytest.fixture(scope="module")
def expected(model, files):
    return model.predict(files)


def rows(file):
    with file.open(encoding="utf-8-sig", newline="") as table:
        return list(csv.DictReader(table))


@pytest.mark.slow
def test_a_folder_gives_the_bare_module_with_the_chosen_weights(model, run):
    assert model.classes == CLASSES
    assert type(model.module).__name__ == "MLP"
    assert not model.module.training
    assert identical(model.module.state_dict(), weights(run, "best"))
    assert identical(trainer.load(str(run), weights="last").module.state_dict(), weights(run))


@pytest.mark.parametrize("is_copied", [False, True])
def test_a_checkpoint_is_enough(run, files, expected, tmp_path, is_copied):
    file = run / "checkpoints" / "best.pt"
    result = trainer.load(shutil.copy(file, tmp_path / "mine.pt") if is_copied else file).predict(files)
    assert result.labels == expected.labels
    np.testing.assert_array_equal(result.probabilities, expected.probabilities)


def test_what_is_not_a_run_is_refused(run, files, tmp_path):
    for path in (tmp_path, tmp_path / "absent", files[0], run / "config.yaml"):
        with pytest.raises(UserError, match=path.name):
            trainer.load(path)
    with pytest.raises(UserError, match="best or last"):
        trainer.load(run, weights="first")
    with pytest.raises(UserError, match="must be a list"):
        trainer.load(run, "last")


def test_the_parts_of_a_result_agree(expected, files):
    assert expected.names == list(map(str, files))
    assert expected.labels == [CLASSES[index] for index in expected.probabilities.argmax(1)]
    np.testing.assert_allclose(expected.confidences, expected.probabilities.max(1))
    np.testing.assert_allclose(expected.probabilities.sum(1), 1, atol=1e-6)
    # Otherwise the comparisons below would not notice a wrong order.
    assert len(np.unique(expected.probabilities.round(4), axis=0)) == len(files)


FORMS = {
    "strings": lambda files, _: list(map(str, files)),
    "the folder": lambda files, _: files[0].parent.parent,
    "class folders": lambda files, _: [file.parent for file in files[::8]],
    "PIL": lambda files, _: map(Image.open, files),
    "PIL with alpha": lambda files, _: [Image.open(file).convert("RGBA") for file in files],
    "uint8 list": lambda _, arrays: list(arrays),
    "uint8 batch": lambda _, arrays: arrays,
    "int64": lambda _, arrays: arrays.astype(np.int64),
    "floats to 1": lambda _, arrays: arrays / 255,
    "floats to 255": lambda _, arrays: arrays.astype(np.float32),
    "uint8 tensor": lambda _, arrays: torch.from_numpy(arrays).permute(0, 3, 1, 2),
    "float tensors": lambda _, arrays: list((torch.from_numpy(arrays).permute(0, 3, 1, 2) / 255).requires_grad_()),
    "mixed": lambda files, arrays: [files[0], Image.open(files[1]), arrays[2], torch.from_numpy(arrays[3:])],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_every_form_of_input_gives_the_same_answers(model, files, arrays, expected, form):
    before = arrays.copy()
    result = model.predict(FORMS[form](files, arrays))
    assert result.labels == expected.labels
    np.testing.assert_allclose(result.probabilities, expected.probabilities, atol=1e-5)
    np.testing.assert_array_equal(arrays, before)


def test_one_image_needs_no_list(model, files, arrays, expected):
    for image in (files[9], str(files[9]), Image.open(files[9]), arrays[9], torch.from_numpy(arrays[9])):
        np.testing.assert_allclose(model.predict(image).probabilities, expected.probabilities[9:10], atol=1e-5)


def test_the_task_gives_the_same_answers(run, photos, expected, tmp_path):
    assert cli.main(["task=predict", f"run={run}", f"input={photos}", f"output={tmp_path / 'x.csv'}"]) == 0
    written = rows(tmp_path / "x.csv")
    assert [(row["path"], row["label"]) for row in written] == list(zip(expected.names, expected.labels, strict=True))
    np.testing.assert_allclose([float(row["confidence"]) for row in written], expected.confidences, atol=1e-5)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([], "no images"),
        (None, "NoneType is not an image"),
        ({"image": "a.png"}, "dict is not an image"),
        (b"\x89PNG", "bytes is not an image"),
        ("absent.png", "absent.png does not exist"),
        (__file__, "test_model.py"),
        (np.zeros(5), r"image 0: it has the shape \(5,\)"),
        (np.zeros((5, 10, 12)), r"shape \(5, 10, 12\).*list\(images\)"),
        (np.zeros((0, 10, 12, 3)), "no images"),
        ([np.zeros((10, 12, 3)), np.zeros((10, 12, 2))], r"image 1: it has the shape \(10, 12, 2\)"),
        (np.linspace(-2, 2, 360).reshape(10, 12, 3), "outside 0..1"),
        (np.full((10, 12, 3), np.nan), "image 0"),
        (np.array(["a.png", "b.png"]), "a.png does not exist"),
    ],
    ids=lambda value: value if isinstance(value, str) and value != __file__ else "",
)
def test_bad_input_gets_one_message(model, images, message):
    with pytest.raises(UserError, match=message):
        model.predict(images)


def test_an_array_of_paths_is_a_list_of_paths(model, expected):
    for kind in (str, object):
        assert model.predict(np.array(expected.names, kind)).labels == expected.labels


def test_embeddings_are_what_the_last_layer_is_given(model, summary, files, expected):
    features = model.embed(files)
    assert (features.shape, features.dtype) == ((24, 7), np.float32)
    head = [layer for layer in model.module.modules() if isinstance(layer, torch.nn.Linear)][-1]
    logits = head(torch.from_numpy(features)).detach() / summary["fitted"]["temperature"]
    np.testing.assert_allclose(logits.softmax(1), expected.probabilities, atol=1e-5)
    assert not any(layer._forward_hooks for layer in model.module.modules())


@pytest.mark.parametrize(("tta", "views"), [("none", 1), ("flip_shift", 6)])
def test_embeddings_come_with_the_answers_at_no_further_pass(run, files, tta, views):
    model, calls = trainer.load(run, [f"tta={tta}"]), []
    model.module.register_forward_hook(lambda _module, inputs, _output: calls.append(bool(inputs[0].any())))
    both = model.predict(files[:5], embeddings=True)
    assert sum(calls) == views  # the check of the model runs on zeros
    plain = model.predict(files[:5])
    assert plain.embeddings is None
    np.testing.assert_array_equal(both.probabilities, plain.probabilities)
    np.testing.assert_array_equal(both.embeddings, model.embed(files[:5]))


def test_keywords_replace_the_configs_options(run, files, expected):
    threshold = float(np.median(expected.confidences))
    model = trainer.load(run, [f"predict.unsure_below={threshold}"])
    result = model.predict(files, top_k=2)
    assert (result.labels.count("unsure"), result.columns["likeliest"]) == (12, expected.labels)
    assert result.columns["label_2"] == [CLASSES[index] for index in expected.probabilities.argsort(1)[:, -2]]
    assert model.predict(files, unsure_below=None).columns == expected.columns
    for options, message in (({"topk": 2}, "Did you mean top_k"), ({"top_k": 0}, "greater than 0")):
        with pytest.raises(UserError, match=message):
            model.predict(files, **options)


class Plain(Classification):
    def answers(self, predictions, classes):
        return {"first": predictions[:, 0].tolist()}


def test_an_objective_takes_only_the_options_that_it_names(run, files):
    model = trainer.load(run, [f"objective._target_={__name__}.Plain"])
    assert list(model.predict(files[0], embeddings=True, top_k=1).columns) == ["first", "embedding"]
    with pytest.raises(UserError, match=r"top_k=2 has no meaning .* Plain, which takes only predict\.embeddings"):
        model.predict(files[0], top_k=2)


def test_evaluate_tells_what_an_unsure_answer_would_leave(run, photos, expected, tmp_path):
    threshold = float(np.median(expected.confidences))
    report = trainer.load(run, [f"predict.unsure_below={threshold}"]).evaluate(
        photos, split="train", output=tmp_path / "x.jsonl"
    )
    kept, is_right = expected.confidences >= threshold, expected.probabilities.argmax(1) == np.arange(24) // 8
    assert {"threshold": threshold, "samples": 12, "share_kept": 0.5, "accuracy": is_right[kept].mean()} in report[
        "by_confidence"
    ]
    lines = (tmp_path / "x.jsonl").read_text("utf-8").splitlines()
    assert [not json.loads(line)["unsure"] for line in lines] == kept.tolist()


def test_the_temperature_is_the_checkpoints_whatever_is_scored(run, model, summary, arrays):
    assert (
        model.evaluate((arrays, np.arange(24) % 3), split="train")["temperature"]
        == summary["fitted"]["temperature"]
        != 1
    )
    last = torch.load(run / "checkpoints" / "last.pt")["fitted"]["temperature"]
    assert trainer.load(run, weights="last").evaluate()["temperature"] == last


def test_its_own_data_scores_as_it_did_in_the_run(model, summary):
    report = model.evaluate()
    assert (report["split"], report["samples"]) == ("val", 6)
    assert report["loss"] == pytest.approx(summary["val"]["loss"], abs=1e-5)
    assert report["calibration_error"] == pytest.approx(summary["val"]["calibration_error"], abs=1e-5)
    assert report["by_confidence"] == summary["val"]["by_confidence"]
    with pytest.raises(UserError, match="only val and train"):
        model.evaluate(split="test")


@pytest.mark.parametrize("form", ["folder", "numbers", "names", "dataset"])
def test_other_data_scores_as_its_predictions_do(model, photos, arrays, expected, form):
    labels = np.arange(24) // 8
    # Without the first class, so that a reader which numbers the labels afresh would be found out.
    kept = slice(0 if form == "folder" else 8, None)
    data = {
        "folder": photos,
        "numbers": (arrays[kept], labels[kept]),
        "names": (arrays[kept], [CLASSES[label] for label in labels[kept]]),
        "dataset": TensorDataset(torch.from_numpy(arrays[kept]).permute(0, 3, 1, 2), torch.from_numpy(labels[kept])),
    }
    report = model.evaluate(data[form], split="train")
    assert (report["split"], report["samples"]) == ("all", len(labels[kept]))
    assert report["accuracy"] == pytest.approx((expected.probabilities.argmax(1) == labels)[kept].mean())
    logits = torch.from_numpy(expected.probabilities).log() * report["temperature"]  # the loss is without it
    losses = -logits.log_softmax(1).numpy()[range(24), labels]
    assert report["loss"] == pytest.approx(losses[kept].mean(), abs=1e-4)


def test_data_that_cannot_be_scored_is_refused(model, arrays):
    for data, message in ((arrays, "pair"), ((arrays[:2], ["red", "pink"]), "pink"), ((arrays[:2], [0, 3]), "3")):
        with pytest.raises(UserError, match=message):
            model.evaluate(data)


@pytest.mark.parametrize(("split", "count"), [("val", 6), ("train", 18)])
def test_each_scored_row_leads_back_to_its_file_through_the_cache(run, expected, tmp_path, monkeypatch, split, count):
    with monkeypatch.context() as patch:
        patch.setattr(Image, "open", lambda *_, **__: pytest.fail("the cache was not used"))
        assert cli.main(["task=evaluate", f"run={run}", f"split={split}", f"output={tmp_path / 'x.csv'}"]) == 0
    written = rows(tmp_path / "x.csv")
    assert list(written[0]) == ["path", "label", "predicted", "confidence"]
    assert len({row["path"] for row in written}) == len(written) == count
    for row in written:
        at = expected.names.index(row["path"])
        assert (row["label"], row["predicted"]) == (Path(row["path"]).parent.name, expected.labels[at])
        assert float(row["confidence"]) == pytest.approx(expected.confidences[at], abs=1e-5)


def test_a_report_replaces_a_file_only_when_asked(model, tmp_path):
    (file := tmp_path / "report.json").write_text("mine")
    with pytest.raises(UserError, match="already exists"):
        model.evaluate(output=file)
    assert file.read_text() == "mine"
    assert model.evaluate(output=file, overwrite=True) == json.loads(file.read_text(encoding="utf-8"))


def test_safetensors_holds_the_weights_and_the_classes(model, run, tmp_path):
    from safetensors import safe_open

    with safe_open(model.export(tmp_path / "model.safetensors"), "pt") as file:
        assert json.loads(file.metadata()["classes"]) == CLASSES
        assert identical({name: file.get_tensor(name) for name in list(file.keys())}, weights(run, "best"))
    with pytest.raises(UserError, match=r"must end in \.onnx or .*\.safetensors"):
        model.export(tmp_path / "model.pt")


@pytest.mark.slow
def test_onnx_gives_the_modules_answers(model, run, files, expected, tmp_path):
    import onnxruntime

    session, images = onnxruntime.InferenceSession(model.export(str(tmp_path / "model.onnx"))), torch.rand(4, 3, 10, 12)
    (logits,) = session.run(None, {"images": images.numpy()})
    temperature = json.loads((run / "summary.json").read_bytes())["fitted"]["temperature"]
    np.testing.assert_allclose(logits * temperature, model.module(images).detach(), atol=1e-5)
    np.testing.assert_allclose(model.predict(files).probabilities, expected.probabilities, atol=1e-6)
