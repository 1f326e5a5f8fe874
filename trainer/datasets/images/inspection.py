"""Read every image of a data set, and note its size, its content and whether it can be read at all."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.base import Indices, Split
from trainer.datasets.images.threads import map_rows
from trainer.errors import UserError


@dataclass(frozen=True)
class Inspection:
    """What reading a split found. The arrays have an entry for each of `rows`."""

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
    title, in_threads = f"Reading {len(split):,} {name} images", not split.images.runs_user_code
    results = map_rows(examine, range(len(split)), rows_per_task=16, in_threads=in_threads, title=title)
    for index, result in enumerate(results):
        if isinstance(result, str):
            problems.append(result)
        else:
            facts[index] = result
    sound = facts[:, 0] > 0
    return Inspection(split.rows[sound], facts[sound, :2].astype(np.int64), facts[sound, 2], problems)


def identical_images(inspections: Mapping[str, Inspection]) -> list[list[tuple[str, int]]]:
    """Return the split and row of each copy, for every image that has several."""
    digests, counts = np.unique(np.concatenate([each.digests for each in inspections.values()]), return_counts=True)
    copies = defaultdict(list)
    for name, inspection in inspections.items():
        repeated = np.isin(inspection.digests, digests[counts > 1])
        for digest, row in zip(inspection.digests[repeated].tolist(), inspection.rows[repeated].tolist(), strict=True):
            copies[digest].append((name, row))
    return list(copies.values())
