"""task=evaluate: a run's scores on its own data or on other data."""

import json
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from omegaconf import DictConfig

from trainer.config import load_stored, validate
from trainer.console import console, progress_bar
from trainer.datasets import Data, Split, load_data
from trainer.engine.evaluation import evaluate
from trainer.errors import UserError, did_you_mean
from trainer.loading.build import Consumer
from trainer.models.losses import build_loss
from trainer.models.transfer import some_of
from trainer.reporting.scores import describe_scores, scores_of
from trainer.reporting.text import counted
from trainer.tasks.assembly import make_loader, uses_channels_last
from trainer.tasks.conforming import Conformed
from trainer.tasks.inputs import array_size, stored_as_float
from trainer.tasks.outputs import output_path, writing
from trainer.tasks.trained import Trained, config_of_run, open_trained

FORMAT_VERSION = 1
HOLDOUT_KEYS = ("val_fraction", "split_seed", "fold", "folds")


def run(config: DictConfig) -> dict[str, Any]:
    typed = config_of_run(config)
    if typed.input is not None:
        raise UserError("input= is for task=predict. To evaluate on other images, add dataset=folder dataset.root=PATH")
    output = output_path(typed.output, (".json",), overwrite=typed.overwrite) if typed.output else None
    trained = open_trained(typed)
    data, is_own = _load(trained)
    name, split = _choose_split(data, typed.split, is_own)
    split = _for_model(split, data.classes, trained)
    for warning in data.warnings:
        console.print(f"Warning: {warning}", style="yellow")

    classes = trained.classes
    with trained.on_one_device() as strategy:
        consumer = Consumer(strategy.device, uses_channels_last(typed, strategy.device))
        loss = build_loss(typed.loss, trained.inputs.class_counts, strategy.device)
        part = "all" if name == "all" else f"the {name} split"
        whose = "the run's data" if is_own else "other data"
        title = f"Evaluating {counted(len(split), 'image')}, {part} of {whose}{data.source and f' ({data.source})'}"
        with (
            closing(make_loader(trained.config, split, len(classes), consumer, training=False)) as loader,
            progress_bar(title, len(loader)) as advance,
        ):
            trained.check(loader.shape, strategy.device)
            evaluation = evaluate(trained.model, loss, loader, strategy, len(classes), lambda: advance(1), typed.tta)

    about = {"run": typed.run, "weights": trained.weights, "tta": typed.tta, "source": data.source, "split": name}
    about["precision"] = strategy.precision
    report = {"format_version": FORMAT_VERSION, **about, "classes": classes, **scores_of(evaluation, classes)}
    console.print(describe_scores(report))
    if output:
        with writing(output, overwrite=typed.overwrite) as draft:
            draft.write_text(json.dumps(report, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        console.print(f"\nWrote {output}")
    return report


def _load(trained: Trained) -> tuple[Data, bool]:
    """The configured data, and whether it is the run's own. Only that has rows held out, as it had in training."""
    config = trained.config
    assert config.run
    stored = validate(load_stored(config.run)).dataset
    data = load_data(config.dataset.model_copy(update={"val_fraction": 0, "fold": None}))
    is_same = trained.data["training images"].startswith(f"{data.train.images.fingerprint()}:")
    if not is_same and config.dataset != stored:
        return data, False
    if not is_same:
        changed = "The training images have changed since the run, so a held-out split may now hold some that it saw."
        data = replace(data, warnings=[*data.warnings, changed])
    holdout = {key: getattr(stored, key) for key in HOLDOUT_KEYS}
    return load_data(config.dataset.model_copy(update=holdout), data), True


def _choose_split(data: Data, wanted: str, is_own: bool) -> tuple[str, Split]:
    splits = {name: split for name, split in (("test", data.test), ("val", data.val), ("train", data.train)) if split}
    name = next(iter(splits)) if wanted == "auto" else wanted
    if name not in splits:
        raise UserError(f"split={name}: the data has only {' and '.join(splits)}. Choose from those, or leave it out.")
    return "all" if len(splits) == 1 and not is_own else name, splits[name]


def _for_model(split: Split, names: list[str], trained: Trained) -> Split:
    """The split with the model's numbers for its classes, and images like those that the model knows."""
    numbers = {name: number for number, name in enumerate(trained.classes)}
    present = [names[label] for label in np.unique(split.labels[split.rows])]
    if unknown := [name for name in present if name not in numbers]:
        raise UserError(
            f"The data has classes that the model was not trained on: {some_of(unknown)}."
            f"{did_you_mean(unknown[0], numbers) or f' It knows {some_of(trained.classes)}.'} Rename or remove them."
        )
    labels = np.array([numbers.get(name, 0) for name in names], np.int64)[split.labels]
    inputs, size = trained.inputs, array_size(split)
    found = (split.images.channels, size and list(size), stored_as_float(split))
    is_alike = size and found == (inputs.channels, inputs.size, inputs.dtype == "float32")
    return replace(split, images=split.images if is_alike else Conformed(split.images, inputs), labels=labels)
