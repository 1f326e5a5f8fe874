"""logger=mlflow and logger=wandb. Each keeps a resumed run in the record that it began."""

import re
import time
from typing import Any, Literal

from trainer.config import checked
from trainer.config.checking import show
from trainer.config.tree import Tree, leaves
from trainer.engine.callback import Callback, Metrics
from trainer.engine.run import Run
from trainer.errors import UserError
from trainer.extras import import_extra
from trainer.runs.folder import RunFolder

# Addresses may hold a password.
PRIVATE = ("logger", "dataset.sources")
MLFLOW_BATCH = 100  # the most parameters that one request may hold


def settings_of(run: Run) -> Tree:
    values = leaves(run.config.model_dump(by_alias=True))
    return {key: value for key, value in values if not key.startswith(PRIVATE)}


class _Logger(Callback):
    run_id: str | None = None

    def state_dict(self) -> dict[str, Any]:
        return {type(self).__name__: self.run_id}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.run_id = state.get(type(self).__name__)


@checked
class MLflow(_Logger):
    def __init__(
        self,
        experiment: str = "trainer",
        run_name: str | None = None,
        tracking_uri: str | None = None,
        artifact_location: str | None = None,
        log_checkpoint: bool = False,
    ) -> None:
        self._mlflow = import_extra("mlflow", "mlflow", "logger=mlflow")
        self._run_name, self._log_checkpoint = run_name, log_checkpoint
        try:
            self._client = self._mlflow.MlflowClient(tracking_uri)  # unlike start_run, it keeps no global state
            found = self._client.get_experiment_by_name(experiment)
            self._experiment = (
                found.experiment_id if found else self._client.create_experiment(experiment, artifact_location)
            )
        except Exception as error:  # its stores share no narrower base class
            raise UserError(f"MLflow cannot be opened: {error}\nCheck logger.tracking_uri and .experiment.") from error

    def on_start(self, run: Run) -> None:
        if self.run_id and not self._client.search_runs([self._experiment], f"attributes.run_id = '{self.run_id}'"):
            self.run_id = None  # the run has moved to another store
        if not self.run_id:
            self.run_id = self._client.create_run(
                self._experiment, run_name=self._run_name or run.folder.name
            ).info.run_id
            params = [
                self._mlflow.entities.Param(_allowed(key), show(value)) for key, value in settings_of(run).items()
            ]
            for start in range(0, len(params), MLFLOW_BATCH):
                self._client.log_batch(self.run_id, params=params[start : start + MLFLOW_BATCH])
        self._client.update_run(self.run_id, "RUNNING")
        # MLflow cannot forget the points after a checkpoint, so a resume does not send them again.
        self._sent = {
            (tag, point.step)
            for tag in self._client.get_run(self.run_id).data.metrics
            for point in self._client.get_metric_history(self.run_id, tag)
            if point.step >= run.step
        }

    def on_log(self, run: Run, metrics: Metrics) -> None:
        now, new = int(1000 * time.time()), {_allowed(tag): value for tag, value in metrics.items()}
        points = [(tag, value, now, run.step) for tag, value in new.items() if (tag, run.step) not in self._sent]
        self._client.log_batch(self.run_id, [self._mlflow.entities.Metric(*point) for point in points])

    def on_end(self, run: Run, metrics: Metrics) -> None:
        folder = RunFolder(run.folder)
        for file in (folder.summary, *[folder.result] * self._log_checkpoint):
            self._client.log_artifact(self.run_id, str(file))

    def on_exit(self, run: Run, error: BaseException | None) -> None:
        stopped = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
        self._client.set_terminated(self.run_id, stopped if error else "FINISHED")


def _allowed(name: str) -> str:
    return re.sub(r"[^\w\-. /]", "_", name)


@checked
class WeightsAndBiases(_Logger):
    def __init__(
        self,
        project: str = "trainer",
        entity: str | None = None,
        run_name: str | None = None,
        mode: Literal["online", "offline"] | None = None,
    ) -> None:
        self._wandb = import_extra("wandb", "wandb", "logger=wandb")
        self._options, self._run_name = {"project": project, "entity": entity, "mode": mode}, run_name

    def on_start(self, run: Run) -> None:
        try:
            self._record = self._wandb.init(
                **self._options,
                name=self._run_name or run.folder.name,
                id=self.run_id,
                resume="allow" if self.run_id else None,
                dir=run.folder,
                config=settings_of(run),
                reinit="create_new",  # beside any run that the caller has open
                settings={"console": "off"},
            )
        except self._wandb.Error as error:
            raise UserError(f"Weights & Biases cannot start: {error}\nLog in, or set logger.mode=offline.") from error
        self.run_id = self._record.id
        self._record.define_metric("*", step_metric="step")  # its own counter could not go back to a checkpoint

    def on_log(self, run: Run, metrics: Metrics) -> None:
        self._record.log({**metrics, "step": run.step})

    def on_end(self, run: Run, metrics: Metrics) -> None:
        self._record.summary.update(metrics)

    def on_exit(self, run: Run, error: BaseException | None) -> None:
        self._record.finish(exit_code=int(error is not None))
