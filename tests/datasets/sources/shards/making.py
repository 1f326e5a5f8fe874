"""Small shards in both formats, and loaders on them."""

import io
import json
import os
import tarfile
from contextlib import contextmanager
from functools import cache

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.datasets.image_files import encode, noise
from tests.s3_server import find_rclone, serving_s3
from trainer.config import compose, validate
from trainer.datasets import load_data
from trainer.datasets.sources.shards import storage
from trainer.loading.build import Consumer
from trainer.loading.order import World
from trainer.objectives import build_objective
from trainer.training.build_loaders import make_loader

SIDE = 32
CLASSES = ["ant", "bee", "cat", "dog"]
needs_rclone = pytest.mark.skipif(not (find_rclone() or os.environ.get("CI")), reason="needs rclone")


@cache
def image(number):
    return encode(noise(number, SIDE, SIDE))


def write_tar(path, members, **options):
    """`members` are pairs of a name and bytes, text, or a value for JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", **options) as archive:
        for name, value in members:
            content = (
                value if isinstance(value, bytes) else (value if isinstance(value, str) else json.dumps(value)).encode()
            )
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def write_shard(path, numbers, labels):
    if path.suffix == ".tar":
        pairs = zip(numbers, labels, strict=True)
        return write_tar(path, [each for n, label in pairs for each in ((f"{n}.png", image(n)), (f"{n}.cls", label))])
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({"image": [{"bytes": image(n), "path": f"{n}.png"} for n in numbers], "label": list(labels)})
    features = {"image": {"_type": "Image"}, "label": {"names": CLASSES, "_type": "ClassLabel"}}
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(table, path, row_group_size=8)
    return path


def write_sorted(folder, suffix="tar", shards=8, each=64):
    """Training shards that are sorted by class. Row n holds `image(n)`."""
    for shard in range(shards):
        numbers = range(shard * each, (shard + 1) * each)
        write_shard(folder / f"train-{shard:02}.{suffix}", numbers, [shard * len(CLASSES) // shards] * each)
    return folder


def configured(root, *overrides):
    usual = ["dataset=shards", f"dataset.root={root}", "transform=cifar", "loader.batch_size=32", "dataset.cache=false"]
    return validate(compose([*usual, *overrides]))


def load(root, *overrides):
    config = configured(root, *overrides)
    return load_data(config.dataset, None, build_objective(config.objective).labelling)


def loader_of(root, *overrides, split="train", rank=0, ranks=1):
    data = load(root, *overrides)
    config = configured(root, *overrides, "transform.normalize=null")
    consumer = Consumer(world=World(rank, ranks))
    return make_loader(config, data.splits[split], len(data.classes), consumer, training=split == "train")


def batches_of(loader, epoch=0, start=0):
    try:
        return [(each.ids.tolist(), each.images.contiguous().numpy().tobytes()) for each in loader.read(epoch, start)]
    finally:
        loader.close()


@contextmanager
def served(folder, **options):
    """A server, and this process set up as its client."""
    with serving_s3(folder, **options) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        forget_clients()
        yield server
    forget_clients()


def forget_clients():
    """A client reads the environment only once."""
    storage._system.cache_clear()
    for protocol in ("s3", "http"):
        fsspec.get_filesystem_class(protocol).clear_instance_cache()
