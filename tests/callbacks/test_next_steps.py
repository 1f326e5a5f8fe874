import json
import shlex

import numpy as np
import pytest

import trainer
from tests.running import fit
from trainer import cli
from trainer.config import validate
from trainer.config.commands import command_line, data_overrides


@pytest.mark.slow
def test_a_run_that_was_still_learning_ends_with_a_command_that_trains_longer(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    summary = fit(tmp_path / "my run", "train.epochs=1")
    longer, audit = summary["next_steps"]
    said = capsys.readouterr().out
    assert longer["command"] in said and audit["command"] in said and "task=audit" in audit["command"]
    assert cli.main([*shlex.split(longer["command"])[3:], "output_dir=longer"]) == 0
    assert json.loads((tmp_path / "longer" / "summary.json").read_bytes())["steps"] == 2 * summary["steps"]


def test_no_command_is_offered_for_data_from_python(tmp_path):
    config = trainer.compose(["model=mlp", "train.epochs=1", f"output_dir={tmp_path}"])
    assert trainer.fit(config, train=(np.zeros((20, 8, 8, 3), np.uint8), np.arange(20) % 2))["next_steps"] == []


@pytest.mark.parametrize(
    "overrides",
    [
        ["dataset=folder", "dataset.root=my photos; $HOME's,1", r"dataset.label_pattern=^(\w+)_\d", "dataset.fold=2"],
        ["dataset=csv", "dataset.file=a.csv", "objective=regression", "dataset.label_column=['a b',größe]"],
        ["dataset=custom", "dataset._target_=my.Data", "+dataset.options={a:[1,null],b:'1'}"],
    ],
)
@pytest.mark.slow
def test_the_data_of_a_config_survives_a_shell(overrides):
    config = validate(trainer.compose(overrides))
    again = validate(trainer.compose(shlex.split(command_line(*data_overrides(config)))[3:]))
    assert (again.dataset, again.objective) == (config.dataset, config.objective)
