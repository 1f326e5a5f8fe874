"""The start-up summary and the closing table, as plain text."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len

MOST_CLASSES_SHOWN = 20
SKEW = 1.5  # the largest class over the smallest, from which accuracy alone misleads


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def labelled(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"{label:<11}{text}" for label, text in rows)


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first column is set left and the others right. Widths count wide characters twice, as terminals do."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for first, *others in rows:
        cells = [" " * (width - cell_len(cell)) + cell for cell, width in zip(others, widths[1:], strict=True)]
        lines.append("   ".join([first + " " * (widths[0] - cell_len(first)), *cells]).rstrip())
    return "\n".join(lines)


def closing(summary: dict[str, Any]) -> str:
    """The result in `summary`, for people."""
    scored = {name: summary[name] for name in ("val", "test") if summary[name]["samples"]}
    blocks = [_scores(scored)] if scored else []
    throughput, seconds = summary["throughput"], summary["seconds"]
    weights = summary["weights"]
    chosen = f"the best by validation {weights['monitor']}" if weights["monitor"] else "the last"
    spent = ", ".join(f"{phase.replace('_', ' ')} {duration(each)}" for phase, each in seconds.items() if each >= 0.05)
    rows = [
        ("Weights", f"{chosen}, from step {weights['step']:,}{', averaged' * weights['ema']}: {weights['file']}"),
        (
            "Speed",
            f"{throughput['samples_per_sec']:,.0f} images/s, {throughput['step_ms']:,.1f} ms a step, "
            f"{throughput['data_wait_fraction']:.0%} of it waiting for data",
        ),
        ("Time", f"{duration(sum(seconds.values()))}: {spent}"),
        ("Verdict", summary["diagnosis"]["text"]),
        ("Run", summary["run_dir"]),
    ]
    return "\n" + "\n\n".join([*blocks, labelled(rows)])


def _scores(scored: dict[str, dict[str, Any]]) -> str:
    splits = list(scored.values())
    shown = {"accuracy": "Accuracy"}
    if any(map(_is_skewed, splits)):
        shown |= {"balanced_accuracy": "Balanced accuracy", "majority_baseline": "Majority-class baseline"}
    rows = [
        ["", *scored],
        *([title, *(f"{split[name]:.2%}" for split in splits)] for name, title in shown.items()),
        ["Loss", *(f"{split['loss']:.4f}" for split in splits)],
        ["Samples", *(f"{split['samples']:,}" for split in splits)],
    ]
    by_class = splits[-1]["per_class_accuracy"]
    names, heading = list(by_class), "Accuracy by class"
    if len(names) > MOST_CLASSES_SHOWN:
        known = [name for name in names if by_class[name] is not None]
        names, heading = sorted(known, key=by_class.get)[: MOST_CLASSES_SHOWN // 2], "The weakest classes"
    rows.append([heading, *[""] * len(splits)])
    for name in names:
        shares = (split["per_class_accuracy"][name] for split in splits)
        rows.append([f"  {name}", *("-" if share is None else f"{share:.1%}" for share in shares)])
    return table(rows)


def _is_skewed(split: dict[str, Any]) -> bool:
    counts = [count for count in split["per_class_samples"].values() if count]
    return max(counts) >= SKEW * min(counts)
