"""Why a finished run's scores may be less than they seem."""

import math
from collections.abc import Iterator

from trainer.config import Config
from trainer.datasets import Data
from trainer.engine.run import Run
from trainer.objectives.base import NOTHING_LEARNED
from trainer.reporting.text import counted

# With fewer, an accuracy's interval is wider than the differences between most epochs.
FEWEST_TO_CHOOSE = 100
FEW_PHOTOS, SMALLEST_PHOTO = 10_000, 64
# Over the last third of the run: as a share of the loss, and outright, since a loss near 0 can halve to no effect.
STILL_FALLING, LEAST_FALL = 0.1, 0.02


def is_from_scratch_on_few_photos(config: Config, data: Data) -> bool:
    train = data.train
    is_ours = config.model.target.startswith("trainer.models.")  # a user's own may come with weights
    if not is_ours or config.model.arguments.get("pretrained") or config.train.init_from or len(train) > FEW_PHOTOS:
        return False
    return "decoding" in data.details and min(train.images.read(int(train.rows[0])).shape[:2]) >= SMALLEST_PHOTO


def _recent_fall(losses: list[float]) -> tuple[float, float, int] | None:
    """Return from what, to what and in how many passes the loss fell, if it is still falling."""
    if len(losses) < 2 or losses[-1] != min(losses):
        return None
    passes = math.ceil(len(losses) / 3)
    before, last = losses[-1 - passes], losses[-1]
    return (before, last, passes) if before - last > max(STILL_FALLING * abs(before), LEAST_FALL) else None


def from_scratch_on_few_photos(run: Run) -> str | None:
    if not is_from_scratch_on_few_photos(run.config, run.data):
        return None
    return (
        f"The model learns from scratch, on only {counted(len(run.data.train), 'photo')}. A pretrained one is "
        "usually far more accurate, and sooner: use experiment=photos, without any model= or transform=."
    )


def length_key(run: Run) -> str:
    """Return the key of `train` that decided how long the run trained."""
    train = run.config.train
    if train.time_limit:
        return "time_limit"
    return "max_steps" if run.step == train.max_steps else "epochs"


def _more_validation(run: Run) -> str:
    if run.config.dataset.fold is not None:
        return "Add images, or compare the means of all folds"
    remedy = "Add images"
    if run.data.val and run.data.val.images is run.data.train.images:  # it was held out, and is not the data's own
        remedy += " or raise dataset.val_fraction"
    return f"{remedy}, and compare settings with -m dataset.fold=0,1,2,3,4"


def _better_fit(run: Run) -> str:
    if not run.step:
        return "Try another train.head_penalty or another model, or check the labels."
    if run.progress.stop_reason:
        return "Try another optimizer.lr, or check the labels."
    return f"Raise train.{length_key(run)}, try another optimizer.lr, or check the labels."


def cautions(run: Run) -> Iterator[str]:
    if advice := from_scratch_on_few_photos(run):
        yield advice
    if run.val and run.val.samples < FEWEST_TO_CHOOSE:
        choices = "epochs or settings" if run.step else "settings"
        yield (
            f"Validation has only {counted(run.val.samples, 'image')}, too few to choose between {choices}. "
            f"{_more_validation(run)}"
        )
    if run.test and not math.isfinite(run.test.scores["loss"]):
        yield f"The test loss is {run.test.scores['loss']}: the model or the loss fails on some test images."
    scored = run.val or run.test
    if scored and (own := run.objective.cautions(scored)):
        yield from (f"{text} {_better_fit(run)}" if text.startswith(NOTHING_LEARNED) else text for text in own)
    elif not run.progress.stop_reason and (fall := _recent_fall(run.progress.losses)):
        before, last, passes = fall
        yield (
            f"Training has not converged: the {'validation' if run.val else 'training'} loss fell from "
            f"{before:.3g} to {last:.3g} in the last {counted(passes, 'epoch')}. "
            f"A higher train.{length_key(run)} would likely score better."
        )
