"""Lays one sketch over another, whatever its crop, turn and slight rotation, and says how much they then differ."""

import numpy as np
from numpy.typing import NDArray

from trainer.datasets.images.copies import Floats
from trainer.datasets.images.near_copies import turns, unit
from trainer.datasets.images.sketches import CENTRE, SIDE, detail_of

# An image reaches from -1 to 1. The middle of one is sought in windows of the other: a size and a centre on each axis.
MIDDLE, SAMPLES = 0.6, 7
WINDOWS = np.array([(size, centre) for size in (0.42, 0.5, MIDDLE) for centre in np.linspace(-0.3, 0.3, 7)])
LEAST_COSINE, STEPS = 0.75, 4  # of the best window for it to be refined, and the steps of that
LEAST_AREA = 0.3  # smaller parts hold too few pixels of the whole

_PIXELS = np.linspace(1 / SIDE - 1, 1 - 1 / SIDE, SIDE, dtype=np.float32)
_POINTS = np.stack([np.tile(_PIXELS, SIDE), _PIXELS.repeat(SIDE), np.ones(SIDE**2, np.float32)])
_SAMPLES = np.linspace(1 / SAMPLES - 1, 1 - 1 / SAMPLES, SAMPLES)


def _sampler(places: NDArray[np.floating], reach: float) -> Floats:
    """Return the matrix that averages a line of pixels around each of the places."""
    weights = np.maximum(1 - np.abs(places[:, None] - _PIXELS) / reach, 0).astype(np.float32)
    return weights / weights.sum(1, keepdims=True)


_WINDOWS = np.stack([_sampler(centre + size * _SAMPLES, 2 * size / SAMPLES) for size, centre in WINDOWS], 1)
_MIDDLE = _sampler(MIDDLE * _SAMPLES, 2 * MIDDLE / SAMPLES)
_SOFT, _BLURRED = _sampler(_PIXELS, 4 / SIDE), _sampler(_PIXELS, 7 / SIDE)


def aligned_distances(parts: Floats, wholes: Floats) -> Floats:
    """Return one minus the cosine of each part's detail with that of its place in the whole, or 1 if it has none."""
    parts, warps, cosines = _best_windows(parts, wholes)
    distances, likely = np.ones_like(cosines), cosines > LEAST_COSINE
    if likely.any():
        parts, wholes = parts[likely], wholes[likely]
        distances[likely] = _distances(parts, wholes, _refined(parts, wholes, warps[likely]))
    return distances


def _best_windows(parts: Floats, wholes: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each part in its best turn, the affine map from it to the best window of the whole, and their cosine."""
    count, choices = len(parts), len(WINDOWS)
    middles = np.stack([unit(each.swapaxes(1, 2)) for each in turns(_MIDDLE @ _sharp(parts) @ _MIDDLE.T)], 1)
    bands = _WINDOWS.reshape(-1, SIDE) @ _sharp(wholes)
    windows = (bands[:, None] @ _WINDOWS.swapaxes(1, 2).copy()).reshape(count, SAMPLES**2, choices**2)
    norms = np.sqrt(np.einsum("nij,nij->nj", windows, windows))[:, None] + 1e-6
    cosines = (middles @ windows / norms).reshape(count, -1)
    turn, row, column = np.unravel_index(cosines.argmax(1), (8, choices, choices))
    warps = np.zeros((count, 2, 3), np.float32)
    warps[:, 0, ::2], warps[:, 1, 1:] = WINDOWS[column] / [MIDDLE, 1], WINDOWS[row] / [MIDDLE, 1]
    return np.stack(turns(parts))[turn, np.arange(count)], warps, cosines.max(1)


def _refined(parts: Floats, wholes: Floats, warps: Floats) -> Floats:
    """Improve the affine maps by Gauss-Newton steps, as Lucas and Kanade do, with a gain as the seventh unknown."""
    target, sharp = _sharp(parts).reshape(len(parts), -1, 1), _sharp(wholes)
    layers = np.stack([sharp, *np.gradient(sharp, 2 / SIDE, axis=(2, 1))], 1)
    for _ in range(STEPS):
        values, weights = _warped(layers, warps, "bilinear")
        jacobian = np.hstack([values[:, 1:2] * _POINTS, values[:, 2:] * _POINTS, values[:, :1]])
        weighted = jacobian * weights[:, None]
        step = np.linalg.solve(weighted @ jacobian.swapaxes(1, 2) + np.eye(7), weighted @ target).astype(np.float32)
        warps = warps + (step[:, :6] / step[:, 6:].clip(0.3)).reshape(-1, 2, 3)
    return warps


def _distances(parts: Floats, wholes: Floats, warps: Floats) -> Floats:
    """Compare the detail where the images overlap. A small part shows more than the whole does, so it is softened."""
    aligned, weights = _warped(wholes[:, None], warps, "bicubic")
    area = np.linalg.det(warps[:, :, :2])
    parts = parts + (1 / area.clip(0.5, 1) - 1)[:, None, None] * (_SOFT @ parts @ _SOFT.T - parts)
    inner = np.sqrt(weights).reshape(parts.shape)[:, 1:-1, 1:-1]
    one, other = (unit(detail_of(each.reshape(parts.shape)) * inner) for each in (parts, aligned))
    return 1 - np.einsum("ni,ni->n", one, other) * (area > LEAST_AREA)


def _warped(layers: Floats, warps: Floats, mode: str) -> tuple[Floats, Floats]:
    """Sample each layer where the map takes the pixels. Also return their weights, which are 0 beyond the edge."""
    import torch

    places = warps @ _POINTS
    grid = torch.from_numpy(places).mT[:, None]
    values = torch.nn.functional.grid_sample(torch.from_numpy(layers), grid, mode, "border", False)
    return values[:, :, 0].numpy(), (np.abs(places).max(1) < 1 - 2 / SIDE) * CENTRE.ravel()


def _sharp(images: Floats) -> Floats:
    """Take the local mean away, so that the light does not decide."""
    return images - _BLURRED @ images @ _BLURRED.T
