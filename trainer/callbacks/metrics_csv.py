"""metrics.csv: a row for each epoch."""

import csv
import io
from contextlib import suppress
from typing import Any

from trainer.engine.callback import Callback, Metrics
from trainer.engine.run import Run
from trainer.engine.timing import training_seconds
from trainer.reporting.spreadsheet import as_text
from trainer.runs.files import write_atomically


class MetricsCsv(Callback):
    """Writes the file after each epoch. The rows are in the checkpoint, so a resume neither repeats nor loses one."""

    def __init__(self) -> None:
        self._rows: dict[int, Metrics] = {}
        self._logged: Metrics = {}  # by callbacks, in this epoch
        self._samples, self._seconds = 0, 0.0  # until the last row

    def on_log(self, run: Run, metrics: Metrics) -> None:
        own = ("train/grad_norm", "throughput/", "time/", "memory/")
        self._logged |= {tag: value for tag, value in metrics.items() if not (run.interval and tag.startswith(own))}

    def on_epoch_end(self, run: Run, metrics: Metrics) -> None:
        samples, seconds = run.progress.samples, training_seconds(run.progress.seconds)
        speed = {"throughput/samples_per_sec": (samples - self._samples) / max(seconds - self._seconds, 1e-9)}
        self._rows[run.epoch] = {"epoch": run.epoch, "step": run.step, **metrics, **speed, **self._logged, **metrics}
        self._logged, self._samples, self._seconds = {}, samples, seconds

        text = io.StringIO()
        tags = list(dict.fromkeys(tag for row in self._rows.values() for tag in row))
        csv.writer(text).writerows([map(as_text, tags), *(map(row.get, tags) for row in self._rows.values())])
        with suppress(PermissionError):  # a spreadsheet holds it open on Windows; the next epoch tries again
            write_atomically(run.folder / "metrics.csv", text.getvalue().encode(errors="backslashreplace"))

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self._rows, "logged": self._logged, "totals": (self._samples, self._seconds)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rows, self._logged, (self._samples, self._seconds) = state["rows"], state["logged"], state["totals"]
