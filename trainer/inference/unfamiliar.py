"""Finds a model's familiarity score: the stored one, or else one fitted on the run's images."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from trainer.console import console
from trainer.errors import UserError
from trainer.features.familiarity import Familiarity, fit_familiarity
from trainer.inference.data import own_data
from trainer.inference.forward import WithEmbedding, outputs_in_batches
from trainer.inference.opening import Trained
from trainer.training.normalization import with_recorded_normalization

SAMPLED = 500  # images of each split


def familiarity_of(trained: Trained) -> Familiarity:
    if state := trained.checkpoint.get("familiarity"):
        return Familiarity(state)
    data = own_data(trained)
    if not (data and data.val):
        raise UserError(
            f"predict.unfamiliar=true: {trained.file} holds no threshold, and its run's validation images are not at "
            "hand to set one. Use the option on the run's folder, with dataset.root=PATH if they have moved, or "
            "train with a validation split."
        )
    console.print("Learning what is familiar from the run's images")
    config = trained.config.model_copy(update={"transform": trained.stored.transform})
    trained = replace(trained, config=with_recorded_normalization(config, trained.inputs.normalize))
    outputs, groups, width = [], [], len(trained.classes)
    wrap = partial(WithEmbedding, views=config.tta)
    for split in (data.train, data.val):
        rows = np.random.default_rng(0).permutation(split.rows)[:SAMPLED]
        outputs += [values for _, values in outputs_in_batches(trained, split.images, wrap, None, rows.tolist())]
        groups.append(rows if split.groups is None else split.groups[rows])
    table = torch.cat(outputs)
    val = torch.arange(len(groups[0]), len(table))
    state = fit_familiarity(table[:, width:], np.concatenate(groups), val, table[val, :width], trained.objective)
    if not state:
        raise UserError(
            f"predict.unfamiliar=true needs 20 validation images and dozens of distinct ones to train on. The run has "
            f"{len(val)} and {len(groups[0])}. Add images or subjects, or raise dataset.val_fraction."
        )
    trained.checkpoint["familiarity"] = state  # for the next call
    return Familiarity(state)
