"""The shipped scores: how each is shown, and which way is better. Tables of stored runs read them without torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Score:
    """How a figure is shown, and which way is better."""

    title: str
    higher_is_better: bool | None = True  # None when nobody has said
    format: str = ".4f"

    def shown(self, value: float | None) -> str:
        return "-" if value is None else format(value, self.format)

    def beats(self, value: float, other: float) -> bool:
        return value > other if self.higher_is_better else value < other


STEERED = "steered"  # in a headline's method: its images may have stopped the training, or set its rate
LOSS = Score("Loss", higher_is_better=False)
SCORES = {
    "accuracy": Score("Accuracy", format=".2%"),
    "balanced_accuracy": Score("Balanced accuracy", format=".2%"),
    "macro_f1": Score("Macro-F1", format=".2%"),
    "mean_average_precision": Score("Mean average precision", format=".2%"),
    "micro_f1": Score("Micro-F1", format=".2%"),
    "exact_match": Score("All labels right", format=".2%"),
    "mae": Score("MAE", higher_is_better=False, format=".5g"),
    "rmse": Score("RMSE", higher_is_better=False, format=".5g"),
    "r2": Score("R²"),
    "loss": LOSS,
}


def shipped(*names: str) -> dict[str, Score]:
    return {name: SCORES[name] for name in names}
