import os
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from trainer.config import changed_keys, compose, load_stored, pin_paths, validate
from trainer.config.stored import to_store
from trainer.config.trust import remember_config

NAMES = ["2024_01", "1e3", "true", "my photos", "照片", "a=b", "a,b", "take (2)", "[x]", "it's", "#1", "${a", "~draft"]


@pytest.mark.parametrize("name", [*NAMES, r"C:\data\new", "\\\\server\\share\\"])
@pytest.mark.slow
def test_a_path_is_taken_as_typed(name):
    config = compose([f"dataset.root={name}", f"hydra.run.dir={name}"])
    assert config.dataset.root == config.output_dir == name


def test_hydras_quotes_and_interpolations_still_work(monkeypatch):
    monkeypatch.setenv("PHOTOS", "/photos")
    assert compose(["dataset.root='a b'"]).dataset.root == "a b"
    assert compose(["dataset.root=${oc.env:PHOTOS}/cats"]).dataset.root == "/photos/cats"
    assert compose([r"output_dir=runs\${hydra.runtime.choices.model}", "model=mlp"]).output_dir == r"runs\mlp"
    assert compose(["dataset.root=${hydra:runtime.cwd}"]).dataset.root == str(Path.cwd())


def test_pinning_makes_paths_absolute_and_leaves_the_original(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = compose(["dataset.root=~/data", "output_dir=out"])
    pinned = pin_paths(config)
    assert pinned.dataset.root == str(Path.home() / "data")
    assert (pinned.output_dir, pinned.working_dir, pinned.run) == (str(tmp_path / "out"), str(tmp_path), None)
    assert (config.output_dir, config.working_dir) == ("out", None)


@pytest.mark.parametrize("name", [*NAMES, "${seed}", *([r"a\${b}\\c", "a: b\n"] if os.name == "posix" else [])])
@pytest.mark.slow
def test_a_pinned_config_loads_back_from_a_folder_of_any_name(name, tmp_path, monkeypatch):
    folder = tmp_path / name
    folder.mkdir()
    monkeypatch.chdir(folder)
    pinned = pin_paths(compose([f"output_dir={folder / 'new'}"]))
    assert (pinned.dataset.root, pinned.output_dir) == (str(folder / "data"), str(folder / "new"))
    remember_config(stored := to_store(pinned))
    OmegaConf.save(stored, folder / "config.yaml")
    monkeypatch.chdir(tmp_path)
    assert changed_keys(validate(pin_paths(load_stored(folder))), validate(pinned)).keys() == {"output_dir"}
    reopened = compose(["task=resume", f"run={folder}"])
    assert (reopened.run, reopened.working_dir) == (str(folder), str(folder))
