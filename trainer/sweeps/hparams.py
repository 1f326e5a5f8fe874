"""A job's row in TensorBoard's HParams tab, written into the job's own run."""

import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from trainer.config.checking import show

# A reader of a live run takes its files in the order of their names and never goes back. So the values sort before
# the files with the curves, and the results after them.
_VALUES = "events.out.tfevents.0000000000.hparams"
_RESULTS = "events.out.tfevents.{time}.~results"


def write_values(run: Path, name: str, values: dict[str, Any]) -> None:
    """With no list of columns in any run, TensorBoard works them out, also across several sweeps."""
    if not (run / _VALUES).exists():
        shown = {key: value if isinstance(value, int | float) else show(value) for key, value in values.items()}
        _write(run / _VALUES, hparams_pb(shown, trial_id=name), step=0)


def write_results(run: Path, step: int, metrics: dict[str, float | None]) -> None:
    """The tab shows a curve's last point, and a job is judged by its best weights, so its results are tags apart."""
    if not any(run.glob(_RESULTS.format(time="*"))):
        known = {name: value for name, value in metrics.items() if value is not None}
        values = [Summary.Value(tag=f"hparams/{name}", simple_value=value) for name, value in known.items()]
        _write(run / _RESULTS.format(time=int(time.time())), Summary(value=values), step)


def _write(file: Path, summary: Summary, step: int) -> None:
    now = time.time()
    with file.open("wb") as stream:
        for event in (
            Event(wall_time=now, file_version="brain.Event:2"),
            Event(wall_time=now, step=step, summary=summary),
        ):
            RecordWriter(stream).write(event.SerializeToString())
