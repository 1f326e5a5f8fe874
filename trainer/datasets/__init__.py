"""Data sources. Each yields images, labels and class names, and only those that run user code import torch."""

from trainer.config import build
from trainer.config.schema import DatasetConfig
from trainer.datasets.base import ArrayImages, Data, Images, Split
from trainer.datasets.holdout import hold_out, hold_out_fold

__all__ = ["ArrayImages", "Data", "Images", "Split", "load_data"]


def load_data(config: DatasetConfig, given: Data | None = None) -> Data:
    """Read the configured data, unless it is `given`, and hold out validation rows if it brings none."""
    data = given or _read(config)
    if config.fold is not None:
        return hold_out_fold(data, config.fold, config.folds, config.split_seed)
    return hold_out(data, config.val_fraction, config.split_seed)


def _read(config: DatasetConfig) -> Data:
    if config.target.startswith("trainer.datasets."):
        return build(config, "dataset")
    from trainer.datasets.custom import load_custom

    return load_custom(config, config.split_seed)
