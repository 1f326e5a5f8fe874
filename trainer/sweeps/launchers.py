"""Runs a sweep's jobs where `hydra/launcher` says: in this process, in joblib's workers, or through submitit.

Hydra's plug-ins declare the settings. Their launchers are not used, since those would compose each job again.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.utils import env_override

from trainer.config.checking import check
from trainer.config.composition import fill_in
from trainer.config.stored import SWEEP_FILE
from trainer.config.tree import Tree, escape, resolved, to_config, unresolved
from trainer.errors import UserError
from trainer.extras import import_extra
from trainer.host import usable_cores
from trainer.places import FolderLost
from trainer.polling import end_with
from trainer.sweeps.state import Job, Sweep

# submitit takes these as they are, and any other setting with the cluster's name before it.
ANY_CLUSTER = (
    *("name", "timeout_min", "mem_gb", "nodes"),
    *("cpus_per_task", "gpus_per_node", "tasks_per_node", "stderr_to_stdout"),
)


def check_launcher(sweep: Sweep) -> None:
    settings = sweep.hydra["launcher"]
    if sweep.launcher == "joblib":
        import_extra("joblib", "joblib", "The sweep's launcher")
        settings["n_jobs"] = check(settings["n_jobs"], int, "hydra.launcher.n_jobs")
        if settings["n_jobs"] == 0:
            raise UserError("hydra.launcher.n_jobs=0 would run nothing. Give a count, or -1 for one job a GPU or core.")
    elif sweep.is_queued:
        import_extra("submitit", "submitit", "The sweep's launcher")
        if (settings["tasks_per_node"], settings["nodes"]) != (1, 1):
            raise UserError(
                "A job is one task on one node, so leave hydra.launcher.tasks_per_node and .nodes at 1. "
                "For several GPUs a job, use hydra.launcher.gpus_per_node=N strategy=ddp."
            )
    elif sweep.launcher != "basic":
        raise UserError(f"{settings['_target_']} is not supported. Use hydra/launcher=basic, parallel or slurm.")


def count_workers(sweep: Sweep, jobs: int, gpus: int) -> int:
    """Return how many of the jobs share this machine at a time."""
    if sweep.launcher != "joblib":
        return 1
    wanted = sweep.hydra["launcher"]["n_jobs"]
    if wanted < 0:  # joblib's way of saying all, all but one, and so on
        wanted += (gpus or usable_cores()) + 1
    return max(1, min(jobs, wanted))


def launch(sweep: Sweep, folder: Path, jobs: Sequence[Job], workers: int, run: Callable[[Job], None]) -> None:
    """Call `run` with each job, here or in other processes, and wait for all of them."""
    tasks = [_Task(run, sweep, folder, job) for job in jobs]
    settings = tasks[0].resolve(sweep.hydra["launcher"])
    del settings["_target_"]
    if sweep.is_queued:
        _submit(tasks, sweep.launcher, settings)
    elif workers > 1:
        _run_in_parallel(tasks, workers, settings)
    else:
        for task in tasks:
            task()


@dataclass(frozen=True)
class _Task:
    """One job, for any process to call. submitit stores it in a file, so it holds no value from the environment."""

    run: Callable[[Job], None]
    sweep: Sweep
    folder: Path  # the sweep's
    job: Job

    def __call__(self) -> None:
        if not (self.folder / SWEEP_FILE).exists():  # the job would make the folder again
            raise FolderLost(self.folder)
        variables = self.resolve(self.sweep.hydra["job"]["env_set"])
        with env_override({name: str(value) for name, value in variables.items()}):
            self.run(self.job)

    def resolve(self, settings: Tree) -> Tree:
        """Fill in the references of Hydra's settings to each other and to the job's config."""
        hydra = self.sweep.hydra
        own = {"job": hydra["job"] | {"num": self.job.number}, "sweep": {"dir": escape(str(self.folder))}}
        tree = fill_in(unresolved(self.job.read_config()) | {"hydra": hydra | own, "settings": settings})
        return resolved(to_config(tree["settings"]))

    def checkpoint(self) -> Any:
        """Tell submitit what to queue again after a pre-emption or at the time limit."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _run_in_parallel(tasks: list[_Task], workers: int, settings: Tree) -> None:
    from joblib import Parallel, delayed
    from joblib.externals.loky import get_reusable_executor

    settings |= {"backend": "loky", "n_jobs": workers, "batch_size": 1, "max_nbytes": None}
    try:
        Parallel(**settings, initializer=end_with, initargs=(os.getpid(),))(delayed(task)() for task in tasks)
    finally:
        # The workers would wait for more work for five minutes, holding their GPUs.
        get_reusable_executor(reuse=True).shutdown(wait=True)


def _submit(tasks: list[_Task], cluster: str, settings: Tree) -> None:
    from submitit import AutoExecutor

    folder, requeues = settings.pop("submitit_folder"), settings.pop("max_num_timeout", 0)
    executor = AutoExecutor(folder, cluster, slurm_max_num_timeout=requeues)
    executor.update_parameters(
        **{name if name in ANY_CLUSTER else f"{cluster}_{name}": value for name, value in settings.items()}
    )
    for submitted in executor.submit_array(tasks):
        submitted.result()
