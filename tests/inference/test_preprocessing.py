"""What a model is shown of a photo whose shape no training image had."""

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

import trainer
from tests.models.own_parts import SIDES, fit_sides, lit

WIDE = np.random.default_rng(0).integers(0, 100, (40, 90, 3), np.uint8)
WIDE[:, :12] = 255
ONE_STEP = ("train.max_steps=1", "train.precision=fp32")


def write_squares(root, side=32):
    for name in SIDES:
        (root / name).mkdir(parents=True)
        for seed in range(4):
            Image.fromarray(lit(name, side, side, seed=seed)).save(root / name / f"{seed}.png")
    return root


def shown(model, use):
    """The last image that the network is given, with the normalization of the shipped transforms undone."""
    seen = []
    with model.module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        use(model)
    normalize = model._trained.config.transform.normalize
    mean, std = (torch.tensor(each).reshape(-1, 1, 1) for each in (normalize.mean, normalize.std))
    return (seen[-1][-1] * std + mean) * 255


@pytest.mark.parametrize(
    ("overrides", "steps"),
    [
        (["transform=photos", "transform.size=16"], [v2.Resize((16, 16))]),
        (["transform=photos", "transform.size=48"], [v2.Resize(32), v2.Resize((48, 48))]),
        (["transform=imagenet", "transform.size=21"], [v2.Resize(24), v2.CenterCrop(21)]),
        (["transform=cifar"], [v2.Resize((32, 32))]),
    ],
)
@pytest.mark.slow
def test_a_wide_photo_loses_only_what_the_transform_crops(tmp_path, overrides, steps):
    data = ("dataset=folder", f"dataset.root={write_squares(tmp_path / 'data')}", "dataset.cache=true")
    fit_sides(tmp_path / "run", *data, *overrides, *ONE_STEP)
    (tmp_path / "wide" / "left").mkdir(parents=True)
    Image.fromarray(WIDE).save(tmp_path / "wide" / "left" / "0.png")
    model, expected = trainer.load(tmp_path / "run"), v2.Compose(steps)(torch.from_numpy(WIDE).permute(2, 0, 1)).float()
    assert model._trained.inputs.size == [32, 32]
    for use in (
        lambda model: model.predict(WIDE),
        lambda model: model.evaluate(tmp_path / "wide"),
        lambda model: model.evaluate((WIDE[None], ["left"])),
    ):
        torch.testing.assert_close(shown(model, use), expected, atol=1.01, rtol=0)
    reopened = trainer.load(model.export(tmp_path / "model.safetensors"))
    np.testing.assert_allclose(reopened.predict(WIDE).probabilities, model.predict(WIDE).probabilities, atol=1e-6)


@pytest.mark.parametrize("overrides", [["transform=photos", "transform.size=12"], ["transform=imagenet"]])
@pytest.mark.slow
def test_the_graph_of_a_grey_model_takes_a_wide_photo(tmp_path, overrides):
    fit_sides(tmp_path, "+dataset.channels=1", *overrides, *ONE_STEP)
    model, grey = trainer.load(tmp_path), WIDE[:, :, :1]
    session = onnxruntime.InferenceSession(model.export(tmp_path / "model.onnx", preprocess=True))
    assert session.get_inputs()[0].shape == ["batch", "height", "width", 1]
    (found,) = session.run(["probabilities"], {"images": grey[None]})
    np.testing.assert_allclose(found, model.predict(grey).probabilities, atol=1e-3)
