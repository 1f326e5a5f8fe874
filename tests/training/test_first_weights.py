import shlex
import shutil
from argparse import Namespace

import pytest
import torch
from safetensors.torch import save_file

import trainer
from tests.models.own_parts import Net, checkpoint, fit_sides, write_photos
from tests.running import fit
from trainer.cli import main
from trainer.errors import UserError
from trainer.models.transfer import transfer_weights

STILL = ("optimizer.lr=0", "train.max_steps=1")
OWN_NUMBERS = ("transform.normalize.mean=model", "transform.normalize.std=model")


def prefixed(prefix, weights):
    return {prefix + name: value for name, value in weights.items()}


FORMS = {
    "bare.pt": lambda weights: weights,
    "parallel.pth": lambda weights: {"model": prefixed("module._orig_mod.", weights), "args": Namespace(lr=1)},
    "lightning.ckpt": lambda weights: {"state_dict": {**prefixed("net.", weights), "loss.weight": torch.ones(3)}},
    "hub.safetensors": lambda weights: prefixed("model.", weights),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.slow
def test_a_file_gives_the_first_weights(tmp_path, name):
    model = Net(3, 3)
    (save_file if name.endswith(".safetensors") else torch.save)(FORMS[name](model.state_dict()), tmp_path / name)
    fit_sides(tmp_path / "run", f"train.init_from={tmp_path / name}", *STILL)
    weights = checkpoint(tmp_path / "run")["model"]
    assert all(torch.equal(weights[key], value) for key, value in model.named_parameters())


def test_another_head_is_replaced_and_other_channels_are_adapted(tmp_path):
    saved = Net(10, 3).state_dict()
    torch.save({**saved, "aux.weight": torch.ones(1)}, tmp_path / "ten.pt")
    fit_sides(tmp_path / "run", f"train.init_from={tmp_path / 'ten.pt'}", "+dataset.channels=1", *STILL)
    weights, said = checkpoint(tmp_path / "run")["model"], (tmp_path / "run" / "train.log").read_text("utf-8")
    assert weights["head.weight"].shape == (3, 16)
    assert torch.equal(weights["stem.0.weight"], saved["stem.0.weight"].sum(1, keepdim=True))
    assert "The head (head) is new" in said
    assert "The first layer (stem.0) is adapted" in said
    assert "no place for these layers" in said


@pytest.mark.slow
def test_an_earlier_run_gives_weights_and_normalization_and_may_then_be_deleted(tmp_path):
    first, second, third = tmp_path / "first", tmp_path / "second", tmp_path / "third"
    fit_sides(first, "transform.normalize.mean=0.3", "transform.normalize.std=0.2")
    best = checkpoint(first, "best")
    assert main(["task=export", f"run={first}", f"output={first / 'model.safetensors'}"]) == 0
    for run, source in ((second, first), (third, first / "model.safetensors")):
        fit_sides(run, f"train.init_from={source}", *OWN_NUMBERS, *STILL)
        assert torch.equal(checkpoint(run)["model"]["head.weight"], best["model"]["head.weight"])
    fit_sides(tmp_path / "other", f"train.init_from={first}", *STILL)
    assert checkpoint(tmp_path / "other")["inputs"]["normalize"] == best["inputs"]["normalize"]
    fit_sides(tmp_path / "asked", f"train.init_from={first}", "transform.normalize.mean=0.1", *STILL)
    assert "another normalization" in (tmp_path / "asked" / "train.log").read_text("utf-8")

    shutil.rmtree(first)
    assert main(["task=resume", f"run={second}", "train.max_steps=2"]) == 0
    assert main(["task=evaluate", f"run={second}"]) == main(["task=evaluate", f"run={tmp_path / 'other'}"]) == 0
    for run in (second, third):
        assert checkpoint(run)["inputs"]["normalize"] == {"mean": 0.3, "std": 0.2}


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("wide.pt", lambda path: torch.save(Net(3, 3, 8).state_dict(), path), r"stem.0.weight is \[8, 3, 3, 3\]"),
        ("other.pt", lambda path: torch.save({"fc.weight": torch.ones(1)}, path), "stem.0.weight is missing"),
        ("whole.pt", lambda path: torch.save(Net(3, 3), path), "Save the weights alone"),
        ("list.pt", lambda path: torch.save([1], path), "holds no weights"),
        ("empty.pt", lambda path: path.touch(), "cannot be read"),
        ("cut.safetensors", lambda path: path.write_bytes(b"\x40" + bytes(20)), "cannot be read"),
        ("folder", lambda path: path.mkdir(), "has no checkpoints"),
        ("absent.pt", lambda path: None, "does not exist"),
    ],
)
@pytest.mark.slow
def test_weights_that_cannot_be_used_are_refused_by_name(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(UserError, match=f"train.init_from.*{name}.*{message}"):
        fit_sides(tmp_path / "run", f"train.init_from={tmp_path / name}")


@pytest.mark.parametrize("source", ["first", "first.safetensors"])
@pytest.mark.slow
def test_the_heads_rows_follow_the_class_names(tmp_path, source):
    def head(name, sides, names=None, *overrides):
        photos = write_photos(tmp_path / f"{name} photos", sides, names=names)
        data = (
            "dataset=folder",
            f"dataset.root={photos}",
            "dataset.overlap=keep",
            "transform=imagenet",
            "+model.width=2",
        )
        classes = fit_sides(tmp_path / name, *data, *STILL, *overrides)["classes"]
        weights = checkpoint(tmp_path / name)["model"]
        rows = torch.column_stack([weights["head.weight"], weights["head.bias"]]).tolist()
        return dict(zip(classes, rows, strict=True)), weights["stem.0.weight"]

    known, stem = head("first", ["right", "top"], None, "seed=1")
    trainer.load(tmp_path / "first").export(tmp_path / "first.safetensors")
    start = f"train.init_from={tmp_path / source}"

    added, _ = head("added", ["left", "right", "top"], None, start)
    assert added == {"left": added["left"], **known} and added["left"] not in known.values()
    shifted, same_stem = head("shifted", ["right", "top"], {"right": "zebra"}, start)
    assert shifted["top"] == known["top"] and shifted["zebra"] not in known.values()
    assert torch.equal(same_stem, stem)  # though it has as many filters as there are classes
    others, _ = head("others", ["right", "top"], {"right": "cat", "top": "dog"}, start)
    assert not any(row in known.values() for row in others.values())
    assert "is new, as the saved one is for right, top" in (tmp_path / "others" / "train.log").read_text("utf-8")


@pytest.mark.slow
def test_the_model_comes_from_the_run_unless_one_is_chosen(tmp_path):
    fit(tmp_path / "wide", "model=convnet", "model.widths=[4,6]", "train.max_steps=1")
    fit_sides(tmp_path / "own", "+model.width=5", "train.max_steps=1")
    wide, own = (f"train.init_from={tmp_path / name}" for name in ("wide", "own"))
    config = trainer.compose(["dataset=cifar10", wide, "model.dropout=0.1"])
    assert (config.model.widths, config.model.dropout) == ([4, 6], 0.1)
    assert config.optimizer == trainer.compose(["dataset=cifar10", "model=convnet"]).optimizer
    assert trainer.compose([wide, "model=lenet"]).model == trainer.compose(["model=lenet"]).model
    tiny = ("dataset.train_size=40", "dataset.test_size=0", "train.max_steps=1", f"output_dir={tmp_path / 'next'}")
    model = trainer.fit(trainer.compose([own, *tiny]))["model"]
    assert (model["name"], model["precision"]) == ("Net", "fp32")


def test_both_heads_of_a_distilled_model_follow_the_classes():
    def distilled():
        shapes = {"body": (8, 2), "neck": (2, 5), "head": (5, 2), "head_dist": (5, 2)}
        return torch.nn.ModuleDict({name: torch.nn.Linear(*shape) for name, shape in shapes.items()})

    model, saved = distilled(), distilled().state_dict()
    transfer_weights(model, saved, 2, "saved", [1, 0])
    assert all(torch.equal(v, saved[k].flip(0) if "head" in k else saved[k]) for k, v in model.state_dict().items())


@pytest.mark.slow
def test_a_file_that_does_not_fit_names_its_model_or_its_image_size(tmp_path):
    step, first = "train.max_steps=1", tmp_path / "first"
    fit(first, "model=convnet", "model.widths=[4,6]", step)
    trainer.load(first).export(tmp_path / "export.safetensors")
    shutil.copy(first / "checkpoints" / "best.pt", tmp_path / "alone.pt")
    for name in ("export.safetensors", "alone.pt"):
        start = f"train.init_from={tmp_path / name}"
        with pytest.raises(UserError, match="give theirs: ") as refusal:
            fit(tmp_path / name[:3], start, step)
        advice = shlex.split(str(refusal.value).partition("give theirs: ")[2])
        assert fit(tmp_path / name[:3], start, step, *advice)["model"]["name"] == "ConvNet"

    fit_sides(tmp_path / "small", "model=lenet", step)
    with pytest.raises(UserError, match="trained on images of 16×16, and these are 32×32"):
        fit(tmp_path / "large", f"train.init_from={tmp_path / 'small'}")


@pytest.mark.slow
def test_the_weights_own_numbers_suit_data_that_is_normalized_or_is_not(tmp_path):
    pixels, floats, signed = tmp_path / "pixels", tmp_path / "floats", "+dataset.white=1"
    fit_sides(pixels, *STILL)
    for run, numbers in ((floats, OWN_NUMBERS), (tmp_path / "default", ())):
        fit_sides(run, f"train.init_from={pixels}", signed, *numbers, *STILL)
        assert checkpoint(run)["inputs"]["normalize"] is None
        assert "another normalization" not in (run / "train.log").read_text("utf-8")
    fit_sides(tmp_path / "back", f"train.init_from={floats}", *OWN_NUMBERS, *STILL)
    numbers = checkpoint(tmp_path / "back")["inputs"]["normalize"]
    assert [*numbers["mean"], *numbers["std"]] == pytest.approx([0.5, 0.5], abs=0.01)
