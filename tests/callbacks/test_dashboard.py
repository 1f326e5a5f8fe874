"""What a real TensorBoard serves of a real run."""

import html
import io
import shutil

import numpy as np
import pytest
from PIL import Image

import trainer
from tests import running
from tests.tensorboard_server import tensorboard

PUBLIC_TAGS = {
    *("train/loss", "train/accuracy", "train/lr", "train/grad_norm", "val/loss", "val/accuracy"),
    *("test/loss", "test/accuracy", "memory/resident_mb"),
    *("throughput/samples_per_sec", "throughput/data_wait_fraction", "throughput/step_ms"),
}
ODD_NAMES = ["猫", "*a*|_b_", "<b>[c](d)</b> &amp; `e`"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def summary(runs):
    return running.fit(runs / "whole", "train.epochs=4", "train.log_every=3")


@pytest.fixture(scope="module")
def board(runs, summary):
    # A run that goes on from a checkpoint older than its last points, as after a kill.
    running.fit(runs / "resumed", "train.epochs=1", "train.log_every=3")
    shutil.copytree(runs / "resumed" / "checkpoints", runs / "saved")
    for epochs in (2, 3):
        shutil.copytree(runs / "saved", runs / "resumed" / "checkpoints", dirs_exist_ok=True)
        trainer.fit(trainer.compose(["task=resume", f"run={runs / 'resumed'}", f"train.epochs={epochs}"]))
    odd = trainer.compose(["dataset=given", "model=mlp", "train.epochs=1", f"output_dir={runs / 'odd'}"])
    trainer.fit(odd, train=(np.zeros((6, 4, 4), np.uint8), np.arange(6) % 3), classes=ODD_NAMES)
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


def test_every_line_of_the_layout_has_data(board):
    categories = board.get("data/plugin/custom_scalars/layout")["category"]
    assert [category["title"] for category in categories] == ["Train against validation", "Where the time goes"]
    for pattern in (tag for each in categories for chart in each["chart"] for tag in chart["multiline"]["tag"]):
        assert board.get("data/plugin/custom_scalars/scalars", run="whole", tag=pattern)["tag_to_events"], pattern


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
    assert [step for step, _ in points(board, "train/loss", run="resumed")] == list(range(3, 19, 3))
