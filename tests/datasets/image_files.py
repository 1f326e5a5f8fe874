"""Small image files and workbooks for the tests of decoding, folders, tables and the cache."""

import io
import re
import zipfile

import numpy as np
import openpyxl
from PIL import Image

from trainer.datasets.images.decode import Decoding


def noise(seed=0, height=12, width=16):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)


def photo(seed, height, width):
    """Smooth colours."""
    return np.asarray(Image.fromarray(noise(seed, 6, 8)).resize((width, height), Image.Resampling.BICUBIC))


def encode(image, format="PNG", **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, format, **options)
    return buffer.getvalue()


def write_files(root, *names, first=0):
    """A different PNG under each name, whatever its extension."""
    paths = [root / name for name in names]
    for seed, path in enumerate(paths, first):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(noise(seed)))
    return paths


def workbook(**sheets):
    """The same bytes at any time of day."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(dated := io.BytesIO())
    with zipfile.ZipFile(dated) as source, zipfile.ZipFile(undated := io.BytesIO(), "w") as target:
        for name in source.namelist():
            part = source.read(name)
            if name == "docProps/core.xml":
                part = re.sub(rb">[-\d]+T[:\d]+Z<", b">2020-01-01T00:00:00Z<", part)
            target.writestr(zipfile.ZipInfo(name), part, zipfile.ZIP_DEFLATED)
    return undated.getvalue()


def all_pixels(images):
    return [images.read(row).tolist() for row in range(len(images))]


def decode_image(source, channels, name):
    return Decoding(channels).decode(source, name)
