"""Brings what earlier releases stored to today's format, as it is loaded.

Format 1 gained keys without a new number, and a file that lacks one means the value that it had before it existed.
"""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainer.config.overrides import key_of
from trainer.config.schema import UNGROUPED, ReadingRules
from trainer.config.tree import Tree, nodes
from trainer.errors import UserError

FORMAT = 2

_FOLDER = "trainer.datasets.sources.folder.load_folder"
_TABLE = "trainer.datasets.sources.table.load.load_table"
_PARQUET = "trainer.datasets.sources.parquet.load_parquet"
_SHARDS = "trainer.datasets.sources.shards.load.load_shards"
_ARRAYS = "trainer.datasets.sources.arrays.load_arrays"
RENAMED = {
    "trainer.datasets.arrays.load_arrays": _ARRAYS,
    "trainer.datasets.cifar.load_cifar10": "trainer.datasets.builtin.cifar.load_cifar10",
    "trainer.datasets.cifar.load_cifar100": "trainer.datasets.builtin.cifar.load_cifar100",
    "trainer.datasets.folder.load_folder": _FOLDER,
    "trainer.datasets.given.ask_for_data": "trainer.datasets.sources.given.ask_for_data",
    "trainer.datasets.hugging_face.load_parquet": _PARQUET,
    "trainer.datasets.mnist.load_fashion_mnist": "trainer.datasets.builtin.mnist.load_fashion_mnist",
    "trainer.datasets.mnist.load_mnist": "trainer.datasets.builtin.mnist.load_mnist",
    "trainer.datasets.shapes.load_shapes": "trainer.datasets.builtin.shapes.load_shapes",
    "trainer.datasets.table.load_table": _TABLE,
}
# A user's Dataset was given arguments of these names.
_LATER_KEYS = (
    "args",
    "fraction",
    "overlap",
    "group_pattern",
    "group_column",
    "value_range",
    *ReadingRules.model_fields,
)
_OLD_PIXELS = {"value_range": None, "colour_profiles": False, "decode_size": None}
_OLD_READING: dict[str, Tree] = {
    _FOLDER: {**_OLD_PIXELS, "infer_layout": False, "split_lists": None},
    _TABLE: {**_OLD_PIXELS, "infer_layout": False, "split_lists": None},
    _PARQUET: {**_OLD_PIXELS, "check_labels": False, "merge_configs": True, "split_column": None},
    _SHARDS: {"decode_size": None, "merge_configs": True, "split_column": None},
    _ARRAYS: {"value_range": None, "split_column": None},
    "trainer.datasets.sources.given.ask_for_data": {"value_range": None},
}
# The first release stored these defaults, and Optuna has deprecated the arguments.
_OLD_SAMPLER_DEFAULTS = [
    *(("consider_prior", True), ("prior_weight", 1), ("consider_magic_clip", True), ("consider_endpoints", False)),
    ("warn_independent_sampling", True),
]


def refuse_later(version: object, source: object) -> None:
    if isinstance(version, int) and version > FORMAT:
        raise UserError(
            f"{source} has format {version}, and this version of trainer reads formats up to {FORMAT}. Upgrade trainer."
        )


def upgrade_config(tree: Tree, read_summary: Callable[[], Tree] = dict) -> Tree:
    """Return a run's unresolved config in today's format. Format 1 told in its summary what the run chose."""
    if tree.get("record"):
        return tree
    for _, node in nodes(tree):
        if isinstance(node, dict) and str(node.get("_target_")) in RENAMED:
            node["_target_"] = RENAMED[node["_target_"]]
    dataset, summary = tree["dataset"], read_summary()
    columns = (summary.get("dataset") or {}).get("columns")
    if dataset.get("_target_") == _TABLE and columns and "image" not in columns:  # a table of pixels ignored it
        dataset["value_range"] = None
    if not str(dataset.get("_target_")).startswith("trainer."):
        taken = {key: dataset.pop(key) for key in _LATER_KEYS if key in dataset}
        if taken:
            dataset["args"] = taken
    old = {"stable_split": False, **UNGROUPED, "strict_reading": False, **_OLD_READING.get(dataset.get("_target_"), {})}
    missing = {key: value for key, value in old.items() if key not in dataset}
    chosen = {key: None if key == "train.max_steps" else "auto" for key in summary.get("chosen") or ()}
    return tree | {
        "dataset": dataset | missing,
        **({"objective": _upgrade_objective(tree["objective"])} if "objective" in tree else {}),
        "train": {"cache_features": False, "calibrate": False} | tree.get("train", {}),
        "record": {"format": FORMAT, "is_marked": False, "chosen": chosen, "lasting": [*(missing | UNGROUPED)]},
    }


def _upgrade_objective(objective: Tree) -> Tree:
    is_multilabel = objective.get("_target_") == "trainer.objectives.multilabel.Multilabel"
    return {"absent_as_zero": True} | objective if is_multilabel else objective


def upgrade_checkpoint(content: dict[str, Any]) -> dict[str, Any]:
    if content["format_version"] == FORMAT:
        return content
    old: dict[str, Any] = {
        **dict.fromkeys(("config", "loss", "time_limit", "features", "cross_validation"), None),
        **{"trained_on": None, "trained_before": None, "trained_unrecorded": False},
        **{"fitted": {}, "chosen": {}, "scores": {}, "callbacks": [{}], "given_callbacks": []},
    }
    if progress := content.get("progress"):
        tally = dict(zip(("loss_sum", "score_sum", "samples"), progress["epoch_tally"].values(), strict=True))
        content = content | {"progress": progress | {"epoch_tally": tally}}
    return old | content


def upgrade_summary(summary: Tree, metrics: Path) -> Tree:
    """Return a summary with its headline. Without a test split, that is the last row of the run's `metrics`."""
    if summary.get("status") != "finished" or "headline" in summary:
        return summary
    headline: Tree = {"split": None, "method": None, "samples": None}
    if (summary.get("test") or {}).get("samples"):
        headline = {"split": "test", "method": "test split", **summary["test"]}
    elif (val := summary.get("val") or {}).get("samples"):
        if summary["weights"]["step"] == summary["steps"]:
            last = val
        elif metrics.exists():
            *_, row = csv.DictReader(metrics.read_text(encoding="utf-8").splitlines())
            last = {name: float(cell) for name in val if (cell := row.get(f"val/{name}"))}
        else:
            return summary | {"headline": headline}
        if summary["steps"] and "thresholds" in summary.get("fitted", {}):  # they were fitted to these images
            last = {name: last[name] for name in ("mean_average_precision", "loss")}
        headline = {"split": "val", "method": "last epoch" if summary["steps"] else "validation", **last}
        headline["samples"] = val["samples"]
    return summary | {"headline": headline}


def upgrade_export(facts: dict[str, Any]) -> dict[str, Any]:
    """Return an exported file's metadata in today's format."""
    old = {
        "data": {"training images": ""},
        "objective": {},
        "fitted": {},
        "loss": {"_target_": "trainer.models.losses.cross_entropy"},
        "unsure_below": None,
        "familiarity": None,
        "custom_steps": {},
    }
    facts = old | facts
    facts["objective"] = _upgrade_objective(facts["objective"])
    return facts | {"holdout": {"stable_split": False, **UNGROUPED} | facts.get("holdout", {})}


def upgrade_sweep(sweep: Tree) -> Tree:
    """Return what sweep.json holds in today's format. Each job's config is upgraded when it is read."""
    if sweep["format_version"] == FORMAT:
        return sweep
    titles = {"accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy", "macro_f1": "Macro-F1"}
    scores: Tree = {name: {"title": title, "format": ".2%"} for name, title in titles.items()}
    scores["loss"] = {"title": "Loss", "higher_is_better": False}
    sweep = {"scores": scores} | sweep | {"format_version": FORMAT}
    if sweep["hydra"]["sweeper"]["_target_"].endswith((".OptunaSweeper", ".search")):
        _upgrade_search(sweep)
    if sweep["jobs"]:
        _keep_old_defaults(sweep, sweep["jobs"][0]["config"])
    return sweep


def _keep_old_defaults(sweep: Tree, first: str) -> None:
    """Have the jobs that are added to a sweep read and transform the images as its `first` job's config does."""
    typed = set(map(key_of, sweep["arguments"]))
    old: Tree = {"merge_configs": True, "strict_reading": False, "split_lists": None, **_OLD_READING[_ARRAYS]}
    if "stable_split" not in first:  # the first release began it
        old |= {"stable_split": False, **_OLD_READING[_FOLDER], **_OLD_READING[_PARQUET]}
    old |= UNGROUPED
    if "load_table" in first:
        del old["split_column"]
    sweep["dataset_values"] = {key: value for key, value in old.items() if f"dataset.{key}" not in typed}
    if "cache_limit_gb" in first and "transform" not in typed:  # image files, with the transform that came with them
        if "- 0.08\n" in first or "transform.train.crop.scale" in typed:
            sweep["arguments"] = ["transform=imagenet", *sweep["arguments"]]
        elif "Multilabel" in first and "RandomHorizontalFlip" in first:
            sweep["arguments"] = ["transform=photos_flip", *sweep["arguments"]]


def _upgrade_search(sweep: Tree) -> None:
    """Format 1 had the keys of Hydra's Optuna plug-in, which the first release used."""
    old = sweep["hydra"]["sweeper"]
    sampler = {name: value for name, value in old["sampler"].items() if (name, value) not in _OLD_SAMPLER_DEFAULTS}
    sampler["_target_"] = sampler["_target_"].replace(".MOTPESampler", ".TPESampler")
    sampler.pop("n_ehvi_candidates", None)
    counts = {name: old[name] for name in ("n_trials", "n_jobs")}
    sweep["hydra"]["sweeper"] = {"_target_": "trainer.sweeps.search.search", "sampler": sampler, **counts}

    ranges = [f"{key}={_as_range(entry)}" for key, entry in (old.get("search_space") or {}).items()]
    others = [text for text in sweep["arguments"] if not key_of(text).startswith("hydra.sweeper.")]
    sweep["arguments"] = ranges + others
    if old.get("custom_search_space"):
        sweep["cannot_extend"] = "it has a hydra.sweeper.custom_search_space, which is no longer supported"


def _as_range(entry: Tree) -> str:
    """Return an entry of the plug-in's `search_space` as the command line writes it."""
    kind, step = entry["type"], entry.get("step")
    if kind == "categorical":
        return ",".join(map(str, entry["choices"]))
    if step and (kind, step) != ("int", 1):
        return f"{kind}(range({entry['low']},{entry['high'] + step / 2},{step}))"
    interval = f"{kind}(interval({entry['low']},{entry['high']}))"
    return f"tag(log,{interval})" if entry.get("log") else interval
