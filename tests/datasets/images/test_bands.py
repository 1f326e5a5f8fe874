"""Bands, pages and value ranges, and the advice about them, which each test follows."""

import io
import shlex
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import trainer
from tests.datasets.image_files import encode, noise
from tests.datasets.images.tools import STORED_AS, UPRIGHT, contiguous, pages, tiff, write
from trainer.config import compose, load_stored, validate
from trainer.datasets import load_data
from trainer.datasets.images import decode
from trainer.datasets.images.decode import Decoding
from trainer.errors import UserError
from trainer.inference.new_images import NewImages


def planar(values, photometric="minisblack"):
    return tiff(values.transpose(2, 0, 1), photometric=photometric, planarconfig="separate")


def grey(values):
    return tiff(values[:, :, 0])


def png(values):
    return bytes(imagecodecs.png_encode(values))


def values_of(seed, bands, low, high, dtype):
    return np.random.default_rng(seed).uniform(low, high, (30, 32, bands)).astype(dtype)


def load(root, *overrides):
    return load_data(validate(compose(["dataset=folder", f"dataset.root={root}", *overrides])).dataset)


def advised(root, *overrides):
    try:
        (message,) = load(root, "dataset.value_range=null", *overrides).warnings
    except UserError as error:
        message = str(error)
    assert "skip_unreadable" not in message
    return shlex.split(message[message.lower().rindex(" set ") + 5 :])


KINDS = {
    "fourth band as alpha": (tiff, 4, 0, 9, np.uint8),
    "bright fourth band as alpha": (tiff, 4, 0, 256, np.uint8),
    "deep fourth band as alpha": (tiff, 4, 0, 4096, np.uint16),
    "fourth band of a PNG": (png, 4, 0, 200, np.uint8),
    "unnamed fourth band": (lambda each: tiff(each, photometric="rgb", extrasamples=[0]), 4, 0, 256, np.uint8),
    "10 bits": (grey, 1, 100, 1000, np.uint16),
    "12 bits in a PNG": (png, 1, 0, 4096, np.uint16),
    "12 bits of RGB": (tiff, 3, 0, 4096, np.uint16),
    "14 bits of RGB in a PNG": (png, 3, 0, 16384, np.uint16),
    "12 bits of planar RGB": (lambda each: planar(each, "rgb"), 3, 0, 4096, np.uint16),
    "thermal": (grey, 1, 29000, 31000, np.uint16),
    "4 bits in 8": (png, 1, 0, 16, np.uint8),
    "signed": (grey, 1, -1000, 3000, np.int16),
    "signed bytes": (grey, 1, -100, 100, np.int8),
    "floats": (grey, 1, -25, 3, np.float32),
    "RGB floats": (lambda each: tiff(each, photometric="rgb"), 3, 0, 255, np.float64),
    "13 bands": (contiguous, 13, 0, 4000, np.uint16),
    "13 bands in LZW": (lambda each: contiguous(each, compression="lzw"), 13, 0, 4000, np.uint16),
    "13 planes": (planar, 13, 0, 4000, np.uint16),
    "13 bands as tifffile writes them unasked": (tiff, 13, 0, 4000, np.uint16),
    "2 bands": (contiguous, 2, 0, 256, np.uint8),
    "5 pages": (pages, 5, 0, 256, np.uint8),
    "3 pages": (pages, 3, 0, 256, np.uint8),
    "6 pages of floats": (pages, 6, -1, 1, np.float32),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_following_the_advice_keeps_every_band_and_its_contrast(tmp_path, kind):
    save, bands, *span = KINDS[kind]
    root = write(tmp_path, lambda seed: save(values_of(seed, bands, *span)))
    advice = advised(root)
    if kind == "fourth band as alpha":
        assert advice[0] == "dataset.channels=4"
    data = load(root, *advice)
    pixels, stored = data.train.images.read(0), values_of(0, bands, *span)
    assert data.warnings == [] and pixels.shape == (30, 32, 3 if bands == 1 else bands) and np.ptp(pixels) > 120
    assert np.corrcoef(pixels.ravel(), np.broadcast_to(stored, pixels.shape).ravel())[0, 1] > 0.999


def test_a_few_extreme_values_do_not_decide_the_range(tmp_path):
    def scene(seed):
        values = values_of(seed, 1, 0, 4096, np.uint16)
        values[:3] = 65535
        return grey(values)

    assert advised(write(tmp_path, scene)) == ["dataset.value_range=[0,4095]"]


@pytest.mark.parametrize("wrong", ["[0,65535]", "[0,10]"])
def test_a_range_that_does_not_fit_is_corrected(tmp_path, wrong):
    root = write(tmp_path, lambda seed: grey(values_of(seed, 1, 0, 4096, np.uint16)))
    assert advised(root, f"dataset.value_range={wrong}") == ["dataset.value_range=[0,4095]"]


def test_the_warning_is_given_again_with_a_warm_cache(tmp_path):
    root = write(tmp_path, lambda seed: grey(values_of(seed, 1, 0, 4096, np.uint16)))
    assert load(root, "dataset.value_range=null").warnings == load(root, "dataset.value_range=null").warnings != []


@pytest.mark.parametrize("kind", ["10 bits", "12 bits of RGB", "thermal", "signed", "floats", "fourth band as alpha"])
@pytest.mark.slow
def test_what_has_been_worked_out_is_used(tmp_path, kind):
    save, bands, *span = KINDS[kind]
    root = write(tmp_path, lambda seed: save(values_of(seed, bands, *span)))
    data = load(root)
    assert data.train.images.read(0).tolist() == load(root, *advised(root)).train.images.read(0).tolist()
    assert data.warnings[0].startswith("Read with dataset.")


@pytest.mark.parametrize("kind", ["unnamed fourth band", "5 pages"])
@pytest.mark.slow
def test_bands_are_dropped_only_on_request(tmp_path, kind):
    save, bands, *span = KINDS[kind]
    root = write(tmp_path, lambda seed: save(values_of(seed, bands, *span)))
    with pytest.raises(UserError) as caught:
        load(root)
    readings = (shlex.split(line[line.lower().rindex(" set ") + 5 :]) for line in str(caught.value).splitlines())
    assert [load(root, *each).train.images.channels for each in readings] == [bands, 3]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["folder", "given"])
def test_a_fitted_range_stays_with_the_run(tmp_path, source):
    dim = np.stack([values_of(seed, 1, 0, 1024, np.uint16) for seed in range(8)])
    settings, given = ["model=mlp", "transform=none", "train.epochs=1", f"output_dir={tmp_path / 'run'}"], {}
    if source == "folder":
        settings += ["dataset=folder", f"dataset.root={write(tmp_path / 'dim', lambda seed: png(dim[seed % 8]))}"]
    else:
        given = {"train": (dim, [0, 1] * 4)}
    run = trainer.fit(trainer.compose(settings), **given)["run_dir"]
    assert load_stored(run).dataset.value_range == [0, 1023]
    assert trainer.fit(trainer.compose(["task=resume", f"run={run}", "train.epochs=2"]), **given)["steps"] == 2
    new = NewImages([np.full((30, 32, 1), 341, np.uint16)], trainer.load(run)._trained.inputs)
    assert new.read(0).max() == 85
    assert trainer.compose(["task=train", f"run={run}"]).dataset.value_range == "auto"


def stroke(dtype, bands=1):
    values = np.zeros((300, 300, bands), dtype)
    values[7, 5:9] = np.iinfo(dtype).max
    return values


def cut_out(seed):
    alpha = np.clip(150 * (6 - np.hypot(*np.ogrid[-6:6, -8:8])), 0, 255).astype(np.uint8)
    return np.dstack([noise(seed), alpha])


@pytest.mark.parametrize(
    "make",
    [
        lambda seed: png(stroke(np.uint8)),
        lambda seed: png(255 - stroke(np.uint8)),
        lambda seed: png(stroke(np.uint16)),
        lambda seed: png(stroke(np.uint8, 4) * np.uint8([0, 0, 0, 1])),
        lambda seed: png(cut_out(seed)),
        lambda seed: tiff(cut_out(seed)),
        lambda seed: encode(noise(seed) // 4, "JPEG"),
        lambda seed: tiff(values_of(seed, 3, 0, 65535, np.uint16)),
        lambda seed: tiff(values_of(seed, 3, 0, 1, np.float32), photometric="rgb"),
    ],
)
@pytest.mark.slow
def test_drawings_cut_outs_and_dim_photos_are_not_warned_of(tmp_path, make):
    assert load(write(tmp_path, make), "dataset.val_fraction=0").warnings == []


def test_files_with_different_bands_get_no_override(tmp_path):
    root = write(tmp_path, lambda seed: contiguous(values_of(seed, 8 + seed % 2, 0, 255, np.uint8)))
    with pytest.raises(UserError, match=r"cannot share one dataset.channels: .* has [89] bands and .* has [89] bands"):
        load(root)


def test_pages_that_the_sample_missed_are_mentioned_once(caplog, monkeypatch):
    monkeypatch.setattr(decode, "_losses_said", set())
    values = values_of(0, 5, 0, 255, np.uint8)
    for _ in range(2):
        np.testing.assert_array_equal(Decoding(1).decode(pages(values), "scan.tif"), values[:, :, :1])
    assert caplog.text.count("scan.tif has several pages") == 1


@pytest.mark.parametrize("save", [contiguous, planar, lambda each: planar(each, "rgb")])
@pytest.mark.parametrize("white", [np.uint8(1), np.uint16(257), np.float32(1 / 255)])
def test_three_bands_in_their_formats_range_need_no_setting(save, white):
    pixels, loss = Decoding().decode_with_loss(save(noise() * white), "x")
    assert pixels.tolist() == noise().tolist() and not loss


def test_an_overview_is_not_a_band():
    with tifffile.TiffWriter(buffer := io.BytesIO()) as file:
        file.write(noise())
        file.write(noise()[::2, ::2], subfiletype=1)
    pixels, loss = Decoding(3, (0, 255)).decode_with_loss(buffer.getvalue(), "x")
    assert pixels.tolist() == noise().tolist() and not loss


def test_a_range_clips_takes_nan_for_black_and_spares_shallower_files():
    values = np.float32([[-np.inf, 0, 500, 1000, 9e9, np.nan]])
    assert Decoding(1, (0, 1000)).decode(tiff(values), "x").ravel().tolist() == [0, 0, 128, 255, 255, 0]
    np.testing.assert_array_equal(Decoding(3, (0, 1000)).decode(encode(noise()), "x"), noise())


@pytest.mark.parametrize("orientation", STORED_AS)
def test_bands_come_out_upright(orientation):
    data = contiguous(np.tile(STORED_AS[orientation], 2), extratags=[(274, "H", 1, orientation)])
    np.testing.assert_array_equal(Decoding(6).decode(data, "x"), np.tile(UPRIGHT, 2))


@pytest.mark.parametrize("setting", ["[5,5]", "[9,1]", "[0,inf]", "[1]"])
@pytest.mark.slow
def test_an_impossible_range_is_named(tmp_path, setting):
    with pytest.raises(UserError, match=r"dataset\.value_range"):
        load(write(tmp_path, lambda seed: encode(noise(seed))), f"dataset.value_range={setting}")


def test_a_missing_codec_names_the_extra(tmp_path, monkeypatch):
    root = write(tmp_path, lambda seed: png(values_of(seed, 3, 0, 4096, np.uint16)))
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    assert "[codecs]" in load(root, "dataset.value_range=null").warnings[0]
    for setting in ("auto", "[0,4095]"):
        with pytest.raises(UserError, match=r"\[codecs\]"):
            load(root, f"dataset.value_range={setting}")


@pytest.mark.parametrize("bands", [2, 4, 13])
@pytest.mark.parametrize("cache", ["true", "false"])
@pytest.mark.slow
def test_each_band_is_downscaled_alone(tmp_path, bands, cache):
    root = write(tmp_path, lambda seed: contiguous(values_of(seed, bands, 0, 256, np.uint8)))
    data = load(root, f"dataset.channels={bands}", "dataset.downscale=15", f"dataset.cache={cache}")
    for band, stored in enumerate(values_of(0, bands, 0, 256, np.uint8).transpose(2, 0, 1)):
        expected = Image.fromarray(stored).resize((16, 15), Image.Resampling.BILINEAR)
        np.testing.assert_allclose(data.train.images.read(0)[:, :, band].astype(int), expected, atol=1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["fourth band as alpha", "12 bits of RGB", "13 bands"])
def test_the_advice_holds_through_training_evaluating_and_predicting(tmp_path, kind):
    save, bands, *span = KINDS[kind]
    root = write(tmp_path / "data", lambda seed: save(values_of(seed, bands, *span)))
    settings = ["dataset=folder", f"dataset.root={root}", *advised(root), "dataset.val_fraction=0.25"]
    summary = trainer.fit(trainer.compose([*settings, "train.max_steps=1", f"output_dir={tmp_path / 'run'}"]))
    model = trainer.load(summary["run_dir"])
    assert model.evaluate()["samples"] == 2
    path, array = root / "a" / "0.tif", values_of(0, bands, *span)
    new = NewImages([path, array], model._trained.inputs)
    assert new.read(0).tolist() == new.read(1).tolist() == load(root, *settings[2:]).train.images.read(0).tolist()
    assert model.predict(root).probabilities.shape == (8, 2) and len(model.embed(path)) == 1
    (odd := tmp_path / "odd.tif").write_bytes(contiguous(values_of(0, 9, *span)))
    with pytest.raises(UserError, match=rf"odd\.tif: it has 9 bands, not {bands}\. Give images like"):
        model.predict(odd)
