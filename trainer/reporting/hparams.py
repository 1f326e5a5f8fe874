"""A run's row in TensorBoard's HParams tab. No run lists the columns, so TensorBoard works them out from all rows."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb

from trainer.config.checking import show
from trainer.config.environment import with_references
from trainer.console import printable
from trainer.places import accessing
from trainer.reporting import cards
from trainer.reporting.event_file import PREFIX, EventFile

# TensorBoard keeps the first row that it reads of a run. These files sort before those with the curves, which also
# keeps a TensorBoard that is following the curves from moving past them.
JOB_ROW, RESUMED_ROW = f"{PREFIX}0000000000.hparams", f"{PREFIX}0000000000.settings"
# The parts of the config that say how a model was trained.
SECTIONS = (
    *("dataset", "transform", "loader", "objective", "model", "loss", "optimizer", "scheduler"),
    *("strategy", "train", "distill", "seed", "tta", "name", "tags", "notes", "vars"),
)


def columns_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Turn dotted keys into narrow columns, such as `model=lenet` for `model._target_=trainer.models.lenet.LeNet`."""
    return {
        key.removesuffix("._target_"): str(value).rpartition(".")[2].lower() if key.endswith("._target_") else value
        for key, value in settings.items()
        if key.partition(".")[0] in SECTIONS and key != "train.chosen_precision"  # which only a resume knows
    }


def row_card(columns: Mapping[str, Any], name: str = "") -> Summary:
    """Return a row of the tab. Without a `name`, TensorBoard takes the run's."""
    stored = with_references(dict(columns))
    shown = {key: value if isinstance(value, int | float) else printable(show(value)) for key, value in stored.items()}
    return hparams_pb(shown, trial_id=printable(name))


def replace_row(run: Path, row: Summary) -> None:
    with suppress(PermissionError):  # TensorBoard holds it open on Windows
        with accessing(run):
            (run / RESUMED_ROW).unlink(missing_ok=True)
        EventFile(run / RESUMED_ROW).add(row, step=0)


def results_of(summary: Mapping[str, Any], monitor: str, headline: str) -> dict[str, float | None]:
    """Return the figures of a summary.json that runs are compared by. All are None until the run has finished."""
    val, test, throughput = (summary.get(section) or {} for section in ("val", "test", "throughput"))
    return {
        f"val_{monitor}": val.get(monitor),
        f"test_{headline}": test.get(headline),
        "samples_per_sec": throughput.get("samples_per_sec"),
        "data_wait_fraction": throughput.get("data_wait_fraction"),
        "seconds": sum(summary["seconds"].values()) if summary else None,
    }


def results_card(results: Mapping[str, float | None]) -> Summary:
    """Return the results under tags of their own, since the tab shows a curve's last point and not its best."""
    return cards.scalars({f"hparams/{name}": value for name, value in results.items() if value is not None})
