"""The full scores of an evaluation: as JSON values, and as tables for people."""

import math
from typing import Any

import numpy as np

from trainer.engine.evaluation import Evaluation
from trainer.reporting.text import table

MOST_ROWS = 30
WIDEST_MATRIX = 12
MOST_CONFUSIONS = 10


def scores_of(evaluation: Evaluation, classes: list[str]) -> dict[str, Any]:
    """A share of nothing, such as the precision of a class that is never predicted, is None."""
    confusion = evaluation.confusion
    columns = zip(classes, confusion.diagonal(), confusion.sum(1), confusion.sum(0), strict=True)
    return {
        "samples": evaluation.samples,
        "accuracy": evaluation.accuracy,
        "top5_accuracy": float((evaluation.label_rank < 5).mean()),
        "balanced_accuracy": evaluation.balanced_accuracy,
        "macro_f1": evaluation.macro_f1,
        "majority_baseline": evaluation.majority_baseline,
        "loss": evaluation.loss if math.isfinite(evaluation.loss) else None,
        "per_class": {
            name: {
                "precision": _share(hits, predicted),
                "recall": _share(hits, samples),
                "f1": _share(2 * hits, samples + predicted),
                "samples": int(samples),
            }
            for name, hits, samples, predicted in columns
        },
        "confusion": confusion.tolist(),
    }


def describe_scores(scores: dict[str, Any]) -> str:
    titles = {
        "accuracy": "Accuracy",
        **({"top5_accuracy": "Top-5 accuracy"} if len(scores["per_class"]) > 5 else {}),
        "balanced_accuracy": "Balanced accuracy",
        "macro_f1": "Macro-F1",
        "majority_baseline": "Majority baseline",
    }
    overall = [[title, f"{scores[key]:.2%}"] for key, title in titles.items()]
    overall += [["Loss", "-" if scores["loss"] is None else f"{scores['loss']:.4f}"]]
    overall += [["Samples", f"{scores['samples']:,}"]]
    blocks = [overall, _by_class(scores["per_class"]), _confusions(list(scores["per_class"]), scores["confusion"])]
    return "\n" + "\n\n".join(table(rows) for rows in blocks if len(rows) > 1)


def _by_class(per_class: dict[str, dict[str, Any]]) -> list[list[str]]:
    names, heading = list(per_class), "Class"
    if len(names) > MOST_ROWS:
        present = [name for name in names if per_class[name]["samples"]]
        names, heading = sorted(present, key=lambda name: per_class[name]["f1"])[:MOST_ROWS], "The weakest classes"
    rows = [[heading, "Precision", "Recall", "F1", "Samples"]]
    for name in names:
        shares = (per_class[name][key] for key in ("precision", "recall", "f1"))
        rows.append(
            [name, *("-" if each is None else f"{each:.1%}" for each in shares), f"{per_class[name]['samples']:,}"]
        )
    return rows


def _confusions(classes: list[str], confusion: list[list[int]]) -> list[list[str]]:
    if len(classes) <= WIDEST_MATRIX:
        # Columns are numbered, since long names would not fit a terminal side by side.
        rows = [[f"{index} {name}", *map(str, confusion[index])] for index, name in enumerate(classes)]
        return [["True class, predicted as", *map(str, range(len(classes)))], *rows]
    mistakes = np.array(confusion)
    np.fill_diagonal(mistakes, 0)
    commonest = np.argsort(-mistakes, axis=None, kind="stable")[:MOST_CONFUSIONS]
    pairs = (divmod(index, len(classes)) for index in commonest if mistakes.flat[index])
    rows = [[f"{classes[true]} as {classes[said]}", f"{mistakes[true, said]:,}"] for true, said in pairs]
    return [["The commonest mistakes", "Samples"], *rows]


def _share(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None
