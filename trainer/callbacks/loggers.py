"""logger=mlflow and logger=wandb. Each keeps a resumed run in the record that it began, and outlasts an outage."""

import os
import posixpath
import re
import threading
import time
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Literal

from hydra.core.utils import env_override

from trainer.config import checked
from trainer.config.checking import show
from trainer.config.environment import with_references
from trainer.config.tree import Tree, leaves
from trainer.engine.callback import Callback, Metrics
from trainer.engine.run import Run
from trainer.errors import UserError
from trainer.extras import import_extra
from trainer.reporting.log import log
from trainer.runs.folder import RunFolder

# Addresses may hold a password.
PRIVATE = ("logger", "dataset.sources")
RETRY_SECONDS = 2.0
# How long a run waits for the service before its first step, and after its last.
START_SECONDS, END_SECONDS = 10.0, 60.0
# The most that one request to MLflow may hold.
MOST_PARAMS, MOST_POINTS = 100, 1000

Row = tuple[int, float, Metrics]  # with its step and its time


def settings_of(run: Run) -> Tree:
    values = leaves(with_references(run.config.model_dump(by_alias=True)))
    return {key: value for key, value in values if not key.startswith(PRIVATE)}


def words_of(run: Run) -> tuple[str, list[str], str | None]:
    """Return the run's name, tags and notes. The folder's name tells apart the runs that share a name."""
    name, folder = run.config.name, run.folder.name
    title = f"{name}/{folder}" if name and name not in folder else folder
    return with_references(title), with_references(run.config.tags), with_references(run.config.notes)


class Logger(Callback, ABC):
    """Talks to a service from a thread, so that no step waits for it. Checkpoints hold what it has not taken yet."""

    service: str

    def __init__(self) -> None:
        self.run_id: str | None = None
        self._unsent: list[Row] = []
        self._sender = threading.Thread()
        self._failure: Exception | None = None  # of the latest attempt
        self._is_open = self._has_ended = self._is_closed = self._has_warned = False
        self._error: BaseException | None = None  # that ended the run

    def check(self) -> None:
        """Refuse a service that does not answer. Only a new run asks, as its address may be a mistake."""

    @abstractmethod
    def _open(self, run: Run) -> None:
        """Find or begin the run's record. Like the next two, it is called again if it raises."""

    @abstractmethod
    def _send(self, rows: list[Row]) -> None: ...

    @abstractmethod
    def _close(self, run: Run) -> None: ...

    def on_start(self, run: Run) -> None:
        self._flush(run, START_SECONDS)  # so that the first checkpoint knows the record

    def on_log(self, run: Run, metrics: Metrics) -> None:
        self._unsent.append((run.step, time.time(), dict(metrics)))
        self._flush(run, 0)

    def on_exit(self, run: Run, error: BaseException | None) -> None:
        self._sender.join(START_SECONDS)
        self._has_ended, self._error = True, error
        deadline = time.monotonic() + END_SECONDS
        self._flush(run, START_SECONDS)
        if not self._is_closed and not error:  # a run that was stopped leaves the rest to its resume
            log.info("Waiting for %s.", self.service)
            while not self._is_closed and time.monotonic() < deadline:
                self._flush(run, RETRY_SECONDS)
        while self._is_uploading():
            self._sender.join(RETRY_SECONDS)
        if not self._is_closed:
            rest = "task=resume sends the rest" if error else "TensorBoard and the run's folder have everything"
            log.warning("%s did not get the end of this run%s. %s.", self.service, self._cause(), rest)

    def state_dict(self) -> dict[str, Any]:
        return {type(self).__name__: self.run_id, "unsent": list(self._unsent)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.run_id, self._unsent = state.get(type(self).__name__), list(state.get("unsent", ()))

    def _is_uploading(self) -> bool:
        """Tell whether only the closing is left and nothing has failed. A large file then gets the time it needs."""
        return self._sender.is_alive() and self._is_open and not (self._unsent or self._failure)

    def _flush(self, run: Run, seconds: float) -> None:
        """Begin an attempt unless one is under way, and wait that long at most for its end."""
        if not self._sender.is_alive():
            self._sender = threading.Thread(target=self._attempt, args=(run,), daemon=True)
            self._sender.start()
        self._sender.join(seconds)
        if not self._has_warned and (self._failure or not self._is_open):
            self._has_warned = True
            log.warning("%s does not answer%s. The run goes on, and keeps trying.", self.service, self._cause())

    def _attempt(self, run: Run) -> None:
        try:
            if not self._is_open:
                self._open(run)
                self._is_open = True
            while rows := list(self._unsent):
                self._send(rows)
                del self._unsent[: len(rows)]
            self._failure = None
            if self._has_ended and not self._unsent:
                self._close(run)
                self._is_closed = True
        except Exception as error:  # the libraries' failures share no narrower base class
            self._failure = error
            time.sleep(RETRY_SECONDS)

    def _cause(self) -> str:
        return f" ({_without_password(self._failure)})" if self._failure else ""


def _without_password(error: Exception) -> str:
    return re.sub(r"//[^/\s]*@", "//", str(error))


@checked
class MLflow(Logger):
    service = "MLflow"

    def __init__(
        self,
        experiment: str = "trainer",
        run_name: str | None = None,
        tracking_uri: str | None = None,
        artifact_location: str | None = None,
        log_checkpoint: bool = False,
    ) -> None:
        super().__init__()
        self._mlflow = import_extra("mlflow", "mlflow", "logger=mlflow")
        self._experiment, self._tracking_uri, self._artifact_location = experiment, tracking_uri, artifact_location
        self._run_name, self._log_checkpoint = run_name, log_checkpoint
        self._stack = ExitStack()

    def check(self) -> None:
        try:
            with _one_retry():
                self._connect()
        except Exception as error:
            message = f"MLflow cannot be opened: {_without_password(error)}\nCheck logger.tracking_uri and .experiment."
            raise UserError(message) from None

    def on_start(self, run: Run) -> None:
        self._first_step = self._unsent[0][0] if self._unsent else run.step
        self._stack.enter_context(_one_retry())
        super().on_start(run)

    def on_exit(self, run: Run, error: BaseException | None) -> None:
        with self._stack:
            super().on_exit(run, error)

    def _connect(self) -> str:
        """Return the experiment's id."""
        self._client = self._mlflow.MlflowClient(self._tracking_uri)  # unlike start_run, it keeps no global state
        if found := self._client.get_experiment_by_name(self._experiment):
            return found.experiment_id
        return self._client.create_experiment(self._experiment, self._artifact_location)

    def _open(self, run: Run) -> None:
        experiment, client = self._connect(), self._client
        name, tags, notes = words_of(run)
        # A run that has moved to another store begins a record there.
        if not (self.run_id and client.search_runs([experiment], f"attributes.run_id = '{self.run_id}'")):
            self.run_id = client.create_run(experiment, run_name=self._run_name or name).info.run_id
        client.update_run(self.run_id, "RUNNING")
        for tag in tags:
            client.set_tag(self.run_id, _allowed(tag), "")
        if notes:
            client.set_tag(self.run_id, "mlflow.note.content", notes)
        known = client.get_run(self.run_id).data
        settings = {_allowed(key): show(value) for key, value in settings_of(run).items()}
        params = [self._mlflow.entities.Param(key, text) for key, text in settings.items() if key not in known.params]
        for start in range(0, len(params), MOST_PARAMS):
            client.log_batch(self.run_id, params=params[start : start + MOST_PARAMS])
        # MLflow cannot forget the points after a checkpoint, so a resume does not send them again.
        self._sent = {
            (tag, point.step)
            for tag in known.metrics
            for point in client.get_metric_history(self.run_id, tag)
            if point.step >= self._first_step
        }

    def _send(self, rows: list[Row]) -> None:
        """Send the rows. A repeated request does no harm, as MLflow keeps one of two points that are the same."""
        points = [
            self._mlflow.entities.Metric(_allowed(tag), value, int(1000 * at), step)
            for step, at, metrics in rows
            for tag, value in metrics.items()
            if (_allowed(tag), step) not in self._sent
        ]
        for start in range(0, len(points), MOST_POINTS):
            self._client.log_batch(self.run_id, points[start : start + MOST_POINTS])

    def _close(self, run: Run) -> None:
        if self._error:
            self._client.set_terminated(
                self.run_id, "KILLED" if isinstance(self._error, KeyboardInterrupt) else "FAILED"
            )
            return
        self._client.set_terminated(self.run_id, "FINISHED")  # first, as the files may go to a store that is down
        folder = RunFolder(run.folder)
        self._client.log_artifact(self.run_id, str(folder.summary))
        if self._log_checkpoint:
            self._client.log_artifact(self.run_id, str(folder.result))


def _allowed(name: str) -> str:
    """Return a name that MLflow takes, which is one that could be the shortest path of a file."""
    return posixpath.normpath(re.sub(r"[^\w\-. /]", "_", name)).lstrip("/.")[:250]


def _one_retry() -> AbstractContextManager[None]:
    """Limit MLflow's client, which would retry for four minutes with pauses that miss the service's return."""
    name = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
    return env_override({name: os.environ.get(name, "1")})


@checked
class WeightsAndBiases(Logger):
    service = "Weights & Biases"

    def __init__(
        self,
        project: str = "trainer",
        entity: str | None = None,
        run_name: str | None = None,
        mode: Literal["online", "offline"] | None = None,
    ) -> None:
        super().__init__()
        self._wandb = import_extra("wandb", "wandb", "logger=wandb")
        self._options, self._run_name = {"project": project, "entity": entity, "mode": mode}, run_name
        self._results: Metrics = {}

    def on_start(self, run: Run) -> None:
        if not run.is_resumed:
            try:
                self._open(run)  # in this thread, as it may ask the user to log in
            except self._wandb.Error as error:
                message = f"Weights & Biases cannot start: {error}\nLog in, or set logger.mode=offline."
                raise UserError(message) from error
            self._is_open = True
        super().on_start(run)

    def on_checkpoint(self, run: Run) -> None:
        if self._is_open:  # its client then takes rows at once, and a resume would repeat those in the checkpoint
            self._flush(run, START_SECONDS)

    def on_end(self, run: Run, metrics: Metrics) -> None:
        self._results = metrics

    def _open(self, run: Run) -> None:
        name, tags, notes = words_of(run)
        self._record = self._wandb.init(
            **self._options,
            name=self._run_name or name,
            tags=[tag[:64] for tag in tags if tag] or None,  # the service's limit
            notes=notes,
            id=self.run_id,
            resume="allow" if self.run_id else None,
            dir=run.folder,
            config=settings_of(run),
            reinit="create_new",  # beside any run that the caller has open
            settings={
                "console": "off",
                "x_disable_meta": True,  # which has the command line, and so the keys that are private
                "finish_timeout": END_SECONDS,
                "finish_timeout_raises": True,
            },
        )
        self.run_id = self._record.id
        self._record.define_metric("*", step_metric="step")  # its own counter could not go back to a checkpoint

    def _send(self, rows: list[Row]) -> None:
        for step, _, metrics in rows:
            self._record.log({**metrics, "step": step})

    def _close(self, run: Run) -> None:
        self._record.summary.update(self._results)
        try:
            self._record.finish(exit_code=int(self._error is not None))
        except TimeoutError:
            log.warning(
                "%s does not answer. Send the rest with: wandb sync %s", self.service, self._record.settings.sync_dir
            )
