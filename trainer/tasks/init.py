"""task=init: a small project of the user's own."""

import os
from pathlib import Path

from omegaconf import DictConfig

from trainer.config import pin_paths, validate
from trainer.config.commands import command_line
from trainer.console import console
from trainer.errors import UserError
from trainer.runs.files import write_atomically

STARTER = Path(__file__).parents[1] / "starter"


def run(config: DictConfig) -> None:
    if not (output := validate(pin_paths(config)).output):
        raise UserError("task=init needs a folder for the project. Add output=FOLDER")
    files = {".gitignore": STARTER / "gitignore", "model.py": STARTER / "model.py"}
    files |= {file.relative_to(STARTER).as_posix(): file for file in sorted(STARTER.rglob("*.yaml"))}
    if taken := [name for name in files if os.path.lexists(Path(output, name))]:
        raise UserError(f"{output} already has {', '.join(taken)}, which task=init writes. Choose another output.")
    for name, file in files.items():
        write_atomically(Path(output, name), file.read_bytes())
    console.print(f"Wrote {', '.join(files)} in {output}. In that folder, try:")
    console.print(command_line("experiment=baseline", "debug=quick"))
    console.print(command_line("-m", "experiment=baseline,variant", "seed=0,1,2"))
