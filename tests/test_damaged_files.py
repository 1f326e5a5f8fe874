"""One flipped bit, in each binary format: never a traceback, and no misreading that a checksum could have caught."""

import pickle
import random
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import torch.utils.serialization

from tests.datasets.image_files import all_pixels, decode_image, encode, noise, workbook, write_files
from tests.datasets.published_files import archive_bytes, cifar10_files, samples
from trainer.datasets.assembly import assemble
from trainer.datasets.builtin.cifar import load_cifar10
from trainer.datasets.cache.format import INDEX, open_images, write_images
from trainer.datasets.sources.arrays import load_arrays
from trainer.datasets.sources.parquet import load_parquet
from trainer.datasets.sources.table.samples import TableReader
from trainer.engine.checkpoints import load_checkpoint, save_checkpoint
from trainer.errors import UserError
from trainer.models.weight_files import read_weight_file

# Longer than what zipfile reads ahead, which would reach the checksum by luck.
IMAGES = np.stack([noise(seed, 32, 33) for seed in range(4)])
LABELS = np.array([0, 1, 1, 0])
WEIGHTS = {"weight": torch.arange(64.0)}
ZIP_ENTRY_BYTES = 46


def flips(path, positions, masks=(0x01, 0x10, 0x80)):
    """Leaves each damaged form of the file in its place in turn."""
    whole = path.read_bytes()
    for position in positions:
        for mask in masks:
            path.write_bytes(whole[:position] + bytes([whole[position] ^ mask]) + whole[position + 1 :])
            yield position, mask


def content(data):
    return data.classes, [(each.images.pixels.tobytes(), each.labels.tolist()) for each in data.splits.values()]


def numbers(tensors):
    return {name: tensor.tolist() for name, tensor in tensors.items()}


def npz(folder):
    np.savez(path := folder / "data.npz", x=IMAGES, y=LABELS, x_test=IMAGES, y_test=LABELS)
    return path, b"y.npy", lambda: (data := assemble(load_arrays(path))).warnings or content(data)


def xlsx(folder):
    rows = [[file.name, file.stem] for file in write_files(folder, "a.png", "b.png")]
    (path := folder / "labels.xlsx").write_bytes(workbook(Pets=[["image", "label"], *rows]))
    return path, b"xl/worksheets/sheet1.xml", lambda: TableReader().read(path, "train")["train"].labels


def cache_index(folder):
    write_images(folder, IMAGES[:, :2, :2], len(IMAGES), "key")

    def read():
        if (images := open_images(folder)) is None:
            raise UserError(f"{INDEX} is passed over, and the entry rebuilt")
        return all_pixels(images), images.fingerprint()

    return folder / INDEX, b"shapes.npy", read


def weights(folder):
    torch.save(WEIGHTS, path := folder / "weights.pt")
    return path, b"weights/data/0", lambda: numbers(read_weight_file(path).weights)


def checkpoint(folder):
    save_checkpoint(path := folder / "last.pt", {"model": WEIGHTS})
    return path, b"archive/data/0", lambda: numbers(load_checkpoint(path)["model"])


@pytest.mark.parametrize("write", [npz, xlsx, cache_index, weights, checkpoint])
@pytest.mark.slow
def test_a_zip_is_refused_by_name_or_read_unchanged(tmp_path, write):
    path, member, read = write(tmp_path)
    whole, expected, refused = path.read_bytes(), read(), 0
    listed_at = whole.rindex(member)
    anywhere = random.Random(0).sample(range(len(whole)), 40)
    for flip in flips(path, [*range(listed_at - ZIP_ENTRY_BYTES, listed_at), *anywhere]):
        try:
            found = read()
        except UserError as error:
            assert path.name in str(error), flip
            refused += 1
        else:
            assert found == expected or "Passed over" in str(found[0]), flip
    assert refused > 50


@pytest.mark.parametrize("name", ["x.npy", "data.npz"])
@pytest.mark.slow
def test_an_array_is_not_read_by_a_damaged_header(tmp_path, name):
    for stem, array in (("x", IMAGES), ("y", LABELS)):
        np.save(tmp_path / stem, array)
    npz(tmp_path)
    path = tmp_path / name
    expected, start = content(assemble(load_arrays(path))), path.read_bytes().index(b"\x93NUMPY")
    for flip in flips(path, range(start, start + 80)):
        with suppress(UserError):
            assert content(assemble(load_arrays(path))) == expected, flip


def test_text_labels_that_are_no_characters_are_refused(tmp_path):
    np.save(tmp_path / "x", IMAGES)
    np.save(tmp_path / "y", np.full(4, 2**31, np.uint32).view("U1"))
    with pytest.raises(UserError, match=r"Cannot read .*y\.npy"):
        assemble(load_arrays(tmp_path))


@pytest.mark.parametrize("packing", ["gz", "bz2", "xz"])
def test_a_packed_archive_is_refused_by_name(tmp_path, packing):
    path = tmp_path / "cifar-10-python.tar.gz"
    path.write_bytes(archive_bytes(cifar10_files(samples((32, 32, 3))), mode=f"w:{packing}"))
    for _ in flips(path, [100, path.stat().st_size // 2]):
        with pytest.raises(UserError, match=r"cifar-10-python\.tar\.gz"):
            load_cifar10(path, download=False, sources={}, timeout=1)


@pytest.mark.parametrize(("checksums", "cause"), [(True, "checksum"), (False, "must be a whole number")])
def test_a_parquet_label_is_refused_by_its_files_name(tmp_path, checksums, cause):
    label = np.float64(7654321)
    table = pa.table({"image": [encode(noise())] * 2, "label": [0, label]})
    pq.write_table(table, path := tmp_path / "train.parquet", compression=None, write_page_checksum=checksums)
    for _ in flips(path, [path.read_bytes().index(label.tobytes())]):
        with pytest.raises(UserError, match=rf"train\.parquet.*{cause}"):
            assemble(load_parquet(path, cache=False))


def test_an_absurd_width_is_not_taken_for_a_lack_of_memory(tmp_path):
    (path := tmp_path / "a.bmp").write_bytes(encode(noise(height=2), "BMP"))
    for _ in flips(path, [21], [0x10]):
        with pytest.raises(UserError, match=r"a\.bmp: it is 268,435,472 by 2 pixels"):
            decode_image(path, 3, path.name)


def test_weights_without_checksums_are_read(tmp_path):
    torch.save(WEIGHTS, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        torch.save(WEIGHTS, tmp_path / "hasty.pt")
    assert torch.equal(read_weight_file(tmp_path / "hasty.pt").weights["weight"], WEIGHTS["weight"])
    try:
        torch.load(tmp_path / "old.pt", weights_only=True)
    except pickle.UnpicklingError:  # the newest torch no longer reads that format safely
        with pytest.raises(UserError, match=r"format of torch before 1\.6"):
            read_weight_file(tmp_path / "old.pt")
    else:
        assert torch.equal(read_weight_file(tmp_path / "old.pt").weights["weight"], WEIGHTS["weight"])
