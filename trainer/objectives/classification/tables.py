"""A classifier's results by class: as JSON values, and as tables for people."""

from collections.abc import Sequence
from typing import Any

from trainer.objectives.base import finite
from trainer.objectives.classification.confidence import THRESHOLDS, by_confidence
from trainer.objectives.classification.results import ClassResults

MOST_ROWS = 30
WIDEST_MATRIX = 12
MOST_CONFUSIONS = 10
MOST_CLASSES_SHOWN = 20
MOST_CLASSES_IN_MATRIX = 4000  # its size is their square
SKEW = 1.5  # the largest class over the smallest, from which accuracy alone misleads
CLOSING_THRESHOLDS = (0.7, 0.9, 0.99)
SUMMARY_FIELDS = (
    *("accuracy_interval", "majority_baseline", "calibration_error", "by_confidence"),
    *("per_class_accuracy", "per_class_samples"),
)


def summary_of(results: ClassResults) -> dict[str, Any]:
    return {
        "accuracy_interval": results.accuracy_interval,
        "majority_baseline": results.majority_baseline,
        "by_confidence": by_confidence(results, THRESHOLDS),
        "per_class_accuracy": dict(zip(results.classes, map(finite, results.per_class_accuracy), strict=True)),
        "per_class_samples": dict(zip(results.classes, results.class_counts.tolist(), strict=True)),
    }


def headline_rows(splits: Sequence[dict[str, Any]]) -> list[list[str]]:
    shown = {"accuracy": "Accuracy"}
    if any(map(_is_skewed, splits)):
        shown |= {"balanced_accuracy": "Balanced accuracy", "majority_baseline": "Majority-class baseline"}
    shown["calibration_error"] = "Calibration error"
    accuracy, *others = ([title, *(f"{split[name]:.2%}" for split in splits)] for name, title in shown.items())
    return [accuracy, _interval_row(splits), *others]


def _interval_row(splits: Sequence[dict[str, Any]]) -> list[str]:
    return ["  95% interval", *("{:.1%} to {:.1%}".format(*split["accuracy_interval"]) for split in splits)]


def confidence_rows(splits: Sequence[dict[str, Any]]) -> list[list[str]]:
    rows = [["Kept by confidence", *["share (accuracy)"] * len(splits)]]
    for by_split in zip(*(split["by_confidence"] for split in splits), strict=True):
        if (threshold := by_split[0]["threshold"]) in CLOSING_THRESHOLDS:
            cells = (f"{each['share_kept']:.1%} ({_percent(each['accuracy'])})" for each in by_split)
            rows.append([f"  {_at_least(threshold)}", *cells])
    return rows


def class_rows(splits: Sequence[dict[str, Any]]) -> list[list[str]]:
    by_class = splits[-1]["per_class_accuracy"]
    names, heading = list(by_class), "Accuracy by class"
    if len(names) > MOST_CLASSES_SHOWN:
        known = [name for name in names if by_class[name] is not None]
        names, heading = sorted(known, key=by_class.get)[: MOST_CLASSES_SHOWN // 2], "The weakest classes"
    rows = [[heading, *[""] * len(splits)]]
    for name in names:
        shares = (split["per_class_accuracy"][name] for split in splits)
        rows.append([f"  {name}", *map(_percent, shares)])
    return rows


def _is_skewed(split: dict[str, Any]) -> bool:
    counts = [count for count in split["per_class_samples"].values() if count]
    return max(counts) >= SKEW * min(counts)


def report_of(results: ClassResults, unsure_below: float | None) -> dict[str, Any]:
    """Return the fields of `task=evaluate`'s report. A ratio with nothing to divide by is None."""
    columns = zip(results.classes, results.class_hits, results.class_counts, results.predicted_counts, strict=True)
    return {
        "accuracy_interval": results.accuracy_interval,
        "top5_accuracy": float((results.label_rank < 5).mean()),
        "majority_baseline": results.majority_baseline,
        "unsure_below": unsure_below,
        "by_confidence": by_confidence(results, THRESHOLDS if unsure_below is None else {*THRESHOLDS, unsure_below}),
        "per_class": {
            name: {
                "precision": _share(hits, predicted),
                "recall": _share(hits, samples),
                "f1": _share(2 * hits, samples + predicted),
                "samples": int(samples),
            }
            for name, hits, samples, predicted in columns
        },
        "confusion": results.confusion.tolist() if results.num_classes <= MOST_CLASSES_IN_MATRIX else None,
        "mistakes": results.mistakes,
    }


def report_tables(scores: dict[str, Any]) -> list[list[list[str]]]:
    titles = {
        "accuracy": "Accuracy",
        **({"top5_accuracy": "Top-5 accuracy"} if len(scores["per_class"]) > 5 else {}),
        "balanced_accuracy": "Balanced accuracy",
        "macro_f1": "Macro-F1",
        "majority_baseline": "Majority baseline",
        "calibration_error": "Calibration error",
    }
    overall = [[title, f"{scores[key]:.2%}"] for key, title in titles.items()]
    overall.insert(1, _interval_row([scores]))
    overall.append(["Temperature", f"{scores['temperature']:g}" if scores["temperature"] else "not fitted"])
    return [overall, _by_confidence(scores), _by_class(scores["per_class"]), _confusions(scores)]


def _by_confidence(scores: dict[str, Any]) -> list[list[str]]:
    rows = [["Confidence", "Share kept", "Their accuracy", "Samples"]]
    for row in scores["by_confidence"]:
        title = _at_least(row["threshold"])
        if row["threshold"] == scores["unsure_below"]:
            title += " (unsure below)"
        rows.append([title, _percent(row["share_kept"]), _percent(row["accuracy"]), f"{row['samples']:,}"])
    return rows


def _by_class(per_class: dict[str, dict[str, Any]]) -> list[list[str]]:
    names, heading = list(per_class), "Class"
    if len(names) > MOST_ROWS:
        present = [name for name in names if per_class[name]["samples"]]
        names, heading = sorted(present, key=lambda name: per_class[name]["f1"])[:MOST_ROWS], "The weakest classes"
    rows = [[heading, "Precision", "Recall", "F1", "Samples"]]
    for name in names:
        shares = (per_class[name][key] for key in ("precision", "recall", "f1"))
        rows.append([name, *map(_percent, shares), f"{per_class[name]['samples']:,}"])
    return rows


def _confusions(scores: dict[str, Any]) -> list[list[str]]:
    classes, confusion = list(scores["per_class"]), scores["confusion"]
    if len(classes) <= WIDEST_MATRIX:
        # Columns are numbered, since long names would not fit a terminal side by side.
        rows = [[f"{index} {name}", *map(str, confusion[index])] for index, name in enumerate(classes)]
        return [["True class, predicted as", *map(str, range(len(classes)))], *rows]
    commonest = scores["mistakes"][:MOST_CONFUSIONS]
    rows = [[f"{classes[true]} as {classes[said]}", f"{count:,}"] for true, said, count in commonest]
    return [["The commonest mistakes", "Samples"], *rows]


def _at_least(threshold: float) -> str:
    return f"{threshold:g} or more"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _share(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None
