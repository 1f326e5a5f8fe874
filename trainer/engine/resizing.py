"""train.progressive_resize: the early steps, which learn coarse features, train on smaller and so cheaper images."""

from collections.abc import Sequence

from torch import nn

from trainer.loading.finishing import Batch


def stages(scales: Sequence[float] | None, total_steps: int) -> list[tuple[float, range]]:
    """Return each scale with its equal part of the steps. However short the run, it ends at the last scale."""
    scales = scales or [1.0]
    bounds = [total_steps * part // len(scales) for part in range(len(scales) + 1)]
    return [(scale, range(bounds[part], bounds[part + 1])) for part, scale in enumerate(scales)]


def scale_at(step: int, scales: Sequence[float] | None, total_steps: int) -> float:
    if not scales:
        return 1.0
    return next(scale for scale, steps in stages(scales, total_steps) if step in steps)


def scaled_size(size: Sequence[int], scale: float) -> list[int]:
    return [max(1, round(side * scale)) for side in size]


def resized(batch: Batch, scale: float) -> Batch:
    if scale == 1:
        return batch
    size = scaled_size(batch.images.shape[2:], scale)
    # Down to half the size, every pixel has a part in the result even without the slower filter.
    return batch._replace(images=nn.functional.interpolate(batch.images, size, mode="bilinear", antialias=scale < 0.5))
