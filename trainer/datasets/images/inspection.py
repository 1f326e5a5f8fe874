"""Read every image of a data set, and note its size, its content and whether it can be read at all."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainer.console import progress_bar
from trainer.datasets.base import Indices, Split
from trainer.datasets.images.threads import map_rows
from trainer.errors import UserError


@dataclass(frozen=True)
class Inspection:
    """The arrays have an entry for each of `rows`."""

    rows: Indices  # those that can be read
    sizes: Indices  # height and width
    digests: NDArray[np.uint64]  # of the pixels, so that a copy in another lossless format counts as identical
    problems: list[str]


def inspect_split(split: Split, name: str) -> Inspection:
    def examine(index: int) -> tuple[int, int, int] | str:
        try:
            pixels = np.ascontiguousarray(split.images.read(int(split.rows[index])))
        except UserError as error:
            return str(error)
        digest = hashlib.sha256(str(pixels.shape).encode())
        digest.update(pixels.data)
        return pixels.shape[0], pixels.shape[1], int.from_bytes(digest.digest()[:8], "little")

    facts = np.zeros((len(split), 3), np.uint64)
    problems = []
    indices = range(len(split))
    with progress_bar(f"Reading {len(split):,} {name} images", len(split)) as advance:
        in_turn = split.images.runs_user_code
        for index, result in enumerate(
            map(examine, indices) if in_turn else map_rows(examine, indices, rows_per_task=16)
        ):
            if isinstance(result, str):
                problems.append(result)
            else:
                facts[index] = result
            advance(1)
    sound = facts[:, 0] > 0
    return Inspection(split.rows[sound], facts[sound, :2].astype(np.int64), facts[sound, 2], problems)


def identical_images(inspections: Mapping[str, Inspection]) -> list[list[tuple[str, int]]]:
    """The split and row of each copy, for every image that has several."""
    digests, counts = np.unique(np.concatenate([each.digests for each in inspections.values()]), return_counts=True)
    copies = defaultdict(list)
    for name, inspection in inspections.items():
        repeated = np.isin(inspection.digests, digests[counts > 1])
        for digest, row in zip(inspection.digests[repeated].tolist(), inspection.rows[repeated].tolist(), strict=True):
            copies[digest].append((name, row))
    return list(copies.values())
