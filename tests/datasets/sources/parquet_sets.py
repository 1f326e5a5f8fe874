"""Reads Parquet files through the shipped config."""

from trainer.config import compose, validate
from trainer.datasets import load_data


def load(root, *overrides):
    return load_data(validate(compose(["dataset=parquet", f"dataset.root={root}", *overrides])).dataset)
