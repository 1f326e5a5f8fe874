"""Shards on a real server. Its front adds the faults."""

import os
import signal
import time
from threading import Event, Lock

import pytest

from tests.datasets.sources.shards.making import (
    batches_of,
    forget_clients,
    load,
    loader_of,
    needs_rclone,
    served,
    write_shard,
    write_sorted,
)
from tests.running import command
from tests.s3_server import KEY, SECRET
from tests.strategies.processes import Child, posix_only
from trainer.config import compose
from trainer.datasets.cache.folder import store_dir
from trainer.datasets.sources.shards import storage
from trainer.errors import RunError, UserError

pytestmark = needs_rclone
URL = "s3://bucket"


@pytest.fixture(params=["tar", "parquet"])
def suffix(request):
    return request.param


@pytest.fixture
def bucket(tmp_path, suffix, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(storage, "FIRST_PAUSE", 0.01)
    return write_sorted(tmp_path / "served" / "bucket", suffix, shards=4)


@pytest.fixture
def server(bucket):
    with served(bucket.parent) as server:
        yield server


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["s3", "http"])
def test_dropped_connections_and_503s_change_no_batch(bucket, suffix, protocol):
    with served(bucket.parent, protocol=protocol) as server:
        root = URL if protocol == "s3" else f"{server.url}/bucket"
        faults = ["503", None, None, "drop", None, None, "cut", None, None]
        server.misbehave(*faults * 3)  # while it lists and indexes
        loader = loader_of(root)
        assert server.counts()["faults"] >= 3
        server.misbehave(*faults * 2)
        assert batches_of(loader) == batches_of(loader_of(bucket))
        assert server.counts()["faults"] == 6


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["tar"])
def test_a_server_that_stays_away_is_given_up_with_a_way_to_go_on(server):
    loader = loader_of(URL, "dataset.timeout=0.3")
    server.misbehave(*["cut"] * 5000)
    with pytest.raises(RunError, match=r"Cannot read s3://bucket/train-0.*dataset\.timeout.*task=resume"):
        batches_of(loader)


def interrupted_while_waiting(root):
    """1 if the loader's closing waited for the storage."""

    def stuck(*_):
        if first.acquire(blocking=False):
            time.sleep(0.5)  # for the workers to reach this block
            os.kill(os.getpid(), signal.SIGINT)
        if not is_back.wait(20):
            gave_up.set()

    first, is_back, gave_up = Lock(), Event(), Event()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    loader = loader_of(root, "loader.num_workers=2")
    storage.File.read = stuck
    with pytest.raises(KeyboardInterrupt):
        batches_of(loader)
    is_back.set()
    return int(gave_up.is_set())


@posix_only
@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["tar"])
def test_a_stop_does_not_wait_for_storage_that_is_down(bucket):
    child = Child(interrupted_while_waiting, bucket)
    assert child.wait() == 0, child.output


@pytest.mark.slow
def test_a_shard_that_is_replaced_during_a_run_is_named(bucket, server, suffix):
    loader = loader_of(URL)
    write_shard(bucket / f"train-02.{suffix}", range(1000, 1064), [2] * 64)
    with pytest.raises(UserError, match=rf"s3://bucket/train-02\.{suffix} .*was replaced"):
        batches_of(loader)


@pytest.mark.slow
def test_a_shard_that_is_damaged_during_a_run_is_named(bucket, server, suffix):
    loader, shard = loader_of(URL), bucket / f"train-02.{suffix}"
    content = bytearray(shard.read_bytes())
    content[len(content) // 4 : len(content) // 2] = bytes(len(content) // 2 - len(content) // 4)
    shard.write_bytes(content)
    with pytest.raises(UserError, match=rf"s3://bucket/train-02\.{suffix}"):
        batches_of(loader)


@pytest.mark.slow
def test_a_shard_that_vanishes_is_named(bucket, server, suffix):
    loader = loader_of(URL)
    (bucket / f"train-02.{suffix}").unlink()
    with pytest.raises(UserError, match=rf"s3://bucket/train-02\.{suffix}: it does not exist"):
        batches_of(loader)


@pytest.mark.slow
def test_each_of_two_nodes_fetches_about_half_and_a_resume_fetches_nothing_behind_it(bucket, server):
    def fetched(*overrides, start=0, **place):
        one_epoch = "dataset.val_fraction=0", "loader.persistent_workers=false", "loader.batch_size=4"
        loader = loader_of(URL, *one_epoch, *overrides, **place)
        server.counts()
        batches_of(loader, start=start)
        return server.counts()["bytes"]

    whole = fetched()
    assert all(0.35 * whole < fetched(rank=rank, ranks=2) < 0.65 * whole for rank in range(2))
    assert fetched("loader.shuffle=false", start=48) < 0.35 * whole


@pytest.mark.slow
def test_the_cache_fetches_once_and_only_what_fits(bucket, server):
    def second_epoch(*overrides):
        expected = batches_of(loader_of(URL, "dataset.val_fraction=0", *overrides))
        server.counts()
        assert batches_of(loader_of(URL, "dataset.val_fraction=0", *overrides)) == expected
        return server.counts()["bytes"] / size_of(bucket)

    assert second_epoch("dataset.cache=auto", "dataset.cache_limit_gb=0.0001") > 0.5
    assert size_of(store_dir()) < 100_000
    assert second_epoch("dataset.cache=auto") < 0.05
    with pytest.raises(UserError, match=r"cannot be cached.*dataset\.cache_limit_gb"):
        load(f"'{URL}/train-0[12].*'", "dataset.cache=true", "dataset.cache_limit_gb=0.0001")


@pytest.mark.parametrize("suffix", ["tar"])
def test_a_wrong_key_is_told_and_not_shown(server, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    forget_clients()
    with pytest.raises(UserError, match=r"permission denied.*credentials") as refusal:
        load(URL)
    assert "not-the-secret" not in str(refusal.value)


@pytest.mark.parametrize(
    "url", ["s3://key:hush/word@bucket/a", "http://me:hush@127.0.0.1:1/a.tar", "http://127.0.0.1:1/a.tar?token=hush"]
)
def test_a_url_with_credentials_is_refused_unquoted(url):
    with pytest.raises(UserError, match="would be stored with the run") as refusal:
        compose(["dataset=shards", f"dataset.root={url}"])
    assert "hush" not in str(refusal.value)


def test_other_data_sets_point_to_shards():
    with pytest.raises(UserError, match=r"cannot read from a URL\. Use dataset=shards"):
        compose(["dataset=parquet", f"dataset.root={URL}"])


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["tar"])
def test_a_run_and_its_uses_read_from_the_server_and_store_no_credentials(server, tmp_path):
    keys = ["dataset=shards", f"dataset.root={URL}", "transform=cifar", "model=lenet", "train.epochs=1"]
    results = [command(*keys, "hydra.run.dir=run", cwd=tmp_path)]
    results += [command("task=evaluate", "run=run", "split=val", "output=run/val.csv", cwd=tmp_path)]
    results += [command("task=check", *keys, cwd=tmp_path)]
    results += [command("task=audit", "run=run", "audit.backbone=run", cwd=tmp_path)]
    results += [command("task=doctor", *keys, "dataset.cache=false", "doctor.budget_seconds=1", cwd=tmp_path)]
    assert "would end the decoding" not in results[-1].stdout
    assert [each.returncode for each in results] == [0] * 5, [each.stderr for each in results]
    assert "s3://bucket/train-00.tar/" in (tmp_path / "run/val.csv").read_text(encoding="utf-8")
    written = [path.read_bytes() for top in ("run", "cache") for path in (tmp_path / top).rglob("*") if path.is_file()]
    everything = b"".join([*written, *((each.stdout + each.stderr).encode() for each in results)])
    assert KEY.encode() not in everything and SECRET.encode() not in everything
