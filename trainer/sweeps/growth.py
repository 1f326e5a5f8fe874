"""-m task=resume: adds the jobs that a sweep lacks."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from omegaconf import OmegaConf

from trainer.config.commands import written
from trainer.config.overrides import key_of, quote
from trainer.config.paths import PATH_KEYS
from trainer.config.schema import FREE, LENGTH, has_role
from trainer.config.tree import Tree, nodes, unresolved
from trainer.errors import UserError
from trainer.sweeps.folder import SweepFolder
from trainer.sweeps.planning import check_job, plan_job
from trainer.sweeps.space import MOST_JOBS, Choices, Space
from trainer.sweeps.state import Job, Sweep, values_of
from trainer.sweeps.trust import vouch_for_added


def new_values(sweep: Sweep, overrides: Sequence[str]) -> list[str]:
    """Return the overrides that ask for jobs. The others only say how the jobs are run."""
    swept = {*Space.of(overrides, sweep.config_dir).axes, *(key_of(text) for job in sweep.jobs for text in job.choices)}

    def asks(key: str) -> bool:
        return key in swept or key.startswith("vars.") or has_role(key, LENGTH) or not has_role(key, FREE)

    return [text for text in overrides if asks(key_of(text))]


def grow(sweep: Sweep, folder: SweepFolder, overrides: Sequence[str], *, trust: bool) -> None:
    """Add a job for each combination of the `overrides` with the sweep's other values, unless it has one."""
    if sweep.is_search:
        raise UserError("A search proposes its own jobs. For more of them, give hydra.sweeper.n_trials=N alone.")
    asked, stored = Space.of(overrides, sweep.config_dir), list(sweep.arguments)
    singles = [_as_choice(text) for text in asked.arguments if key_of(text) not in asked.axes]
    grid = [[*choices, *singles] for choices in asked.grid()]
    space, keys, rows = _widen(sweep, grid), set(map(key_of, overrides)), defaultdict(list)
    for job in sweep.jobs:
        rows[frozenset(choice for choice in job.choices if key_of(choice) not in keys)].append((job, job.values))
    if (total := max(len(sweep.jobs), len(rows) * len(grid))) > MOST_JOBS:
        raise UserError(f"That makes {total:,} jobs, and the limit is {MOST_JOBS:,}. List fewer values.")

    known = list(map(_identity, sweep.jobs))
    for jobs in rows.values():
        for choices in grid:
            wanted = values_of(choices, asked.overrides(choices)).items()
            nearest, values = max(jobs, key=lambda each: sum(pair in each[1].items() for pair in wanted))
            if wanted <= values.items():
                continue
            job = _job_like(nearest, choices, sweep, space, total)
            if not trust:
                vouch_for_added(job, nearest, stored, keys, folder)
            if (identity := _identity(job)) not in known:
                check_job(sweep, job)
                if (run := folder.run_of(job)).holds_a_run():
                    raise UserError(f"{run.path} holds a run that is no job of the sweep. Move it elsewhere.")
                known.append(identity)
                sweep.jobs.append(job)


def _widen(sweep: Sweep, grid: list[Choices]) -> Space:
    """Put the new values into the sweep's arguments, and give each job a choice for every key that is now swept."""
    before = Space.of(sweep.arguments, sweep.config_dir)
    typed = {key_of(text): text for text in before.arguments}
    for job in sweep.jobs:
        added = [text.partition("=")[0] for text in grid[0] if key_of(text) not in map(key_of, job.choices)]
        job.choices += [_choice_of(job, name, typed, sweep, before) for name in added]
    for name in (text.partition("=")[0] for text in grid[0]):
        listed = [text for choices in (*(job.choices for job in sweep.jobs), *grid) for text in choices]
        values = dict.fromkeys(text.partition("=")[2] for text in listed if key_of(text) == key_of(name))
        typed[key_of(name)] = f"{name}={','.join(values)}"
    sweep.arguments = list(typed.values())
    space = Space.of(sweep.arguments, sweep.config_dir)
    for job in sweep.jobs:
        job.choices = space.used(job.choices)
        job.overrides = space.overrides(job.choices)
    return space


def _choice_of(job: Job, name: str, typed: dict[str, str], sweep: Sweep, space: Space) -> str:
    """Return the value that a job had for a key which was not swept, or its option of such a group."""
    if (key := key_of(name)) in typed:
        return _as_choice(typed[key])
    values = dict(nodes(unresolved(job.read_config())))
    options = values["record"].get("choices") or _planned(job, sweep, space)["record"]["choices"]
    return f"{name}={options.get(key) or written(values.get(key))}"


def _as_choice(override: str) -> str:
    name, _, value = override.partition("=")
    is_bare_path = key_of(name) in PATH_KEYS and value != "null" and not value.startswith(("'", '"'))
    return f"{name}={quote(value)}" if is_bare_path else override


def _job_like(model: Job, choices: Choices, sweep: Sweep, space: Space, total: int) -> Job:
    """Plan a job that differs from `model` only in what the `choices` change.

    The defaults and the user's files may have changed since the sweep began, so its command line is not enough.
    """
    merged = {key_of(text): text for text in (*model.choices, *choices)}
    job = plan_job(sweep, space, space.used(list(merged.values())), len(sweep.jobs), total)
    stored, after = (unresolved(each.read_config()) for each in (model, job))
    job.config = OmegaConf.to_yaml(_moved(stored, _planned(model, sweep, space), after))
    return job


def _planned(job: Job, sweep: Sweep, space: Space) -> Tree:
    """Return the config that a job's command line gives today."""
    again = plan_job(sweep.model_copy(update={"jobs": []}), space, job.choices, job.number, len(sweep.jobs))
    return unresolved(again.read_config())


def _moved(stored: Any, before: Any, after: Any) -> Any:
    """Return `stored` with the changes that lead from `before` to `after`, in the order of `after`."""
    if before == after:
        return stored
    are_mappings = all(isinstance(each, dict) for each in (stored, before, after))
    if not are_mappings or before.get("_target_") != after.get("_target_"):
        return after
    names = [name for name in after if name in stored or name not in before or before[name] != after[name]]
    moved = {name: _moved(stored.get(name), before.get(name), after[name]) for name in names}
    return moved | {name: value for name, value in stored.items() if name not in before and name not in after}


def _identity(job: Job) -> Tree:
    return unresolved(job.read_config()) | {"record": None}
