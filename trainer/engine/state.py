"""What a run's two checkpoints hold."""

import random
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils._pytree import tree_map_only

from trainer.engine.callback import Callback
from trainer.engine.checkpoints import Checkpoint, bare_weights, load_checkpoint, save_checkpoint
from trainer.engine.progress import Progress
from trainer.engine.run import Run
from trainer.errors import UserError
from trainer.runs.folder import RunFolder

RESUME_KEYS = ("model", "ema", "optimizer", "scaler", "progress", "generators", "data", "total_steps")


@dataclass(frozen=True)
class Checkpointer:
    run: Run
    lasting_facts: dict[str, Any]

    @property
    def facts(self) -> dict[str, Any]:
        """About the run as a whole, in both files."""
        steps = {"total_steps": self.run.timeline.total_steps, "step": self.run.step}
        return {**self.lasting_facts, **steps, "fitted": dict(self.run.objective.fitted)}

    def save(self) -> None:
        """Write both checkpoints.

        Every rank calls this, and none goes on, or exits, before the files are whole.
        """
        strategy = self.run.learner.strategy
        states = {name: state for name, callback in self.run.callbacks.items() if (state := callback.state_dict())}
        own = _generator_states(), tree_map_only(Tensor, Tensor.cpu, states)
        generators, callbacks = map(list, zip(*strategy.gather(own), strict=True))
        strategy.from_main(lambda: self._write({"generators": generators, "callbacks": callbacks}))

    def save_best(self) -> None:
        """Write best.pt if these weights are the best so far."""
        run, learner = self.run, self.run.learner
        if run.is_main and run.is_best:
            weights = {"model": bare_weights(learner.result), "loss": learner.criterion.module.state_dict()}
            save_checkpoint(RunFolder(run.folder).best, {**self.facts, **weights, "score": run.progress.best_score})

    def _write(self, by_rank: dict[str, Any]) -> None:
        content = {"progress": asdict(self.run.progress), **by_rank, **self.run.learner.state_dict()}
        save_checkpoint(RunFolder(self.run.folder).last, {**self.facts, **content})
        self.save_best()


def load_last(folder: RunFolder) -> Checkpoint | None:
    """Load the checkpoint to resume from, or return None if the run stopped before its first one."""
    if folder.best.exists():
        load_checkpoint(folder.best)  # or its damage would show only once training is over
        if not folder.last.exists():
            raise UserError(
                f"{folder.last} is missing, and {folder.best.name} holds only weights. Restore it from a copy, or "
                "start a new run from those weights with train.init_from."
            )
    return load_checkpoint(folder.last, RESUME_KEYS) if folder.last.exists() else None


def restore(run: Run, checkpoint: Checkpoint) -> list[str]:
    """Bring a run that was just built to where its last checkpoint left it, and return any warning."""
    strategy = run.learner.strategy
    run.learner.load_state_dict(checkpoint)
    states = checkpoint["generators"][strategy.world.rank % len(checkpoint["generators"])]
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    run.progress = Progress.from_dict(checkpoint["progress"], run.timeline)
    restore_callbacks(run.callbacks, checkpoint, strategy.world.rank)
    if lost := strategy.from_main(lambda: lost_best(RunFolder(run.folder), checkpoint)):
        run.progress.best_score = run.progress.best_step = None
        return [f"{lost} The best are chosen anew from here on."]
    return []


def restore_callbacks(callbacks: Mapping[str, Callback], checkpoint: Checkpoint, rank: int) -> None:
    by_rank = checkpoint["callbacks"]
    for name, state in by_rank[rank % len(by_rank)].items():
        if name in callbacks:
            callbacks[name].load_state_dict(state)


def result_weights(folder: RunFolder) -> tuple[Path, Checkpoint]:
    """Return the file with the run's result, and its content with those weights under `model`."""
    checkpoint = load_checkpoint(path := folder.result)
    return path, {**checkpoint, "model": checkpoint.get("ema") or checkpoint["model"]}


def calibrated_on_folds(checkpoint: Mapping[str, Any]) -> bool:
    """Tell whether these are the weights of a solved head, which validation has no need to calibrate."""
    return not checkpoint.get("step") and bool(checkpoint.get("cross_validation"))


def lost_best(folder: RunFolder, checkpoint: Mapping[str, Any]) -> str | None:
    """Return a message if the last `checkpoint` tells of better weights whose file is gone."""
    step = checkpoint.get("progress", {}).get("best_step")
    if step in (None, checkpoint["step"]) or folder.best.exists():
        return None
    return (
        f"{folder.best} is missing. It held the best weights, from step {step:,}, and these are the last, from step "
        f"{checkpoint['step']:,}."
    )


def _generator_states() -> dict[str, Any]:
    """Return the states of the `random` and NumPy generators.

    For models that draw from `random` or NumPy. torch's generators are seeded afresh at each step.
    """
    numpy_state = tuple(part.tolist() if isinstance(part, np.ndarray) else part for part in np.random.get_state())
    return {"python": random.getstate(), "numpy": numpy_state}
