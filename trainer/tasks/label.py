"""task=label: label a heap of photos on a page, or list those to label next in another tool."""

import os
import sys
import time
import webbrowser
from contextlib import closing, suppress
from pathlib import Path

from omegaconf import DictConfig

from trainer import labelling
from trainer.config import pin_paths, validate
from trainer.config.commands import command_line
from trainer.console import console
from trainer.errors import UserError
from trainer.inference.new_images import find_paths
from trainer.inference.output_file import output_path, refuse_input, write_table
from trainer.labelling.heap import Heap
from trainer.labelling.label_file import Change, LabelFile
from trainer.labelling.server import serving
from trainer.models.from_timm import DEFAULT_BACKBONE
from trainer.reporting.pages import render_page
from trainer.reporting.text import counted

TITLES = ("suggested", "confidence")


def run(config: DictConfig) -> None:
    typed = validate(pin_paths(config))
    path = Path(typed.label.file or "")
    if typed.input is None or path.suffix.lower() != ".csv":
        raise UserError(
            "task=label needs the photos, and a .csv file for their labels: input=PATH label.file=labels.csv"
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    file = LabelFile(path, find_paths(typed.input, "input="))
    if not path.exists():
        file.change(Change())
    if output := typed.output and output_path(typed.output, (".csv",), overwrite=typed.overwrite):
        refuse_input(output, typed)
    heap = Heap(file, typed)
    with closing(heap.read()) as parts:
        if output:
            list(parts)
            _write_next(heap, output)
            return
        next(parts)
        command = _training_command(heap)
        settings = {"file": path.name, "count": typed.label.count}
        page = render_page(labelling.__file__, source=config.input, command=command, for_script=settings)
        with suppress(KeyboardInterrupt), serving(heap, page, typed.label.port) as address:
            console.print(f"\nOpen {address}\nEach decision is saved at once. Stop with Ctrl-C.\n")
            if console.is_terminal and _has_desktop():
                webbrowser.open(address)
            list(parts)
            while True:
                time.sleep(60)
    console.print(f"\nThe labels are in {path}. Train on them:\n{command}")


def _has_desktop() -> bool:
    """Tell whether a browser would open in a window, and not take over the terminal."""
    return sys.platform in ("win32", "darwin") or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())


def _training_command(heap: Heap) -> str:
    """Return the command that trains on every label, with the features that are cached now."""
    config, model = heap.config, heap.config.model.arguments
    words = ["experiment=photos", "dataset=csv", f"dataset.file={config.label.file}", "dataset.val_fraction=0"]
    if model["name"] != DEFAULT_BACKBONE:
        words += [f"model.name={model['name']}", f"transform.size={config.transform.size}"]
    if model.get("weights_file"):
        words.append(f"model.weights_file={model['weights_file']}")
    return command_line(*words)


def _write_next(heap: Heap, output: Path) -> None:
    """Write the next screen. Its paths hold both there and in the table of labels, to which its rows can be added."""
    screen = heap.screen()
    path_of = str if output.parent.resolve() == heap.file.path.parent else heap.file.photos.__getitem__
    rows = [(path_of(photo["name"]), {title: photo[title] for title in TITLES}) for photo in screen["photos"]]
    write_table(output, rows, overwrite=heap.config.overwrite, titles=TITLES)
    for reason in heap.unreadable:
        console.print(reason, style="yellow")
    if screen["estimate"]:
        console.print(
            "Accuracy so far: {:.0%} ({:.0%} to {:.0%}), on {} photos drawn at random.".format(*screen["estimate"])
        )
    console.print(f"Wrote {counted(len(rows), 'photo')} to {output}. Add their labels to {heap.file.path}.")
