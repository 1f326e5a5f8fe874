"""This project, through its public functions only. Training logs as it does for any user."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory

# As for the peers, importing these is not part of the cold start.
import torch  # noqa: F401
import torchvision  # noqa: F401

import trainer
from benchmarks.overrides import for_workload
from benchmarks.timing import Fits, Stream, Window, epochs
from benchmarks.workload import CACHE_BYTES, Workload


def load(workload: Workload, workers: int | str, **dataset: bool) -> Stream:
    keys = [f"dataset.{key}={value}" for key, value in dataset.items()]
    return _stream(workload, [*for_workload(workload, workers), *keys])


def load_shards(workload: Workload, workers: int | str, source: str) -> Stream:
    root = {"s3": f"s3://{workload.folder.name}", "folder": None}[source]
    return _stream(workload, [*for_workload(workload, workers, root), f"dataset.cache_limit_gb={CACHE_BYTES / 1e9}"])


def _stream(workload: Workload, overrides: list[str]) -> Stream:
    loaders = trainer.build_loaders(trainer.compose(overrides), device=workload.device)
    return Stream(workload, epochs(loaders.train))


def train(workload: Workload, workers: int | str = "auto", threads: int | str = "auto") -> Fits:
    overrides = [*for_workload(workload, workers), f"train.threads={threads}"]

    def fit(steps: int) -> Window:
        length = [f"train.max_steps={steps}", f"train.epochs={math.ceil(steps / workload.batches_per_epoch)}"]
        with TemporaryDirectory(dir=workload.data_root) as folder:
            run_folder = f"hydra.run.dir={Path(folder, 'run')}"
            summary = trainer.fit(trainer.compose([*overrides, *length, run_folder]))
        if (summary["steps"], summary["train"]["samples"]) != (steps, workload.images):
            raise ValueError(f"expected {steps} steps on {workload.images} images, got {summary}")
        whole_epochs, rest = divmod(steps, workload.batches_per_epoch)
        images = whole_epochs * workload.images + rest * workload.batch_size
        return Window(images, images / summary["throughput"]["samples_per_sec"])

    return Fits(fit)
