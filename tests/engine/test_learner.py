"""What callbacks keep of a step stays as it was."""

import pytest
import torch
from torch import nn

import trainer
from tests.running import TINY


class Replaying(nn.Linear):
    """Writes each output over the last one, as a CUDA graph does."""

    def __init__(self, num_classes):
        super().__init__(3 * 32 * 32, num_classes)
        self.memory = torch.empty(256, num_classes)

    def forward(self, images):
        return self.memory[: len(images)].detach().copy_(super().forward(images.flatten(1)))


class Keep(trainer.Callback):
    def __init__(self):
        self.kept, self.copies = [], []

    def on_batch_end(self, run, batch, loss, logits):
        self.kept.append((loss, logits))
        self.copies.append((loss.clone(), logits.clone()))


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param(["strategy=cpu", "model=custom", f"model._target_={__name__}.Replaying"], id="replaying"),
        pytest.param(["strategy=single", "train.compile=reduce-overhead"], id="graphs", marks=pytest.mark.gpu),
    ],
)
def test_a_callback_may_keep_the_loss_and_the_logits(tmp_path, overrides):
    keep = Keep()
    config = trainer.compose([*TINY, *overrides, "train.precision=fp32", "train.epochs=1", f"output_dir={tmp_path}"])
    trainer.fit(config, callbacks=[keep])
    assert len(keep.kept) == 6
    torch.testing.assert_close(keep.kept, keep.copies, rtol=0, atol=0)
