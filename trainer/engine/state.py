"""What a run's two checkpoints hold."""

import random
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trainer.engine.checkpoints import bare_weights, load_checkpoint, save_checkpoint
from trainer.engine.learner import Learner
from trainer.engine.progress import Progress, Timeline
from trainer.errors import UserError
from trainer.runs.folder import RunFolder

RESUME_KEYS = ("model", "ema", "optimizer", "scaler", "progress", "generators", "data", "total_steps")


@dataclass(frozen=True)
class Checkpointer:
    learner: Learner
    folder: RunFolder | None  # None on every rank but the one that writes
    timeline: Timeline
    lasting_facts: dict[str, Any]

    @property
    def facts(self) -> dict[str, Any]:
        """About the run as a whole, in both files."""
        return {**self.lasting_facts, "total_steps": self.timeline.total_steps}

    def save(self, progress: Progress) -> None:
        """Every rank calls this, and none goes on, or exits, before the files are whole."""
        strategy = self.learner.strategy
        generators = strategy.gather(_generator_states())
        strategy.from_main(lambda: self._write(progress, generators))

    def save_best(self, progress: Progress) -> None:
        """If these weights are the best so far. A resume calls it too, for a run killed between its two files."""
        if self.folder and progress.best_step == progress.step:
            content = {"model": bare_weights(self.learner.result), "score": progress.best_score}
            save_checkpoint(self.folder.best, {**self.facts, "step": progress.step, **content})

    def _write(self, progress: Progress, generators: list[dict[str, Any]]) -> None:
        assert self.folder
        content = {"progress": asdict(progress), "generators": generators, **self.learner.state_dict()}
        save_checkpoint(self.folder.last, {**self.facts, "step": progress.step, **content})
        self.save_best(progress)


def load_last(folder: RunFolder) -> dict[str, Any] | None:
    """None when the run stopped before its first checkpoint."""
    if folder.best.exists():
        load_checkpoint(folder.best)  # or its damage would show only once training is over
        if not folder.last.exists():
            raise UserError(
                f"{folder.last} is missing, and {folder.best.name} holds only weights. Restore it from a copy, or "
                "start a new run from those weights with train.init_from."
            )
    return load_checkpoint(folder.last, RESUME_KEYS) if folder.last.exists() else None


def restore(learner: Learner, checkpoint: dict[str, Any]) -> Progress:
    learner.load_state_dict(checkpoint)
    states = checkpoint["generators"][learner.strategy.shard.rank % len(checkpoint["generators"])]
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    return Progress.from_dict(checkpoint["progress"])


def result_weights(folder: RunFolder) -> tuple[Path, dict[str, Any]]:
    """The file with the run's result, and its content with those weights under `model`."""
    path = folder.best if folder.best.exists() else folder.last
    checkpoint = load_checkpoint(path)
    return path, {**checkpoint, "model": checkpoint.get("ema") or checkpoint["model"]}


def _generator_states() -> dict[str, Any]:
    """For models that draw from `random` or NumPy. torch's generators are seeded afresh at each step."""
    numpy_state = tuple(part.tolist() if isinstance(part, np.ndarray) else part for part in np.random.get_state())
    return {"python": random.getstate(), "numpy": numpy_state}
