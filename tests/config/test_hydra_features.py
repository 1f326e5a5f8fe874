import pytest
import torch
import yaml
from omegaconf import DictConfig, ListConfig

import trainer
from tests.running import TINY, command, fit, identical, weights
from trainer import UserError, cli
from trainer.config import Component, build

HERE = "tests.config.test_hydra_features"
INNER = {"_target_": "builtins.complex", "_args_": [1, 2]}


def echo(*args, **keywords):
    return args, keywords


def scaled(logits, labels, inner, factor):
    return factor * inner(logits, labels)


def make(*args, **arguments):
    return build(Component(_target_=f"{HERE}.echo", **arguments), "model", *args)


def printed(capsys, *arguments):
    assert cli.main(arguments) == 0
    return yaml.safe_load(capsys.readouterr().out)


def test_args_are_positional_and_may_be_targets():
    assert make("ours", _args_=[1, INNER], a=2) == (("ours", 1, 1 + 2j), {"a": 2})
    assert make(_args_=[1], _partial_=True)(2) == ((1, 2), {})


def test_a_model_may_be_built_from_args_alone(tmp_path):
    layers = "[{_target_:torch.nn.Flatten},{_target_:torch.nn.Linear,_args_:[3072,10]}]"
    fit(tmp_path, "model=custom", "model._target_=torch.nn.Sequential", f"+model._args_={layers}", "train.epochs=1")
    assert trainer.load(tmp_path).module[1].weight.shape == (10, 3072)


def test_args_reach_a_transform_step():
    step = ["+transform.train.crop._target_=torchvision.transforms.v2.CenterCrop", "+transform.train.crop._args_=[8]"]
    with trainer.build_loaders(trainer.compose([*TINY, "transform=none", *step])) as loaders:
        assert next(iter(loaders.train))[0].shape == (32, 3, 8, 8)


@pytest.mark.parametrize("convert", ["none", "partial", "object", "all"])
def test_convert_chooses_the_containers(convert):
    _, given = make(_convert_=convert, names={"a": "${b}"}, parts=[INNER])
    assert given == {"names": given["names"], "parts": [1 + 2j]}
    assert given["names"]["a"] == "${b}"
    assert tuple(map(type, given.values())) == ((DictConfig, ListConfig) if convert == "none" else (dict, list))


def test_recursive_false_leaves_nested_targets_unbuilt():
    assert make(_recursive_=False, _args_=[INNER], part=INNER) == ((INNER,), {"part": INNER})
    assert make(_recursive_=True, part=INNER) == ((), {"part": 1 + 2j})


@pytest.mark.parametrize(("key", "value"), [("_args_", 3), ("_convert_", "some"), ("_recursive_", "perhaps")])
def test_a_wrong_value_is_refused(key, value):
    with pytest.raises(UserError, match=f"model.{key}"):
        make(**{key: value})


def test_the_shipped_parts_take_these_keys_too(tmp_path):
    keys = [f"+{part}._convert_=all" for part in ("model", "loss", "optimizer", "scheduler", "dataset")]
    assert fit(tmp_path, *keys, "+dataset._recursive_=true", "train.max_steps=1")["status"] == "finished"


@pytest.mark.slow
def test_a_function_loss_gets_its_nested_targets_built(tmp_path):
    inner = "+loss.inner={_target_:torch.nn.CrossEntropyLoss,label_smoothing:0.3}"
    fit(tmp_path / "nested", "train.epochs=1", "loss=custom", f"loss._target_={HERE}.scaled", inner, "+loss.factor=1")
    plain = trainer.compose([*TINY, "train.epochs=1", f"output_dir={tmp_path / 'plain'}"])
    trainer.fit(plain, loss=torch.nn.CrossEntropyLoss(label_smoothing=0.3))
    assert identical(weights(tmp_path / "nested"), weights(tmp_path / "plain"))


def test_cfg_shows_the_job_hydra_or_both(capsys):
    job, hydra, both = (printed(capsys, "seed=4", "--cfg", part) for part in ("job", "hydra", "all"))
    assert (job["seed"], "hydra" in job, list(hydra)) == (4, False, ["hydra"])
    assert {"launcher", "sweeper"} <= hydra["hydra"].keys()
    assert both == hydra | job


def test_package_and_resolve_narrow_and_fill_in(capsys):
    linked = ["seed=4", "train.epochs=${seed}"]
    assert printed(capsys, *linked, "--cfg", "job", "--resolve", "--package", "train")["epochs"] == 4
    assert printed(capsys, *linked, "-c", "job", "-p", "train.epochs") == 4
    assert printed(capsys, "hydra/sweeper=search", "--cfg", "hydra", "-p", "hydra.sweeper")["n_jobs"] == 1


def test_resolve_fills_in_hydras_own_settings(capsys):
    shown = printed(capsys, "seed=4", "hydra.run.dir=runs/${seed}", "--cfg", "hydra", "--resolve")
    assert shown["hydra"]["run"]["dir"] == "runs/4"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--resolve"], "go with --cfg"), (["-p", "train"], "go with --cfg"), (["-c", "job", "-p", "x"], "no such")],
)
def test_flags_that_would_do_nothing_are_refused(capsys, arguments, message):
    assert cli.main(arguments) == 2
    assert message in capsys.readouterr().err


TOPICS = {
    "plugins": "BasicLauncher",
    "searchpath": "Config search path",
    "defaults-tree": "model: lenet",
    "defaults": "model/lenet",
    "config": "_target_: trainer.models.lenet.LeNet",
}


@pytest.mark.slow
@pytest.mark.parametrize("topic", [*TOPICS, "all", None])
def test_info_explains_and_runs_nothing(tmp_path, topic):
    # In a process of its own, as Hydra configures logging for it.
    result = command("model=lenet", "train.epochs=1", "--info", *filter(None, [topic]), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    for text in [TOPICS[topic]] if topic in TOPICS else TOPICS.values():
        assert text in result.stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("way", [[], ["-m", "seed=1,2"], ["-m", "hydra/sweeper=search", "seed=1,2"]])
@pytest.mark.parametrize(
    ("setting", "message"),
    [("hydra.job.chdir=true", "chdir=true is not supported"), ("+hydra.callbacks.a._target_=b.C", "trainer.Callback")],
)
def test_what_hydra_would_do_around_a_job_is_refused(tmp_path, monkeypatch, capsys, way, setting, message):
    monkeypatch.chdir(tmp_path)
    assert cli.main([*way, *TINY, setting]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_an_experiments_file_cannot_ask_for_it_either(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text("# @package _global_\nhydra: {job: {chdir: true}}\n")
    with pytest.raises(UserError, match="chdir=true is not supported"):
        trainer.compose(["experiment=mine"], tmp_path)
    assert trainer.compose(["experiment=mine", "hydra.job.chdir=false"], tmp_path).task == "train"
