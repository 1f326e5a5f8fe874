"""The most that a key may be, where more would hang the machine or fill its memory rather than fail."""

import os
import re

from trainer.config.checking import show
from trainer.config.tree import Tree, leaves
from trainer.errors import UserError

MOST_THREADS = max(256, 4 * (os.cpu_count() or 1))
LIMITS = {
    "loader.num_workers": MOST_THREADS,
    "train.threads": MOST_THREADS,
    "strategy.devices": MOST_THREADS,
    "loader.prefetch_factor": 1024,
    "loader.batch_size": 1_000_000_000,
    "strategy.timeout_minutes": 10_000_000,
}
# These are arguments of a `_target_`, and mean something else to a user's own.
BUILT_IN_LIMITS = {
    "dataset.train_size": 1_000_000,
    "dataset.test_size": 1_000_000,
    "dataset.timeout": 10_000_000,
    "model.widths": 8192,
    "model.width": 1024,
    "model.hidden": 65_536,
    "model.depth": 256,
    "model.stride": 1024,
    "optimizer.iterations": 1000,
}


def refuse_excess(tree: Tree) -> None:
    """Refuse a value that is past its limit.

    The limits are not in the schema, so that a stored run that is past a limit still opens with a lower value.
    """
    for key, value in leaves(tree):
        section = tree.get(key.partition(".")[0])
        is_built_in = isinstance(section, dict) and str(section.get("_target_")).startswith("trainer.")
        ungrouped = re.sub(r"\.groups\.[^.]+", "", key)
        most = LIMITS.get(key) or (BUILT_IN_LIMITS.get(ungrouped) if is_built_in else None)
        numbers = value if isinstance(value, list) else [value]
        if most and any(isinstance(each, int | float) and each > most for each in numbers):
            raise UserError(f"{key}={show(value)}: must be at most {most:,}.")
