"""The run's curves."""

from dataclasses import asdict
from pathlib import Path

import psutil
import torch
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter

from trainer.engine.evaluation import Evaluation
from trainer.engine.events import EpochResult, Interval, Listener

MEGABYTE = 1e6


class TensorBoardReporter(Listener):
    def __init__(self, folder: Path, device: torch.device, resumed_step: int | None) -> None:
        # Points after the checkpoint are about to be made again, and would make the curves double back.
        purge_step = None if resumed_step is None else resumed_step + 1
        self._writer = SummaryWriter(str(folder), purge_step=purge_step, flush_secs=10)
        self._device = device
        self._process = psutil.Process()

    def logged(self, interval: Interval) -> None:
        train = {
            "loss": interval.tally.loss,
            "accuracy": interval.tally.accuracy,
            "lr": interval.rate,
            "grad_norm": interval.grad_norm,
        }
        throughput = asdict(interval.throughput) if interval.throughput else {}
        self._write(interval.step, train=train, throughput=throughput, memory=self._memory())

    def epoch_ended(self, result: EpochResult) -> None:
        if result.val:
            self._write(result.step, val={"loss": result.val.loss, "accuracy": result.val.accuracy})

    def tested(self, step: int, test: Evaluation) -> None:
        self._write(step, test={"loss": test.loss, "accuracy": test.accuracy})

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _memory(self) -> dict[str, float | None]:
        memory: dict[str, float | None] = {"resident_mb": self._process.memory_info().rss / MEGABYTE}
        if self._device.type == "cuda":
            memory["gpu_peak_mb"] = torch.cuda.max_memory_allocated(self._device) / MEGABYTE
            memory["gpu_reserved_mb"] = torch.cuda.memory_reserved(self._device) / MEGABYTE
        return memory

    def _write(self, step: int, **groups: dict[str, float | None]) -> None:
        """One event for all the values, which costs a tenth of one for each."""
        values = [
            Summary.Value(tag=f"{group}/{name}", simple_value=value)
            for group, scalars in groups.items()
            for name, value in scalars.items()
            if value is not None
        ]
        self._writer._get_file_writer().add_summary(Summary(value=values), step)
