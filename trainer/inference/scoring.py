"""A trained model's scores, on its own data or on other data."""

import json
import os
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from torch import Tensor

from trainer.callbacks.console import PLAIN_METHODS, describe_headline
from trainer.config import changed_keys
from trainer.config.environment import with_references
from trainer.console import console, progress_bar
from trainer.datasets import Split
from trainer.engine.evaluation import Evaluator
from trainer.engine.learner import load_loss
from trainer.engine.state import calibrated_on_folds
from trainer.errors import UserError
from trainer.features.loader import FeatureLoader, Features
from trainer.features.model_split import ModelSplit
from trainer.inference.data import choose_split, configured_data, given_data, leave_out_seen, own_data
from trainer.inference.graph_parts import Graph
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
from trainer.training.data_identity import identity_of

FORMAT_VERSION = 1
SUFFIXES = (".json", *TABLE_SUFFIXES)


def score(
    trained: Trained, given: Any, wanted: str, output: str | os.PathLike[str] | None, *, overwrite: bool
) -> dict[str, Any]:
    file = output_path(output, SUFFIXES, overwrite=overwrite) if output else None
    if file:
        refuse_input(file, trained.config, trained.stored)
    objective, options = trained.objective, checked_options(trained.config.predict, {}, trained.objective)
    data, is_own = configured_data(trained) if given is None else (given_data(trained, given), False)
    name, split = choose_split(data, wanted, is_own)
    unseen = leave_out_seen(trained, data, split, wanted, f"these {len(split):,} images", is_own=is_own)
    split = for_model(unseen.split, data.classes, trained)
    for warning in (*data.warnings, *unseen.notes):
        console.print(f"Warning: {warning}", style="yellow")
    for key in changed_keys(trained.stored, trained.config):
        if is_own and key in ("dataset.val_fraction", "dataset.split_seed", "dataset.fold"):
            console.print(f"The run's own split is kept, whatever {key} says.")
    part, whose = "all" if name == "all" else f"the {name} split", "the run's data" if is_own else "other data"
    title = f"Evaluating {counted(len(split), 'image')}, {part} of {whose}{data.source and f' ({data.source})'}"
    evaluation, precision = evaluate_split(trained, split, title, is_own_val=is_own and name == "val")

    report: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "run": with_references(str(trained.folder.path)) if trained.folder else None,
        "weights": trained.weights,
        "tta": trained.config.tta,
        "source": with_references(data.source),
        "split": name,
        "precision": precision,
        "classes": trained.classes,
        "samples": evaluation.samples,
        "trained_on": unseen.trained_on,
        "left_out": unseen.left_out,
    }
    own_val = trained.checkpoint["data"].get("validation images")  # which may have chosen these weights
    if trained.folder and ((is_own and name == "val") or (own_val and identity_of(unseen.split) == own_val)):
        report["headline"] = trained.folder.read_summary().get("headline")
    report |= evaluation.finite_scores | with_options(objective.report, options)(evaluation)
    if file and file.suffix.lower() in TABLE_SUFFIXES:
        names = [split.images.name(row) for row in evaluation.ids.tolist()]
        rows = table_rows(names, with_options(objective.rows, options)(evaluation))
        write_table(file, rows, overwrite=overwrite)
    elif file:
        with writing(file, overwrite=overwrite) as draft, draft.open("w", encoding="utf-8") as stream:
            json.dump(report, stream, indent=2, ensure_ascii=False)
            stream.write("\n")
    return report


def calibrate_for_tta(trained: Trained) -> None:
    """Fit the calibration anew on the run's validation images, if the outputs are not those that it was fitted to."""
    if not _needs_calibration(trained):
        return
    with suppress(UserError):
        if (data := own_data(trained)) and data.val:
            evaluate_split(trained, for_model(data.val, data.classes, trained), "Calibrating", is_own_val=True)
            return
    raise UserError(
        f"The confidences were calibrated with tta={trained.stored.tta}, and the run's validation images are not at "
        f"hand to do that for tta={trained.config.tta}. Leave tta out, or add train.calibrate=false to use them as "
        "they are."
    )


def _needs_calibration(trained: Trained) -> bool:
    config, objective = trained.config, trained.objective
    has_views_inside = isinstance(trained.model, Graph) and trained.stored.tta != "none"
    is_calibrated = config.train.calibrate and objective.calibrates and bool(objective.fitted)
    return is_calibrated and config.tta != trained.stored.tta and not has_views_inside


def describe_report(report: dict[str, Any], objective: Objective, own_metrics: list[str]) -> str:
    overall, *others = objective.report_tables(report)
    overall += [[name, LOSS.shown(report[name])] for name in own_metrics if name in report]
    overall += [[LOSS.title, LOSS.shown(report["loss"])], ["Samples", f"{report['samples']:,}"]]
    overall.append(
        ["Of those, trained on", "unknown" if report.get("trained_on") is None else f"{report['trained_on']:,}"]
    )
    if report.get("left_out"):
        overall.append(["Left out, as the model has seen them", f"{report['left_out']:,}"])
    blocks = [table(rows) for rows in (overall, *others) if len(rows) > 1]
    if (headline := report.get("headline")) and headline["method"] not in PLAIN_METHODS:
        note = "The images below chose the weights or calibrated them."
        blocks.insert(0, f"{describe_headline(headline, objective)}\n{note}")
    return "\n" + "\n\n".join(blocks)


def evaluate_split(
    trained: Trained,
    split: Split,
    title: str,
    known: tuple[ModelSplit, Tensor] | None = None,
    *,
    is_own_val: bool = False,
) -> tuple[Evaluation, str]:
    """Score a split, and return the precision too. `known` has the frozen backbone's outputs for its sorted rows.

    The run's own validation split calibrates the objective anew under another `tta`, and is cross-fitted.
    """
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
            is_refitted = is_own_val and _needs_calibration(trained)
            has_fitted = is_own_val and trained.stored.train.calibrate and not calibrated_on_folds(trained.checkpoint)
            evaluation = evaluator.evaluate(
                model, batches, lambda: advance(1), calibrate=is_refitted, keep_raw=has_fitted
            )
            return evaluator.cross_fit(evaluation, split), strategy.precision


def for_model(split: Split, names: list[str], trained: Trained) -> Split:
    """Return the split with the model's numbers for its classes, and images like those that the model knows."""
    labels = trained.objective.labelling.renumbered(split.labels, split.rows, names, trained.classes)
    alike = replace(split, images=LikeTraining(split.images, needed_inputs(trained)), labels=labels)
    if array_size(split):  # one array is read in whole batches, so it is kept if it needs no change
        before, after = (peek(each, split.rows[0]) for each in (split, alike))
        if (before.shape, before.dtype) == (after.shape, after.dtype):
            return replace(split, labels=labels)
    return alike
