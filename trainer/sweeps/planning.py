"""Turns the command line into jobs, each composed and checked exactly as a single run is."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath

from omegaconf import OmegaConf

from trainer.config import Component, Config, importing_from, pin_paths, validate
from trainer.config.composition import assemble_job
from trainer.config.overrides import key_of
from trainer.config.paths import absolute
from trainer.config.stored import to_store
from trainer.config.targets import check_arguments
from trainer.config.tree import leaves
from trainer.datasets.readers import as_reader
from trainer.errors import UserError
from trainer.objectives import Score
from trainer.objectives.metrics import build_metrics, known_scores, monitored
from trainer.strategies.devices import Machine, place
from trainer.strategies.group import launched_ranks
from trainer.sweeps.launchers import check_launcher
from trainer.sweeps.space import Choices, Space
from trainer.sweeps.state import Job, Sweep, is_subfolder, job_name, values_of
from trainer.training.suitability import checked_objective
from trainer.transforms.targets import instantiate

# These stand in for what is not known before the data is read.
ANY_CLASSES, ANY_SIZE = 100, (32, 32)


def plan(arguments: Sequence[str], config_dir: str | Path | None) -> tuple[Sweep, Space, Path | None]:
    """Return a sweep that has no jobs yet, what it varies, and the folder that was asked for."""
    space = Space.of(arguments, config_dir)
    config, hydra = assemble_job(space.overrides(space.samples()[0]), config_dir)
    # An experiment's file may list the values to sweep. The command line comes later, so it wins.
    if listed := [f"{key}={values}" for key, values in leaves(hydra["sweeper"].get("params") or {})]:
        space = Space.of([*listed, *arguments], config_dir)
        config, hydra = assemble_job(space.overrides(space.samples()[0]), config_dir)
    typed = validate(config)
    settings = {name: hydra[name] for name in ("launcher", "sweeper")}
    settings["sweeper"].pop("params", None)
    settings["job"] = {name: hydra["job"][name] for name in ("name", "env_set")}  # every job inherits those of env_copy
    sweep = Sweep(
        arguments=space.arguments,
        config_dir=str(absolute(config_dir)) if config_dir else None,
        working_dir=str(Path.cwd()),
        objective=typed.train.monitor if typed.sweep.objective == "monitor" else "throughput",
        scores=_scores_of(typed),
        hydra=settings,
    )
    check_launcher(sweep)
    if sweep.is_search and not space.axes:
        raise UserError("There is nothing to search. Give a key a range: 'optimizer.lr=tag(log,interval(0.001,0.3))'")
    folder = hydra["sweep"]["dir"] or typed.output_dir
    return sweep, space, absolute(folder) if folder else None


def plan_job(sweep: Sweep, space: Space, choices: Choices, number: int, total: int) -> Job:
    overrides = space.overrides(choices)
    with _naming_job(choices):
        config, hydra = assemble_job([*overrides, f"hydra.job.num={number}"], sweep.config_dir)
        if (task := validate(config).task) != "train":
            raise UserError(f"-m sweeps over training runs, and this has task={task}. Run that without -m.")
    config = pin_paths(config)
    kept = config.dataset.keys() - {key_of(choice).removeprefix("dataset.") for choice in choices}
    config.dataset.update({key: value for key, value in sweep.dataset_values.items() if key in kept})
    subdir = hydra["sweep"]["subdir"]
    name = job_name(number, total, values_of(choices, overrides)) if subdir in ("", None) else str(subdir)
    _check_folder(name, sweep.jobs)
    return Job(
        number=number,
        folder=name,
        choices=list(choices),
        overrides=overrides,
        config=OmegaConf.to_yaml(to_store(config)),
    )


def check_job(sweep: Sweep, job: Job) -> None:
    """Refuse now what a single run refuses when it builds its parts, as far as that needs no data."""
    if launched_ranks() is not None:
        raise UserError("A sweep starts its own ranks. Run it without torchrun, with strategy=ddp.")
    config = validate(job.read_config())
    with _naming_job(job.choices), importing_from([config.working_dir]):
        _scores_of(config)
        for key, part in _parts_of(config):
            if part:
                check_arguments(part, key)
        for key, steps in (("transform.train", config.transform.train), ("transform.eval", config.transform.eval)):
            for name, step in steps.items():
                if step:
                    instantiate(step, f"{key}.{name}", ANY_SIZE)
        if config.dataset.fold is not None and config.dataset.fold >= config.dataset.folds:
            raise UserError(f"dataset.fold must be below dataset.folds={config.dataset.folds}, as folds count from 0.")
        if not sweep.is_queued:
            place(config.strategy, Machine.detect())


def _parts_of(config: Config) -> Iterator[tuple[str, Component | None]]:
    """Yield the parts whose arguments can be checked against their target's signature, each with its key."""
    yield "dataset", as_reader(config.dataset)  # of any other target, not all keys are arguments
    for key in ("model", "loss", "optimizer", "logger"):
        yield key, getattr(config, key)
    for name, callback in config.callbacks.items():
        yield f"callbacks.{name}", callback
    yield "scheduler", config.scheduler.without("interval")
    groups = config.optimizer.keyed_groups()
    for key, group in groups.items():
        # Among several kinds of optimizer, only the model tells whose arguments a group changes.
        if group.target or not any(other.target for other in groups.values()):
            yield key, group.based_on(config.optimizer)


def _scores_of(config: Config) -> dict[str, Score]:
    """Return the scores that a run reports, and refuse a `train.monitor` that is not among them."""
    with importing_from([config.working_dir]):
        objective = checked_objective(config)
        scores = known_scores(objective, build_metrics(config.metrics, objective, ANY_CLASSES))
    monitored(config.train.monitor, scores)
    return scores


@contextmanager
def _naming_job(choices: Choices) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"In the job with {' '.join(choices)}: {error}" if choices else str(error)) from error


def _check_folder(name: str, others: Sequence[Job]) -> None:
    path = PurePath(name.casefold())
    if not is_subfolder(name):
        raise UserError(f"hydra.sweep.subdir gives {name}, which is not a folder inside the sweep's.")
    if any(path == PurePath(job.folder.casefold()) for job in others):
        raise UserError(f"hydra.sweep.subdir gives two jobs the folder {name}. Put ${{hydra.job.num}} in it.")
