import pytest

from trainer.config import compose, validate
from trainer.errors import UserError


@pytest.mark.parametrize(
    ("override", "requirement"),
    [
        ("loader.batch_size=0", "must be greater than 0."),
        ("loader.batch_size=1.5", "must be a whole number."),
        ("loader.batch_size=null", "must be a whole number."),
        ("loader.batch_size=true", "must be a number, not true or false."),
        ("loader.num_workers=false", "must be a number, not true or false."),
        ("loader.num_workers=-1", "must be at least 0 or auto."),
        ("loader.num_workers=atuo", "must be a whole number or auto. Did you mean auto?"),
        ("loader.shuffle=maybe", "must be true or false."),
        ("strategy.devices=all", "must be a whole number, a list or auto."),
        ("dataset.val_fraction=1", "must be less than 1."),
        ("train.clip_norm_type=3", "must be 1 or 2."),
        ("train.precision=int8", "must be fp32, bf16, fp16 or auto."),
    ],
)
@pytest.mark.slow
def test_a_wrong_value_is_explained(override, requirement):
    with pytest.raises(UserError) as caught:
        compose([override])
    assert str(caught.value) == f"{override}: {requirement}"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("strategy.devices=[0,-1]", "strategy.devices.1=-1: must be at least 0."),
        ("strategy.devices=[true]", "strategy.devices.0=true: must be a number, not true or false."),
        ("train.clip_norm=nan", "train.clip_norm=NaN: must be a finite number."),
        ("+transform.train.blur.sigma=1", "transform.train.blur._target_ is missing."),
        ("+transform.normalize.stdd=1", "transform.normalize.stdd is not a key. Did you mean std?"),
    ],
)
def test_the_innermost_key_is_named(override, message):
    with pytest.raises(UserError) as caught:
        compose([override])
    assert str(caught.value) == message


def test_all_mistakes_come_in_one_error():
    with pytest.raises(UserError, match=r"seed=-1: .*\ntrain.epochs=0: "):
        compose(["seed=-1", "train.epochs=0"])


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("32", "fp32"),
        ("float32", "fp32"),
        ("16", "fp16"),
        ("FP16", "fp16"),
        ("bfloat16", "bf16"),
        ("bf16-mixed", "bf16"),
    ],
)
def test_other_spellings_of_precision(typed, meant):
    assert validate(compose([f"train.precision={typed}"])).train.precision == meant


def test_a_count_may_have_an_exponent():
    assert repr(validate(compose(["train.max_steps=1e3"])).train.max_steps) == "1000"


def test_a_config_edited_in_python_is_checked_too():
    config = compose()
    with pytest.raises(AttributeError):
        config.loader.batchsize = 4
    config.dataset.root = 202401
    with pytest.raises(UserError, match=r"dataset\.root=202401: must be a path"):
        validate(config)


@pytest.mark.parametrize("override", ["zzzz=1", "train.zzzz=1", "+train.zzzz=1"])
def test_an_unknown_key_gets_a_few_others_and_not_all(override):
    with pytest.raises(UserError, match=r"is not a key.* and more") as refusal:
        compose([override])
    assert str(refusal.value).count(",") == 4
