import numpy as np
import torch
from torch import nn

from tests.loading.making import loader_of, noise_images
from trainer.features.backbone import FrozenBackbone
from trainer.features.table import batch_by_batch, compute_table
from trainer.strategies.single import Strategy

CPU = Strategy("cpu", torch.device("cpu"), "fp32")


def by_id(loader, view):
    batches = list(loader.read(view))
    order = np.argsort(np.concatenate([batch.ids for batch in batches]))
    return torch.cat([batch.images for batch in batches])[order].flatten(1)


def test_the_rows_are_ordered_by_loader_by_view_and_by_id():
    shuffled = loader_of(noise_images(), "loader.views=2", "loader.drop_last=false")
    plain, sizes = loader_of(noise_images(20), training=False), []
    table = compute_table([shuffled, plain], batch_by_batch(nn.Flatten()), CPU, sizes.append)
    assert torch.equal(table, torch.cat([by_id(shuffled, 0), by_id(shuffled, 1), by_id(plain, 0)]))
    assert sum(sizes) == 2 * 50 + 20


def test_cached_and_computed_features_each_reach_their_own_row(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    pixels, counts = noise_images(150), []
    for images in (pixels[::3].copy(), pixels):
        loader = loader_of(images, training=False)
        backbone = FrozenBackbone(nn.Flatten(), loader.shape, CPU, channels_last=False)
        backbone.open_cache([], limit=1e9)
        assert torch.equal(compute_table([loader], backbone.features, CPU, lambda _: None), by_id(loader, 0))
        counts.append((backbone.computed, backbone.reused))
    assert counts == [(50, 0), (100, 50)]
