"""The objects that a caller hands to `fit`, in place of those that the config would build."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Any, NoReturn

import cloudpickle
import torch
from torch import Tensor, nn

from trainer.config import Component, Config
from trainer.config.stored import STAND_IN
from trainer.config.trust import is_own_file, is_remembered, refuse_foreign, remember
from trainer.datasets import Data
from trainer.engine.callback import Callback
from trainer.engine.checkpoints import Checkpoint, load_weights
from trainer.engine.state import load_last, restore_callbacks, result_weights
from trainer.errors import UserError
from trainer.runs.files import write_atomically
from trainer.runs.folder import RunFolder


def from_python(name: str) -> NoReturn:
    """Refuse to build a model or a loss that came from Python.

    The `_target_` that a stored config has for a given model or loss. It is reached only when that is missing.
    """
    raise UserError(
        f"This run's {name} came from Python, and there is no copy of it here. Pass it again, as in "
        "trainer.fit(config, model=..., loss=...) or trainer.load(folder, model=...)."
    )


def stand_in(part: Any) -> dict[str, str]:
    return {"_target_": STAND_IN, "name": getattr(part, "__name__", type(part).__name__)}


def name_of(component: Component) -> str:
    return component.arguments["name"] if component.target == STAND_IN else component.target.rpartition(".")[2]


@dataclass(frozen=True)
class Given:
    data: Data | None = None
    model: nn.Module | None = None
    loss: Callable[..., Tensor] | None = None
    callbacks: Sequence[Callback] | None = None
    command: str | None = None  # that the config was composed from

    @property
    def modules(self) -> list[str]:
        """The names of the modules that define these objects."""
        parts = [*(self.model.modules() if self.model is not None else ()), self.loss, *(self.callbacks or ())]
        return [getattr(part, "__module__", "") or "" for part in parts]

    @property
    def named_callbacks(self) -> dict[str, Callback]:
        """By the names under which a checkpoint holds their state."""
        kinds = [type(callback).__name__ for callback in self.callbacks or ()]
        names = (kind + f" {kinds[:at].count(kind) + 1}" * (kind in kinds[:at]) for at, kind in enumerate(kinds))
        return {f"given.{name}": callback for name, callback in zip(names, self.callbacks or (), strict=True)}

    def store(self, folder: RunFolder) -> list[str]:
        """Keep a copy of the model and the loss, so that the folder alone can reopen the run. Return any warning."""
        if self.model is None and self.loss is None:
            return []
        buffer = BytesIO()
        try:
            torch.save({"model": self.model, "loss": self.loss}, buffer, pickle_module=cloudpickle)
        except Exception as error:
            return [f"The model or the loss cannot be stored ({error}), so pass it again to resume or load this run."]
        write_atomically(folder.given, buffer.getbuffer())
        remember(buffer.getbuffer())
        return []

    def completed(self, config: Config, folder: RunFolder | None, *roles: str) -> "Given":
        """Add the stored copy of each of `roles` that came from Python and has not been passed again."""
        missing = [role for role in roles if getattr(config, role).target == STAND_IN and getattr(self, role) is None]
        if not (missing and folder and folder.given.exists()):
            return self
        content = folder.given.read_bytes()
        if not (config.trust or is_remembered(content) or is_own_file(folder.given)):
            refuse_foreign((f"a pickled {role}" for role in missing), folder.given)
        stored = _read(folder.given, content)
        return replace(self, **{role: stored[role] for role in missing})

    def refuse_missing_callbacks(self, checkpoint: Checkpoint) -> None:
        if self.callbacks is None and (names := checkpoint["given_callbacks"]):
            raise UserError(
                f"This run had callbacks from Python: {', '.join(name.removeprefix('given.') for name in names)}. "
                "Resume it with trainer.fit(config, callbacks=[...]), or with callbacks=[] to go on without them."
            )

    def take_result(self, folder: RunFolder) -> None:
        """Bring the objects to where a run that finished in other processes has left its copies of them."""
        if self.model is not None or isinstance(self.loss, nn.Module):
            _, result = result_weights(folder)
            for role, part, weights in (("model", self.model, result["model"]), ("loss", self.loss, result["loss"])):
                if isinstance(part, nn.Module) and weights is not None:
                    load_weights(part.eval(), weights, role)
        if self.callbacks and (checkpoint := load_last(folder)):
            restore_callbacks(self.named_callbacks, checkpoint, rank=0)


def _read(file: Path, content: bytes) -> dict[str, Any]:
    try:
        return torch.load(BytesIO(content), map_location="cpu", weights_only=False)
    except Exception as error:
        raise UserError(
            f"{file} cannot be read ({type(error).__name__}: {error}). It needs the code and the version of Python "
            "that the run had. Without them, pass model= and loss= again."
        ) from error
