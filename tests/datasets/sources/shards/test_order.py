import time
import weakref

import numpy as np
import pytest

from tests.datasets.image_files import noise
from tests.datasets.sources.shards.making import SIDE, batches_of, load, loader_of, write_sorted
from trainer.datasets.blocks import MOST_RECENT, Blocks
from trainer.datasets.sources.shards.images import _Source
from trainer.loading import ahead, lanes
from trainer.loading.order import Chunk, SampleOrder, World

JITTER = "+transform.train.jitter._target_=tests.strategies.probes.Jitter"


@pytest.fixture(scope="module", params=["tar", "parquet"])
def root(request, tmp_path_factory):
    return write_sorted(tmp_path_factory.mktemp("shards"), request.param)


def imagenet_order(batch_size, world=None, blocks=3000):
    """Blocks of 4 MB with 36 rows each, under the default shuffle."""
    rows = np.arange(blocks * 36)
    layout = Blocks(np.arange(blocks + 1) * 36, np.full(blocks, 4 << 20), 256 * 10**6, None)
    return SampleOrder(rows, batch_size, 0, shuffle=True, world=world or World(), blocks=layout)


def epoch_of(order, epoch=0):
    return order.own_rows(Chunk(epoch, range(len(order))))


@pytest.mark.slow
def test_every_sample_comes_once_an_epoch_with_its_own_pixels(root):
    loader, rows = loader_of(root, "transform=none"), load(root).train.rows
    epochs = [list(loader.read(epoch, 0)) for epoch in range(2)]
    first, second = (np.concatenate([batch.ids for batch in each]).tolist() for each in epochs)
    assert sorted(first) == sorted(second) == rows.tolist() and first != second
    for batch in epochs[0]:
        stored = np.stack([noise(row, SIDE, SIDE) for row in batch.ids.tolist()])
        np.testing.assert_allclose(batch.images.permute(0, 2, 3, 1) * 255, stored, atol=0.01)
        assert batch.labels.tolist() == (batch.ids // 128).tolist()
    loader.close()


@pytest.mark.parametrize("extra", [(), pytest.param((JITTER,), marks=pytest.mark.slow)], ids=["threads", "processes"])
@pytest.mark.slow
def test_batches_do_not_depend_on_the_workers_or_where_reading_began(root, extra):
    inline = batches_of(loader_of(root, "loader.num_workers=0", *extra), epoch=1)
    assert batches_of(loader_of(root, "loader.num_workers=2", *extra), epoch=1, start=5) == inline[5:]


@pytest.mark.parametrize("extra", [(), (JITTER,)], ids=["threads", "processes"])
@pytest.mark.slow
def test_the_wait_for_storage_is_told_from_decoding(root, monkeypatch, extra):
    def slow(source, number):
        time.sleep(0.05)
        return fetch(source, number)

    loader, fetch = loader_of(root, "loader.num_workers=1", *extra), _Source.__call__
    monkeypatch.setattr(_Source, "__call__", slow)
    batches_of(loader)
    effort = loader.finisher.effort
    assert effort.storage > 0.04 and effort.decoding > 0 and effort.seconds > effort.storage + effort.decoding


@pytest.mark.slow
def test_spawned_workers_give_the_same_batches(root):
    spawned = batches_of(loader_of(root, "loader.num_workers=1", "loader.start_method=spawn", JITTER))
    assert spawned == batches_of(loader_of(root, "loader.num_workers=0", JITTER))


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.slow
def test_ranks_together_give_the_batches_of_one(root, ranks):
    parts = zip(*(batches_of(loader_of(root, rank=rank, ranks=ranks)) for rank in range(ranks)), strict=True)
    joined = [([row for ids, _ in each for row in ids], b"".join(images for _, images in each)) for each in parts]
    assert joined == batches_of(loader_of(root))


@pytest.mark.slow
def test_ranks_validate_on_each_held_out_image_once(root):
    seen = [ids for rank in range(3) for ids, _ in batches_of(loader_of(root, split="val", rank=rank, ranks=3))]
    assert sorted(row for ids in seen for row in ids) == load(root).val.rows.tolist()


@pytest.mark.parametrize("seed", range(20))
def test_a_shuffle_of_any_rows_keeps_them_all(seed):
    random = np.random.default_rng(seed)
    starts = np.append(0, random.integers(1, 50, random.integers(1, 60)).cumsum())
    blocks = Blocks(starts, np.diff(starts) * 10**6, int(random.integers(1, 10**9)), None)
    rows = random.integers(0, starts[-1], random.integers(1, 2000))
    assert sorted(lanes.shuffled(rows, blocks, int(random.integers(1, 300)), random)) == sorted(rows)


def test_batches_mix_shards_that_are_sorted_by_class():
    order = imagenet_order(256)
    classes = epoch_of(order)[: 400 * 256].reshape(-1, 256) // (36 * 30)  # a hundred of them
    assert min(len(set(batch)) for batch in classes) >= 20
    assert max(np.bincount(batch).max() for batch in classes) <= 256 // 5


@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_a_rank_needs_about_its_share_of_the_blocks(ranks):
    orders = [imagenet_order(256, World(rank, ranks)) for rank in range(ranks)]
    assert max(len(set(epoch_of(order) // 36)) for order in orders) < 1.15 * 3000 / ranks


def test_the_order_is_the_one_that_stored_runs_resume_on():
    assert epoch_of(imagenet_order(8, blocks=200), epoch=1)[::1000].tolist() == [
        678,
        650,
        2932,
        2581,
        6864,
        5210,
        5686,
        2331,
    ]


@pytest.mark.slow
def test_ten_times_the_shards_keep_no_more_blocks_in_memory(tmp_path, monkeypatch):
    class Held(list):
        __hash__, __eq__ = object.__hash__, object.__eq__

    def counted(source, number):
        alive.add(block := Held(fetch(source, number)))
        fetched.append(len(alive))
        return block

    alive, fetched, fetch = weakref.WeakSet(), [], _Source.__call__
    monkeypatch.setattr(_Source, "__call__", counted)
    monkeypatch.setattr(lanes, "MIXED_BYTES_PER_SLOT", 1)
    monkeypatch.setattr(ahead, "AHEAD_BYTES", 1)
    monkeypatch.setattr("trainer.loading.build._chunk_length", lambda *_: 1)
    most = []
    for shards in (8, 80):
        root = write_sorted(tmp_path / str(shards), shards=shards, each=32)
        loader = loader_of(root, "dataset.shuffle_mb=0.2", "dataset.val_fraction=0", "loader.num_workers=0")
        assert max(fetched) <= 2 * MOST_RECENT  # while they were compared
        fetched.clear()
        held = len(alive)  # since the loader looked at its first image
        batches_of(loader)
        assert shards * 8 - held <= len(fetched) <= shards * 8 + 30  # each about once
        most.append(max(fetched))
        fetched.clear()
        alive.clear()
    assert most[1] <= 1.3 * most[0]
