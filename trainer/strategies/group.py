"""Opens the strategy for this process, which under DDP means joining the other ranks."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import cast

import torch
import torch.distributed as dist

from trainer.config.schema import StrategyConfig
from trainer.errors import RunError
from trainer.strategies.data_parallel import DataParallel
from trainer.strategies.devices import Placement
from trainer.strategies.distributed import Distributed
from trainer.strategies.single import Strategy

POLL_SECONDS = 0.02


def launched_ranks() -> int | None:
    """Return how many ranks a launcher such as torchrun has started on this machine, or None without a launcher."""
    if not {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
        return None
    return int(os.environ.get("LOCAL_WORLD_SIZE", os.environ["WORLD_SIZE"]))


@contextmanager
def open_strategy(config: StrategyConfig, placement: Placement, store_file: str | None = None) -> Iterator[Strategy]:
    """Open the strategy. Ranks meet in `store_file` if it is given, and otherwise where the launcher says."""
    devices = [torch.device(name) for name in placement.devices]
    if placement.name == "ddp":
        devices = [devices[int(os.environ["LOCAL_RANK"])]]
    device = devices[0]
    with torch.cuda.device(device.index if device.type == "cuda" else -1):
        if placement.name == "ddp":
            with _process_group(device, timedelta(minutes=config.timeout_minutes), store_file) as host_group:
                yield Distributed(config, device, host_group)
        elif placement.name == "dp":
            yield DataParallel(devices)
        else:
            yield Strategy(placement.name, device)


@contextmanager
def _process_group(
    device: torch.device, timeout: timedelta, store_file: str | None
) -> Iterator[dist.ProcessGroup | None]:
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if store_file:
        store: dist.Store = dist.FileStore(store_file, ranks)
    else:
        store, _, _ = next(dist.rendezvous("env://", timeout=timeout))
        store = dist.PrefixStore(_agree_on_fresh_name(store, rank, ranks, timeout), store)
    nccl = device.type == "cuda" and dist.is_nccl_available()
    dist.init_process_group("nccl" if nccl else "gloo", store=store, rank=rank, world_size=ranks, timeout=timeout)
    yield cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=timeout)) if nccl else None
    # Not after a failure: it could wait for a rank that is gone, and the process is about to end.
    dist.destroy_process_group()


def _agree_on_fresh_name(store: dist.Store, rank: int, ranks: int, timeout: timedelta) -> str:
    """Return a prefix for the store's keys that all ranks share and no earlier attempt has used.

    torchrun's store outlives a restart, so under the usual keys a rank could find the address of a dead one. Each rank
    posts a new ticket, and rank 0 answers whatever tickets it sees until all have taken its name.
    """
    ticket = uuid.uuid4().hex
    if rank:
        store.set(f"ticket/{rank}", ticket)
        name = store.get(f"answer/{ticket}").decode()
        store.add(f"taken/{name}", 1)
        return name
    deadline = time.monotonic() + timeout.total_seconds()
    while (joined := store.add(f"taken/{ticket}", 0) + 1) < ranks:
        if time.monotonic() > deadline:
            raise RunError(
                f"Only {joined} of {ranks} ranks joined. Check the others, or raise strategy.timeout_minutes."
            )
        for other in range(1, ranks):
            store.set(f"answer/{store.get(f'ticket/{other}').decode()}", ticket)
        time.sleep(POLL_SECONDS)
    return ticket
