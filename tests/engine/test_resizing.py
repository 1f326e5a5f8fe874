from typing import ClassVar

import pytest
import torch
from torch import nn
from torchvision.transforms.v2 import functional

from tests.running import fit
from trainer.engine.resizing import resized, scale_at
from trainer.errors import UserError
from trainer.loading.finishing import Batch


class Noting(nn.Conv2d):
    sides: ClassVar = []

    def __init__(self, num_classes):
        super().__init__(3, num_classes, 1)

    def forward(self, images):
        if len(images) > 2:
            self.sides.append((self.training, images.shape[-1]))
        return super().forward(images).mean((2, 3))


def test_training_grows_in_equal_parts_and_scoring_stays_at_full_size(tmp_path, capsys):
    Noting.sides.clear()
    fit(tmp_path, "model=custom", f"model._target_={__name__}.Noting", "train.progressive_resize=[0.75,0.875,1]")
    assert [side for training, side in Noting.sides if training] == [24] * 4 + [28] * 4 + [32] * 4
    assert {side for training, side in Noting.sides if not training} == {32}
    assert "at 24×24 then 28×28 then 32×32" in capsys.readouterr().out


@pytest.mark.parametrize("steps", [1, 2, 3, 100])
def test_the_last_step_has_the_last_size(steps):
    assert scale_at(steps - 1, [0.5, 0.75, 1], steps) == 1


@pytest.mark.parametrize(("scale", "size", "antialias"), [(0.75, [18, 24], False), (0.25, [6, 8], True)])
def test_the_pixels_are_torchvisions_and_the_layout_stays(scale, size, antialias):
    images = torch.randn(4, 3, 24, 32).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(
        resized(Batch(images, None, None), scale).images, functional.resize(images, size, antialias=antialias)
    )
    assert resized(Batch(images, None, None), scale).images.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(("model", "scale", "side"), [("lenet", 0.75, 24), ("mirrornet", 0.25, 8)])
def test_a_size_that_the_model_cannot_take_is_refused_before_the_first_step(tmp_path, model, scale, side):
    with pytest.raises(UserError, match=rf"^The {scale} in train.progressive_resize .* {side}×{side}, .*=null\.$"):
        fit(tmp_path, f"model={model}", f"train.progressive_resize=[{scale},1]")
