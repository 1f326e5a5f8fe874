"""The keys that hold paths."""

import os
from pathlib import Path

from omegaconf import DictConfig

from trainer.config.tree import resolved, to_config

PATH_KEYS = (
    "dataset.root",
    "dataset.file",
    "dataset.val_file",
    "dataset.test_file",
    "dataset.labels_file",
    "dataset.corrections",
    "model.weights_file",
    "audit.weights_file",
    "train.init_from",
    "distill.teacher",
    "run",
    "input",
    "output",
    "output_dir",
    "working_dir",
    "hydra.run.dir",
    "hydra.sweep.dir",
    "hydra.sweep.subdir",
)


def absolute(path: str | Path) -> Path:
    # Path.expanduser raises on a name such as ~draft, which is an ordinary folder when no such user exists.
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def pin_paths(config: DictConfig) -> DictConfig:
    """A copy that means the same from any folder and at any time: no interpolation is left, and paths are absolute."""
    tree = resolved(config)
    tree["working_dir"] = tree.get("working_dir") or "."
    for key in PATH_KEYS:
        *sections, name = key.split(".")
        node = tree
        for section in sections:
            node = node.get(section) or {}
        if node.get(name) is not None:
            node[name] = str(absolute(node[name]))
    return to_config(tree)
