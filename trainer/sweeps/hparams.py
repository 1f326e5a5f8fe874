"""A job's row in TensorBoard's HParams tab, written into the job's own run."""

from pathlib import Path
from typing import Any

from trainer.config.tree import leaves, unresolved
from trainer.reporting.event_file import PREFIX, EventFile, next_event_path
from trainer.reporting.hparams import JOB_ROW, columns_of, results_card, row_card
from trainer.sweeps.state import Job


def main_columns(job: Job) -> dict[str, Any]:
    """The tab shows five settings before any score, so a job has few besides its swept keys."""
    columns = columns_of(dict(leaves(unresolved(job.read_config()))))
    return {key: columns[key] for key in ("model", "optimizer", "optimizer.lr") if key in columns} | job.values


def write_values(run: Path, name: str, values: dict[str, Any]) -> None:
    """Before the job starts, so that it has a row even if it fails to."""
    if not (run / JOB_ROW).exists():
        EventFile(run / JOB_ROW).add(row_card(values, name), step=0)


def write_results(run: Path, step: int, metrics: dict[str, float | None]) -> None:
    if not any(run.glob(f"{PREFIX}*.results")):
        EventFile(next_event_path(run, "results")).add(results_card(metrics), step)
