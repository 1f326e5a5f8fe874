"""Refuses batches that cannot fit in memory, as the system would rather kill the process than say so."""

import math

from trainer.errors import UserError
from trainer.host import available_memory
from trainer.loading.order import SampleOrder
from trainer.loading.workers import Itinerary
from trainer.transforms.step import Size

USUAL_QUEUE = 32  # jobs; the defaults ask for no more


def refuse_huge_batch(order: SampleOrder, size: Size, pixel_bytes: int, key: str) -> None:
    count = order.own_batch_size
    if (needed := count * math.prod(size) * pixel_bytes) > (free := available_memory()):
        raise UserError(
            f"A batch of {count:,} images of {size[0]}×{size[1]} {_past_the_limit(needed, free)} "
            f"Lower loader.batch_size, or have {key} resize or crop to a smaller size."
        )


def refuse_long_queue(jobs: int, order: SampleOrder, itinerary: Itinerary, sample_bytes: int) -> None:
    batches = jobs * min(itinerary.chunk_length, len(order))
    if not itinerary.across_epochs:
        batches = min(batches, len(order))
    if jobs > USUAL_QUEUE and (needed := batches * order.own_batch_size * sample_bytes) > (free := available_memory()):
        raise UserError(
            f"Preparing {batches:,} batches ahead {_past_the_limit(needed, free)} "
            "Lower loader.prefetch_factor or loader.num_workers."
        )


def _past_the_limit(needed: int, free: int) -> str:
    return f"takes {needed / 1e9:,.1f} GB, and the limit is the free memory, {free / 1e9:,.1f} GB."
