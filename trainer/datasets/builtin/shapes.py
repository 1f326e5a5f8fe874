"""Generated pictures of ten shapes, so that training works with no download."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt, PositiveInt

from trainer.datasets.base import ArrayImages, Data, Pixels, Split
from trainer.datasets.readers import reader

Floats = NDArray[np.floating[Any]]

SIZE = 32
STENCIL_SIZE = 96
STENCIL_REACH = 1.25  # a stencil covers this far from its centre, so its border is empty
EDGE_WIDTH = 0.1  # about one pixel of the picture
CLUTTER_PIECES = 2
CHUNK = 64  # pictures painted at once, few enough to stay in the CPU's cache


def _disc(x: Floats, y: Floats, radius: float) -> Floats:
    return np.hypot(x, y) - radius


def _box(x: Floats, y: Floats, half_width: float, half_height: float) -> Floats:
    return np.maximum(abs(x) - half_width, abs(y) - half_height)


def _sides(x: Floats, y: Floats, count: int, distance: float) -> Floats:
    """Return how far each point is beyond each side of a regular polygon, farthest last."""
    angles = np.arange(count)[:, None, None] * 2 * np.pi / count
    return np.sort(x * np.sin(angles) + y * np.cos(angles) - distance, axis=0)


# Distance from the outline, negative inside. Each shape is its own mirror image, so a flip keeps the class.
SHAPES: dict[str, Callable[[Floats, Floats], Floats]] = {
    "bars": lambda x, y: _box(x, abs(y) - 0.45, 0.75, 0.2),
    "crescent": lambda x, y: np.maximum(_disc(x, y, 0.9), -_disc(x, y - 0.5, 0.7)),
    "cross": lambda x, y: np.minimum(_box(x, y, 0.95, 0.24), _box(x, y, 0.24, 0.95)),
    "disc": lambda x, y: _disc(x, y, 0.8),
    "frame": lambda x, y: abs(_box(x, y, 0.58, 0.58)) - 0.16,
    "ring": lambda x, y: abs(_disc(x, y, 0.68)) - 0.17,
    "square": lambda x, y: _box(x, y, 0.7, 0.7),
    "star": lambda x, y: _sides(x, y, 5, 0.33)[-2],
    "tee": lambda x, y: np.minimum(_box(x, y + 0.45, 0.75, 0.22), _box(x, y - 0.15, 0.22, 0.75)),
    "triangle": lambda x, y: _sides(x, y, 3, 0.52)[-1],
}
CLUTTER: list[Callable[[Floats, Floats], Floats]] = [
    lambda x, y: _box(x, y, 1.1, 0.08),
    lambda x, y: np.maximum(abs(_disc(x, y + 0.5, 0.9)) - 0.08, -y),
    lambda x, y: _disc(abs(x) - 0.6, y, 0.22),
]


@reader
def load_shapes(
    train_size: PositiveInt = 14_000,
    test_size: NonNegativeInt = 2_000,
) -> Data:
    """Generate the data set, with the same pictures every time."""
    axis = np.linspace(-STENCIL_REACH, STENCIL_REACH, STENCIL_SIZE, dtype=np.float32)
    distances = np.stack([outline(*np.meshgrid(axis, axis)) for outline in [*SHAPES.values(), *CLUTTER]])
    stencils = np.clip(0.5 - distances / EDGE_WIDTH, 0, 1).astype(np.float32)
    return Data(
        classes=list(SHAPES),
        train=_generate(stencils, train_size, seed=1),
        test=_generate(stencils, test_size, seed=2) if test_size else None,
        source="generated",
    )


def _generate(stencils: Floats, count: int, seed: int) -> Split:
    random = np.random.default_rng(seed)
    labels = np.arange(count, dtype=np.int64) % len(SHAPES)
    pixels = np.empty((count, SIZE, SIZE, 3), np.uint8)
    for start in range(0, count, CHUNK):
        _paint(pixels[start : start + CHUNK], labels[start : start + CHUNK], stencils, random)
    return Split.whole(ArrayImages(pixels), labels)


def _paint(out: Pixels, labels: NDArray[np.int64], stencils: Floats, random: np.random.Generator) -> None:
    """Paint a shaded background, the shape, clutter on top of it, then noise. No colour depends on the label."""
    count = len(labels)
    axis = np.arange(SIZE, dtype=np.float32) - (SIZE - 1) / 2
    x, y = axis, axis[:, None]

    def uniform(low: float, high: float, channels: int = 1) -> Floats:
        return random.uniform(low, high, (count, channels, 1, 1)).astype(np.float32)

    def tint(low: float, high: float) -> Floats:
        direction = random.normal(size=(count, 3, 1, 1)).astype(np.float32)
        return direction / np.linalg.norm(direction, axis=1, keepdims=True) * uniform(low, high)

    def stamp(which: NDArray[np.int64], radius: Floats, max_shift: float, max_turn: float) -> Floats:
        """Return the stencils `which`, each turned, squeezed, scaled and moved at random."""
        angle = uniform(-max_turn, max_turn)
        dx, dy = x - uniform(-max_shift, max_shift), y - uniform(-max_shift, max_shift)
        index = which.astype(np.int32).reshape(count, 1, 1, 1)
        for turn in (angle + np.pi / 2, angle):  # the stencil's row, then its column
            zoom = uniform(0.9, 1.1) * STENCIL_SIZE / (2 * STENCIL_REACH * radius)
            position = dx * (zoom * np.cos(turn)) + (dy * (zoom * np.sin(turn)) + STENCIL_SIZE / 2)
            index = index * STENCIL_SIZE + position.clip(0, STENCIL_SIZE - 1).astype(np.int32)
        return stencils.take(index)

    canvas = (uniform(90, 165, 3) + uniform(-1.5, 1.5, 3) * x) + uniform(-1.5, 1.5, 3) * y
    canvas += stamp(labels, uniform(7.5, 12), max_shift=3, max_turn=np.pi / 6) * tint(55, 160)
    for _ in range(CLUTTER_PIECES):
        piece = random.integers(len(SHAPES), len(stencils), count)
        canvas += stamp(piece, uniform(7, 13), max_shift=11, max_turn=np.pi) * tint(35, 110)
    canvas += random.integers(-128, 128, canvas.shape, np.int8) * uniform(0.06, 0.24)
    canvas.clip(0, 255, out=canvas)
    for channel in range(3):
        out[..., channel] = canvas[:, channel]
