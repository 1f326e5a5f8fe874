"""A trained model's scores, on its own data or on other data."""

import json
import os
from contextlib import closing
from dataclasses import asdict, replace
from typing import Any

from torch import Tensor

from trainer.config import changed_keys
from trainer.config.environment import with_references
from trainer.config.schema import FREE, HOLDOUT, PATH, DatasetConfig, has_role
from trainer.console import console, progress_bar
from trainer.datasets import Data, Split, load_data
from trainer.datasets.sources.given import from_objects
from trainer.datasets.sources.torch_dataset import class_names
from trainer.datasets.stored_manifest import DataChanged, StoredManifest
from trainer.engine.evaluation import Evaluator
from trainer.engine.learner import load_loss
from trainer.errors import UserError
from trainer.features.loader import FeatureLoader, Features
from trainer.features.model_split import ModelSplit
from trainer.inference.new_images import LikeTraining
from trainer.inference.opening import Trained
from trainer.inference.options import checked_options, with_options
from trainer.inference.output_file import TABLE_SUFFIXES, output_path, refuse_input, table_rows, write_table, writing
from trainer.inference.preprocessing import needed_inputs
from trainer.loading.build import Consumer
from trainer.objectives import Evaluation, Objective
from trainer.objectives.base import LOSS
from trainer.objectives.criterion import build_criterion
from trainer.objectives.metrics import build_metrics
from trainer.reporting.text import counted, table
from trainer.training.build_learner import blank_batch
from trainer.training.build_loaders import array_size, make_loader, peek, uses_channels_last
from trainer.training.seen import EARLIER, HOLDOUT_KEYS, OWN, PARTIAL, is_same_data, own_digests, seen_in
from trainer.training.unrecorded import read_for_classes

FORMAT_VERSION = 1
SUFFIXES = (".json", *TABLE_SUFFIXES)
FOLDER_READER = "trainer.datasets.sources.folder.load_folder"


def score(
    trained: Trained, given: Any, wanted: str, output: str | os.PathLike[str] | None, *, overwrite: bool
) -> dict[str, Any]:
    file = output_path(output, SUFFIXES, overwrite=overwrite) if output else None
    if file:
        refuse_input(file, trained.config, trained.stored)
    objective, options = trained.objective, checked_options(trained.config.predict, {}, trained.objective)
    data, is_own = configured_data(trained) if given is None else (_given_data(trained, given), False)
    name, split = choose_split(data, wanted, is_own)
    trained_on = count_trained_on(trained, data, split, is_own=is_own)
    warnings = score_warnings(trained, data, trained_on, f"these {len(split):,} images")
    split = for_model(split, data.classes, trained)
    for warning in warnings:
        console.print(f"Warning: {warning}", style="yellow")
    part, whose = "all" if name == "all" else f"the {name} split", "the run's data" if is_own else "other data"
    title = f"Evaluating {counted(len(split), 'image')}, {part} of {whose}{data.source and f' ({data.source})'}"
    evaluation, precision = evaluate_split(trained, split, title)

    run = str(trained.folder.path) if trained.folder else None
    about: dict[str, Any] = {
        "run": with_references(run),
        "weights": trained.weights,
        "tta": trained.config.tta,
        "source": with_references(data.source),
        "split": name,
    }
    report = {"format_version": FORMAT_VERSION, **about, "precision": precision, "classes": trained.classes}
    report |= {"samples": evaluation.samples, "trained_on": trained_on}
    report |= {**evaluation.finite_scores, **with_options(objective.report, options)(evaluation)}
    if file and file.suffix.lower() in TABLE_SUFFIXES:
        names = [split.images.name(row) for row in evaluation.ids.tolist()]
        rows = table_rows(names, with_options(objective.rows, options)(evaluation))
        write_table(file, rows, overwrite=overwrite)
    elif file:
        with writing(file, overwrite=overwrite) as draft, draft.open("w", encoding="utf-8") as stream:
            json.dump(report, stream, indent=2, ensure_ascii=False)
            stream.write("\n")
    return report


def score_warnings(trained: Trained, data: Data, trained_on: int | None, scored: str) -> list[str]:
    seen = [f"The model was trained on {trained_on:,} of {scored}, which flatters the scores."] if trained_on else []
    return [*data.warnings, *seen, *calibration_warnings(trained)]


def calibration_warnings(trained: Trained) -> list[str]:
    stored, tta = trained.stored, trained.config.tta
    calibrates = stored.train.calibrate and type(trained.objective).calibrate is not Objective.calibrate
    if not (calibrates and trained.objective.fitted) or tta == stored.tta:
        return []
    return [
        f"What the run fitted to its outputs ({', '.join(trained.objective.fitted)}) was fitted with tta={stored.tta}. "
        f"It is used as it is, and may suit tta={tta} less well."
    ]


def describe_report(report: dict[str, Any], objective: Objective, own_metrics: list[str]) -> str:
    overall, *others = objective.report_tables(report)
    overall += [[name, LOSS.shown(report[name])] for name in own_metrics if name in report]
    overall += [[LOSS.title, LOSS.shown(report["loss"])], ["Samples", f"{report['samples']:,}"]]
    overall.append(
        ["Of those, trained on", "unknown" if report.get("trained_on") is None else f"{report['trained_on']:,}"]
    )
    return "\n" + "\n\n".join(table(rows) for rows in (overall, *others) if len(rows) > 1)


def evaluate_split(
    trained: Trained, split: Split, title: str, known: tuple[ModelSplit, Tensor] | None = None
) -> tuple[Evaluation, str]:
    """Score a split, and return the precision too. `known` has the frozen backbone's outputs for its sorted rows."""
    config, classes = trained.config, trained.classes
    with trained.on_one_device() as strategy:
        given = trained.given.completed(config, trained.folder, "loss")
        criterion = build_criterion(config.loss, trained.inputs.class_counts, given.loss, trained.objective)
        metrics = build_metrics(config.metrics, trained.objective, len(classes))
        evaluator = Evaluator(trained.objective, criterion, metrics, classes, strategy, config.tta)
        evaluator.check_metrics(split)
        consumer = Consumer(strategy.device, uses_channels_last(config, strategy.device))
        with (
            closing(make_loader(config, split, len(classes), consumer, training=False)) as loader,
            progress_bar(title, len(loader)) as advance,
        ):
            batch = blank_batch(split, loader.shape, strategy.device, channels_last=consumer.channels_last)
            criterion.check(batch, trained.check(loader.shape, strategy.device))
            if config.loss == trained.stored.loss:
                load_loss(criterion, trained.checkpoint)
            model, batches = trained.model, loader
            if known:
                model = known[0].with_shortcut(model).eval()
                batches = FeatureLoader(loader, Features(known[1], split.labels, strategy.device))
            return evaluator.evaluate(model, batches, lambda: advance(1)), strategy.precision


def configured_data(trained: Trained) -> tuple[Data, bool]:
    """Return the data, and whether it is the run's own. Only that has rows held out, as it had in training."""
    config, stored, labelling = trained.config.dataset, trained.stored.dataset, trained.objective.labelling
    manifest, warnings = StoredManifest.load(trained.folder.manifest) if trained.folder else None, []
    changes = [
        key for key in changed_keys(trained.stored, trained.config) if key.startswith(("dataset.", "objective."))
    ]
    if manifest and _may_be_own(changes, manifest, config):
        has_moved = any(has_role(key, PATH) for key in changes)  # or else it is other data, if any file differs
        try:
            if own := manifest.reopen(config, labelling, strict=has_moved):
                return own, True
        except DataChanged as error:
            warnings.append(error.problem)

    data = load_data(config.unsplit, read_for_classes(config, labelling, trained.classes), labelling)
    is_same = is_same_data(trained.checkpoint, data)
    if not is_same and config != stored:
        return data, False
    if not is_same:
        warnings.append(
            "The training images have changed since the run, so a held-out split may differ from the one it had."
        )
    data = replace(data, warnings=[*data.warnings, *warnings])
    if manifest and is_same and (own := manifest.divide(data, config, labelling)):
        return replace(own, warnings=data.warnings) if changes else own, True
    seen = seen_in(trained.checkpoint, (EARLIER,) if is_same else (OWN, EARLIER))
    as_stored = config.model_copy(update={key: getattr(stored, key) for key in HOLDOUT_KEYS})
    return load_data(as_stored, data, labelling, seen=seen), True


def _may_be_own(changes: list[str], manifest: StoredManifest, config: DatasetConfig) -> bool:
    """Tell whether the changed keys say only where the run's data lies now, or how to cache it."""
    if "dataset.root" in changes and not manifest.follows_root:
        return False
    other_tables = [f"dataset.{key}" for key in manifest.changed_tables(config)]
    return all(has_role(key, FREE, HOLDOUT) and key not in other_tables for key in changes)


def count_trained_on(trained: Trained, data: Data, split: Split, *, is_own: bool) -> int | None:
    """Count the split's images that the model was trained on. Return None when that cannot be told."""
    count = None
    if (seen := seen_in(trained.checkpoint)) is not None and (digests := split.all_digests()) is not None:
        count = int(replace(split, digests=digests).among(seen).sum())
    elif is_own and is_same_data(trained.checkpoint, data):
        count = len(split) if split is data.train else int(split.among(own_digests(data)).sum())
    return None if not count and trained.checkpoint.get(PARTIAL) else count


def _given_data(trained: Trained, given: Any) -> Data:
    labelling = trained.objective.labelling
    if isinstance(given, str | os.PathLike):
        reading = {**asdict(trained.inputs.file_decoding), "infer_layout": True, "cache": False}
        folder = {"_target_": FOLDER_READER, "name": "folder", "root": given, "val_fraction": 0}
        return load_data(DatasetConfig.model_validate(folder | reading), None, labelling, trained.classes)
    # A Dataset with class names of its own numbers its labels by those.
    classes = None if class_names(given) else trained.classes
    return from_objects({"train": given}, classes, "auto", "from Python", labelling)


def choose_split(data: Data, wanted: str, is_own: bool) -> tuple[str, Split]:
    splits = {name: split for name, split in (("test", data.test), ("val", data.val), ("train", data.train)) if split}
    name = next(iter(splits)) if wanted == "auto" else wanted
    if name not in splits:
        raise UserError(f"split={name}: the data has only {' and '.join(splits)}. Choose from those, or leave it out.")
    return "all" if len(splits) == 1 and not is_own else name, splits[name]


def for_model(split: Split, names: list[str], trained: Trained) -> Split:
    """Return the split with the model's numbers for its classes, and images like those that the model knows."""
    labels = trained.objective.labelling.renumbered(split.labels, split.rows, names, trained.classes)
    alike = replace(split, images=LikeTraining(split.images, needed_inputs(trained)), labels=labels)
    if array_size(split):  # one array is read in whole batches, so it is kept if it needs no change
        before, after = (peek(each, split.rows[0]) for each in (split, alike))
        if (before.shape, before.dtype) == (after.shape, after.dtype):
            return replace(split, labels=labels)
    return alike
