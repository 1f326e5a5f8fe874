"""Data sources. Each yields images, labels and class names, and none of them imports torch."""

from trainer.config import build
from trainer.config.schema import DatasetConfig
from trainer.datasets.base import ArrayImages, Data, Images, Split
from trainer.datasets.holdout import hold_out, hold_out_fold
from trainer.errors import UserError

__all__ = ["ArrayImages", "Data", "Images", "Split", "load_data"]


def load_data(config: DatasetConfig, given: Data | None = None) -> Data:
    """Read the configured data, unless it is `given`, and hold out validation rows if it brings none."""
    data = given or build(config, "dataset")
    if not isinstance(data, Data):
        raise UserError(
            f"dataset._target_ ({config.target}) returned a {type(data).__name__}, not a trainer.datasets.Data."
        )
    if config.fold is not None:
        return hold_out_fold(data, config.fold, config.folds, config.split_seed)
    return hold_out(data, config.val_fraction, config.split_seed)
