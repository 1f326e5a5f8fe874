"""Choosing another model or optimizer, and the user's own words and variables."""

import pytest

import trainer
from trainer.config import validate
from trainer.errors import UserError


def composed(*overrides):
    return validate(trainer.compose(overrides))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (tmp_path / "conf" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "conf" / name).write_text(text)

    return write


@pytest.mark.parametrize("model", ["lenet", "convnet", "speednet"])
@pytest.mark.slow
def test_an_experiments_model_keys_reach_no_other_model(model):
    config = composed("experiment=cifar10_cpu", f"model={model}")
    assert config.model == composed(f"model={model}").model
    assert config.record.left_out == ["model.widths"]
    assert config.optimizer == composed("experiment=cifar10_cpu").optimizer


def test_an_experiment_keeps_its_keys_for_its_own_model():
    assert composed("experiment=cifar10_cpu", "model=mirrornet").model.arguments["widths"] == [64, 160]


def test_an_experiments_rate_reaches_no_other_optimizer():
    config = composed("experiment=finetune", "dataset=shapes", "optimizer=sgd")
    assert config.optimizer == composed("optimizer=sgd").optimizer


def test_keys_that_mean_the_same_in_another_option_carry_over():
    config = composed("experiment=finetune", "dataset=shapes", "model=torchvision", "scheduler=linear")
    assert config.model.arguments["pretrained"] is True
    assert config.scheduler.arguments["warmup_fraction"] == 0.1
    assert not config.record.left_out


def test_a_rate_for_sgd_keeps_sgd_when_a_model_would_bring_muon(project):
    project("experiment/mine.yaml", "# @package _global_\noptimizer:\n  lr: 0.3\n")
    config = composed("experiment=mine", "model=speednet_small")
    assert config.optimizer == composed("optimizer=sgd", "optimizer.lr=0.3").optimizer
    assert "optimizer=muon" not in config.record.with_model


def test_what_comes_with_a_model_is_all_that_it_changes():
    config = composed("model=mirrornet", "train.epochs=2")
    assert not any(text.startswith("train.epochs") for text in config.record.with_model)
    rebuilt = composed("model=custom", "model._target_=my.Net", "train.epochs=2", *config.record.with_model)
    rest = {"exclude": {"model", "record"}}
    assert config.model_dump(**rest) == rebuilt.model_dump(**rest)


def test_a_conf_folder_with_a_main_file_is_another_programs(project):
    project("model/lenet.yaml", "_target_: theirs.LeNet\n")
    assert composed("model=lenet").model.target == "theirs.LeNet"
    project("train.yaml", "defaults: [{model: lenet}]\n")
    assert composed("model=lenet").model.target.startswith("trainer.")


def test_the_name_defaults_to_the_experiments():
    assert composed().name is None
    assert composed("experiment=tutorial").name == "tutorial"
    assert composed("experiment=tutorial", "name=2024").name == "2024"


def test_words_are_taken_as_typed():
    config = composed("notes=wider, [maybe] better: 50% = 好", "tags=paper")
    assert (config.notes, config.tags) == ("wider, [maybe] better: 50% = 好", ["paper"])
    assert composed("tags=[a,1]").tags == ["a", "1"]


def test_variables_are_interpolated_with_arithmetic():
    config = composed(
        "vars.width=8",
        "model.widths=[${vars.width},${eval:${vars.width}*2}]",
        "optimizer.lr=${eval:'0.1 * max(${vars.width}, 2) / (8 + 8)'}",
        "name=width ${vars.width}",
    )
    assert (config.model.arguments["widths"], config.name) == ([8, 16], "width 8")
    assert config.optimizer.arguments["lr"] == pytest.approx(0.05)


@pytest.mark.parametrize("expression", ["9**9**9", 'open("x")', "1/0"])
def test_only_arithmetic_is_evaluated(expression):
    with pytest.raises(UserError, match="seed: cannot fill in"):
        composed(f"seed=${{eval:'{expression}'}}")


def test_a_variable_that_nothing_reads_is_refused():
    with pytest.raises(UserError, match=r"vars\.widht=8 would change nothing"):
        composed("vars.width=4", "vars.widht=8", "model.widths=[${vars.width}]")
