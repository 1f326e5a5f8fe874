import math
import os

import pytest

from trainer.host import collect_garbage_rarely


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's own folders."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def seeded():
    """A test draws the same numbers on every run, whichever tests came before it."""
    from trainer.seeding import seed_host  # it imports torch, which must come after pytest_configure

    seed_host(0)


@pytest.fixture(autouse=True)
def unlimited_cache():
    """The limit is that of the data which was read last, in whichever test."""
    from trainer.datasets.cache.values import limit_gb

    limit_gb.set(math.inf)


def pytest_configure():
    # The tests run side by side, and torch's idle threads would spin on each other's cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    collect_garbage_rarely()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
