"""A job's row in TensorBoard's HParams tab, written into the job's own run."""

from pathlib import Path
from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb

from trainer.config.checking import show
from trainer.reporting.event_file import PREFIX, EventFile, next_event_path

# Sorts before the file with the curves, so that a TensorBoard that is following them does not move past it.
_VALUES = f"{PREFIX}0000000000.hparams"


def write_values(run: Path, name: str, values: dict[str, Any]) -> None:
    """With no list of columns in any run, TensorBoard works them out, also across several sweeps."""
    if not (run / _VALUES).exists():
        shown = {key: value if isinstance(value, int | float) else show(value) for key, value in values.items()}
        EventFile(run / _VALUES).add(hparams_pb(shown, trial_id=name), step=0)


def write_results(run: Path, step: int, metrics: dict[str, float | None]) -> None:
    """The tab shows a curve's last point, and a job is judged by its best weights, so its results are tags apart."""
    if not any(run.glob(f"{PREFIX}*.results")):
        known = {name: value for name, value in metrics.items() if value is not None}
        values = [Summary.Value(tag=f"hparams/{name}", simple_value=value) for name, value in known.items()]
        EventFile(next_event_path(run, "results")).add(Summary(value=values), step)
