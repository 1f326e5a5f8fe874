import re
import shlex
import shutil
from dataclasses import dataclass
from datetime import datetime

import hydra
import pytest
from hydra import version
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

from trainer.config import compose, groups, validate
from trainer.config.composition import assemble
from trainer.config.groups import SHIPPED
from trainer.config.tree import resolved
from trainer.config.validation import unset_keys
from trainer.errors import UserError

OPTIONS = sorted(f"{file.parent.name}={file.stem}" for file in SHIPPED.glob("[!_]*/*.yaml"))


def refusal(*overrides, config_dir=None):
    with pytest.raises(UserError) as caught:
        compose(overrides, config_dir)
    return str(caught.value)


def write(folder, name, text, encoding="utf-8"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text, encoding=encoding)


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.slow
def test_every_shipped_option_composes(option):
    required = [f"{key}=my.value" for key in unset_keys(resolved(assemble([option], None)))]
    config = compose([option, *required])
    assert "hydra" not in config
    group, name = option.split("=")
    if group != "experiment":
        file = SHIPPED / group / f"{name}.yaml"
        section = config if file.read_text(encoding="utf-8").startswith("# @package _global_") else config[group]
        assert set(OmegaConf.load(file)) - {"defaults", "in_place_of"} <= set(section)


@pytest.mark.parametrize("option", [option for option in OPTIONS if option.startswith(("dataset=", "experiment="))])
@pytest.mark.slow
def test_the_command_line_wins_over_the_groups_that_an_option_brings(option):
    config = assemble([option, "model=mlp", "transform=none"], None)
    assert config.model._target_.endswith("MLP")
    size = {"experiment=distill": 112, "experiment=photos": "auto"}.get(option)  # set by key, not by a group
    assert config.transform == {"train": {}, "eval": {}, "normalize": None, "size": size}


def test_an_experiment_is_chosen_with_or_without_a_plus():
    assert compose(["+experiment=tutorial"]) == compose(["experiment=tutorial"]) != compose()
    assert compose(["experiment=null"]) == compose()


def test_steps_are_changed_dropped_and_appended():
    steps = ["transform.train.crop.padding=2", "transform.train.flip=null", "+transform.train.x._target_=my.Step"]
    train = validate(compose(["transform=cifar", *steps])).transform.train
    assert list(train) == ["crop", "flip", "x"]
    assert (train["crop"].arguments["padding"], train["flip"], train["x"].target) == (2, None, "my.Step")


def test_lists_mappings_and_removal():
    config = compose(["model.widths.1=7", "loader={batch_size:3}", "~transform.train.flip"])
    assert (config.model.widths[1], config.loader.batch_size, config.loader.shuffle) == (7, 3, True)
    assert "flip" not in config.transform.train


def test_normalization_can_be_given_where_the_option_has_none():
    config = compose(["transform=none", "transform.normalize.mean=0.1", "transform.normalize.std=0.3"])
    assert config.transform.normalize == {"mean": 0.1, "std": 0.3}


@pytest.mark.parametrize(
    ("override", "answer"),
    [
        ("loader.batchsize=4", "Did you mean loader.batch_size?"),
        ("laoder.batch_size=4", "Did you mean loader.batch_size?"),
        ("batch_size=4", "Did you mean loader.batch_size?"),
        ("train.lr=0.1", "Did you mean optimizer.lr?"),
        ("optimizer.momentun=0.1", "Did you mean optimizer.momentum?"),
        ("datset=cifar10", "Did you mean dataset?"),
        ("experimnt=tutorial", "Did you mean experiment?"),
        ("dataset=cifar_10", "Did you mean cifar10?"),
        ("scheduler=null", "The options are constant"),
        ("model=模型", "The options are airbench, convnet"),
        ("+loader.batchsize=4", "loader.batchsize is not a key. Did you mean batch_size?"),
        ("hydra.run.dri=x", "Did you mean hydra.run.dir?"),
        ("hydra.run=x", "such as hydra.run.dir"),
        ("transform.train.flip=false", "drop it with null"),
        ("model.widths.9=1", "model.widths.9 is not a key"),
        ("cifar10", "Write key=value"),
        ("model=custom", "Add model._target_=my_file.MyClass"),
        ("dataset.root=???", "Add dataset.root=PATH"),
        ("dataset.root=", "must be a path"),
        ("optimizer.lr=0.1,0.2", "Add -m"),
        ("optimizer.lr=${nothing}", "optimizer.lr: cannot fill in"),
        ("optimizer.betas=(0.9,0.99)", "A list is written [1,2]"),
        ("model.widths=[1,2", "A list is written [1,2]"),
    ],
)
def test_a_mistake_is_answered_with_the_fix(override, answer):
    assert answer in refusal(override)


def test_a_key_that_is_only_loosely_like_others_is_answered_with_each():
    assert "dataset.group_column" in refusal("dataset=csv", "dataset.patient_column=id")


def test_a_plus_is_suggested_only_where_it_would_work():
    assert "+" not in refusal("loader.colour=red")
    custom = ["model=custom", "model._target_=my.Net"]
    suggestion = refusal(*custom, "model.depth=3").split("write ")[-1]
    assert compose([*custom, suggestion]).model == {"_target_": "my.Net", "depth": 3}


@pytest.mark.parametrize(
    ("typed", "value"),
    [("猫", "猫"), ("a=b", "a=b"), ("take (2)", "take (2)"), ("[猫,狗]", ["猫", "狗"]), ("${a", "${a"), ("${seed}", 0)],
)
def test_values_beyond_hydras_grammar_work(typed, value):
    assert compose([f"+model.note={typed}"]).model.note == value


@pytest.mark.parametrize("text", ["a,b", "(draft) it's", '"open', "[a"])
def test_the_suggested_quoting_gives_the_text(text):
    suggestion = re.search(r"""['"]\+model\.note=\\?".*['"]""", refusal(f"+model.note={text}").split(", or ")[-1])[0]
    assert compose(shlex.split(suggestion)).model.note == text


def test_hydras_run_dir_becomes_the_output_dir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert compose().output_dir is None
    config = compose(["seed=3", "hydra.run.dir=${now:%Y}/${dataset.name}/${hydra:job.override_dirname}"])
    assert config.output_dir == f"{datetime.now().year}/shapes/seed=3"
    assert not list(tmp_path.iterdir())


def test_a_short_option_of_ones_own_accepts_every_key_of_its_section(tmp_path):
    write(tmp_path, "loader/small.yaml", "batch_size: 2")
    write(tmp_path, "dataset/mine.yaml", "_target_: my.load")
    config = compose(["loader=small", "loader.drop_last=true", "dataset=mine", "dataset.val_fraction=0.5"], tmp_path)
    assert (config.loader.batch_size, config.loader.drop_last, config.dataset.val_fraction) == (2, True, 0.5)


def test_ones_own_option_wins_but_a_foreign_config_yaml_is_ignored(tmp_path):
    write(tmp_path, "config.yaml", "database: postgres")
    write(tmp_path, "model/convnet.yaml", "_target_: my.Net")
    write(tmp_path, "debug/fast.yaml", "# @package _global_\ntrain: {epochs: 1}")
    config = compose(["debug=fast"], tmp_path)
    assert (config.model._target_, config.train.epochs) == ("my.Net", 1)


def test_an_experiment_saved_with_a_byte_order_mark_is_read(tmp_path):
    write(tmp_path, "experiment/mine.yaml", "# @package _global_\r\ntrain: {epochs: 1}\r\n", "utf-8-sig")
    assert compose(["experiment=mine"], tmp_path).train.epochs == 1


def test_an_experiment_without_its_package_line_is_told_so(tmp_path):
    write(tmp_path, "experiment/mine.yaml", "train: {epochs: 1}")
    assert "# @package _global_" in refusal("experiment=mine", config_dir=tmp_path)


@pytest.mark.parametrize(("text", "encoding"), [("a: [1", "utf-8"), ("a: 1", "utf-16"), ("a: 1\na: 2", "utf-8")])
def test_an_unreadable_option_is_named(tmp_path, text, encoding):
    write(tmp_path, "loader/bad.yaml", text, encoding)
    assert str(tmp_path / "loader" / "bad.yaml") in refusal("loader=bad", config_dir=tmp_path)


def test_a_missing_config_dir_is_named(tmp_path):
    assert f"no folder {tmp_path / 'nope'}" in refusal(config_dir=tmp_path / "nope")


def test_composing_leaves_hydras_globals_alone():
    def state():
        return version.getbase(), OmegaConf.has_resolver("now"), GlobalHydra.instance().is_initialized()

    before = state()
    compose(["output_dir=${now:%Y}"])
    assert state() == before


def test_composing_inside_another_hydra_app(tmp_path, monkeypatch):
    @dataclass
    class Theirs:
        port: int = 1

    expected, store = compose(), ConfigStore.instance()
    monkeypatch.setattr(store, "repo", dict(store.repo))
    store.store("config", Theirs)
    store.store("convnet", Theirs, group="model")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert compose() == expected
        assert hydra.compose("config").port == 1


def test_composing_again_sees_an_edited_file_and_no_earlier_override(tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "SHIPPED", shutil.copytree(SHIPPED, tmp_path / "conf"))
    for size in (7, 9):
        write(tmp_path / "conf", "loader/mine.yaml", f"batch_size: {size}")
        assert compose(["loader=mine", "loader.batch_size=3"]).loader.batch_size == 3
        assert compose(["loader=mine"]).loader.batch_size == size


@pytest.mark.parametrize("pattern", [r"(.+)_\d+", r"^(\w{1,3})\.", r"[a-z]+ \((\d)\)", r"(a|b)\\x$"])
def test_a_pattern_is_taken_as_it_is_typed(pattern):
    config = compose(["dataset=folder", "dataset.root=photos", f"dataset.label_pattern={pattern}"])
    assert config.dataset.label_pattern == pattern
