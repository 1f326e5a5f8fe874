"""What to try next for a better model, with the command."""

from collections.abc import Iterator
from typing import NamedTuple

from trainer.callbacks.cautions import is_from_scratch_on_few_photos, length_key
from trainer.config import Config
from trainer.config.commands import command_line, data_overrides
from trainer.datasets import Data
from trainer.engine.run import Run
from trainer.models.from_timm import DEFAULT_BACKBONE, LARGER_BACKBONE

RISE = 1.1  # of the validation loss over its lowest, which tells that the model has begun to learn by heart
SMALL_SIZE, LARGE_SIZE = 168, 224


class Suggestion(NamedTuple):
    reason: str
    command: str


def next_steps(run: Run) -> list[Suggestion]:
    """Suggest the likeliest gain from the model, and then the audit."""
    if run.config.dataset.name == "given":  # no command can reach data that came from Python
        return []
    audit = command_line("task=audit", f"run={run.folder}")
    return [*list(_for_the_model(run))[:1], Suggestion("See what it gets wrong, and which labels may be wrong", audit)]


def photos_command(config: Config, data: Data) -> str | None:
    overrides = data_overrides(config) if is_from_scratch_on_few_photos(config, data) else None
    return command_line("experiment=photos", *overrides) if overrides else None


def _for_the_model(run: Run) -> Iterator[Suggestion]:
    config, again, losses = run.config, ("task=train", f"run={run.folder}"), run.progress.losses
    model, size = config.model.arguments, config.transform.size
    if command := photos_command(config, run.data):
        yield Suggestion("Start from a pretrained model", command)
    if losses and losses[-1] == min(losses) and not run.progress.stop_reason and run.step:
        key = length_key(run)
        longer = f"train.{key}={2 * getattr(config.train, key):.15g}"
        yield Suggestion("Train for twice as long, as the loss was lowest at the end", command_line(*again, longer))
    if model.get("name") == DEFAULT_BACKBONE and config.train.head_penalty and not config.train.init_from:
        afresh = [*again, *(["train.time_limit=null"] if config.train.time_limit else []), "train.head_penalty=auto"]
        if isinstance(size, int) and size < SMALL_SIZE:
            yield Suggestion("Show it larger images", command_line(*afresh, f"transform.size={LARGE_SIZE}"))
        if not model.get("weights_file"):
            command = command_line(*afresh, f"model.name={LARGER_BACKBONE}")
            yield Suggestion("Try a larger backbone, which takes about four times as long", command)
    erases = any(each and each.target.endswith("RandomErasing") for each in config.transform.train.values())
    if run.val and losses and losses[-1] > RISE * min(losses) > 0 and not (erases or config.train.head_penalty):
        step = "+transform.train.erase._target_=torchvision.transforms.v2.RandomErasing"
        yield Suggestion(
            "Hide parts of the training images, as the validation loss has risen", command_line(*again, step)
        )
