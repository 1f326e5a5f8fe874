"""What a real TensorBoard serves of a real run."""

import html
import io
import shutil
from itertools import product

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import precision_recall_curve

import trainer
from tests import running
from tests.strategies.processes import posix_only, run
from tests.tensorboard_server import tensorboard

PUBLIC_TAGS = {
    *("train/loss", "train/accuracy", "train/lr", "train/grad_norm", "val/loss", "val/accuracy"),
    *("test/loss", "test/accuracy", "memory/resident_mb"),
    *("throughput/samples_per_sec", "throughput/data_wait_fraction", "throughput/step_ms"),
}
ODD_NAMES = ["猫", "*a*|_b_", "<b>[c](d)</b> &amp; `e`"]
ODD_FILES = ["猫 кот", "[a](b) _c_ `d` &amp; #", "e" * 100]


class Spoil(trainer.Callback):
    """Leaves the first epoch the best."""

    def on_step_end(self, run):
        if run.step > 6:
            list(run.model.parameters())[-1].data[0] = 50


def fit_files(folder, photos):
    """Each test image is in both classes, so one of its copies is a mistake."""
    for split, label, (shade, name) in product(("train", "test"), "ab", enumerate(ODD_FILES)):
        (photos / split / label).mkdir(parents=True, exist_ok=True)
        colour = (80 * shade, 99 * (split == "train"), 99 * (split + label == "traina"))
        Image.new("RGB", (8, 8), colour).save(photos / split / label / f"{name}.png")
    data = ["dataset=folder", f"dataset.root={photos}", "dataset.val_fraction=0", "transform=none"]
    trainer.fit(trainer.compose([*data, "model=mlp", "train.epochs=1", f"output_dir={folder}"]))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def summary(runs):
    return running.fit(runs / "whole", "train.epochs=4", "train.log_every=3")


@pytest.fixture(scope="module")
def board(runs, summary, tmp_path_factory):
    # A run that goes on from a checkpoint older than its last points, as after a kill.
    running.fit(runs / "resumed", "train.epochs=1", "train.log_every=3")
    shutil.copytree(runs / "resumed" / "checkpoints", runs / "saved")
    for epochs in (2, 3):
        shutil.copytree(runs / "saved", runs / "resumed" / "checkpoints", dirs_exist_ok=True)
        trainer.fit(trainer.compose(["task=resume", f"run={runs / 'resumed'}", f"train.epochs={epochs}"]))
    odd = trainer.compose(["dataset=given", "model=mlp", "train.epochs=1", f"output_dir={runs / 'odd'}"])
    trainer.fit(odd, train=(np.zeros((6, 4, 4), np.uint8), np.arange(6) % 3), classes=ODD_NAMES)
    running.fit(runs / "spoilt", "train.epochs=3", "train.monitor=loss", f"+callbacks.spoil._target_={__name__}.Spoil")
    running.fit(runs / "twin", "train.epochs=4", "train.log_every=3")
    fit_files(runs / "files", tmp_path_factory.mktemp("photos"))
    with tensorboard(runs) as server:
        yield server


def points(board, tag, run="whole"):
    return [(step, value) for _, step, value in board.get("data/plugin/scalars/scalars", run=run, tag=tag)]


def text(board, tag, run="whole"):
    return board.get("data/plugin/text/text", run=run, tag=f"{tag}/text_summary")[-1]["text"]


@pytest.mark.slow
def test_the_public_tags_are_served_and_agree_with_the_summary(board, summary):
    assert set(board.get("data/plugin/scalars/tags")["whole"]) >= PUBLIC_TAGS
    assert [step for step, _ in points(board, "train/loss")] == list(range(3, 25, 3))
    assert points(board, "test/accuracy") == [(24, pytest.approx(summary["test"]["accuracy"]))]
    assert max(value for _, value in points(board, "val/accuracy")) == pytest.approx(summary["val"]["accuracy"])


@pytest.mark.slow
def test_every_line_of_the_layout_has_data(board):
    categories = board.get("data/plugin/custom_scalars/layout")["category"]
    assert [category["title"] for category in categories] == ["Train against validation", "Where the time goes"]
    for pattern in (tag for each in categories for chart in each["chart"] for tag in chart["multiline"]["tag"]):
        assert board.get("data/plugin/custom_scalars/scalars", run="whole", tag=pattern)["tag_to_events"], pattern


@pytest.mark.slow
def test_the_pictures_are_served(board):
    tags = board.get("data/plugin/images/tags")["whole"]
    of_splits = {f"{split}/{name}" for split in ("val", "test") for name in ("confusion_matrix", "confident_mistakes")}
    assert set(tags) == {"train/augmented_images", *of_splits}
    for tag in tags:
        (entry,) = board.get("data/plugin/images/images", run="whole", tag=tag)
        png = board.request("GET", f"data/plugin/images/individualImage?{entry['query']}").content
        assert len(Image.open(io.BytesIO(png)).getcolors(1 << 24)) > 50


def test_the_config_and_the_verdict_read_as_they_were_written(board, runs, summary):
    assert (runs / "whole" / "config.yaml").read_text(encoding="utf-8") in html.unescape(text(board, "config"))
    assert summary["diagnosis"]["text"] in html.unescape(text(board, "verdict"))
    assert "<td>data wait</td>" in text(board, "verdict")


def test_class_names_are_not_taken_for_markup(board):
    served = text(board, "classes", run="odd")
    assert all(f"<td>{name}</td>" in html.unescape(served) for name in ODD_NAMES)
    assert "<b>" not in served


def test_curves_do_not_double_back_after_a_resume(board):
    for tag in ("train/loss", "Overview/0_samples_per_sec", "Overview/0_data_wait_fraction"):
        assert [step for step, _ in points(board, tag, run="resumed")] == list(range(3, 19, 3))


def test_the_tags_that_sort_first_are_the_main_curves(board):
    first = sorted(board.get("data/plugin/scalars/tags")["spoilt"])[:7]
    speed = ("throughput/data_wait_fraction", "throughput/samples_per_sec")
    main = (*speed, "val/accuracy", "val/loss", "train/loss", "train/accuracy")
    copies = [points(board, tag, "spoilt") for tag in first]
    best = copies.pop(4)
    assert copies == [points(board, tag, "spoilt") for tag in main]
    assert best == [(step, copies[3][0][1]) for step in (6, 12, 18)] != copies[3]


def test_each_run_is_one_row_with_its_latest_settings_and_its_results(board, summary):
    rows = board.hparams()
    assert list(rows) == sorted(board.get("data/runs"))
    assert [rows[name]["train.epochs"] for name in ("whole", "twin", "resumed")] == [4, 4, 3]
    assert rows["whole"]["hparams/val_accuracy"] == pytest.approx(summary["val"]["accuracy"])
    assert rows["spoilt"]["hparams/val_loss"] < rows["spoilt"]["val/loss"]
    assert rows["resumed"]["hparams/test_accuracy"] == rows["resumed"]["test/accuracy"]


def test_pictures_and_curves_are_at_the_step_of_the_best_weights(board):
    routes = {"images/images": "test/confusion_matrix", "pr_curves/pr_curves": "val_pr"}
    pictures, curves = (board.get(f"data/plugin/{route}", run="spoilt", tag=tag) for route, tag in routes.items())
    assert [each["step"] for each in (*pictures, *curves["spoilt"])] == [6, 6]
    assert "Weights of step 6 of 18" in text(board, "which_files/test/confident_mistakes", "spoilt")


def test_the_files_of_the_mistakes_are_listed_as_they_are_named(board):
    served = html.unescape(text(board, "which_files/test/confident_mistakes", "files"))
    assert all(f"{name}.png</td>" in served for name in ODD_FILES)


@posix_only
@pytest.mark.slow
@pytest.mark.parametrize("objective", ["classification", "multilabel"])
def test_a_curve_from_three_ranks_is_scikit_learns(tmp_path, objective):
    images = np.random.default_rng(0).integers(256, size=(101, 5, 5, 3), dtype=np.uint8)
    labels = images[:, 0, 0].argmax(1) if objective == "classification" else (images[:, 0, 0] > 128).astype(np.float32)
    np.savez(tmp_path / "data.npz", x_train=images, y_train=labels, x_test=images, y_test=labels, classes=ODD_NAMES)
    data = [f"objective={objective}", "dataset=arrays", f"dataset.file={tmp_path / 'data.npz'}", "loader.batch_size=16"]
    recipe = ["model=mlp", "train.epochs=4", "train.precision=fp32", "strategy=ddp", "dataset.overlap=keep"]
    run(3, [*data, *recipe, f"output_dir={tmp_path / 'run'}"])
    truth = np.eye(3)[labels] if labels.ndim == 1 else labels
    said = np.asarray(trainer.load(tmp_path / "run").predict(images).probabilities)
    with tensorboard(tmp_path) as board:
        for tag, columns in {"test_pr": slice(None), f"test_pr/{ODD_NAMES[0]}": 0}.items():
            (served,) = board.get("data/plugin/pr_curves/pr_curves", run="run", tag=tag)["run"]
            precision, recall, thresholds = precision_recall_curve(truth[:, columns].ravel(), said[:, columns].ravel())
            places = np.searchsorted(thresholds, served["thresholds"])
            assert len(set(places)) > 5
            np.testing.assert_allclose(
                [served["precision"], served["recall"]], [precision[places], recall[places]], 1e-5
            )
