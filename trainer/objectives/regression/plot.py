"""The dashboard's plot of predicted against true values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from trainer.reporting.drawing import GAP, LINE, drawable_name, text_mask

SIDE, LEFT, TOP, BOTTOM = 280, 72, 2 * LINE, 3 * LINE
MOST_PANELS, PANELS_IN_A_ROW, MOST_POINTS = 12, 3, 5000
DOT = (8, 69, 148, 110)


def predicted_against_true(labels: NDArray[Any], predictions: NDArray[Any], names: Sequence[str]) -> Image.Image:
    count, step = min(len(names), MOST_PANELS), -(-len(labels) // MOST_POINTS)
    panels = [_panel(labels[::step, at], predictions[::step, at], drawable_name(names, at)) for at in range(count)]
    width, height = panels[0].size
    chart = Image.new("RGB", (width * min(count, PANELS_IN_A_ROW), height * -(-count // PANELS_IN_A_ROW)), "white")
    for at, panel in enumerate(panels):
        chart.paste(panel, (at % PANELS_IN_A_ROW * width, at // PANELS_IN_A_ROW * height))
    return chart


def _panel(truth: NDArray[Any], predicted: NDArray[Any], name: str) -> Image.Image:
    """Plot one target. Both axes have the same range, so a perfect model's points lie on the diagonal."""
    points = np.column_stack([truth, predicted]).astype(np.float64)
    points = points[np.isfinite(points).all(1)]
    low, high = (points.min(), points.max()) if len(points) else (0.0, 1.0)
    panel = Image.new("RGB", (LEFT + SIDE + 3 * GAP, TOP + SIDE + BOTTOM), "white")
    draw = ImageDraw.Draw(panel, "RGBA")
    draw.rectangle((LEFT, TOP, LEFT + SIDE, TOP + SIDE), outline="gray")
    draw.line((LEFT, TOP + SIDE, LEFT + SIDE, TOP), fill="silver")
    for across, up in GAP + (points - low) / ((high - low) or 1) * (SIDE - 2 * GAP):
        x, y = LEFT + across, TOP + SIDE - up
        draw.ellipse((x - 2, y - 2, x + 2, y + 2), fill=DOT)

    def write(text: str, x: int, y: int, align: float) -> None:
        mask = text_mask(text, SIDE)
        panel.paste("black", (x - int(mask.width * align), y), mask)

    write(name, LEFT + SIDE // 2, TOP - LINE - 2, 0.5)
    for share, text, title in ((0, f"{low:.4g}", ""), (0.5, "true", "predicted"), (1, f"{high:.4g}", "")):
        write(text, LEFT + int(share * SIDE), TOP + SIDE + GAP, share)
        write(title or text, LEFT - GAP, TOP + int((1 - share) * (SIDE - LINE)), 1)
    return panel
