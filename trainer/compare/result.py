"""A run as it is compared: what was asked of it, and what came of it."""

import re
from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import yaml

from trainer.config.edits import fill_defaults
from trainer.config.migration import refuse_later, upgrade_config
from trainer.config.schema import COMMAND, FREE, LENGTH, OTHER_TASK, PATH, WORDS, has_role
from trainer.config.stored import ORDERED
from trainer.config.tree import Tree, leaves
from trainer.config.vetting import vet_yaml
from trainer.runs.fingerprints import without_decoding

CHANCE_KEYS = ("dataset.fold", "dataset.split_seed", "seed")
_SPLITS = {"train": "training", "val": "validation", "test": "test"}
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class Result:
    folder: Path
    config: Tree  # by dotted key, with each `auto` as it was asked for
    summary: Tree
    status: str
    choices: Tree  # the option of each config group
    code: Tree  # the record of its code
    sweep: Path | None  # its sweep, if that can be given more jobs

    @classmethod
    def of(cls, folder: Path, text: str, summary: Tree, status: str, code: Tree, sweep: Path | None) -> "Result":
        """Read the `text` of a stored config. It is not resolved, so nothing in it runs or reads the environment."""
        sections = map(_parsed, re.split(r"(?m)^(?=\w)", text))
        stored = deepcopy({key: value for each in sections for key, value in each.items()})
        tree = upgrade_config(stored, lambda: summary)
        refuse_later(tree["record"]["format"], "config.yaml")
        fill_defaults(tree)
        record, train = tree.pop("record"), tree["train"]
        if train.pop("chosen_precision"):
            train["precision"] = "auto"
        config = {key: value for key, value in (dict(leaves(tree)) | record["chosen"]).items() if value is not None}
        parts = {name: tree[name]["_target_"].rpartition(".")[2].lower() for name in ("model", "optimizer", "loss")}
        if ".builtin." in config["dataset._target_"]:
            config.pop("dataset.root", None)  # it only holds the download
        for key in ORDERED:
            section, name = key.split(".")
            config[key] = [step for step, value in tree[section][name].items() if value]
        choices = parts | {"dataset": tree["dataset"]["name"]} | record.get("choices", {})
        choices = {group: option for group, option in choices.items() if group in tree and _decides(group)}
        return cls(folder, config, summary, status, choices, code, sweep)

    @property
    def chance(self) -> tuple[int, ...]:
        return tuple(self.config.get(key, -1) for key in CHANCE_KEYS)

    @property
    def score_name(self) -> str:
        """The first of its objective's scores."""
        return next(iter(self.summary["val"]))

    def settings(self, swept: Collection[str] = ()) -> Tree:
        """Return the keys that make it the experiment that it is. The machine's keys count where they are `swept`."""
        return {
            key: value
            for key, value in self.config.items()
            if key not in CHANCE_KEYS and (_decides(key) or key in swept or key.partition(".")[0] in swept)
        }

    def figure(self, column: str) -> float | None:
        """Return a figure of a finished run, such as `val_accuracy`, `samples_per_sec` or `seconds`."""
        if self.status != "finished":
            return None
        if column == "seconds":
            return sum(self.summary["seconds"].values())
        section, _, name = column.partition("_")
        if section not in ("val", "test", "headline"):
            section, name = "model" if column == "parameters" else "throughput", column
        return (self.summary.get(section) or {}).get(name)

    @property
    def samples(self) -> Tree:
        """What identifies the images and labels of each split, if the run recorded that."""
        known = self.summary.get("fingerprints")
        return {
            split: (without_decoding(known[f"{name} images"] or ""), known[f"{name} labels"], known["class names"])
            for split, name in _SPLITS.items()
            if known
        }

    @property
    def files(self) -> Tree:
        """The start of the digest of each of the user's modules."""
        return {file: digest[:8] for file, digest in self.code.get("files", {}).items()}


@lru_cache(maxsize=1024)
def _parsed(section: str) -> Tree:
    """Parse one top-level key of a config. Runs share most of them, and parsing is most of a table's time."""
    vet_yaml(section, "config.yaml", _LOADER)
    return yaml.load(section, _LOADER) or {}


def is_setting(key: str) -> bool:
    """Tell whether a key says how a run was trained, and not what it is called or what is done with it."""
    return not has_role(key, COMMAND, OTHER_TASK, WORDS) and key != "working_dir"


@cache
def _decides(key: str) -> bool:
    """Tell whether a setting can change the result. Most of those that a resume may change cannot."""
    is_exception = has_role(key, LENGTH, PATH) or key.startswith(("train.precision", "train.test", "callbacks."))
    return is_setting(key) and (is_exception or not has_role(key, FREE))
