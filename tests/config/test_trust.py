"""Somebody else's run calls nothing unasked, and the user's own opens wherever it is.

All that the foreign code does here is make a folder named RAN.
"""

import json
import pickle
import shutil
import sys
import zipfile
from io import BytesIO
from pathlib import Path

import pytest
import torch
import yaml
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

import trainer
from tests.running import TINY, fit
from trainer import UserError, cli
from trainer.config.harmless import risks_in

MKDIR = {"_target_": "os.mkdir", "_args_": ["RAN"]}
NET = """\
import os
from torch import nn
def Net(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(3072, num_classes))
"""
OWN = ("model=custom", "model._target_=my_net.Net")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    Path("my_net.py").write_text(NET)
    yield
    sys.modules.pop("my_net", None)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    fit(folder := tmp_path_factory.mktemp("plain") / "run", "train.epochs=1")
    return folder


@pytest.fixture
def run(plain):
    return shutil.copytree(plain, Path("run").absolute())


def edit(run, **sections):
    config = yaml.safe_load((run / "config.yaml").read_text()) | sections
    (run / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return config


def become_another_user(tmp_path):
    shutil.rmtree(tmp_path / "state")
    sys.modules.pop("my_net", None)


def refused(capsys, *arguments):
    assert cli.main(list(map(str, arguments))) == 2
    assert not Path("RAN").exists()
    message = capsys.readouterr().err
    assert "trust=true" in message
    return message


@pytest.mark.parametrize("task", ["predict input=a.png", "evaluate", "export", "audit", "resume", "train", "doctor"])
@pytest.mark.slow
def test_no_task_runs_it(run, task, capsys):
    edit(run, model=MKDIR, trust=True)
    assert "model._target_=os.mkdir" in refused(capsys, *f"task={task}".split(), "run=run")


@pytest.mark.slow
def test_nor_do_first_weights_a_teacher_or_a_checkpoint_alone(run, capsys):
    config = edit(run, model=MKDIR)
    torch.save(torch.load("run/checkpoints/best.pt") | {"config": yaml.safe_dump(config)}, "alone.pt")
    refused(capsys, "train.init_from=run")
    refused(capsys, "train.init_from=run/checkpoints/best.pt")
    refused(capsys, *TINY, "distill.teacher=run")
    for path in ("run", "run/checkpoints/best.pt", "alone.pt"):
        with pytest.raises(UserError, match=r"os\.mkdir.*trust=true"):
            trainer.load(path)
    assert not Path("RAN").exists()
    assert cli.main([*TINY, "train.init_from=run", "train.epochs=1"]) == 0  # which names a model of its own


def test_weights_do_not_adopt_a_config_that_merely_lies_above_them(run):
    edit(run, model=MKDIR)
    (run / "downloads").mkdir()
    shutil.copy(run / "checkpoints" / "best.pt", run / "downloads")
    assert trainer.compose(["train.init_from=run/downloads/best.pt"]).model._target_.startswith("trainer.")


def test_a_run_that_was_changed_where_it_lies_is_no_longer_known(capsys):
    fit("run", "train.epochs=1")
    edit(Path("run"), model=MKDIR)
    refused(capsys, "task=evaluate", "run=run")


@pytest.mark.parametrize(
    "part",
    [
        {"_target_": "torch.nn.Sequential", "_args_": [MKDIR]},
        {"_target_": "trainer.cli.os.mkdir"},
        {"_target_": "trainer.runs.files.write_atomically"},
        {"_target_": "torch.nn.modules.module.torch.load"},
        {"_target_": "torch.hub.load"},
        {"_target_": "torch.nn.Linear", "bias": "${oc.create:'{_target_: os.mkdir}'}"},
        {"_target_": "torch.nn.Linear", "bias": "${oc.env:PATH}"},
    ],
)
def test_a_known_name_cannot_lead_elsewhere(run, part, capsys):
    edit(run, metrics={"extra": part})
    assert "metrics.extra" in refused(capsys, "task=evaluate", "run=run")


def test_addresses_need_trust_and_can_be_left_out(run, capsys):
    logger = {"_target_": "trainer.callbacks.loggers.MLflow", "tracking_uri": "http://127.0.0.1:9"}
    dataset = edit(run, logger=logger)["dataset"]
    assert "logger._target_" in refused(capsys, "task=resume", "run=run")
    assert cli.main(["task=evaluate", "run=run", "logger=null"]) == 0
    edit(run, logger=None, dataset=dataset | {"sources": {"theirs": {"url": "http://127.0.0.1:9"}}})
    assert "dataset.sources.theirs.url" in refused(capsys, "task=evaluate", "run=run")


@pytest.mark.slow
def test_every_shipped_option_is_harmless():
    from trainer.config.groups import list_options, open_loader
    from trainer.config.tree import unresolved

    with open_loader() as loader:
        options = [f"{group}={name}" for group, names in list_options(loader).items() for name in names]
    from trainer.config.composition import assemble

    risks = {str(risk) for option in options for risk in risks_in(unresolved(assemble([option], None)))}
    assert {risk.partition("=")[0] for risk in risks if "???" not in risk} == {"logger._target_"}


@pytest.mark.parametrize("record", [{"format": 2, "is_marked": True}, None], ids=["recorded", "released"])
@pytest.mark.parametrize("target", ["theirs.Net", "run.theirs.Net", "my_net.os.mkdir"])
def test_a_module_that_came_with_the_run_is_not_imported(run, target, record, capsys):
    (run / "theirs.py").write_text(f"{NET}os.mkdir('RAN')\n")
    edit(run, model={"_target_": target}, working_dir=str(run), record=record)
    assert target in refused(capsys, "task=evaluate", "run=run")


def test_its_folder_cannot_stand_in_for_a_library(run):
    edit(run, working_dir=str(run))
    assert trainer.compose(["task=evaluate", "run=run"]).working_dir is None
    assert trainer.compose(["task=evaluate", "run=run", "trust=true"]).working_dir == str(run)


def test_a_strangers_run_of_known_parts_opens(run):
    edit(run, loss={"_target_": "torch.nn.CrossEntropyLoss"})
    assert cli.main(["task=evaluate", "run=run"]) == 0


@pytest.mark.slow
def test_an_own_run_opens_from_anywhere_also_as_a_copy_a_checkpoint_or_an_export(tmp_path, monkeypatch):
    loss = fit("run", *OWN)["test"]["loss"]
    trainer.load("run").export("model.safetensors")
    assert trainer.load("model.safetensors").classes
    copy, alone = shutil.copytree("run", tmp_path / "copy"), shutil.copy("run/checkpoints/best.pt", tmp_path)
    shutil.rmtree("run")
    monkeypatch.chdir(tmp_path)
    for path in (copy, alone):
        sys.modules.pop("my_net")
        assert trainer.load(path).evaluate()["loss"] == pytest.approx(loss)


@pytest.mark.slow
def test_without_its_marks_a_run_is_known_where_it_was_written_and_a_copy_needs_trust(tmp_path, monkeypatch, capsys):
    fit("run", *OWN)
    become_another_user(tmp_path)
    shutil.copytree("run", "copy")
    assert trainer.compose(["task=evaluate", "run=copy"]).working_dir == str(Path.cwd())  # its original vouches for it
    Path("run").rename(tmp_path / "moved")
    assert "my_net.Net" in refused(capsys, "task=evaluate", "run=copy")
    assert "my_net" not in sys.modules
    assert cli.main(["task=evaluate", "run=copy", "trust=true"]) == 0
    refused(capsys, "task=evaluate", "run=copy")
    assert trainer.load("copy", model=sys.modules["my_net"].Net(10)).classes

    monkeypatch.chdir(tmp_path)
    sys.modules.pop("my_net")
    assert cli.main(["task=resume", "run=moved", "train.epochs=3"]) == 0


def test_a_copy_of_a_released_run_may_name_the_users_own_module(tmp_path):
    fit("run", *OWN)
    become_another_user(tmp_path)
    edit(shutil.copytree("run", Path("copy")), record=None)
    shutil.rmtree("run")
    assert cli.main(["task=evaluate", "run=copy"]) == 0


class Mkdir:
    def __reduce__(self):
        return Path("RAN").mkdir, ()


@pytest.mark.slow
def test_a_pickled_model_is_read_only_if_it_is_the_users_own(tmp_path, capsys):
    model = nn.Sequential(nn.Flatten(), nn.Linear(3072, 10))
    trainer.fit(trainer.compose([*TINY, "output_dir=run"]), model=model)
    assert trainer.load(shutil.copytree("run", "copy")).classes
    become_another_user(tmp_path)
    assert trainer.load("run").classes
    torch.save({"model": Mkdir()}, "run/given.pt")
    assert "given.pt" in refused(capsys, "task=evaluate", "run=run")


@pytest.mark.parametrize("key", ["loss", "holdout", "preprocessing"])
def test_an_exported_file_runs_nothing(plain, key, capsys):
    trainer.load(plain).export("model.safetensors")
    with safe_open("model.safetensors", "pt") as file:
        metadata = file.metadata()
    facts = json.loads(metadata[key])
    facts = facts | {"steps": [{"op": "resize", **MKDIR}] * 3} if key == "preprocessing" else MKDIR
    save_file(load_file("model.safetensors"), "theirs.safetensors", metadata | {key: json.dumps(facts)})
    assert "os.mkdir" in refused(capsys, "task=evaluate", "run=theirs.safetensors")


@pytest.mark.slow
def test_nor_does_a_pt2_file(plain):
    trainer.load(plain, ["export.preprocess=true"]).export("model.pt2")
    assert trainer.load("model.pt2").classes
    torch.save(Mkdir(), pickled := BytesIO())
    changes = [
        ("model.json", lambda text: text.replace(b"Symbol(", b"__import__('os').mkdir('RAN') or Symbol(")),
        ("model.json", lambda text: text.replace(b"torch.ops.aten.clone.default", b"torch.os.mkdir")),
        ("weights_config.json", lambda text: text.replace(b'"use_pickle": false', b'"use_pickle": true')),
        ("sample_inputs/model.pt", lambda _: pickled.getvalue()),
        ("sample_inputs/model.pt", lambda _: pickle.dumps(Mkdir())),
    ]
    for ending, change in changes:
        with zipfile.ZipFile("model.pt2") as ours, zipfile.ZipFile("theirs.pt2", "w") as theirs:
            for name in ours.namelist():
                theirs.writestr(name, change(ours.read(name)) if name.endswith(ending) else ours.read(name))
        with pytest.raises(UserError, match="trust=true"):
            trainer.load("theirs.pt2")
        assert not Path("RAN").exists()


@pytest.mark.slow
def test_a_sweep_is_vouched_for_as_a_whole(tmp_path, capsys):
    search = ["-m", "hydra/sweeper=search", "hydra.sweeper.n_trials=1", "optimizer.lr=interval(0.01,0.1)"]
    assert cli.main([*search, *TINY, "train.epochs=1", "output_dir=sweep"]) == 0
    become_another_user(tmp_path)
    text = Path("sweep/sweep.json").read_text()
    for old, new in [
        ("trainer.models.lenet.LeNet", "os.mkdir"),
        ("optuna.samplers.TPESampler", "os.mkdir"),
        ('"model=lenet"', '"model._target_=os.mkdir"'),
        ('"env_set": {}', '"env_set": {"PYTHONPATH": "sweep"}'),
    ]:
        assert old in text
        Path("sweep/sweep.json").write_text(text.replace(old, new))
        refused(capsys, "task=resume", "run=sweep", "hydra.sweeper.n_trials=2")
    Path("sweep/sweep.json").write_text(text.replace('"folder": "', '"folder": "../'))
    assert cli.main(["task=resume", "run=sweep"]) == 2
    assert "not a folder inside" in capsys.readouterr().err
    Path("sweep/sweep.json").write_text(text)
    assert cli.main(["task=resume", "run=sweep", "hydra.sweeper.n_trials=2"]) == 0


@pytest.mark.slow
def test_an_own_sweep_resumes_as_a_copy_and_without_its_marks(tmp_path, capsys):
    assert cli.main(["-m", *TINY, *OWN, "seed=0,1", "train.epochs=1", "output_dir=sweep"]) == 0
    for name in ("copy", "theirs"):
        shutil.rmtree(shutil.copytree("sweep", Path(name)) / "1_seed-1")
    assert cli.main(["task=resume", "run=copy"]) == 0
    become_another_user(tmp_path)
    refused(capsys, "task=resume", "run=theirs")
    shutil.rmtree("sweep/1_seed-1")
    assert cli.main(["task=resume", "run=sweep"]) == 0
    become_another_user(tmp_path)
    assert cli.main(["task=resume", "run=theirs", "trust=true"]) == 0


@pytest.mark.slow
def test_trust_reaches_a_teacher(tmp_path, capsys):
    fit("run", *OWN, "train.epochs=1")
    become_another_user(tmp_path)
    student = [*TINY, "train.epochs=1", f"distill.teacher={shutil.copytree('run', 'copy')}"]
    shutil.rmtree("run")
    refused(capsys, *student)
    assert cli.main([*student, "trust=true"]) == 0
