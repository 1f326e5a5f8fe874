"""The commands of the tutorials and of the page on your own code, run in order on a little generated data."""

import csv
import json
import re
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.labelling.heaps import label_a_screen, running, truth
from tests.manual import blocks, save_files
from tests.running import ROOT, command, environment
from tests.training.frozen import write_weights
from trainer import cli

COLOURS = {"cats": (200, 90, 60), "dogs": (60, 110, 200)}


def make_photos(folder):
    random = np.random.default_rng(0)
    for label, colour in COLOURS.items():
        known = [f"photos/{label}-{number}.jpg" for number in range(30)]
        for name in (*known, f"new_photos/{label}.jpg"):
            pixels = random.normal(colour, 30, (*random.integers(80, 120, 2), 3)).clip(0, 255)
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name)


def label_everything(arguments, folder):
    """Answer the labelling page's screens, stop it as a user would, and return what it then prints."""
    with running(arguments, folder) as (process, address):
        while label_a_screen(address):
            pass
        process.send_signal(signal.SIGINT)
        printed = process.communicate(timeout=60)[0]
        assert process.returncode == 0, printed
        return printed


def follow(name, folder, smaller):
    """Run a page's Python commands, adding `smaller` to those of an experiment, and yield what each prints."""
    page = ROOT / "docs" / name
    save_files(page, folder)
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        program, *words = shlex.split(line, comments=True)
        if program != "python":
            continue
        arguments = [each for word in words for each in ("*" in word and sorted(folder.glob(word))) or [word]]
        if "task=label" in words:
            yield label_everything([*arguments, "experiment=photos", *smaller], folder)
            continue
        done = subprocess.run(
            [sys.executable, *arguments, *(smaller if "experiment=" in line else [])],
            cwd=folder,
            env=environment(),
            capture_output=True,
            encoding="utf-8",
            timeout=600,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        yield done.stdout


def rows(file):
    return list(csv.DictReader(file.read_text(encoding="utf-8-sig").splitlines()))


def summary(folder):
    return json.loads((folder / "summary.json").read_text(encoding="utf-8"))


@pytest.mark.slow
def test_photos_lead_to_a_model_that_answers_alike_without_torch(tmp_path):
    make_photos(tmp_path)
    shutil.copy(ROOT / "examples" / "predict_onnx.py", tmp_path)
    weights = write_weights(tmp_path / "backbone.safetensors")
    backbone = ["model.name=test_vit", f"model.weights_file={weights}", "transform.size=64", "dataset.download=false"]
    labelled, _, evaluated, _, _, shipped = follow("tutorial-photos.md", tmp_path, backbone)

    assert "dataset=csv" in labelled and all(label in evaluated for label in COLOURS)

    accuracy = summary(tmp_path / "outputs" / "first")["val"]["accuracy"]
    assert accuracy > 0.9

    held_out = rows(tmp_path / "validation.csv")
    assert list(held_out[0]) == ["path", "label", "predicted", "confidence"]
    assert len(held_out) == 12
    assert all(truth(row["path"]) == row["label"] for row in held_out)
    assert np.mean([row["label"] == row["predicted"] for row in held_out]) == pytest.approx(accuracy)

    predictions = rows(tmp_path / "predictions.csv")
    assert [(Path(row["path"]).stem, row["label"]) for row in predictions] == [(label, label) for label in COLOURS]
    assert all(0.5 < float(row["confidence"]) <= 1 for row in predictions)

    for ours, theirs in zip(predictions, csv.DictReader(shipped.splitlines()), strict=True):
        assert theirs["label"] == ours["label"]
        assert float(theirs["confidence"]) == pytest.approx(float(ours["confidence"]), abs=0.02)


@pytest.mark.slow
def test_an_idea_leads_to_a_table_and_a_verdict(tmp_path):
    smaller = ["dataset.train_size=200", "dataset.test_size=50", "train.epochs=1"]
    _, _, swept, extended, listed, compared = follow("tutorial-sweep.md", tmp_path, smaller)
    assert "Mean ± standard deviation over seed" in swept
    assert re.search("^Best .*: mean test accuracy .*, chosen by val accuracy", swept, re.MULTILINE)
    assert "12 jobs" in extended and "9 of them finished" in extended
    assert "Passed over (a trial)" in listed
    assert "outputs/" in (tmp_path / ".gitignore").read_text().splitlines()

    folder, table = tmp_path / "outputs" / "study", (tmp_path / "table.tex").read_text(encoding="utf-8").splitlines()
    jobs = {(row["experiment"], row["seed"]): summary(folder / row["folder"]) for row in rows(folder / "results.csv")}
    assert len({job["test"]["loss"] for job in jobs.values()}) == 12
    means = {}
    for name in ("baseline", "variant", "wide"):
        scores = [100 * jobs[name, seed]["test"]["accuracy"] for seed in "0123"]
        means[name] = statistics.mean(scores)
        (row,) = (line for line in table if line.startswith(name))
        assert rf"{means[name]:.2f}\% $\pm$ {statistics.stdev(scores):.2f}\%" in row
    assert f"{means['baseline']:.2f}% -> {means['variant']:.2f}%" in compared
    assert "over 4 pairs of runs" in compared and "Verdict" in compared


def test_a_project_is_not_written_over_a_users_files(tmp_path):
    (tmp_path / "model.py").write_text("mine")
    assert cli.main(["task=init", f"output={tmp_path}"]) == 2
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


OWN_PARTS = """
def focal(logits, labels):
    return nn.functional.cross_entropy(logits, labels)

def darken(image):
    return image // 2

def cost(probabilities, labels):
    return 0.25

def schedule(total_steps):
    return lambda step: 0.5
"""


@pytest.mark.slow
def test_the_overrides_for_your_own_code_work_together(tmp_path):
    page = ROOT / "docs" / "extending.md"
    save_files(page, tmp_path)
    with (tmp_path / "my_file.py").open("a", encoding="utf-8") as file:
        file.write(OWN_PARTS)
    in_table = re.findall(r"`([^`]+)` \|$", page.read_text(encoding="utf-8"), re.MULTILINE)
    typed = [block.removeprefix("python -m trainer") for block in blocks(page, "sh") if "dataset=" not in block]
    small = ["dataset.train_size=100", "dataset.test_size=20", "train.epochs=1", "output_dir=run"]
    done = command(*shlex.split(" ".join(in_table + typed)), *small, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (epoch,) = rows(tmp_path / "run" / "metrics.csv")
    assert (float(epoch["val/cost"]), float(epoch["train/lr"])) == (0.25, pytest.approx(0.001))
