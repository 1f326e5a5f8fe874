"""Making a photo smaller before any transform sees it."""

import numpy as np
from PIL import Image

from trainer.datasets.base import Pixels


def kept_eighths(shorter_side: int, decode_size: int | None) -> int:
    """Return the fewest eighths of a side that reach `decode_size`. Over four, a JPEG decodes as fast whole."""
    eighths = -(-8 * decode_size // shorter_side) if decode_size else 8
    return eighths if eighths <= 4 else 8


def in_eighths(size: tuple[int, ...], eighths: int) -> tuple[int, int]:
    return -(-size[0] * eighths // 8), -(-size[1] * eighths // 8)


def shrunk(pixels: Pixels, height: int, width: int) -> Pixels:
    """Resize bilinearly, with antialiasing."""
    channels = pixels.shape[2]
    # Pillow copies a colour array under the GIL but only views a grey one, so the rows are shrunk first, as grey.
    rows = Image.fromarray(pixels.reshape(len(pixels), -1))
    short = np.asarray(rows.resize((rows.width, height), Image.Resampling.BILINEAR)).reshape(height, -1, channels)
    parts = [short] if channels == 3 else short.transpose(2, 0, 1)  # Pillow would take a fourth for alpha
    resized = (Image.fromarray(part).resize((width, height), Image.Resampling.BILINEAR) for part in parts)
    return np.dstack(list(map(np.asarray, resized)))
