"""Turns the failures that every long run can meet into messages that say what to change."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from trainer.config import Config
from trainer.errors import RunError, TrainerError, UserError

NO_ROOM = {errno.ENOSPC, errno.EFBIG, getattr(errno, "EDQUOT", errno.ENOSPC)}


@contextmanager
def explained(config: Config) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError, OSError, EOFError) as error:
        if explanation := _explain(error, config):
            raise explanation from error
        raise


def _explain(error: Exception, config: Config) -> TrainerError | None:
    text = str(error)
    first_line = text.strip().partition("\n")[0] or type(error).__name__
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in text:
        size, accumulate = config.loader.batch_size, config.train.accumulate
        return RunError(
            f"Out of memory: {first_line}\nTry loader.batch_size={max(1, size // 2)} train.accumulate={accumulate * 2}"
            ", which keeps the samples per step. On a GPU, train.precision=bf16 and loader.resident=false help too."
        )
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return RunError(
            f"The disk is full ({error.strerror}). The last checkpoint, if there is one, is whole. "
            "Free some space, or move the run's folder, and continue with task=resume."
        )
    if "DataLoader worker (pid" in text:
        return RunError(
            f"A loader worker died: {first_line}\nThe usual cause is too little memory, so lower loader.num_workers or "
            "loader.prefetch_factor. With loader.num_workers=0 a crash in a transform shows where it is."
        )
    if "does not have a deterministic implementation" in text:
        operation = text.partition(" does not have")[0]
        return UserError(
            f"train.deterministic=true cannot be kept, because torch has no repeatable form of {operation}. "
            "Replace that operation in the model, or set train.deterministic=false."
        )
    return None
