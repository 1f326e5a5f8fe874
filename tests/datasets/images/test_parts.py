"""Decoding only a part of a photo, and only to the size that is needed."""

import imagecodecs
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from tests.datasets.image_files import encode, noise, photo
from trainer.datasets.images.decode import Decoding, UnreadableImage
from trainer.datasets.images.files import FileImages
from trainer.datasets.images.viewing import Box, part_of

KINDS = {
    "4:2:0": {},
    "4:2:2": {"subsampling": 1},
    "4:4:4": {"subsampling": 0},
    "progressive": {"progressive": True},
    "restarts": {"restart_marker_rows": 1},
}


def turned(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return {"exif": exif}


def images_of(folder, data, decoding):
    (folder / "photo.jpg").write_bytes(data)
    return FileImages([folder / "photo.jpg"], decoding)


def assert_parts_are_cut_from_the_whole(images):
    whole, random = images.read(0), np.random.default_rng(0)
    for _ in range(25):  # all but the first stop after the box's last line
        top, left = (int(random.integers(side)) for side in whole.shape[:2])
        box = Box(top, left, *(int(random.integers(rest)) + 1 for rest in whole[top:, left:].shape[:2]))
        part, size = images.read_part(0, lambda _, box=box: box)
        assert size == whole.shape[:2]
        np.testing.assert_array_equal(part, part_of(whole, box))


@pytest.mark.parametrize("decode_size", [None, 100, 70, 50, 20])
@pytest.mark.parametrize("kind", KINDS)
def test_a_part_is_as_if_cut_from_the_whole(tmp_path, kind, decode_size):
    data = encode(noise(0, 203, 261), "JPEG", **KINDS[kind])
    assert_parts_are_cut_from_the_whole(images_of(tmp_path, data, Decoding(decode_size=decode_size)))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("decode_size", [None, 50])
def test_also_of_a_turned_photo(tmp_path, orientation, decode_size):
    data = encode(noise(0, 203, 261), "JPEG", **turned(orientation))
    assert_parts_are_cut_from_the_whole(images_of(tmp_path, data, Decoding(decode_size=decode_size)))


@pytest.mark.parametrize("profile", ["adobergb", "srgb"])
def test_also_of_a_photo_with_a_colour_profile(tmp_path, profile):
    data = encode(noise(0, 203, 261), "JPEG", icc_profile=imagecodecs.cms_profile(profile))
    assert_parts_are_cut_from_the_whole(images_of(tmp_path, data, Decoding(colour_profiles=True)))


@pytest.mark.parametrize(("mode", "format", "channels"), [("L", "JPEG", 1), ("CMYK", "JPEG", 3), ("RGB", "PNG", 3)])
def test_also_of_other_files(tmp_path, mode, format, channels):
    data = encode(Image.fromarray(noise(0, 203, 261)).convert(mode), format)
    assert_parts_are_cut_from_the_whole(images_of(tmp_path, data, Decoding(channels, decode_size=50)))


def test_a_damaged_file_is_refused_or_read_as_ever_however_little_of_it_is_needed(tmp_path):
    sound, random, refused = encode(noise(0, 96, 64), "JPEG"), np.random.default_rng(0), 0
    for trial in range(60):
        at = int(random.integers(700, len(sound) - 2))
        data = sound[:at] if trial % 2 else sound[:at] + bytes([255, random.integers(256)]) + sound[at + 2 :]
        images, box = images_of(tmp_path, data, Decoding()), Box(0, 0, 8, 8)
        try:
            whole = images.read(0)
        except UnreadableImage:
            whole, refused = None, refused + 1
        for _ in range(2):
            if whole is None:
                with pytest.raises(UnreadableImage, match=r"photo\.jpg"):
                    images.read_part(0, lambda _, box=box: box)
            else:
                np.testing.assert_array_equal(images.read_part(0, lambda _, box=box: box)[0], part_of(whole, box))
    assert 30 <= refused < 60


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize(
    ("decode_size", "size"),
    [(None, (400, 300)), (151, (400, 300)), (150, (200, 150)), (76, (150, 113)), (75, (100, 75)), (5, (50, 38))],
)
def test_a_photo_keeps_the_fewest_eighths_that_reach_the_size(tmp_path, format, decode_size, size):
    images = images_of(tmp_path, encode(photo(0, 300, 400), format, **turned(6)), Decoding(decode_size=decode_size))
    with Image.open(tmp_path / "photo.jpg") as file:
        wanted = ImageOps.exif_transpose(file).resize(size[::-1], Image.Resampling.BOX)
    assert images.read(0).shape == (*size, 3)
    assert np.abs(images.read(0) - np.asarray(wanted, int)).mean() < 4


def test_measurements_are_never_shrunk(tmp_path):
    images = images_of(tmp_path, encode(noise(0, 80, 80)), Decoding(3, (0, 255), decode_size=10))
    np.testing.assert_array_equal(images.read(0), noise(0, 80, 80))
