"""A run replaces no file of the user's, keeps no command's permissions, and claims no weights that are gone."""

import json
import os
from pathlib import Path

import pytest
import yaml
from PIL import Image

import trainer
from tests.running import TINY, fit, write_data
from tests.strategies.results import contents
from trainer import cli

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's links and permissions")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "more"),
    [
        *((name, ()) for name in ("metrics.csv", "given.pt", "manifest.npz", "trace.json", ".reserve", ".lock")),
        *((name, ()) for name in ("config.yaml", "summary.json", "checkpoints/best.pt")),
        *((name, ("-m", "seed=0,1")) for name in ("results.csv", ".stop", ".reserve")),
    ],
)
@pytest.mark.slow
def test_a_folder_with_a_file_of_the_same_name_is_left_as_it_was(name, more, capsys):
    (file := Path("mine", name)).parent.mkdir(parents=True)
    file.write_text("the user's own")
    before = contents(Path("mine"))
    assert cli.main([*more, *TINY, "output_dir=mine"]) == 2
    assert "Choose another output_dir" in capsys.readouterr().err
    assert contents(Path("mine")) == before
    assert [each for each in Path("mine").rglob("*") if each.is_file()] == [file]


def test_other_files_may_stay_and_a_corrected_command_can_use_the_folder():
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("the user's own")
    assert cli.main(["dataset=csv", "dataset.file=misspelt.csv", "output_dir=mine"]) == 2
    assert fit("mine")["status"] == "finished"
    assert Path("mine/notes.txt").read_text() == "the user's own"


@posix
@pytest.mark.slow
def test_a_resume_writes_through_no_link(capsys):
    fit("run", "train.epochs=1")
    Path("thesis").write_text("the user's own")
    for name in (".reserve", ".summary.json.partial"):
        Path("run", name).symlink_to("../thesis")
    assert cli.main(["task=resume", "run=run", "train.epochs=2"]) == 0
    Path("run/train.log").unlink()
    Path("run/train.log").symlink_to("../thesis")
    assert cli.main(["task=resume", "run=run", "train.epochs=3"]) == 2
    assert "is a link" in capsys.readouterr().err
    assert Path("thesis").read_text() == "the user's own"


@pytest.mark.parametrize("as_released", [False, True])
@pytest.mark.slow
def test_a_run_remembers_no_commands_keys(as_released):
    typed = {"overwrite": True, "output": "predictions.csv", "split": "train", "trust": True}
    fit("run", *(f"{key}={value}" for key, value in typed.items()), "export.landmarks=true")
    stored = yaml.safe_load(Path("run/config.yaml").read_text())
    assert [stored[key] for key in typed] == [False, None, "auto", False]
    if as_released:
        Path("run/config.yaml").write_text(yaml.safe_dump(stored | typed, sort_keys=False))
    config = trainer.compose(["task=predict", "run=run"])
    assert ([config[key] for key in typed], config.export.landmarks) == ([False, None, "auto", False], False)
    Path("photos").mkdir()
    Image.new("RGB", (32, 32)).save("photos/a.png")
    Path("predictions.csv").write_text("the user's own")
    assert cli.main(["task=predict", "run=run", "input=photos"]) == 2
    assert Path("predictions.csv").read_text() == "the user's own"


@pytest.mark.parametrize("sweep", [(), ("-m", "seed=0,1")], ids=["run", "sweep"])
@pytest.mark.slow
def test_resuming_names_the_loss_of_the_best_weights(sweep, capsys):
    assert cli.main([*sweep, *TINY, "train.epochs=1", "output_dir=run"]) == 0
    assert cli.main(["task=resume", "run=run"]) == 0
    (lost := next(Path("run").absolute().rglob("best.pt"))).unlink()
    assert cli.main(["task=resume", "run=run"]) == 1
    assert f"{lost} is missing" in capsys.readouterr().err
    assert not sweep or "best.pt is missing" in Path("run/results.csv").read_text()


@pytest.mark.parametrize("as_released", [False, True])
@pytest.mark.slow
def test_a_new_run_chooses_again_what_the_reused_one_chose(as_released):
    fit("run", "transform.size=auto")
    stored = yaml.safe_load(Path("run/config.yaml").read_text())
    assert stored["transform"]["size"] == json.loads(Path("run/summary.json").read_text())["chosen"]["transform.size"]
    if as_released:
        del stored["record"]
        Path("run/config.yaml").write_text(yaml.safe_dump(stored, sort_keys=False))
    else:
        Path("run/summary.json").unlink()  # as after a kill
    assert trainer.compose(["task=train", "run=run"]).transform.size == "auto"
    assert trainer.compose(["task=train", "run=run", "transform.size=48"]).transform.size == 48
    assert trainer.compose(["task=resume", "run=run"]).transform.size == stored["transform"]["size"]


@posix
@pytest.mark.parametrize(("closed", "sweep"), [(0o700, ()), (0o700, ("-m", "seed=0,1")), (0o750, ())])
@pytest.mark.slow
def test_a_run_is_closed_to_those_who_cannot_read_its_data(closed, sweep, tmp_path):
    Path("private").mkdir(closed)
    write_data("private/images.npz")
    data = ["dataset=arrays", "dataset.file=private/images.npz", "model=mlp", "train.epochs=1"]
    assert cli.main([*sweep, *data]) == 0
    (folder,) = Path("outputs").iterdir()
    assert not folder.stat().st_mode & 0o077 & ~closed
