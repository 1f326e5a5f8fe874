"""Hydra's launchers, set up so that they schedule jobs that are composed already."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.conf import HydraConf
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from pydantic import PositiveInt

from trainer.config.checking import check
from trainer.config.groups import PLUGINS
from trainer.config.hydra_internals import BASIC_LAUNCHER, Callbacks
from trainer.config.stored import SWEEP_FILE
from trainer.config.tree import escape, unresolved
from trainer.errors import UserError
from trainer.host import usable_cores
from trainer.places import FolderLost
from trainer.polling import end_with
from trainer.sweeps.search import import_optuna
from trainer.sweeps.state import Job, Sweep

# Ours, and the plug-in that the first release stored.
SEARCHES = ("trainer.sweeps.search.search", "hydra_plugins.hydra_optuna_sweeper.optuna_sweeper.OptunaSweeper")
# Launchers register these for the whole process.
LAUNCHERS_RESOLVERS = ("now", "hydra", "python_version")


def is_search(sweep: Sweep) -> bool:
    """Whether the results so far decide the next jobs."""
    return not _uses(sweep, "sweeper", "basic")


def is_queued(sweep: Sweep) -> bool:
    """Whether the jobs go to a scheduler, and live on without this process."""
    return not (_uses(sweep, "launcher", "basic") or _uses(sweep, "launcher", "joblib"))


def workers(sweep: Sweep, jobs: int, gpus: int) -> int:
    """How many of `jobs` share this machine at a time."""
    if not _uses(sweep, "launcher", "joblib"):
        return 1
    wanted = sweep.hydra["launcher"]["n_jobs"]
    return max(1, min(jobs, wanted if wanted > 0 else (gpus or usable_cores()) + 1 + wanted))


def check_engines(sweep: Sweep) -> None:
    launcher, sweeper = sweep.hydra["launcher"], sweep.hydra["sweeper"]
    if (target := launcher["_target_"]) not in Plugins.instance().class_name_to_class:
        package = next((package for name, package in PLUGINS.items() if name in target), target)
        raise UserError(f"The sweep's launcher is not installed: pip install {package}")
    if _uses(sweep, "launcher", "joblib"):
        launcher["n_jobs"] = check(launcher["n_jobs"], int, "hydra.launcher.n_jobs")
        if launcher["n_jobs"] == 0:
            raise UserError("hydra.launcher.n_jobs=0 would run nothing. Give a count, or -1 for one job a GPU or core.")
    if _uses(sweep, "launcher", "submitit") and (launcher["tasks_per_node"], launcher["nodes"]) != (1, 1):
        raise UserError(
            "A job is one task on one node, so leave hydra.launcher.tasks_per_node and .nodes at 1. "
            "For several GPUs a job, use hydra.launcher.gpus_per_node=N strategy=ddp."
        )
    if not is_search(sweep):
        return
    if sweeper["_target_"] not in SEARCHES:
        raise UserError("Of Hydra's sweepers, only the basic one and Optuna's are supported. Use hydra/sweeper=search.")
    import_optuna()
    for name in ("n_trials", "n_jobs"):
        sweeper[name] = check(sweeper[name], PositiveInt, f"hydra.sweeper.{name}")
    if sweeper["storage"]:
        raise UserError(
            "The sweep's folder stores the search, and task=resume continues it. Drop hydra.sweeper.storage."
        )


def launch(sweep: Sweep, path: Path, jobs: Sequence[Job], at_once: int, run: Callable[[int], None]) -> None:
    """Have the sweep's launcher call `run` with the number of each job, here or in other processes."""
    config = _master_config(sweep, path, jobs[0])
    with ExitStack() as stack:
        for name in LAUNCHERS_RESOLVERS:
            if not OmegaConf.has_resolver(name):
                stack.callback(OmegaConf.clear_resolver, name)
        if at_once > 1:
            config.hydra.launcher.merge_with({"n_jobs": at_once, "batch_size": 1})
            stack.callback(_end_joblib_workers)
        elif not is_queued(sweep):
            config.hydra.launcher = {"_target_": BASIC_LAUNCHER}
        loader: Any = _ComposedJobs({job.number: job.folder for job in sweep.jobs})
        context = HydraContext(loader, Callbacks(config))
        launcher: Any = Plugins.instance().instantiate_launcher(context, lambda job: run(job.job_number), config)
        if at_once > 1:
            launcher.joblib.update(initializer=end_with, initargs=(os.getpid(),))
        for returned in launcher.launch([[str(job.number)] for job in jobs], jobs[0].number):
            _ = returned.return_value  # raises what `run` itself could not record


def _uses(sweep: Sweep, kind: str, name: str) -> bool:
    return f"{name}_{kind}." in sweep.hydra[kind]["_target_"]


def _master_config(sweep: Sweep, path: Path, job: Job) -> DictConfig:
    """Hydra's settings, beside the values of a job for them to refer to. Hydra itself logs and writes nothing."""
    config = OmegaConf.create({**unresolved(job.read_config()), "hydra": OmegaConf.structured(HydraConf)})
    quiet = {"version": 1, "root": None}
    copied = {name: escape(os.environ[name]) for name in sweep.hydra["job"]["env_copy"] if name in os.environ}
    config.hydra.merge_with(
        sweep.hydra,
        {"mode": RunMode.MULTIRUN, "hydra_logging": quiet, "job_logging": quiet, "output_subdir": None},
        {"job": {"chdir": False, "env_set": copied}, "sweep": {"dir": escape(str(path)), "subdir": ""}},
    )
    return config


@dataclass(frozen=True)
class _ComposedJobs:
    """Stands in for Hydra's config loader. A job's only override is its number."""

    folders: dict[int, str]

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> Any:
        if not Path(master_config.hydra.sweep.dir, SWEEP_FILE).exists():  # Hydra would make the folder again
            raise FolderLost(master_config.hydra.sweep.dir)
        number = int(sweep_overrides[0])
        subdir = escape(self.folders[number])
        return OmegaConf.merge(master_config, {"job_number": number, "hydra": {"sweep": {"subdir": subdir}}})


def _end_joblib_workers() -> None:
    """They would wait for more work for five minutes, holding their GPUs."""
    from joblib.externals.loky import get_reusable_executor

    get_reusable_executor(reuse=True).shutdown(wait=True)
