"""torch's process-wide switches."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from trainer.config.schema import TrainConfig
from trainer.host import reuse_freed_memory, usable_cores
from trainer.openmp import giving_way


@contextmanager
def torch_settings(config: TrainConfig) -> Iterator[None]:
    """Set torch's threads and algorithms for a run, and put them back for whatever runs next."""
    reuse_freed_memory()
    cudnn, threads = torch.backends.cudnn, torch.get_num_threads()
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, threads)
        torch.set_num_threads(min(threads, usable_cores()) if config.threads == "auto" else config.threads)
        stack.enter_context(giving_way(torch.get_num_threads()))
        stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        cudnn.benchmark = not config.deterministic
        if config.deterministic and not torch.are_deterministic_algorithms_enabled():
            if "CUBLAS_WORKSPACE_CONFIG" not in os.environ:
                os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
                stack.callback(os.environ.pop, "CUBLAS_WORKSPACE_CONFIG", None)
            stack.callback(torch.use_deterministic_algorithms, False)
            torch.use_deterministic_algorithms(True)
        yield
