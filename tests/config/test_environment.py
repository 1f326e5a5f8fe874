"""A value from the environment is stored as its reference."""

import zipfile
from pathlib import Path

import pytest
import yaml
from torch import nn

import trainer
from tests.running import TINY, command, fit, identical, weights, write_data
from trainer import UserError, cli
from trainer.config import pin_paths, validate
from trainer.config.environment import with_references
from trainer.config.tree import unresolved

SECRET = "made-up-s3cret".upper()  # a run copies this module, which must not hold it
HERE = "tests.config.test_environment"
NET = ("model=custom", f"model._target_={HERE}.net", "+model.slope=${oc.decode:${oc.env:SLOPE}}")


def net(num_classes, slope):
    return nn.Sequential(nn.Flatten(), nn.LeakyReLU(slope), nn.Linear(3 * 32 * 32, num_classes))


def shapes(key_of_the_archive):
    from trainer.datasets.builtin.shapes import load_shapes

    if key_of_the_archive != SECRET:
        raise ValueError(f"{key_of_the_archive} is refused")
    return load_shapes(train_size=60, test_size=20)


def private_data(**more):
    words = {"dataset": "custom", "dataset._target_": f"{HERE}.shapes", "+dataset.key_of_the_archive": "${oc.env:KEY}"}
    return [f"{key}={value}" for key, value in (words | {"model": "lenet", "train.epochs": 1} | more).items()]


def files_with(text, folder):
    def holds(file):
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                return any(text.encode() in archive.read(name) for name in archive.namelist())
        return text.encode() in file.read_bytes()

    return [file.name for file in Path(folder).rglob("*") if file.is_file() and holds(file)]


@pytest.fixture(autouse=True)
def variables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KEY", SECRET)
    monkeypatch.setenv("SLOPE", "0.25")


@pytest.mark.parametrize(
    ("typed", "stored", "value"),
    [
        ("${oc.env:KEY}", "${oc.env:KEY}", SECRET),
        ("'a ${oc.env:KEY} ${seed}'", "a ${oc.env:KEY} 0", f"a {SECRET} 0"),
        ("${dataset.key_of_the_archive}", "${oc.env:KEY}", SECRET),
        ("${oc.decode:${oc.env:SLOPE}}", "${oc.decode:${oc.env:SLOPE}}", 0.25),
        ("'[${oc.env:NOT_SET,x}]'", "[${oc.env:NOT_SET,x}]", "[x]"),
        ("[{deep:${oc.env:KEY}}]", [{"deep": "${oc.env:KEY}"}], [{"deep": SECRET}]),
    ],
)
@pytest.mark.slow
def test_a_reference_outlives_composing_and_pinning(typed, stored, value):
    config = pin_paths(trainer.compose([*private_data(), f"+dataset.other={typed}"]))
    assert unresolved(config)["dataset"]["other"] == stored
    assert validate(config).dataset.arguments["other"] == value


@pytest.mark.slow
def test_no_file_holds_it_and_the_run_resumes():
    trainer.fit(trainer.compose([*private_data(), "output_dir=run"]))
    assert cli.main(["task=resume", "run=run", "train.epochs=2"]) == 0
    assert cli.main(["task=evaluate", "run=run", "output=scores.json"]) == 0
    assert cli.main(["task=export", "run=run", "output=model.safetensors"]) == 0
    assert files_with(SECRET, ".") == []
    assert {"config.yaml", "last.pt"} <= set(files_with("${oc.env:KEY}", "."))


@pytest.mark.slow
@pytest.mark.parametrize("how", [("-m", "seed=0,1"), ("strategy=ddp", "strategy.devices=2")], ids=["sweep", "ranks"])
def test_nor_does_any_file_of_a_sweep_or_of_ranks(how):
    result = command(*how, *private_data(), "output_dir=run", cwd=".")
    assert result.returncode == 0, result.stderr
    assert files_with(SECRET, ".") == []
    assert "config.yaml" in files_with("${oc.env:KEY}", ".")


@pytest.mark.slow
def test_nor_does_the_record_of_a_failure(monkeypatch):
    monkeypatch.setenv("KEY", "a-wrong-s3cret")
    assert cli.main(["-m", *private_data(), "seed=0,1", "output_dir=sweep"]) == 2
    assert files_with("a-wrong-s3cret", ".") == []
    assert "results.csv" in files_with("${oc.env:KEY} is refused", ".")


@pytest.mark.slow
def test_a_path_follows_its_variable_and_is_not_needed_to_predict(monkeypatch, tmp_path):
    Path("private_clinic").mkdir()
    write_data("private_clinic/images.npz")
    monkeypatch.setenv("DATA", "private_clinic")
    data = ["dataset=arrays", "dataset.file=${oc.env:DATA}/images.npz", "model=mlp", "train.epochs=1"]
    summary = trainer.fit(trainer.compose([*data, "output_dir=run"]))
    assert files_with("private_clinic", "run") == []
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert trainer.load(summary["run_dir"]).evaluate()["loss"] == pytest.approx(summary["test"]["loss"])

    monkeypatch.delenv("DATA")
    model = trainer.load(summary["run_dir"])
    assert model.classes == ["0", "1", "2"]
    for needs_data in (model.evaluate, lambda: trainer.fit(trainer.compose(["task=resume", f"run={tmp_path}/run"]))):
        with pytest.raises(UserError, match=r"dataset\.file came from the environment variable DATA, which is not set"):
            needs_data()


@pytest.mark.slow
def test_the_runs_own_numbers_are_kept_so_that_another_job_s_variables_change_nothing(monkeypatch):
    monkeypatch.setenv("TASK_ID", "3")
    fit("whole", "seed=3", "scheduler=constant")
    fit("parts", "seed=${oc.env:TASK_ID}", "scheduler=constant", "train.epochs=1")
    assert yaml.safe_load(Path("parts/config.yaml").read_text())["seed"] == "3"
    monkeypatch.setenv("TASK_ID", "4")
    assert cli.main(["task=resume", "run=parts", "train.epochs=2"]) == 0
    assert identical(weights("parts"), weights("whole"))


@pytest.mark.slow
def test_another_value_of_what_decides_the_result_is_refused(monkeypatch):
    fit("run", *NET)
    monkeypatch.setenv("SLOPE", "0.5")
    for reopen in (lambda: trainer.load("run"), lambda: trainer.compose(["task=resume", "run=run"])):
        with pytest.raises(UserError, match="SLOPE has another value"):
            reopen()
    assert trainer.load("run", ["model.slope=0.25"]).module[1].negative_slope == 0.25
    assert trainer.compose(["task=train", "run=run"]).model.slope == 0.5


def test_a_short_value_is_hidden_only_where_it_stands_alone(monkeypatch):
    monkeypatch.setenv("PIN", "e3")
    trainer.compose([*TINY, *NET, "+model.pin=${oc.env:PIN}", "+model.key=${oc.env:KEY}"])
    hidden = with_references({"a": ["e3", "line3", f"<{SECRET}>"], "b": 3})
    assert hidden == {"a": ["${oc.env:PIN}", "line3", "<${oc.env:KEY}>"], "b": 3}


def test_the_config_is_shown_with_references_unless_asked(capsys):
    assert cli.main([*private_data(), "--cfg", "job"]) == 0
    assert SECRET not in capsys.readouterr().out
    assert cli.main([*private_data(), "--cfg", "job", "--resolve"]) == 0
    assert SECRET in capsys.readouterr().out


@pytest.mark.parametrize("key", ["logger.tracking_uri", "dataset.sources.torchvision.url"])
@pytest.mark.slow
def test_a_password_in_an_address_must_come_from_the_environment(key, monkeypatch):
    address, words = f"https://me:{SECRET}@127.0.0.1:9/x", ["dataset=cifar10", "logger=mlflow"]
    with pytest.raises(UserError, match=r"oc\.env:NAME") as refusal:
        trainer.compose([*words, f"{key}={address}"])
    assert SECRET not in str(refusal.value)
    monkeypatch.setenv("ADDRESS", address)
    assert SECRET not in str(unresolved(pin_paths(trainer.compose([*words, f"{key}=${{oc.env:ADDRESS}}"]))))
