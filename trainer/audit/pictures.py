"""Small pictures, to be held inside the page."""

import base64
import io

import numpy as np
from PIL import Image
from torch import Tensor

from trainer.datasets.base import Pixels

SIDE, QUALITY = 208, 55
GLOW = np.array([255, 60, 0], np.float32)


def thumbnail(pixels: Pixels) -> str:
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels)
        low, high = min(0, pixels.min()), max(1, pixels.max())
        pixels = ((pixels - low) / (high - low) * 255).astype(np.uint8)
    image = Image.fromarray(pixels[:, :, :3] if pixels.shape[2] >= 3 else pixels[:, :, 0])
    image.thumbnail((SIDE, SIDE))
    image.save(file := io.BytesIO(), "WEBP", quality=QUALITY, method=1)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"


def under_heat(seen: Tensor, heat: Tensor) -> Pixels:
    """Return the model's input in grey, glowing where it found its reasons."""
    grey = np.nan_to_num(seen.mean(0).numpy())
    grey = (grey - grey.min()) / (np.ptp(grey) or 1) * 200
    glow = Image.fromarray(heat.numpy()).resize(grey.shape[::-1], Image.Resampling.BICUBIC)
    share = 0.85 * np.asarray(glow).clip(0, 1)[:, :, None]
    return (grey[:, :, None] * (1 - share) + GLOW * share).astype(np.uint8)
