"""How large an image may say that it is."""

import logging
import os
import threading

from PIL import Image

MAX_PIXELS = 1_000_000_000
MAX_SIDE = 2**24  # Pillow reports a much longer row as a lack of memory
MAX_BANDS = 1024
# A file of under SMALL_FILE bytes cannot be a real picture of more than this, and decoding it would take gigabytes.
SMALL_FILE, SMALL_FILE_PIXELS = 50_000_000, 250_000_000


def check_size(width: int, height: int, file_size: int, pixel_bytes: int = 3) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"it has more than the limit of {MAX_PIXELS:,} pixels")
    if max(width, height) > MAX_SIDE:
        raise ValueError(f"it is {width:,} by {height:,} pixels, and a side may have {MAX_SIDE:,} at most")
    is_small = file_size < SMALL_FILE
    limit = (SMALL_FILE_PIXELS if is_small else MAX_PIXELS) * 3 // max(3, pixel_bytes)
    if width * height > limit:
        deep = f" of {pixel_bytes:,} bytes each" if pixel_bytes > 3 else ""
        small = f" for a file of under {SMALL_FILE // 10**6} MB" if is_small else ""
        raise ValueError(f"it declares {width:,} by {height:,} pixels{deep}, over the limit of {limit:,} pixels{small}")


class _LibrarySettings:
    """Settings of the whole process, changed for as long as any thread is decoding. Pillow's own limit refuses a
    200-megapixel photo, and it and tifffile log what they dislike, which the error says better.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._before = threading.Lock(), 0, Image.MAX_IMAGE_PIXELS
        for name in ("PIL.TiffImagePlugin", "tifffile"):
            logging.getLogger(name).addFilter(lambda _: not self._users)
        if hasattr(os, "register_at_fork"):
            lock = self._lock
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = Image.MAX_IMAGE_PIXELS
                Image.MAX_IMAGE_PIXELS = self._before and max(self._before, MAX_PIXELS)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                Image.MAX_IMAGE_PIXELS = self._before


LIBRARY_SETTINGS = _LibrarySettings()
