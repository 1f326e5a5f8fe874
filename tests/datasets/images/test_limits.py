import os
import socket
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.datasets.image_files import encode, noise
from tests.datasets.images.tools import contiguous, pages, tiff, with_size
from trainer.datasets.images.decode import Decoding, UnreadableImage, read_file

SIDE = 30_000


def declaring(format, folder):
    if format in ("JPEG", "PNG"):
        return with_size(format, SIDE)
    if format == "TIFF":
        return resized_tiff(tiff(noise()), SIDE, folder)
    if format == "WEBP":  # only an animation's canvas can be so large
        data = bytearray(encode(noise(), format, save_all=True, append_images=[Image.fromarray(noise(1))]))
        data[24:30] = (SIDE - 1).to_bytes(3, "little") * 2
        return bytes(data)
    data = bytearray(encode(noise(), format))
    layout, offset = ("<HH", 6) if format == "GIF" else ("<II", 18)
    struct.pack_into(layout, data, offset, SIDE, SIDE)
    return bytes(data)


def resized_tiff(data, side, folder):
    (path := folder / "x.tif").write_bytes(data)
    with tifffile.TiffFile(path, mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(side)
    return path.read_bytes()


@pytest.mark.parametrize("decoding", [Decoding(), Decoding(3, (0, 9))])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "GIF", "BMP", "WEBP"])
def test_a_tiny_file_may_not_declare_a_huge_image(tmp_path, format, decoding):
    with pytest.raises(UnreadableImage, match=r"x\.jpg: it declares 30,000 by 30,000 .* limit of 250,000,000 pixels"):
        decoding.decode(declaring(format, tmp_path), "x.jpg")


def test_bands_count_towards_the_limit(tmp_path):
    data = resized_tiff(contiguous(np.zeros((2, 2, 100), np.uint16)), 5000, tmp_path)
    with pytest.raises(UnreadableImage, match="of 200 bytes each, over the limit of 3,750,000 pixels"):
        Decoding(100).decode(data, "x")
    with pytest.raises(UnreadableImage, match="limit of 1,024 bands"):
        Decoding(1100).decode(pages(np.zeros((2, 2, 1100), np.uint8)), "x")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such files")
def test_pipes_sockets_and_devices_are_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe.jpg")
    (tmp_path / "device.jpg").symlink_to(os.devnull)
    with socket.socket(socket.AF_UNIX) as own:
        own.bind("socket.jpg")
        for name in ("pipe.jpg", "device.jpg", "socket.jpg"):
            with pytest.raises(UnreadableImage, match=f"{name}: .* not an ordinary file"):
                read_file(name, name)
