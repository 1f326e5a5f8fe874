"""Runs a module over whole splits, into one table whose order depends on neither the batches nor the ranks."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from trainer.datasets.base import Indices
from trainer.errors import RunError
from trainer.loading.loader import Loader
from trainer.strategies.single import Strategy

Rows = tuple[Indices, Tensor]  # some places in the table, and a value for each
Compute = Callable[[Iterable[Rows]], Iterable[Rows]]  # from the inputs to the outputs, which it may regroup


def count_views(loader: Loader) -> int:
    return (loader.order.views or 1) if loader.order.noise_width else 1


def count_rows(loaders: Sequence[Loader]) -> int:
    return sum(count_views(loader) * loader.samples for loader in loaders)


@torch.no_grad()
def compute_table(
    loaders: Sequence[Loader], compute: Compute, strategy: Strategy, advance: Callable[[int], object]
) -> Tensor:
    """Return a float32 row on the host for each view of each image, ordered by loader, by view and by the image's id.

    Every rank computes its share and gets the whole table. `advance` is told each batch's size over all ranks. The
    loaders' workers are stopped afterwards.
    """
    table = None
    with closing(_inputs(loaders, advance)) as inputs:
        parts = compute(inputs)
        if strategy.world.ranks > 1:
            parts = chain.from_iterable(strategy.gather(list(parts)))
        for places, values in parts:
            if table is None:
                table = torch.empty((count_rows(loaders), values.shape[1]))
            table[places] = values
    assert table is not None
    return table


def batch_by_batch(forward: Callable[[Tensor], Tensor]) -> Compute:
    """Return a `Compute` that calls `forward` on each batch as the loader gives it."""
    return lambda batches: ((places, forward(inputs).float().cpu()) for places, inputs in batches if len(places))


def refuse_non_finite(features: Tensor) -> None:
    if not features.sum().isfinite():
        raise RunError("The model gives NaN or infinite features. Check the images, or try train.precision=fp32.")


def _inputs(loaders: Sequence[Loader], advance: Callable[[int], object]) -> Generator[Rows, None, None]:
    start = 0
    for loader in loaders:
        ids = np.sort(loader.order.rows)
        with closing(loader):
            for view in range(count_views(loader)):
                for index, batch in enumerate(loader.read(view)):
                    yield start + np.searchsorted(ids, batch.ids), batch.inputs
                    advance(loader.order.global_size(index))
                start += len(ids)
