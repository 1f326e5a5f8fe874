"""The compiled way to decode a box, against Pillow and against the slower way."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import simplejpeg
from PIL import Image, features

from tests.datasets.image_files import encode, noise, photo
from trainer.datasets.images import libjpeg
from trainer.datasets.images.decode import Decoding, UnreadableImage
from trainer.datasets.images.files import FileImages
from trainer.datasets.images.libjpeg import decode_box
from trainer.datasets.images.shrinking import in_eighths
from trainer.datasets.images.viewing import Box, part_of

pytestmark = pytest.mark.skipif(
    not libjpeg._kernel() or features.version("jpg") != "6.2", reason="this Pillow's libjpeg cannot be called"
)
KINDS = [{}, {"subsampling": 0, "optimize": True}, {"restart_marker_blocks": 3}, {"quality": 100}, {"quality": 10}]


def any_box(random, height, width):
    top, left = int(random.integers(height)), int(random.integers(width))
    return Box(top, left, int(random.integers(height - top)) + 1, int(random.integers(width - left)) + 1)


def grainy(height, width):
    return photo(0, height, width) // 2 + noise(0, height, width) // np.linspace(2, 99, width, dtype=np.uint8)[:, None]


@pytest.mark.parametrize("eighths", [8, 4, 3, 2, 1])
@pytest.mark.parametrize("subsampling", ["444", "422", "420", "440", "411", "Gray"])
@pytest.mark.slow
def test_every_box_has_the_pixels_of_the_whole(subsampling, eighths):
    random = np.random.default_rng(eighths)
    for _ in range(12):
        size = random.integers(16 if eighths < 8 else 1, 150, 2).tolist()
        data = simplejpeg.encode_jpeg(noise(0, *size), 85, colorsubsampling=subsampling)
        height, width = in_eighths(size, eighths)
        whole = simplejpeg.decode_jpeg(data, fastdct=False, fastupsample=False, min_height=height, min_width=width)
        assert whole.shape == (height, width, 3)
        for trial in range(20):
            box = any_box(random, height, width)
            part = decode_box(data, whole.shape, eighths, box, to_end=bool(trial % 2))
            np.testing.assert_array_equal(part, part_of(whole, box))


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_threads_get_pillows_pixels(kind, mode):
    data, random = encode(Image.fromarray(grainy(203, 261)).convert(mode), "JPEG", **kind), np.random.default_rng(0)
    whole = np.atleast_3d(Image.open(io.BytesIO(data)))
    boxes = [Box(0, 0, 203, 261), *(any_box(random, 203, 261) for _ in range(40))]
    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(lambda box: decode_box(data, whole.shape, 8, box, to_end=True), boxes)
    for box, part in zip(boxes, parts, strict=True):
        np.testing.assert_array_equal(part, part_of(whole, box))


def damaged(sound, random):
    at = int(random.integers(700 if random.random() < 0.3 else len(sound)))
    before, after = sound[:at], sound[at + 1 :]
    return [
        before,
        before + b"\xff\xd9",
        before + random.bytes(1) + after,
        before + b"\xff" + random.bytes(1) + after[1:],
        before + b"\xff\x00" * 3 + after,
        before + random.bytes(40) + after[39:],
        before + after[int(random.integers(300)) :],
    ][random.integers(7)]


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_no_damage_ends_the_process_or_is_printed(kind, capfd):
    sound, random, refused = encode(grainy(120, 90), "JPEG", **kind), np.random.default_rng(0), 0
    for trial in range(1000):
        if jpeg := Decoding().plain_jpeg(data := damaged(sound, random)):
            box = any_box(random, *jpeg.size)
            refused += decode_box(data, (*jpeg.size, 3), 8, box, to_end=bool(trial % 2)) is None
    assert 200 < refused < 900
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("decode_size", [None, 60])
@pytest.mark.parametrize("kind", KINDS[:4], ids=str)
@pytest.mark.slow
def test_a_damaged_file_fares_the_same_without_the_library(tmp_path, monkeypatch, kind, decode_size):
    def outcomes():
        random, path = np.random.default_rng(0), tmp_path / "photo.jpg"
        for _ in range(60):
            path.write_bytes(damaged(sound, random))
            images = FileImages([path], Decoding(decode_size=decode_size))
            try:
                for _ in range(2):
                    yield images.read_part(0, lambda size: any_box(random, *size))[0].tobytes()
            except UnreadableImage as error:
                yield str(error)

    sound = encode(grainy(203, 261), "JPEG", **kind)
    with_it = list(outcomes())
    monkeypatch.setattr(libjpeg, "_kernel", lambda: None)
    assert list(outcomes()) == with_it
    assert {type(each) for each in with_it} == {bytes, str}
