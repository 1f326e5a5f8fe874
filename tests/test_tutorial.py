"""The tutorial's own blocks, run in order on generated photos."""

import csv
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.running import ROOT, environment

COLOURS = {"cats": (200, 90, 60), "dogs": (60, 110, 200)}


def make_photos(folder):
    random = np.random.default_rng(0)
    for label, colour in COLOURS.items():
        known = [f"photos/{label}/{number}.jpg" for number in range(30)]
        for name in (*known, f"new_photos/{label}.jpg"):
            pixels = random.normal(colour, 30, (*random.integers(80, 120, 2), 3)).clip(0, 255)
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name)


def run(language, block, folder):
    arguments = ["python", "-c", block] if language == "python" else shlex.split(block.replace("\\\n", " "))
    assert arguments[0] == "python"
    done = subprocess.run(
        [sys.executable, *arguments[1:]],
        cwd=folder,
        env=environment(),
        capture_output=True,
        encoding="utf-8",
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def rows(file):
    return list(csv.DictReader(file.read_text(encoding="utf-8-sig").splitlines()))


@pytest.mark.slow
def test_the_tutorial_leads_from_photos_to_predictions(tmp_path):
    make_photos(tmp_path)
    page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    checked, _, evaluated, _, from_python = (run(language, block, tmp_path) for language, block in blocks)

    assert all(label in checked and label in evaluated for label in COLOURS)

    folder = tmp_path / "outputs" / "first"
    accuracy = json.loads((folder / "summary.json").read_text(encoding="utf-8"))["val"]["accuracy"]
    assert accuracy > 0.9
    assert len(rows(folder / "metrics.csv")) == 10
    assert (folder / "checkpoints" / "best.pt").is_file()

    held_out = rows(tmp_path / "validation.csv")
    assert list(held_out[0]) == ["path", "label", "predicted", "confidence"]
    assert len(held_out) == 12
    assert all(Path(row["path"]).parent.name == row["label"] for row in held_out)
    assert np.mean([row["label"] == row["predicted"] for row in held_out]) == pytest.approx(accuracy)

    predictions = rows(tmp_path / "predictions.csv")
    assert [(Path(row["path"]).stem, row["label"]) for row in predictions] == [(label, label) for label in COLOURS]
    assert all(0.5 < float(row["confidence"]) <= 1 for row in predictions)

    assert f"Validation accuracy: {accuracy:.0%}" in from_python
    assert all(f"{label}.jpg: {label} (" in from_python for label in COLOURS)
