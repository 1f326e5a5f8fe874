"""model=timm and model=torchvision. The "published" weights are made here and put where the libraries look."""

import socket
import sys

import pytest
import timm
import torch
import torchvision
from huggingface_hub import constants
from safetensors.torch import save_file

import trainer
from tests.models.own_parts import checkpoint, fit_sides, write_photos
from trainer.cli import main
from trainer.config import validate
from trainer.errors import UserError
from trainer.models.build import build_model, check_model

TIMM = ("model=timm", "model.name=test_resnet")
TORCHVISION = ("model=torchvision", "model.name=shufflenet_v2_x0_5")
PRETRAINED = ("model.pretrained=true", "dataset.download=false", "train.epochs=1")


@pytest.fixture(autouse=True)
def empty_caches_and_no_network(tmp_path, monkeypatch):
    def refuse(*_arguments, **_keywords):
        pytest.fail("tried to reach the network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))


def publish(library, tmp_path):
    """The weights, and their file in the library's cache."""
    if library == TIMM:
        weights = timm.create_model("test_resnet").state_dict()
        repository = tmp_path / "hub" / "models--timm--test_resnet.r160_in1k"
        file = repository / "snapshots" / ("0" * 40) / "model.safetensors"
        (repository / "refs").mkdir(parents=True)
        (repository / "refs" / "main").write_text("0" * 40)
    else:
        weights = torchvision.models.shufflenet_v2_x0_5().state_dict()
        url = torchvision.models.ShuffleNet_V2_X0_5_Weights.DEFAULT.url
        file = tmp_path / "torch" / "hub" / "checkpoints" / url.rpartition("/")[2]
    file.parent.mkdir(parents=True)
    (save_file if library == TIMM else torch.save)(weights, file)
    return weights, file


@pytest.mark.parametrize(("library", "mean"), [(TIMM, [0.5] * 3), (TORCHVISION, [0.485, 0.456, 0.406])])
@pytest.mark.slow
def test_a_frozen_backbone_stays_as_published_and_is_never_fetched_again(tmp_path, library, mean):
    published, file = publish(library, tmp_path)
    run = tmp_path / "run"
    # The last batch is one image, for which BatchNorm layers are switched one by one.
    fit_sides(run, *library, *PRETRAINED, "model.freeze_backbone=true", "transform=cifar", "loader.batch_size=71")
    first = checkpoint(run)
    assert first["inputs"]["normalize"]["mean"] == mean

    file.unlink()
    assert main(["task=resume", f"run={run}", "train.epochs=2", "dataset.download=true"]) == 0
    assert main(["task=evaluate", f"run={run}"]) == 0
    weights = checkpoint(run)["model"]
    assert [name for name in published if not torch.equal(published[name], weights[name])] == ["fc.weight", "fc.bias"]
    assert len(weights["fc.bias"]) == 3
    assert not torch.equal(weights["fc.weight"], first["model"]["fc.weight"])


@pytest.mark.parametrize("library", [TIMM, TORCHVISION])
@pytest.mark.slow
def test_grey_images_get_the_sum_of_the_colour_kernels(tmp_path, library):
    kernel = "conv1.0.weight"
    published, _ = publish(library, tmp_path)
    fit_sides(tmp_path / "run", *library, *PRETRAINED, "+dataset.channels=1", "optimizer.lr=0")
    torch.testing.assert_close(checkpoint(tmp_path / "run")["model"][kernel], published[kernel].sum(1, keepdim=True))


@pytest.mark.parametrize("library", [TIMM, TORCHVISION])
@pytest.mark.slow
def test_five_channels_train_and_the_users_numbers_win(tmp_path, library):
    publish(library, tmp_path)
    fit_sides(tmp_path / "run", *library, *PRETRAINED, "+dataset.channels=5", "transform.normalize.mean=0.25")
    normalize = checkpoint(tmp_path / "run")["inputs"]["normalize"]
    assert normalize == {"mean": 0.25, "std": [0.5 if library == TIMM else 0.226]}


@pytest.mark.slow
def test_the_finetune_recipe_combines_with_a_folder(tmp_path):
    publish(TIMM, tmp_path)
    overrides = ["experiment=finetune", "dataset=folder", f"dataset.root={write_photos(tmp_path / 'photos')}"]
    overrides += ["model.name=timm/test_resnet.r160_in1k", "dataset.download=false", "train.epochs=1"]
    summary = trainer.fit(trainer.compose([*overrides, f"output_dir={tmp_path / 'run'}"]))
    assert summary["model"]["name"] == "ResNet"
    assert checkpoint(tmp_path / "run")["inputs"]["shape"] == [3, 224, 224]


@pytest.mark.parametrize(
    ("library", "name", "side"),
    [("timm", "test_vit", 32), ("torchvision", "squeezenet1_1", 32), ("torchvision", "mobilenet_v3_small", 32)],
)
def test_the_head_is_found_in_other_families(library, name, side):
    config = validate(trainer.compose([f"model={library}", f"model.name={name}", "model.freeze_backbone=true"]))
    model = build_model(config.model, 7, (2, side, side), restoring=True)
    check_model(model, torch.zeros(2, 2, side, side), 7)
    assert [len(each) for each in model.parameters() if each.requires_grad] == [7, 7]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model=timm", "model.name=resnet18x"], "Did you mean resnet18"),
        (["model=timm", "model.name=resnet18.nope"], "resnet18.a1_in1k"),
        (["model=torchvision", "model.name=resnet-18"], "Did you mean resnet18"),
        ([*TORCHVISION, "model.weights=V9"], "IMAGENET1K_V1"),
        ([*TIMM, "+model.colour=1"], "colour"),
        ([*TORCHVISION, "+model.colour=1"], "colour"),
        ([*TIMM, "model.freeze_backbone=true"], "would freeze random weights"),
        ([*TIMM, *PRETRAINED], "dataset.download=true"),
        ([*TORCHVISION, *PRETRAINED], "dataset.download=true"),
    ],
)
@pytest.mark.slow
def test_mistakes_are_refused(tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        fit_sides(tmp_path / "run", *overrides)


def test_without_timm_the_message_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(UserError, match=r'pip install "hydra-image-trainer\[timm\]"'):
        fit_sides(tmp_path / "run", *TIMM)
