from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from trainer.strategies.replica import Replica
from trainer.strategies.single import Strategy


@pytest.mark.parametrize(("precision", "dtype"), [("fp32", "float32"), ("bf16", "bfloat16"), ("fp16", "float16")])
def test_a_replica_sets_its_dtype_in_whichever_thread_runs_it(precision, dtype):
    layer, seen = nn.Linear(2, 2), []
    layer.register_forward_hook(lambda _layer, _inputs, output: seen.append(output.dtype))
    with ThreadPoolExecutor() as threads:
        logits = threads.submit(Replica(layer, precision), torch.ones(3, 2)).result()
    assert (seen, logits.dtype) == ([getattr(torch, dtype)], torch.float32)


def test_a_lone_sample_pauses_only_the_batchnorm_that_has_no_variance():
    spatial, flat, frozen = nn.BatchNorm2d(1), nn.BatchNorm1d(4), nn.BatchNorm1d(4).eval()
    strategy = Strategy("cpu", torch.device("cpu"), "fp32")
    wrapped = strategy.for_training(nn.Sequential(spatial, nn.Flatten(), flat, frozen))
    for size, tracked in ((1, [1, 0, 0]), (2, [2, 1, 0])):
        assert strategy.forward(wrapped, torch.rand(size, 1, 2, 2), size).isfinite().all()
        assert [int(layer.num_batches_tracked) for layer in (spatial, flat, frozen)] == tracked
