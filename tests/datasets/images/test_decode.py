import io
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.datasets.image_files import decode_image, encode, noise
from tests.datasets.images.tools import RAMP, STORED_AS, UPRIGHT, with_size
from trainer.datasets.images import decode
from trainer.datasets.images.decode import UnreadableImage
from trainer.errors import UserError


def read(data, channels=3):
    pixels = decode_image(data, channels, "photo.jpg")
    assert pixels.dtype == np.uint8 and pixels.shape[2] == channels
    assert pixels.flags.c_contiguous and pixels.flags.writeable
    return pixels


def assert_looks_upright(pixels):
    assert pixels.shape == UPRIGHT.shape
    np.testing.assert_allclose(pixels[8::16, 8::16].astype(int), UPRIGHT[8::16, 8::16], atol=8)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM"])
def test_formats_are_told_by_content(tmp_path, format):
    (tmp_path / "x.jpg").write_bytes(
        encode(UPRIGHT, format, quality=95) if format == "JPEG" else encode(UPRIGHT, format)
    )
    assert_looks_upright(read(tmp_path / "x.jpg"))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("options", [{"subsampling": 0}, {"subsampling": 1}, {"subsampling": 2}, {"progressive": True}])
def test_jpeg_pixels_are_pillows(mode, options, channels):
    data = encode(Image.fromarray(noise(0, 37, 51)).convert(mode), "JPEG", **options)
    expected = Image.open(io.BytesIO(data)).convert("RGB" if channels == 3 else "L")
    np.testing.assert_array_equal(read(data, channels), np.atleast_3d(expected))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_every_orientation_comes_out_upright(format, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    assert_looks_upright(read(encode(STORED_AS[orientation], format, exif=exif)))


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0\xff\xff\xff\x7f"])
def test_damaged_metadata_does_not_lose_the_photo(exif):
    assert_looks_upright(read(encode(UPRIGHT, "JPEG", exif=exif)))


@pytest.mark.parametrize(("mode", "format"), [("P", "PNG"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGBA", "PNG")])
def test_colour_modes(mode, format):
    image = Image.fromarray(UPRIGHT).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert_looks_upright(read(encode(image, format)))


def test_grey_and_black_and_white_fill_every_channel():
    np.testing.assert_array_equal(read(encode(RAMP)), np.dstack([RAMP] * 3))
    np.testing.assert_array_equal(read(encode(RAMP > 99)), np.dstack([(RAMP > 99) * 255] * 3))


@pytest.mark.parametrize(
    ("values", "format"),
    [
        (RAMP.astype("<u2") * 257, "PNG"),
        (RAMP.astype("<u2") * 257, "TIFF"),
        ((RAMP.astype("<u2") * 257).astype(">u2"), "TIFF"),
        (RAMP.astype("<u2") * 257, "PPM"),
        (RAMP.astype(np.float32) / 255, "TIFF"),
    ],
)
def test_deep_grey_is_scaled_not_clipped(values, format):
    np.testing.assert_array_equal(read(encode(values, format), 1)[:, :, 0], RAMP)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_values_without_a_known_range_are_refused(dtype):
    with pytest.raises(UnreadableImage, match="black and white are unknown"):
        read(encode(RAMP.astype(dtype), "TIFF"))


def test_transparency_shows_white_behind_it():
    rgba = np.array([[[9, 99, 200, 0], [0, 0, 0, 128], [10, 20, 30, 255]]], np.uint8)
    assert read(encode(rgba)).tolist() == [[[255] * 3, [127] * 3, [10, 20, 30]]]
    assert read(encode(rgba[:, :, 2:]), 1).ravel().tolist() == [255, 127, 30]


@pytest.mark.parametrize(("mode", "format"), [("P", "GIF"), ("P", "PNG"), ("L", "PNG"), ("I;16", "PNG")])
def test_a_transparent_colour_shows_white(mode, format):
    image = Image.fromarray(np.array([[0, 1]], np.uint8)).convert(mode)
    clear, solid = read(encode(image, format, transparency=0), 1).ravel()
    assert clear == 255 and solid <= 1


def test_an_animation_gives_its_first_frame():
    later = [Image.fromarray(255 - UPRIGHT)]
    assert_looks_upright(read(encode(UPRIGHT, "GIF", save_all=True, append_images=later)))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.9])
def test_a_truncated_file_is_named(format, kept):
    data = encode(noise(0, 64, 64), format)
    with pytest.raises(UnreadableImage, match=r"photo\.jpg"):
        read(data[: int(len(data) * kept)])


def test_a_missing_file_and_a_web_page_are_named(tmp_path):
    with pytest.raises(UnreadableImage, match=r"photo\.jpg: No such file"):
        read(tmp_path / "gone.jpg")
    with pytest.raises(UnreadableImage, match=r"photo\.jpg: it is not in a known image format"):
        read(b"<html>404</html>")


def test_stray_bytes_in_and_after_a_jpeg_are_forgiven():
    data = encode(UPRIGHT, "JPEG")
    assert_looks_upright(read(data.replace(b"\xff\xda", b"\0\0\xff\xda") + b"trailer"))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("side", [32_000, 60_000])
def test_the_pixel_limit_is_stated(format, side):
    with pytest.raises(UnreadableImage, match="limit of 1,000,000,000 pixels"):
        read(with_size(format, side))


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_two_hundred_megapixels_load():
    assert read(encode(Image.new("1", (16_320, 12_240)), compress_level=1), 1).shape == (12_240, 16_320, 1)


@pytest.mark.parametrize("orientation", [1, 6])
def test_heic(orientation):
    pytest.importorskip("pillow_heif").register_heif_opener()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    assert_looks_upright(read(encode(STORED_AS[orientation], "HEIF", quality=95, exif=exif.tobytes())))


def test_heic_without_the_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.setattr(decode, "_formats", decode._formats.__wrapped__)
    with pytest.raises(UserError, match=r"photo\.jpg.*\[heic\]") as caught:
        read(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    assert not isinstance(caught.value, UnreadableImage)  # or skip_unreadable would drop every such photo
