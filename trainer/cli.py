"""The command line: compose the config, hand it to a task, and turn the outcome into an exit status."""

import argparse
import gc
import importlib
import io
import os
import signal
import sys
import textwrap
import traceback
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NoReturn

from omegaconf import OmegaConf

from trainer import __version__, launch
from trainer.config import importing_from, validate
from trainer.config.composition import assemble, assemble_job, run_named_in
from trainer.config.groups import explain_options, list_options, open_loader, project_options
from trainer.config.overrides import parse_override
from trainer.config.paths import absolute
from trainer.config.stored import SWEEP_FILE, folder_of
from trainer.config.tree import resolved, unresolved
from trainer.config.validation import unset_keys
from trainer.console import printable, surviving_closed_output
from trainer.errors import Interrupted, TrainerError, UserError, did_you_mean, file_failure
from trainer.host import collect_garbage_rarely
from trainer.runs.code import stored_code
from trainer.signals import Signals
from trainer.sweeps.space import Space

INFO_TOPICS = ("plugins", "searchpath", "defaults-tree", "defaults")
_GUIDE = """\
groups (choose with GROUP=OPTION):
{groups}

tasks (choose with task=NAME):
  train                 the default
  resume                continue the run or the sweep in run=FOLDER; with -m seed=0,1,2, add the jobs it lacks
  compare               a table of the runs below run=FOLDER, or whether run=B beats against=A
  evaluate              score run=FOLDER, on its own data or on another dataset
  predict               label the images in input=PATH with run=FOLDER, or an exported file
  export                write run=FOLDER as output=FILE.onnx, FILE.pt2 or FILE.safetensors
  check                 read all the data and say what it holds; output=samples.csv lists each sample
  audit                 find wrong labels, copies and strays, and show the mistakes of run=FOLDER
  label                 label the photos in input=PATH on a page, the most telling first
  doctor                find what holds a command back, and settings that are faster
  init                  write a small project of your own to output=FOLDER

main keys (set with KEY=VALUE; --cfg job shows them all):
  dataset.root          the folder that holds the data, or will
  loader.batch_size     images in a batch, over all devices
  loader.num_workers    workers that prepare batches ahead
  optimizer.lr          the learning rate
  transform.size        the side of the images, in pixels
  train.epochs          passes over the training data
  train.time_limit      seconds for the whole command, in place of epochs
  train.precision       auto, fp32, bf16 or fp16
  strategy.devices      a count of devices, or a list of their indices
  seed                  seeds the weights, the order and the augmentation
  predict.unfamiliar    flag images that are unlike the training ones
  output_dir            the run's folder; by default a new one under outputs/

examples:
  trainer                                     generated shapes, with no download
  trainer experiment=photos dataset=folder dataset.root=photos
                                              your own photos: the best model in minutes, without a GPU
  trainer dataset=cifar10 loader.num_workers=4
  trainer experiment=cifar10_cpu              the most accuracy for a laptop's time
  trainer dataset=cifar10 train.time_limit=120
  trainer dataset=cifar10 model=resnet18 optimizer=adamw train.epochs=30
  trainer model=custom model._target_=my_file.Net
  trainer experiment=finetune dataset=folder dataset.root=photos
  trainer experiment=distill distill.teacher=FOLDER dataset=folder dataset.root=photos
  trainer objective=multilabel dataset=csv dataset.file=tags.csv
  trainer -m optimizer.lr=0.01,0.03,0.1 model=lenet,convnet
  trainer task=compare run=outputs output=table.md
  trainer task=resume run=FOLDER
  trainer task=predict run=FOLDER input=new_photos output=predictions.csv
  trainer task=export run=FOLDER output=model.onnx
  trainer task=label input=photos label.file=labels.csv
  trainer task=audit run=FOLDER output=audit
  trainer task=doctor dataset=cifar10

Every key, default and file is described in docs/reference/.
"""


def command() -> int:
    """Run `main` as a whole process, which may change the interpreter's settings."""
    collect_garbage_rarely()
    # After `>&-`, the next file to be opened would become the standard output.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    return main()


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # The terminal may lack the letters of a class name.
    with surviving_closed_output():
        try:
            _run(argv)
        except (Exception, KeyboardInterrupt) as error:
            message, status = _outcome(file_failure(error) or error)
            if message is None or os.environ.get("HYDRA_FULL_ERROR") == "1":
                message = traceback.format_exc().rstrip()
            print(printable(message), file=sys.stderr)
            return status
    return 0


def _outcome(error: BaseException) -> tuple[str | None, int]:
    """Return the message, unless it is a bug, and the exit status."""
    if isinstance(error, TrainerError):
        return f"Error: {error}", error.exit_status
    if isinstance(error, Interrupted):
        return str(error), error.exit_status
    return ("Interrupted.", 128 + signal.SIGINT) if isinstance(error, KeyboardInterrupt) else (None, 1)


def _run(argv: Sequence[str] | None) -> None:
    parser = _Parser()
    options = parser.parse(argv)
    options.config_dir = options.config_dir or project_options()
    resumes = "task=resume" in options.overrides
    if options.help:
        print(f"{parser.format_help()}\n{_guide(options.config_dir)}", end="")
    elif options.version:
        print(f"trainer {__version__}")
    elif options.cfg or options.info:
        _explain(options)
    elif options.resolve or options.package:
        parser.error("--resolve and --package go with --cfg job, which prints the config")
    elif resumes and (folder := run_named_in(options.overrides)) and (folder / SWEEP_FILE).exists():
        _greet("resume")
        running = importlib.import_module("trainer.sweeps.running")
        running.resume(folder, options.overrides, options.config_dir, grows=options.multirun)
    elif "task=compare" in options.overrides:
        importlib.import_module("trainer.tasks.compare").run(options.overrides)
    elif options.multirun:
        _greet("sweep")
        importlib.import_module("trainer.sweeps.running").run(options.overrides, options.config_dir)
    else:
        with launch.noted():
            _run_task(options.overrides, options.config_dir)


def _run_task(overrides: Sequence[str], config_dir: str | None) -> None:
    config = assemble(overrides, config_dir)
    typed = validate(config)
    if typed.task != "init":
        _greet(typed.task)
    is_new_process = "torch" not in sys.modules
    # The task loads torch before the user's folder is searched, so a file there cannot stand in for a library.
    task = importlib.import_module(f"trainer.tasks.{typed.task}")
    if is_new_process:
        gc.freeze()  # or Python would spend a second on collecting the libraries' objects as it ends
    with importing_from([typed.working_dir]), ExitStack() as stack:
        if typed.task in ("evaluate", "predict", "export", "check", "audit"):  # the others see to these themselves
            stack.enter_context(Signals(f"during task={typed.task}").handled())
            stack.enter_context(importlib.import_module("trainer.training.failures").explained(typed))
        if typed.run and typed.task in ("resume", "evaluate", "predict", "export", "audit"):
            stack.enter_context(stored_code(folder_of(absolute(typed.run)), typed))
        task.run(config)


def _greet(task: str) -> None:
    """Print a first line, since importing torch takes seconds."""
    if os.environ.get("RANK", "0") == "0":
        print(f"trainer {__version__}: {task}. Loading PyTorch...", flush=True)


def _explain(options: argparse.Namespace) -> None:
    """--cfg and --info. Of a sweep, they show the first job."""
    overrides, config_dir = options.overrides, options.config_dir
    if options.multirun:
        space = Space.of(overrides, config_dir)
        overrides = space.overrides(space.samples()[0])
    config, hydra = assemble_job(overrides, config_dir)
    if not unset_keys(resolved(config)):  # Looking at an option is how one learns what it needs.
        validate(config)
    for topic in INFO_TOPICS:
        if options.info in (topic, "all"):
            explain_options(topic, list(map(parse_override, overrides)), config_dir)
    if options.cfg or options.info in ("config", "all"):
        parts = {"job": unresolved(config), "hydra": {"hydra": hydra}}
        shown = OmegaConf.create(parts.get(options.cfg or "job") or parts["hydra"] | parts["job"])
        if options.package and (shown := OmegaConf.select(shown, options.package)) is None:
            raise UserError(f"--package {options.package}: the config has no such section, or it is null.")
        print(
            OmegaConf.to_yaml(shown, resolve=options.resolve and options.cfg == "job")
            if OmegaConf.is_config(shown)
            else printable(f"{shown}\n"),
            end="",
        )


def _guide(config_dir: str | None) -> str:
    with open_loader(config_dir) as loader:
        groups = list_options(loader)
    lines = (
        textwrap.fill(", ".join(names), 100, initial_indent=f"  {group:<21} ", subsequent_indent=" " * 24)
        for group, names in groups.items()
    )
    return _GUIDE.format(groups="\n".join(lines))


class _Parser(argparse.ArgumentParser):
    def __init__(self) -> None:
        description = "Train, compare and export image models. `python -m trainer` is the same command."
        super().__init__("trainer", description=description, add_help=False, allow_abbrev=False)
        self.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="choose an option or set a key")
        self.add_argument("-h", "--help", action="store_true", help="show this help")
        self.add_argument("--version", action="store_true", help="show the version")
        self.add_argument("-c", "--cfg", choices=["job", "hydra", "all"], help="print the config instead of running it")
        self.add_argument("-p", "--package", metavar="KEY", help="with --cfg, print only this section")
        self.add_argument("--resolve", action="store_true", help="with --cfg, show values from the environment too")
        topics = ["all", "config", *INFO_TOPICS]
        self.add_argument(
            "-i", "--info", nargs="?", const="all", choices=topics, help="show where the config comes from"
        )
        self.add_argument(
            "-cd", "--config-dir", metavar="DIR", help="your own GROUP/OPTION.yaml files, if not in conf/"
        )
        self.add_argument("-m", "--multirun", action="store_true", help="train and rank every combination of KEY=A,B")

    def parse(self, argv: Sequence[str] | None) -> argparse.Namespace:
        options, unknown = self.parse_known_intermixed_args(argv)
        if unknown:
            flag = unknown[0].partition("=")[0]
            hint = did_you_mean(flag, self._option_string_actions)
            self.error(f"{flag} is not a flag.{hint} Keys are set without dashes, as in train.epochs=3")
        return options

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See trainer --help.")
