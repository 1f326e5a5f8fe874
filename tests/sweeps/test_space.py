import pytest

from trainer.config.overrides import parse_override
from trainer.errors import UserError
from trainer.sweeps.space import Space
from trainer.sweeps.state import job_name


def commands(*arguments):
    space = Space.of(arguments, None)
    return [space.overrides(choices) for choices in space.grid()]


@pytest.mark.parametrize(
    ("argument", "values"),
    [
        ("optimizer.lr=0.1,1e-3", [0.1, 0.001]),
        ("seed=range(3)", [0, 1, 2]),
        ("loader=glob(*)", ["default", "stock"]),
        ("model.widths=[8,16],[32]", [[8, 16], [32]]),
        ("model.widths=[8,16]", [[8, 16]]),
        ("train.ema_decay=null,0.9", [None, 0.9]),
        ("+model.note='a,b'", ["a,b"]),
        ("+model.note=猫,a=b", ["猫", "a=b"]),
        ("dataset.root=2024_01,照片 (2),C:\\new\\", ["2024_01", "照片 (2)", "C:\\new\\"]),
        ("dataset.root='a,b'", ["a,b"]),
        ("dataset.root=data/{train,test}-*.tar", ["data/{train,test}-*.tar"]),
        ("dataset.root={train,{val,test}}.tar,b/{0..9}.tar", ["{train,{val,test}}.tar", "b/{0..9}.tar"]),
        ("train.init_from=null,old", [None, "old"]),
        ("hydra.sweep.dir=a,b", ["a,b"]),
    ],
)
def test_each_job_gets_a_value_that_a_single_run_reads(argument, values):
    assert [parse_override(override).value for (override,) in commands(argument)] == values


def test_a_folder_with_a_comma_in_its_name_is_one_path(tmp_path):
    (tmp_path / "cats,dogs").mkdir()
    assert commands(f"dataset.root={tmp_path / 'cats,dogs'}") == [[f"dataset.root={tmp_path / 'cats,dogs'}"]]


def test_overrides_keep_their_order_and_the_last_word_counts():
    assert commands("seed=1,2", "a=1,2", "~b", "c=x,y", "seed=3") == [
        [f"a={a}", "~b", f"c={c}", "seed=3"] for a in (1, 2) for c in "xy"
    ]


def test_samples_hold_every_listed_value_and_both_ends():
    samples = Space.of(["a=interval(0.1,0.5)", "b=x,y,z"], None).samples()
    assert {choice for choices in samples for choice in choices} == {"a=0.1", "a=0.5", "b=x", "b=y", "b=z"}


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("optimizer.lr=interval(0,1)", "hydra/sweeper=search"),
        ("seed=range(0)", "no values"),
        ("seed=range(a,b)", "Cannot read seed=range"),
        ("hydra.launcher.n_jobs=1,2", "take one value"),
    ],
)
def test_what_cannot_be_expanded_is_refused(argument, message):
    with pytest.raises(UserError, match=message):
        commands(argument)


def test_names_are_short_readable_and_safe():
    assert job_name(3, 12, {"optimizer.lr": 0.012345678, "model": "lenet"}) == "03_lr-0.0123457_model-lenet"
    assert job_name(0, 2, {"a.size": [1, 2], "b.size": "../x=y"}) == "0_a.size-1-2_b.size-..-x-y"
    assert job_name(0, 1, {"a": 1e12, "b": 1e-12, "c": -1}) == "0_a-1e12_b-1e-12_c--1"
    assert len(job_name(0, 1, {"dataset.root": "照" * 300}).encode()) <= 80


def jobs_of(*arguments):
    space = Space.of(arguments, None)
    return [space.overrides(choices) for choices in space.grid()]


def test_each_swept_model_gets_only_its_own_keys():
    jobs = jobs_of("model=custom,timm,lenet", "model._target_=my.Net", "+model.depth=3", "model.name=resnet18,resnet34")
    assert jobs == [
        ["model=custom", "model._target_=my.Net", "+model.depth=3"],
        ["model=timm", "model.name=resnet18"],
        ["model=timm", "model.name=resnet34"],
        ["model=lenet"],
    ]


def test_a_key_that_all_swept_options_have_reaches_them_all():
    assert jobs_of("optimizer=sgd,adamw", "optimizer.lr=0.01", "optimizer.momentum=0.5") == [
        ["optimizer=sgd", "optimizer.lr=0.01", "optimizer.momentum=0.5"],
        ["optimizer=adamw", "optimizer.lr=0.01"],
    ]


def test_one_rate_is_refused_for_the_optimizers_that_swept_models_bring():
    with pytest.raises(UserError, match=r"would reach optimizer=sgd and optimizer=muon.*Add optimizer=sgd"):
        jobs_of("model=lenet,speednet_small", "optimizer.lr=0.05")
    assert len(jobs_of("model=lenet,speednet_small", "optimizer=sgd", "optimizer.lr=0.05")) == 2
