"""The photos of a workload, the user's or generated ones: as they are, tiled to a camera's size, or packed in tars."""

import io
import struct
import tarfile
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageCms

from benchmarks.workload import SHARD_IMAGES, Workload
from trainer.errors import UserError

GENERATED_PHOTOS = 20
GENERATED_SIZES = ((500, 375), (375, 500), (500, 333), (320, 240), (800, 600))
DISPLAY_P3 = {b"rXYZ": (0.5151, 0.2412, -0.001), b"gXYZ": (0.292, 0.6922, 0.0419), b"bXYZ": (0.1571, 0.0666, 0.7841)}
CAMERA_SIZE = (4000, 3000)
MOSAICS = 16
DISTINCT_SHARDS = 8
TILES = 1000  # enough of ImageNet's size to fill the mosaics


def write(workload: Workload, source: Path | None) -> None:
    if workload.data != "camera":
        count = min(workload.images, DISTINCT_SHARDS * SHARD_IMAGES)
        photos = _read(source, count) if source else _generate(grain=10)
    else:
        photos = _read(source, TILES) if source else _generate(grain=4)  # a mosaic then takes about 3 MB
        tiles = (Image.open(io.BytesIO(photo)) for photo in cycle(photos))
        photos = [_mosaic(tiles) for _ in range(min(MOSAICS, workload.images))]
    (_write_shards if workload.data == "shards" else _write_files)(workload, islice(cycle(photos), workload.images))


def _write_files(workload: Workload, photos: Iterator[bytes]) -> None:
    for index, photo in enumerate(photos):
        path = workload.folder / "train" / str(index % 2) / f"{index:06}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(photo)


def _write_shards(workload: Workload, photos: Iterator[bytes]) -> None:
    """Beyond the distinct shards come links to them, so that more data takes no more disk."""
    for folder in (workload.folder, workload.converted):
        folder.mkdir(parents=True)
    paths = [workload.folder / f"train-{number:04}.tar" for number in range(-(-workload.images // SHARD_IMAGES))]
    for number, path in enumerate(paths):
        if number >= DISTINCT_SHARDS:
            path.hardlink_to(paths[number % DISTINCT_SHARDS])
            continue
        with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
            for index, photo in enumerate(islice(photos, SHARD_IMAGES), number * SHARD_IMAGES):
                for suffix, content in [("jpg", photo), ("cls", b"%d" % (index % 2))]:
                    member = tarfile.TarInfo(f"{index:06}.{suffix}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))


def _read(folder: Path, count: int) -> list[bytes]:
    """Spread evenly over the folder, since the first files would all be of one class."""
    paths = sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in {".jpg", ".jpeg"})
    count = min(count, len(paths))
    contents = (paths[index * len(paths) // count].read_bytes() for index in range(count))
    photos = [content for content in contents if content.startswith(b"\xff\xd8")]
    if not photos:
        raise UserError(f"There are no JPEG files under {folder}. Give --photos a folder of them, or leave it out.")
    return photos


def _generate(grain: float) -> list[bytes]:
    """Smooth colour with some grain, about as large as ImageNet's photos.

    Half are 4:2:0 and half 4:4:4. A tenth are progressive, and a seventh have a colour profile other than sRGB.
    """
    random = np.random.default_rng(0)
    photos = []
    for number, (width, height) in zip(range(GENERATED_PHOTOS), cycle(GENERATED_SIZES)):
        colour = Image.fromarray(random.integers(256, size=(12, 16, 3), dtype=np.uint8)).resize((width, height))
        pixels = np.asarray(colour) + random.normal(0, grain, size=(height, width, 1))
        photo = _encode(
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)),
            quality=92,
            subsampling="4:4:4" if number % 2 else "4:2:0",
            progressive=number % 11 == 0,
            icc_profile=_display_p3() if number % 7 == 1 else None,
        )
        photos.append(photo)
    return photos


def _display_p3() -> bytes:
    """The profile of many phones, which is sRGB's with other primaries."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    for tag, primary in DISPLAY_P3.items():
        (start,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, start + 8, *(round(each * 2**16) for each in primary))
    return bytes(profile)


def _mosaic(tiles: Iterator[Image.Image]) -> bytes:
    """The tiles keep their resolution: an enlarged photo has no detail, and would decode too fast."""
    canvas, top = Image.new("RGB", CAMERA_SIZE), 0
    while top < canvas.height:
        left, row_height = 0, canvas.height
        while left < canvas.width:
            tile = next(tiles)
            canvas.paste(tile, (left, top))
            left, row_height = left + tile.width, min(row_height, tile.height)
        top += row_height
    return _encode(canvas, quality=90, subsampling="4:2:0")


def _encode(image: Image.Image, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", **options)
    return file.getvalue()
