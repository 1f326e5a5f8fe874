"""Seeds for the global generators of torch, NumPy and `random`, which models and users' transforms draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch

SEEDS = 2**32


class Stream(IntEnum):
    """Independent uses of one seed. The numbers are part of what a seed means, so they never change."""

    WEIGHTS = 0
    STEPS = 1
    ORDER = 2
    SAMPLES = 3
    MIXING = 4
    ALTERNATION = 5
    VIEWS = 6


def generator(seed: int, stream: Stream, *position: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(stream, *position))))


def derive_seed(seed: int, stream: Stream, *position: int) -> int:
    return int(generator(seed, stream, *position).integers(SEEDS))


def seed_host(seed: int) -> None:
    # torch.manual_seed visits every kind of device, and takes a hundred times as long.
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


@contextmanager
def host_generators_restored() -> Iterator[None]:
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])
