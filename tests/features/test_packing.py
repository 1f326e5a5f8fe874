import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

import trainer
from tests.running import identical, weights
from tests.training.frozen import StopAt, fit, write_colours
from trainer.config import validate
from trainer.config.schema import TrainConfig
from trainer.datasets import load_data
from trainer.datasets.cache.format import CachedImages
from trainer.features import kernels, packed
from trainer.features.int8_linear import Int8Linear, quantize
from trainer.features.packed import PackedBackbone, int8_backbone, make_backbone
from trainer.features.packing import gains_from_packing, pack
from trainer.objectives import build_objective
from trainer.strategies.single import Strategy
from trainer.tasks import audit

CPU, FAST, SHAPE = Strategy("cpu", torch.device("cpu")), TrainConfig(fast_features=True), (3, 32, 32)
WIDE = {"img_size": 32, "embed_dim": 256, "num_heads": 4, "depth": 2, "dynamic_img_size": False, "init_values": 0.5}

pytestmark = pytest.mark.skipif(not gains_from_packing(nn.Linear(8, 8), CPU.device), reason="needs an x86 CPU")


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def transformer(name="test_vit", **options):
    """With no bias or scale left at its first value, so that a lost one shows."""
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=0, **options).eval().requires_grad_(False)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.add_(torch.randn_like(parameter) / 10)
    return model


@pytest.mark.parametrize("shape", [(1, 3, 197, 64), (2, 2, 5, 24), (1, 1, 4)])
def test_attention_is_torchs_for_any_shape_and_large_scores(shape):
    query, key, value = noise(3, *shape) * torch.tensor([30.0, 1, 1]).view(3, *[1] * len(shape))
    for options in ({}, {"attn_mask": None, "dropout_p": 0.0}, {"is_causal": True}, {"scale": 0.01}):
        wanted = nn.functional.scaled_dot_product_attention(query, key, value, **options)
        torch.testing.assert_close(kernels.attention(query, key, value, **options), wanted, atol=5e-4, rtol=0)


@pytest.mark.parametrize("width", [96, 20])
def test_layer_norm_is_torchs(width):
    inputs = noise(width, 7).T + 100
    for weight, bias in (noise(2, width), (None, None)):
        given = inputs, (width,), weight, bias, 1e-6
        torch.testing.assert_close(kernels.layer_norm(*given), nn.functional.layer_norm(*given), atol=2e-4, rtol=0)


def test_quantizing_clips_nothing():
    values = noise(5, 64)
    for inputs in (values, values.abs() + 3, -values.abs(), values**9, values * 0):
        levels, ranges = quantize(inputs)
        least, step = ranges.split(1, 1)
        assert ((levels * step + least - inputs).abs() <= 0.501 * step).all()
        assert (step <= 1e-20 + inputs.abs().amax(1, keepdim=True) / 127).all()


@pytest.mark.parametrize("gelu", [False, True])
def test_an_int8_layer_rounds_each_token_by_its_own_range(gelu):
    torch.manual_seed(0)
    layer, inputs = nn.Linear(256, 96).requires_grad_(False), noise(1, 7, 256) * torch.logspace(-2, 3, 7)[:, None]
    wanted = nn.functional.gelu(layer(inputs)) if gelu else layer(inputs)
    errors = Int8Linear(layer.weight, layer.bias, gelu=gelu)(inputs) - wanted
    assert (errors.norm(dim=2) < 0.03 * wanted.norm(dim=2)).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_inputs_overflow_no_sum(sign):
    weight = sign * noise(512, 256).abs() ** torch.linspace(0, 3, 512)[:, None]
    outputs = Int8Linear(weight, torch.zeros(512), gelu=False)(torch.ones(3, 256))
    torch.testing.assert_close(outputs, weight.sum(1).expand(3, -1), rtol=0.15, atol=0)


def test_the_compiled_gelu_is_close_to_the_exact_one():
    values = torch.cat([torch.linspace(-12, 12, 4064), torch.logspace(1, 3, 16), -torch.logspace(1, 3, 16)])
    torch.testing.assert_close(kernels.gelu_in_place(values.clone()), nn.functional.gelu(values), atol=1e-5, rtol=1e-6)


@pytest.mark.parametrize(("name", "options"), [("test_vit", WIDE), ("test_convnext", {})])
def test_the_packed_form_gives_the_same_and_leaves_the_model_alone(name, options):
    model, images = transformer(name, **options), noise(1, *SHAPE)
    wanted, form = model(images), pack(model, torch.float32, int8=False)
    assert not any(type(each) is nn.Linear for each in map(form.get_submodule, called(form)))
    torch.testing.assert_close(form(images), wanted, atol=1e-4, rtol=0)
    assert torch.equal(model(images), wanted)


def called(form):
    return [node.target for node in form.graph.nodes if node.op == "call_module"]


def test_an_output_that_others_use_too_is_not_fused():
    class Forked(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.gelu = nn.Linear(8, 8, bias=False), nn.GELU()

        def forward(self, inputs):
            return self.gelu(hidden := self.linear(inputs)) + hidden

    model, inputs = Forked().eval().requires_grad_(False), noise(3, 8)
    torch.testing.assert_close(pack(model, torch.float32, int8=False)(inputs), model(inputs))


def test_int8_features_depend_on_neither_the_neighbours_nor_the_images_tried():
    model, images = transformer(**WIDE), noise(8, *SHAPE)
    exact = make_backbone(model, SHAPE, CPU, FAST, channels_last=True)
    first, second = (int8_backbone(model, exact, CPU, each) for each in (images[:4], images[4:] * 2))
    assert first.is_int8 and any(isinstance(each, Int8Linear) for each in first._module.modules())
    assert torch.equal(first(images)[2], second([images[0] * 1000, images[2]])[1])
    assert 0 < (first(images) - model(images)).norm() < 0.05 * model(images).norm()


def test_images_that_differ_less_than_int8_rounds_do_not_get_it():
    model = transformer(**WIDE)
    exact = make_backbone(model, SHAPE, CPU, FAST, channels_last=True)
    assert int8_backbone(model, exact, CPU, noise(1, *SHAPE) + noise(4, *SHAPE) / 1000) is exact


@pytest.mark.parametrize("attention", [None, lambda query, *_, **__: query])
def test_a_missing_or_wrong_operation_leaves_the_plain_form(attention, monkeypatch):
    monkeypatch.setattr(kernels, "_attention", attention and (lambda *_: lambda *_: None))
    monkeypatch.setattr(kernels, "attention", attention or kernels.attention)
    backbone = make_backbone(transformer(**WIDE), SHAPE, CPU, FAST, channels_last=True)
    assert not isinstance(backbone, PackedBackbone)


@pytest.mark.slow
@pytest.mark.parametrize("cap", ["AVX2", "AVX2_VNNI", "AVX512_CORE"])
def test_sums_do_not_saturate_on_older_cpus(cap):
    code = (
        "import torch; from trainer.features.packing import pack;"
        "layer = torch.nn.Linear(256, 32, bias=False);"
        "layer.weight.data[:] = 2 * (torch.arange(256) % 16 < 8);"  # which round exactly, and fill the sums
        "print(pack(torch.nn.Sequential(layer), torch.float32, int8=True)(torch.ones(4, 256)).mean().item())"
    )
    said = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"ONEDNN_MAX_CPU_ISA": cap})
    assert float(said) == pytest.approx(256, rel=1e-3)


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.setattr(packed, "FEWEST_FOR_INT8", 20)
    save_file(transformer(**WIDE).state_dict(), file := tmp_path / "model.safetensors")
    options = [f"+model.{key}={value}" for key, value in WIDE.items() if key != "img_size"]
    model = "model.name=test_vit", f"model.weights_file={file}", "model.random_features=256", *options
    return write_colours(tmp_path / "photos"), "experiment=photos", "strategy=cpu", "transform.size=32", *model


@pytest.mark.slow
def test_a_run_learns_in_int8_and_scores_the_model_as_it_is_saved(recipe, tmp_path, capsys):
    photos, *overrides = recipe
    first, again = (fit(photos, tmp_path / name, *overrides, "train.precision=auto") for name in ("first", "again"))
    assert first["features"]["int8"] and (first["features"]["computed"], again["features"]["computed"]) == (36, 0)
    assert identical(weights(tmp_path / "first"), weights(tmp_path / "again"))
    assert trainer.load(tmp_path / "first").evaluate()["accuracy"] == first["val"]["accuracy"]

    audit.run(trainer.compose(["task=audit", f"run={tmp_path / 'first'}"]))
    assert ": 0 computed" in capsys.readouterr().out

    precision = trainer.load(tmp_path / "first").evaluate()["precision"]
    exact = fit(photos, tmp_path / "exact", *overrides, f"train.precision={precision}")["features"]
    assert (exact["int8"], exact["computed"], exact["reused"]) == (False, 27, 9)


@pytest.mark.slow
def test_a_resume_keeps_int8_and_is_exact(recipe, tmp_path, monkeypatch):
    photos, *overrides = *recipe, "train.precision=auto", "model.tuned_blocks=1", "train.epochs=2"
    assert fit(photos, tmp_path / "whole", *overrides)["features"]["int8"]
    with pytest.raises(trainer.RunError, match="stopped by the test"):
        fit(photos, tmp_path / "broken", *overrides, callbacks=[StopAt(6)])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    monkeypatch.setattr(packed, "FEWEST_FOR_INT8", 1000)
    trainer.fit(trainer.compose(["task=resume", f"run={tmp_path / 'broken'}"]), callbacks=[StopAt(6)])
    assert identical(weights(tmp_path / "whole"), weights(tmp_path / "broken"))


@pytest.mark.parametrize(("side", "is_cached"), [(40, False), (450, True)])
def test_a_run_that_reads_each_photo_once_caches_only_large_files(side, is_cached, tmp_path):
    for number in range(4):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        pixels = np.random.default_rng(number).integers(256, size=(side, side, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    config = validate(trainer.compose(["experiment=photos", "dataset=folder", f"dataset.root={tmp_path}"]))
    data = load_data(config.dataset.unsplit, None, build_objective(config.objective).labelling)
    assert isinstance(data.train.images, CachedImages) == is_cached
