import io
import json
import runpy
import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms
from safetensors import safe_open

import trainer
from tests.datasets.image_files import encode, noise
from tests.datasets.images.tools import write
from tests.running import ROOT
from trainer.datasets.images import decode, profiles
from trainer.datasets.images.decode import Decoding

ADOBE, SRGB = imagecodecs.cms_profile("adobergb"), imagecodecs.cms_profile("srgb")
LINEAR_GREY = imagecodecs.cms_profile("gray", gamma=1.0)
VIEWER = Decoding(colour_profiles=True)


def grey_inks():
    """A CMYK profile in which only the black ink shows."""
    ramp = bytes(range(256))
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + (np.eye(3) * 65536).astype(">i4").tobytes()
    table += ramp * 4 + bytes([255, 128, 128, 0, 128, 128]) * 8 + ramp * 3
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize(
    ("mode", "format", "profile"),
    [
        *(("RGB", format, ADOBE) for format in ("JPEG", "PNG", "TIFF", "WEBP")),
        ("P", "PNG", ADOBE),
        ("L", "JPEG", LINEAR_GREY),
        ("CMYK", "JPEG", grey_inks()),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_profile_is_applied_only_on_request(mode, format, profile):
    data = encode(Image.fromarray(noise()).convert(mode), format, icc_profile=profile)
    plain = Image.open(io.BytesIO(data))
    source = plain.convert("RGB") if mode == "P" else plain
    expected = ImageCms.profileToProfile(source, io.BytesIO(profile), io.BytesIO(SRGB), outputMode="RGB")
    np.testing.assert_allclose(VIEWER.decode(data, "x").astype(int), expected, atol=1)
    np.testing.assert_array_equal(Decoding().decode(data, "x"), plain.convert("RGB"))
    assert np.abs(np.asarray(expected, int) - plain.convert("RGB")).max() > 10


def with_curve(curve):
    """Adobe RGB's primaries, with this for each of its curves."""
    profile = bytearray(ADOBE + curve)
    for tag in (b"rTRC", b"gTRC", b"bTRC"):
        struct.pack_into(">II", profile, profile.index(tag) + 4, len(ADOBE), len(curve))
    return len(profile).to_bytes(4, "big") + bytes(profile[4:])


def formula(kind, *numbers):
    return struct.pack(f">4s4xH2x{len(numbers)}i", b"para", kind, *(round(each * 65536) for each in numbers))


def table(values):
    return struct.pack(f">4s4xI{len(values)}H", b"curv", len(values), *values)


CURVES = [
    table([461]),
    table((np.linspace(0, 1, 1024) ** 2.2 * 65535).astype(int)),
    formula(0, 2.2),
    formula(3, 2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045),
    formula(2, 2.2, 0.9, 0, 0.1),
    table([]),
]


@pytest.mark.parametrize("curve", CURVES, ids=range(len(CURVES)))
def test_a_jpeg_gets_the_very_pixels_of_pillows_conversion(curve):
    profile = with_curve(curve)
    data = encode(noise(1, 300, 300), "JPEG", icc_profile=profile, quality=95, subsampling=0)
    transform = profiles.transform_to_srgb(profile, "RGB")
    np.testing.assert_array_equal(VIEWER.decode(data, "x"), transform.apply(Image.open(io.BytesIO(data))))


def test_also_where_littlecms_cannot_be_called(monkeypatch):
    data = encode(noise(), "JPEG", icc_profile=ADOBE)
    direct = VIEWER.decode(data, "x")
    monkeypatch.setattr(profiles, "_littlecms_transform", lambda profile: None)
    np.testing.assert_array_equal(VIEWER.decode(data, "x"), direct)


def test_transparency_survives_the_conversion():
    rgba = np.uint8([[[40, 200, 90, 0], [40, 200, 90, 255]]])
    clear, solid = VIEWER.decode(encode(rgba, icc_profile=ADOBE), "x")[0].tolist()
    assert clear == [255] * 3 and solid == VIEWER.decode(encode(rgba[:, :, :3], icc_profile=ADOBE), "x")[0, 1].tolist()


@pytest.mark.parametrize("profile", [None, SRGB, ADOBE[:200], b"nonsense", LINEAR_GREY], ids=range(5))
def test_srgb_damaged_and_unsuitable_profiles_change_nothing_and_stay_fast(monkeypatch, profile):
    data = encode(noise(), "JPEG", icc_profile=profile)
    monkeypatch.setattr(decode, "_open", lambda data: pytest.fail("Pillow decoded it"))
    np.testing.assert_array_equal(VIEWER.decode(data, "x"), Image.open(io.BytesIO(data)))


def test_only_the_released_settings_have_the_released_key():
    keys = [each.key for each in (Decoding(), VIEWER, Decoding(3, (0, 9)), Decoding(3, (1, 9)), Decoding(4))]
    assert keys[0] == "3 channels" and len(set(keys)) == 5


@pytest.mark.slow
@pytest.mark.parametrize("applied", [True, False])
def test_a_model_reads_new_photos_as_its_run_did(tmp_path, applied):
    root = write(tmp_path / "data", lambda seed: encode(noise(seed), icc_profile=ADOBE))
    settings = ["dataset=folder", f"dataset.root={root}", f"dataset.colour_profiles={applied}", "transform=normalize"]
    trainer.fit(trainer.compose([*settings, "train.max_steps=1", f"output_dir={tmp_path / 'run'}"]))
    model, path = trainer.load(tmp_path / "run"), root / "a" / "0.tif"
    with Image.open(path) as image:
        of_file, of_image, converted, plain = model.embed([path, image, VIEWER.decode(path, "x"), noise(0)])
    np.testing.assert_allclose([of_file, of_image], [converted if applied else plain] * 2, atol=1e-6)
    assert not np.allclose(converted, plain, atol=1e-5)
    with safe_open(model.export(tmp_path / "model.safetensors"), "np") as file:
        recipe = json.loads(file.metadata()["preprocessing"])
    assert recipe["colour_profiles"] is applied
    example = runpy.run_path(ROOT / "tests" / "tasks" / "recipe_follower.py")["preprocess"]
    assert (
        example(path, recipe | {"steps": []}).transpose(1, 2, 0) == Decoding(3, None, applied).decode(path, "x")
    ).all()
    assert trainer.load(tmp_path / "run", settings[:2]).evaluate()["split"] == "val"  # known by the same pixels
