"""What the teacher said of each training image, and its place in the cache."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trainer.datasets.base import Indices
from trainer.datasets.cache.folder import place_of
from trainer.datasets.cache.format import INDEX
from trainer.datasets.cache.store import Entry, NoRoom, replacing
from trainer.datasets.sources.numpy_files import open_npz
from trainer.errors import UserError
from trainer.reporting.log import log

MOST_DECOMPOSED = 2048  # images


class Lessons(NamedTuple):
    """The teacher's answers, with a row for each of `ids`. What is not taught has no columns."""

    ids: Indices  # ascending
    logits: Tensor  # calibrated, and in the student's order
    directions: Tensor  # of the embeddings

    def about(self, ids: Indices, device: torch.device) -> list[Tensor]:
        places = torch.from_numpy(np.searchsorted(self.ids, ids))
        return [table[places].to(device, non_blocking=device.type == "cuda") for table in self[1:]]


def directions_of(embeddings: Tensor) -> Tensor:
    """Return unit vectors from the mean, half whitened, so that a few strong axes do not drown out the others."""
    centred = embeddings - embeddings.mean(0)
    _, spreads, axes = torch.linalg.svd(centred[:: -(-len(centred) // MOST_DECOMPOSED)], full_matrices=False)
    shrinkage = 1 - (1 + spreads / spreads.mean().clamp(1e-12)).rsqrt()
    return nn.functional.normalize(centred - (centred @ axes.T * shrinkage) @ axes)


def read_table(key: str) -> Tensor | None:
    """Return the cached table, or None if it is absent or damaged."""
    with suppress(OSError, KeyError, UserError), open_npz(place_of(key) / INDEX) as arrays:
        return torch.from_numpy(arrays["table"]())
    return None


def write_table(key: str, table: Tensor, limit: float) -> None:
    try:
        with (entry := Entry(key)).writing():
            entry.reserve(table.nbytes, limit)
            with replacing(entry.folder / INDEX) as file:
                np.savez(file, table=table.numpy())
    except (OSError, NoRoom) as error:
        log.warning(f"The teacher's answers cannot be kept for later runs: {error}.")
