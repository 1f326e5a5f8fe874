"""Turns the command line into jobs, each composed and checked exactly as a single run is."""

import json
from collections.abc import Sequence
from pathlib import Path, PurePath

from omegaconf import OmegaConf

from trainer.config import Config, importing_from, pin_paths, validate
from trainer.config.composition import assemble_job
from trainer.config.paths import absolute
from trainer.config.stored import to_store
from trainer.config.tree import leaves
from trainer.errors import UserError
from trainer.objectives import Score
from trainer.objectives.metrics import build_metrics, known_scores, monitored
from trainer.sweeps.engines import check_engines, is_search
from trainer.sweeps.space import Choices, Space
from trainer.sweeps.state import Job, Sweep, is_subfolder, job_name, values_of
from trainer.training.suitability import checked_objective

# Stands in for the number of classes, which is not known before the data is read.
ANY_CLASSES = 100


def plan(arguments: Sequence[str], config_dir: str | Path | None) -> tuple[Sweep, Space, Path | None]:
    """A sweep that has no jobs yet, what it varies, and the folder that was asked for."""
    space = Space.of(arguments, config_dir)
    config, hydra = assemble_job(space.overrides(space.samples()[0]), config_dir)
    # An experiment's file may list the values to sweep. The command line comes later, so it wins.
    if listed := [f"{key}={values}" for key, values in leaves(hydra["sweeper"].get("params") or {})]:
        space = Space.of([*listed, *arguments], config_dir)
        config, hydra = assemble_job(space.overrides(space.samples()[0]), config_dir)
    typed = validate(config)
    settings = {name: hydra[name] for name in ("launcher", "sweeper")}
    settings["sweeper"]["params"] = None
    settings["job"] = {name: hydra["job"][name] for name in ("name", "env_set", "env_copy")}
    sweep = Sweep(
        arguments=space.arguments,
        config_dir=str(absolute(config_dir)) if config_dir else None,
        working_dir=str(Path.cwd()),
        objective=typed.train.monitor if typed.sweep.objective == "monitor" else "throughput",
        scores=scores_of(typed),
        hydra=json.loads(json.dumps(settings, default=lambda member: member.name)),  # the plug-ins' enums
    )
    check_engines(sweep)
    if is_search(sweep) and not space.axes:
        raise UserError("There is nothing to search. Give a key a range: 'optimizer.lr=tag(log,interval(0.001,0.3))'")
    folder = hydra["sweep"]["dir"] or typed.output_dir
    return sweep, space, absolute(folder) if folder else None


def plan_job(sweep: Sweep, space: Space, choices: Choices, number: int, total: int) -> Job:
    overrides = space.overrides(choices)
    try:
        config, hydra = assemble_job([*overrides, f"hydra.job.num={number}"], sweep.config_dir)
        if (task := validate(config).task) != "train":
            raise UserError(f"-m sweeps over training runs, and this has task={task}. Run that without -m.")
    except UserError as error:
        raise in_job(choices, error) from error
    config = pin_paths(config)
    if sweep.jobs and "stable_split" not in sweep.jobs[0].config:  # a search that the first release began
        for key in {"stable_split", "infer_layout", "check_labels", "colour_profiles"} & config.dataset.keys():
            config.dataset[key] = False
        if "decode_size" in config.dataset:
            config.dataset.decode_size = None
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


def scores_of(config: Config) -> dict[str, Score]:
    """Refuses a `train.monitor` that is not among them."""
    with importing_from([config.working_dir]):
        objective = checked_objective(config)
        scores = known_scores(objective, build_metrics(config.metrics, objective, ANY_CLASSES))
    monitored(config.train.monitor, scores)
    return scores


def in_job(choices: Choices, error: UserError) -> UserError:
    return UserError(f"In the job with {' '.join(choices)}: {error}" if choices else str(error))


def _check_folder(name: str, others: Sequence[Job]) -> None:
    path = PurePath(name.casefold())
    if not is_subfolder(name):
        raise UserError(f"hydra.sweep.subdir gives {name}, which is not a folder inside the sweep's.")
    if any(path == PurePath(job.folder.casefold()) for job in others):
        raise UserError(f"hydra.sweep.subdir gives two jobs the folder {name}. Put ${{hydra.job.num}} in it.")
