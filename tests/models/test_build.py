import pytest
import torch

import trainer
from tests.models.own_parts import checkpoint, fit_sides
from trainer.config import validate
from trainer.errors import UserError
from trainer.models.build import build_model

OWN = "model._target_=tests.models.own_parts."


def model_of(name, shape):
    return build_model(validate(trainer.compose([f"model={name}"])).model, 7, shape)


@pytest.mark.parametrize("name", ["mlp", "lenet", "convnet", "resnet18"])
@pytest.mark.parametrize("shape", [(1, 28, 28), (5, 17, 40)])
@pytest.mark.slow
def test_a_built_in_model_fits_the_data_and_trains_every_parameter(name, shape):
    model = model_of(name, shape)
    logits = model(torch.randn(2, *shape))
    logits.square().sum().backward()
    assert logits.shape == (2, 7)
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize(("name", "parameters"), [("lenet", 62_006), ("resnet18", 11_173_962)])
def test_the_classic_models_have_their_published_sizes(name, parameters):
    model = build_model(validate(trainer.compose([f"model={name}"])).model, 10, (3, 32, 32))
    assert sum(each.numel() for each in model.parameters()) == parameters


def test_lenet_refuses_images_that_are_too_small():
    with pytest.raises(UserError, match="at least 16×16"):
        model_of("lenet", (1, 8, 8))


@pytest.mark.parametrize("target", ["Net", "WithFeatures", "make_net"])
@pytest.mark.slow
def test_a_users_class_function_or_tuple_output_learns(tmp_path, target):
    assert fit_sides(tmp_path, OWN + target)["test"]["accuracy"] == 1


def test_a_users_model_gets_the_datas_channels_and_its_own_arguments(tmp_path):
    fit_sides(tmp_path, "+dataset.channels=2", "+model.width=6", "train.epochs=1")
    assert checkpoint(tmp_path)["model"]["stem.0.weight"].shape == (6, 2, 3, 3)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([OWN + "seven_outputs"], r"returns shape \(2, 7\).*3 classes"),
        ([OWN + "no_module"], "gave a str, not a torch.nn.Module"),
        (["+model.in_channels=1"], r"fails on a batch of shape \(2, 3, 16, 16\)"),
        (["+model.widht=1"], "Did you mean width"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_before_the_first_step(tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        fit_sides(tmp_path / "run", *overrides)
    assert not (tmp_path / "run").exists()
