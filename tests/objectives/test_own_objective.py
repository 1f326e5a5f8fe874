"""The manual's objective, from a folder outside the package."""

import numpy as np
import pytest
from PIL import Image

import trainer
from tests.manual import blocks
from tests.running import ROOT
from trainer import cli


@pytest.mark.slow
def test_the_manuals_objective_trains_and_predicts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, option = blocks(ROOT / "docs" / "extending.md")[-2:]
    (tmp_path / "my_conf" / "objective").mkdir(parents=True)
    (tmp_path / "my_conf" / "objective" / "direction.yaml").write_text(option, encoding="utf-8")
    (tmp_path / "angles.py").write_text(code, encoding="utf-8")
    down, across = np.mgrid[-4:4, -4:4]
    for angle in range(0, 360, 3):
        slope = across * np.cos(np.radians(angle)) + down * np.sin(np.radians(angle))
        Image.fromarray((128 + 20 * slope).astype(np.uint8)).save(f"{angle}.png")
    rows = "".join(f"{angle}.png,{angle}\n" for angle in range(0, 360, 3))
    (tmp_path / "arrows.csv").write_text(f"image,label\n{rows}", encoding="utf-8")

    overrides = ["objective=direction", "dataset=csv", "dataset.file=arrows.csv"]
    assert "crop" not in trainer.compose([*overrides, "experiment=finetune"], "my_conf").transform.train
    quick = ["transform=normalize", "model=mlp", "loader.batch_size=16", "optimizer=adamw", "output_dir=run"]
    assert cli.main(["--config-dir", "my_conf", *overrides, *quick]) == 0
    model = trainer.load("run")
    assert model.evaluate()["degrees_off"] < 10
    assert model.predict(["90.png", "270.png"]).columns["degrees"] == pytest.approx([90, 270], abs=10)
