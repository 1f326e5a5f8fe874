import numpy as np
import pytest

from trainer.config import compose, validate
from trainer.datasets import load_data
from trainer.datasets.assembly import assemble
from trainer.datasets.sources import arrays
from trainer.datasets.sources.arrays import load_arrays
from trainer.datasets.sources.pixels import channels_last
from trainer.errors import UserError

COLOUR = np.random.default_rng(0).integers(0, 256, (6, 5, 7, 3), np.uint8)
LABELS = np.array([0, 1, 2, 2, 1, 0])


def load(folder, **named):
    np.savez_compressed(folder / "data.npz", **named)
    return assemble(load_arrays(folder / "data.npz"))


@pytest.mark.parametrize("names", [("x_{}", "y_{}"), ("{}_images", "{}_labels"), ("{}X", "{}Y")])
@pytest.mark.slow
def test_the_shipped_option_reads_the_usual_names(tmp_path, names):
    parts = {"train": slice(3), "val": slice(3, 4), "test": slice(4, 6)}
    pairs = list(zip(names, (COLOUR, LABELS[:, None]), strict=True))
    np.savez(
        tmp_path / "a.npz",
        **{name.format(split): array[part] for split, part in parts.items() for name, array in pairs},
    )
    data = load_data(validate(compose(["dataset=arrays", f"dataset.file={tmp_path / 'a.npz'}"])).dataset)
    assert (data.classes, data.warnings) == (["0", "1", "2"], [])
    for split, part in parts.items():
        assert (data.splits[split].images.pixels == COLOUR[part]).all()
        assert (data.splits[split].labels == LABELS[part]).all()


EXACT = {
    "NCHW": (COLOUR.transpose(0, 3, 1, 2), COLOUR),
    "NHW": (COLOUR[..., 0], COLOUR[..., :1]),
    "flat": (COLOUR[:, :, :5, 0].reshape(6, 25), COLOUR[:, :, :5, :1]),
    "Fortran order": (np.asfortranarray(COLOUR), COLOUR),
    "int64": (COLOUR.astype(np.int64), COLOUR),
    "bool": (COLOUR > 99, (COLOUR > 99).astype(np.uint8) * 255),
    "whole floats": (COLOUR.astype(">f4"), COLOUR),
    **{f"{kind} k/255": (COLOUR.astype(kind) / 255, COLOUR) for kind in ("float16", "float32", "float64")},
}


@pytest.mark.parametrize("form", EXACT)
def test_what_has_256_levels_becomes_uint8(tmp_path, form):
    stored, expected = EXACT[form]
    data = load(tmp_path, x=stored, y=LABELS)
    np.testing.assert_array_equal(data.train.images.pixels, expected, strict=True)
    assert data.train.images.pixels.flags.c_contiguous and not data.warnings


@pytest.mark.parametrize(
    ("stored", "white", "warning"),
    [
        (COLOUR / 256, 1, None),
        (COLOUR * 0.99, 255, "divided by 255"),
        (COLOUR / 64 - 2, 1, "used as they are"),
        (COLOUR.astype(np.uint16) * 200, 65535, "16-bit"),
    ],
)
def test_other_values_stay_floats(tmp_path, stored, white, warning):
    data = load(tmp_path, images=stored, labels=LABELS)
    np.testing.assert_allclose(data.train.images.pixels, (stored / white).astype(np.float32), rtol=1e-6, strict=True)
    assert warning in data.warnings[0] if warning else not data.warnings


def test_a_dark_split_is_scaled_like_the_others(tmp_path):
    data = load(tmp_path, x_train=COLOUR * 1.0, y_train=LABELS, x_test=np.ones(COLOUR.shape), y_test=LABELS)
    assert data.test.images.pixels.max() == 1


@pytest.mark.parametrize(
    ("extra", "classes"),
    [
        ({"y": np.eye(3)[LABELS]}, ["0", "1", "2"]),
        ({"y": LABELS * 5.0}, ["0", "5", "10"]),
        ({"y": np.array([b"a", b"b", b"c"])[LABELS]}, ["a", "b", "c"]),
        ({"y": LABELS, "class_names": ["z", "y", "x", "unused"]}, ["z", "y", "x", "unused"]),
    ],
)
def test_labels_in_any_form(tmp_path, extra, classes):
    data = load(tmp_path, x=COLOUR, **extra)
    assert (data.classes, data.train.labels.tolist()) == (classes, LABELS.tolist())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": LABELS[:5]}, "6 train images and 5 labels"),
        ({"y": LABELS / 2}, "include 0.5"),
        ({"y": np.ones((6, 3))}, "not one-hot"),
        ({"y": LABELS * 0}, "only the class 0"),
        ({"y": LABELS.astype(object)}, r"Cannot read .*data\.npz"),
        ({"classes": ["a", "b"]}, "include 2, but there are 2 class names"),
        ({"x_test": COLOUR, "y_test": LABELS + 1}, "test label at position 2, 3: no training image has '3'"),
        ({"x_test": COLOUR[..., 0], "y_test": LABELS}, "train has 3, test has 1"),
        ({"x": COLOUR[:, :3]}, r"dataset\.layout"),
        ({"x": COLOUR * np.nan}, "NaN"),
        ({"x": COLOUR.astype(int) - 9}, "black and white are unknown"),
        ({"images": COLOUR}, "Both x and images"),
    ],
)
def test_doubtful_arrays_are_refused(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, **{"x": COLOUR, "y": LABELS, **changes})


def test_unknown_names_are_listed(tmp_path):
    with pytest.raises(UserError, match="among photos, kinds"):
        load(tmp_path, photos=COLOUR, kinds=LABELS)
    assert "x_test" in load(tmp_path, x=COLOUR, y=LABELS, x_test=COLOUR).warnings[0]


def test_npy_files_by_their_names_or_as_a_pair(tmp_path):
    for name, array in {"X_train": COLOUR, "y_train": LABELS, "photos": COLOUR[::-1]}.items():
        np.save(tmp_path / name, array)
    for place in (tmp_path, tmp_path / "X_train.npy"):
        assert (assemble(load_arrays(place)).train.images.pixels == COLOUR).all()
    assert (
        assemble(load_arrays(tmp_path / "photos.npy", tmp_path / "y_train.npy")).train.images.pixels == COLOUR[::-1]
    ).all()
    with pytest.raises(UserError, match=r"dataset\.labels_file"):
        assemble(load_arrays(tmp_path / "photos.npy"))


@pytest.mark.parametrize("name", ["data.npz", "x.npy"])
def test_a_file_that_is_cut_short_is_named(tmp_path, name):
    load(tmp_path, x=COLOUR, y=LABELS)
    np.save(tmp_path / "x", COLOUR)
    np.save(tmp_path / "y", LABELS)
    whole = (tmp_path / name).read_bytes()
    for end in range(0, len(whole), 37):
        (tmp_path / name).write_bytes(whole[:end])
        with pytest.raises(UserError, match=name):
            assemble(load_arrays(tmp_path / name))


def test_an_archive_that_unpacks_past_the_limit_or_the_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("trainer.host.available_memory", lambda: 600)
    with pytest.raises(UserError, match="600 bytes of memory are free"):
        load(tmp_path, x=COLOUR, y=LABELS)
    monkeypatch.setattr(arrays, "MAX_NPZ_BYTES", 500)
    with pytest.raises(UserError, match="more than the limit of 500"):
        load(tmp_path, x=COLOUR, y=LABELS)


def test_images_along_the_last_axis_are_not_offered_a_layout_first():
    with pytest.raises(UserError, match=r"transpose\(3, 0, 1, 2\)"):
        channels_last(np.zeros((8, 8, 3, 20), np.uint8), "auto", "The images")
