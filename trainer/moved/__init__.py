"""Import paths of earlier releases, which stored configs and users' programs still hold. Nothing else uses them."""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial, wraps
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each old module, and those that now hold its names.
MODULES = {
    "datasets.arrays": "datasets.sources.arrays",
    "datasets.cache_format": "datasets.cache.format",
    "datasets.cache_store": "datasets.cache.store",
    "datasets.cache_threads": "datasets.images.threads",
    "datasets.census": "datasets.images.inspection",
    "datasets.cifar": "datasets.builtin.cifar",
    "datasets.copies": "datasets.builtin.redistributed",
    "datasets.custom": "datasets.sources.custom",
    "datasets.decode": "datasets.images.decode",
    "datasets.download": "datasets.builtin.download",
    "datasets.files": "datasets.images.files",
    "datasets.folder": "datasets.sources.folder",
    "datasets.folder_scan": "datasets.sources.folder_scan",
    "datasets.given": "datasets.sources.given",
    "datasets.hugging_face": "datasets.sources.parquet",
    "datasets.idx": "datasets.builtin.idx",
    "datasets.mnist": "datasets.builtin.mnist",
    "datasets.moments": "datasets.images.moments",
    "datasets.numpy_files": "datasets.sources.numpy_files",
    "datasets.parquet": "datasets.sources.parquet_files",
    "datasets.pickles": "datasets.builtin.pickles",
    "datasets.pixels": "datasets.sources.pixels",
    "datasets.published": "datasets.builtin.published",
    "datasets.root": "datasets.builtin.storage",
    "datasets.shapes": "datasets.builtin.shapes",
    "datasets.table": "datasets.sources.table.load",
    "datasets.table_columns": "datasets.sources.table.columns datasets.sources.table.survey",
    "datasets.table_labels": "datasets.sources.table.labels",
    "datasets.table_paths": "datasets.sources.table.paths",
    "datasets.table_rows": "datasets.sources.table.rows",
    "datasets.table_samples": "datasets.sources.table.samples",
    "datasets.user_images": "datasets.sources.torch_dataset",
    "datasets.wording": "reporting.text",
    "engine.events": "moved.listener engine.intervals",
    "reporting.diagnosis": "callbacks.diagnosis",
    "reporting.neighbours": "callbacks.neighbours",
    "reporting.observer": "callbacks.verdict",
    "reporting.pictures": "objectives.classification.pictures reporting.drawing",
    "reporting.profiler": "callbacks.profiler",
    "reporting.scores": "objectives.classification.tables",
    "reporting.summary": "callbacks.summary",
    "reporting.tensorboard": "callbacks.tensorboard",
    "reporting.terminal": "callbacks.console",
    "sweeps.polling": "polling",
    "tasks.assembly": "training.build_learner training.build_loaders training.torch_settings",
    "tasks.bench": "doctor.bench",
    "tasks.compiling": "training.compiling",
    "tasks.conforming": "inference.new_images",
    "tasks.data_identity": "training.data_identity",
    "tasks.failures": "training.failures",
    "tasks.first_weights": "training.first_weights",
    "tasks.inputs": "training.inputs training.normalization",
    "tasks.length": "training.length",
    "tasks.outputs": "inference.output_file",
    "tasks.overview": "training.overview",
    "tasks.ranks": "training.ranks",
    "tasks.recipe": "inference.preprocessing",
    "tasks.session": "training.session",
    "tasks.sweep": "sweeps.running",
    "tasks.sweep_job": "sweeps.job_runner",
    "tasks.trained": "inference.model",
}


def current_name(target: str) -> str:
    """Today's name for a `_target_`, so that an old config compares equal to a new one."""
    module, _, name = target.rpartition(".")
    homes = _homes(module)
    return f"{homes[0]}.{name}" if len(homes) == 1 else target


def _homes(module: str) -> list[str]:
    package, _, inner = module.partition(".")
    return [f"trainer.{home}" for home in MODULES.get(inner, "").split() if package == "trainer"]


def _look_up(module: str, name: str) -> Any:
    for home in map(import_module, _homes(module)) if not name.startswith("__") else ():
        if hasattr(home, name):
            found = getattr(home, name)
            return _taking_any_root(found) if getattr(found, "is_reader", False) else found
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _taking_any_root(reader: Callable[..., Any]) -> Callable[..., Any]:
    """Every reader took `root` and `download`, whether or not it had a use for them."""
    unused = {"root", "download"} - inspect.signature(reader).parameters.keys()

    @wraps(reader)
    def read(*args: Any, **keywords: Any) -> Any:
        return reader(*args, **{name: value for name, value in keywords.items() if name not in unused})

    return read


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if _homes(name) else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_look_up, module.__name__)


sys.meta_path.append(_Finder())
