"""Lightning, fed by the stock loader, with its logging, progress bar and checkpoints off."""

from time import perf_counter
from typing import Any

import lightning
import torch
from torch import Tensor, nn

from benchmarks.contenders import torch_training
from benchmarks.contenders.pytorch import stock_loader
from benchmarks.timing import BURST, Batch, Fits, Window
from benchmarks.workload import Workload


class Classifier(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self, workload: Workload, channels_last: bool) -> None:
        super().__init__()
        self.layout = torch_training.memory_format(channels_last)
        self.network = torch_training.network(workload)
        self.to(memory_format=self.layout)

    def training_step(self, batch: Batch) -> Tensor:
        images, labels = batch
        return nn.functional.cross_entropy(self.network(images.contiguous(memory_format=self.layout)), labels)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch_training.sgd(self.network)


class Clock(lightning.Callback):  # type: ignore[misc]
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.times: list[float] = []
        self.sizes: list[int] = []

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Batch, index: int) -> None:
        if not self.times:
            self.workload.check(batch)
        self.times.append(perf_counter())
        self.sizes.append(len(batch[0]))


def train(workload: Workload, threads: int, channels_last: bool = False, **loading: Any) -> Fits:
    torch_training.prepare(threads)
    model, loader = Classifier(workload, channels_last), stock_loader(workload, **loading)

    def fit(steps: int) -> Window:
        clock = Clock(workload)
        # Every `fit` starts the loader afresh, so the clock starts once its first burst is through.
        lightning.Trainer(
            accelerator="cpu",
            max_steps=BURST + steps,
            callbacks=[clock],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(model, loader)
        return Window(sum(clock.sizes[BURST:]), clock.times[-1] - clock.times[BURST - 1])

    return Fits(fit)
