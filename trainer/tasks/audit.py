"""task=audit: wrong labels, copies and strays in a data set, and a run's mistakes, as a page and as tables."""

import os
from pathlib import Path

from omegaconf import DictConfig

from trainer.audit.advice import most_worth_doing
from trainer.audit.examine import Audit, Subject, examine
from trainer.audit.report import page
from trainer.audit.suspects import suggestions, table_rows
from trainer.config import Config, pin_paths, validate
from trainer.console import console
from trainer.datasets.corrections import HEADING
from trainer.errors import UserError
from trainer.inference.output_file import output_path, refuse_input, write_table, writing
from trainer.reporting.text import labelled

FILES = PAGE, SUSPECTS, SUGGESTED = "index.html", "suspects.csv", "suggested.csv"
TITLES = ("issue", "label", "suggested", "score")


def run(config: DictConfig) -> None:
    typed = validate(pin_paths(config))
    if typed.input is not None:
        raise UserError("input= is for task=predict. To audit a folder of images, add dataset=folder dataset.root=PATH")
    folder = _output_folder(typed)
    subject = Subject.of(typed)
    root = typed.dataset.arguments.get("root")
    if typed.dataset.name == "folder" and root and folder.resolve().is_relative_to(Path(root).resolve()):
        raise UserError(f"{folder} is inside the data, which an audit leaves as it is. Choose another output.")
    audit = examine(subject)
    advice = most_worth_doing(audit)
    table = HEADING + "".join(each.line for each in (*audit.earlier, *suggestions(audit.suspects, audit.catalogue)))
    _write_suspects(audit, folder / SUSPECTS, overwrite=typed.overwrite)
    for name, text in ((PAGE, page(audit, advice)), (SUGGESTED, table)):
        with writing(folder / name, overwrite=typed.overwrite) as draft:
            draft.write_bytes(text.encode())

    counts = ", ".join(f"{issue} {len(found):,}" for issue, found in audit.suspects.items())
    steps = [("" if at else "To do", f"{at + 1}. {each.title}. {each.reason}") for at, each in enumerate(advice)]
    rows = [("Features", audit.features), ("Suspects", counts), *steps, ("Open", str(folder / PAGE))]
    console.print("", *(f"Warning: {each}" for each in audit.warnings), labelled(rows), sep="\n")


def _output_folder(config: Config) -> Path:
    """Return the output folder, refusing a wrong or a taken one before the work."""
    beside = Path(config.run) if config.run and Path(config.run).is_dir() else Path.cwd()
    folder = Path(config.output) if config.output else beside / "audit"
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    if not existing.is_dir() or (not folder.exists() and folder.suffix.lower() in (".html", ".csv")):
        raise UserError(f"output={folder}: an audit writes several files, so name a folder for them.")
    if not os.access(existing, os.W_OK):
        raise UserError(f"{existing} cannot be written. Choose another output.")
    for name in FILES:
        if os.path.lexists(folder / name) and not _holds_an_audit(folder):
            raise UserError(f"{folder / name} already exists, and is not from an audit. Choose another output.")
        refuse_input(output_path(folder / name, (".html", ".csv"), overwrite=config.overwrite), config)
    return folder


def _holds_an_audit(folder: Path) -> bool:
    file = folder / SUSPECTS
    return file.is_file() and ",".join(TITLES).encode() in file.read_bytes()


def _write_suspects(audit: Audit, file: Path, *, overwrite: bool) -> None:
    catalogue, rows = audit.catalogue, []
    for image, suspect, suggested in table_rows(audit.suspects, catalogue):
        cells = suspect.issue, catalogue.label(image), suggested, suspect.score
        rows.append((catalogue.path(image), dict(zip(TITLES, cells, strict=True))))
    write_table(file, rows, overwrite=overwrite, titles=TITLES)
