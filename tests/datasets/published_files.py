"""Small data sets in the published formats, and a way to load them through the shipped configs."""

import gzip
import hashlib
import io
import json
import pickle
import struct
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from trainer.config import compose, validate
from trainer.datasets import load_data
from trainer.datasets.builtin.cifar import CIFAR10, CIFAR100
from trainer.datasets.builtin.mnist import FILES


def dataset_config(name, root, *overrides, **changes):
    """The shipped option with no hold-out. It never keeps the shipped addresses while downloads are allowed."""
    config = validate(compose([f"dataset={name}", f"dataset.root={root}", "dataset.val_fraction=0", *overrides]))
    return config.dataset.model_copy(update={"download": "sources" in changes, **changes})


def load(name, root, *overrides, **changes):
    return load_data(dataset_config(name, root, *overrides, **changes))


def samples(shape, classes=10, seed=0):
    """Pixels and labels for each split, with every class present."""
    random = np.random.default_rng(seed)
    return {
        split: (random.integers(0, 256, (count, *shape), np.uint8), random.permutation(count) % classes)
        for split, count in (("train", 2 * classes), ("test", classes))
    }


def assert_holds(data, expected):
    for name, (pixels, labels) in expected.items():
        split = getattr(data, name)
        found = split.images.pixels
        np.testing.assert_array_equal(found, pixels, strict=True)
        np.testing.assert_array_equal(split.labels, labels.astype(np.int64), strict=True)
        assert found.flags.c_contiguous and found.flags.writeable


def write_files(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


def md5(content):
    return hashlib.md5(content).hexdigest()


def idx_bytes(array):
    return struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def idx_files(splits):
    arrays = [array for pixels, labels in splits.values() for array in (pixels[..., 0], labels)]
    return dict(zip(FILES, map(idx_bytes, arrays), strict=True))


def gzipped(files):
    return {f"{name}.gz": gzip.compress(content, mtime=0) for name, content in files.items()}


def _batch(pixels, labels, key):
    return pickle.dumps({"data": pixels.transpose(0, 3, 1, 2).reshape(len(pixels), -1), key: labels.tolist()})


def cifar10_files(splits, classes=CIFAR10.classes):
    parts = zip(*(np.split(array, 5) for array in splits["train"]), strict=True)
    return {
        **{f"data_batch_{number}": _batch(*part, "labels") for number, part in enumerate(parts, start=1)},
        "test_batch": _batch(*splits["test"], "labels"),
        "batches.meta": pickle.dumps({"label_names": classes}),
    }


def cifar100_files(splits):
    files = {name: _batch(*split, "fine_labels") for name, split in splits.items()}
    return files | {"meta": pickle.dumps({"fine_label_names": CIFAR100.classes})}


def archive_bytes(files, folder="cifar-10-batches-py", mode="w:gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in reversed(files.items()):
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def png_bytes(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels.squeeze()).save(buffer, "PNG")
    return buffer.getvalue()


def parquet_bytes(images, labels, classes, label_column="label"):
    table = pa.table({"img": [{"bytes": image, "path": "x.png"} for image in images], label_column: labels})
    if classes:
        features = {"img": {"_type": "Image"}, label_column: {"names": classes, "_type": "ClassLabel"}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    buffer = io.BytesIO()
    pq.write_table(table, buffer, row_group_size=7)
    return buffer.getvalue()


def parquet_files(splits, classes, label_column="label"):
    return {
        f"{name}-00000-of-00001.parquet": parquet_bytes(map(png_bytes, pixels), labels, classes, label_column)
        for name, (pixels, labels) in splits.items()
    }


def write_class_folders(root, splits, names):
    for split, (pixels, labels) in splits.items():
        for row, (image, label) in enumerate(zip(pixels, labels, strict=True)):
            write_files(root / split / names[label], {f"{row}.png": png_bytes(image)})
    return root
