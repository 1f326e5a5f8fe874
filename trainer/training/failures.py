"""Turns the failures that every long run can meet into messages that say what to change."""

import errno
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from trainer.config import Config
from trainer.errors import RunError, TrainerError, UserError, file_failure

NO_ROOM = {errno.ENOSPC, errno.EFBIG, getattr(errno, "EDQUOT", errno.ENOSPC)}
# As CUDA and MPS, cuBLAS and cuDNN, and the CPU allocators of POSIX and Windows put it.
NO_MEMORY = re.compile(r"out of memory|_ALLOC_FAILED|can('t|not) allocate memory|not enough memory", re.IGNORECASE)
LOST_RANK = re.compile(r"gloo.*(closed by peer|reset by peer|broken pipe)", re.IGNORECASE)

READING, BATCHING = "reading the data", "preparing batches"
HOLDING, RUNNING = "building, updating or saving the model", "running the model on a batch"
# Memory can run out at any line, so the layer that the error came from tells what the run was doing.
ACTIVITIES = {
    READING: ("trainer.datasets.",),
    BATCHING: ("trainer.loading.", "trainer.transforms."),
    HOLDING: ("trainer.training.build_learner", "trainer.inference.opening", "trainer.optim.", "trainer.engine.state"),
    RUNNING: ("trainer.strategies.replica", "trainer.training.compiling"),
}


@contextmanager
def explained(config: Config) -> Iterator[None]:
    """Replace a failure that has a known fix with an error that names it."""
    try:
        yield
    except (RuntimeError, MemoryError, OSError) as error:
        if explanation := _explain(error, config):
            raise explanation from error
        raise


def _explain(error: Exception, config: Config) -> TrainerError | None:
    text = str(error)
    first_line = text.strip().partition("\n")[0] or type(error).__name__
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or NO_MEMORY.search(text):
        activity = _activity(error)
        return RunError(f"Out of memory while {activity}: {first_line}\n{_memory_advice(activity, config)}")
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
    if LOST_RANK.search(text):
        return RunError(
            "Another rank has stopped, or the network to it has. Its own output says why. "
            "task=resume continues from the last checkpoint."
        )
    if "Expected to have finished reduction" in text:
        return UserError("The model leaves some parameters out of a step. Add strategy.find_unused_parameters=true.")
    if "does not have a deterministic implementation" in text:
        operation = text.partition(" does not have")[0]
        return UserError(
            f"train.deterministic=true cannot be kept, because torch has no repeatable form of {operation}. "
            "Replace that operation in the model, or set train.deterministic=false."
        )
    return file_failure(error)


def _activity(error: Exception) -> str:
    """Return the activity of the innermost module that the error came through and that has one."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    for module in reversed(modules):
        for activity, owners in ACTIVITIES.items():
            if module.startswith(owners):
                return activity
    return RUNNING


def _memory_advice(activity: str, config: Config) -> str:
    size, trains = config.loader.batch_size, config.task in ("train", "resume", "doctor")
    if activity == READING:
        can_shrink = "downscale" in config.dataset.arguments
        fix = "Shrink the images with dataset.downscale=256" if can_shrink else "Use fewer or smaller images"
        return f"{fix}, or free some memory. The batch size is not the cause."
    if activity == HOLDING:
        return "Choose a smaller model, or free some memory. The batch size is not the cause."
    smaller = f"loader.batch_size={size // 2}" if size > 1 else "a smaller model or images"
    if trains and size > 1:
        smaller += f" train.accumulate={config.train.accumulate * 2}, which keeps the samples per step"
    retry = f"{'Start a new run' if trains else 'Try again'} with {smaller}."
    if activity == BATCHING:
        return (
            f"Lower loader.num_workers or loader.prefetch_factor, and on a GPU set loader.resident=false. Or: {retry}"
        )
    return f"{retry} On a GPU, train.precision=auto and loader.resident=false help too."
