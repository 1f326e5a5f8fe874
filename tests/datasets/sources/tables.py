"""Label tables, and what reading them gives."""

import re
import shlex

import pytest

from tests.datasets.image_files import workbook
from trainer.config import compose, validate
from trainer.config.schema import DEFAULT_RULES
from trainer.datasets import load_data
from trainer.datasets.assembly import number_labels
from trainer.datasets.sources.table.load import load_table
from trainer.datasets.targets.classes import CLASSES
from trainer.errors import UserError

PAIRS = [(f"{number:05}.jpg", "dog" if number % 2 else "cat") for number in range(1, 9)]


CLEAN = "image,label\n" + "".join(f"{name},{label}\n" for name, label in PAIRS)


def save(folder, content, name="labels.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def load(file, *overrides):
    config = compose(
        ["dataset=csv", f"dataset.file={file}", "dataset.cache=false", "dataset.val_fraction=0", *overrides]
    )
    return load_data(validate(config).dataset)


def read(file, **options):
    """The training pairs and the warnings, without the cost of composing a config."""
    manifest = load_table(file, **{"infer_layout": False, **options})
    classes, labels = number_labels(manifest, CLASSES.told(rules=options.get("rules", DEFAULT_RULES)), ())
    names = [image.replace("\\", "/").rpartition("/")[2] for image in manifest.splits["train"].sources]
    return list(zip(names, (classes[label] for label in labels["train"]), strict=True)), manifest.warnings


def lines(template, header=None):
    rows = [template.format(name=name, label=label, n=n) for n, (name, label) in enumerate(PAIRS, 1)]
    return "\n".join([header, *rows] if header else rows) + "\n"


FORMS = {
    "semicolons and decimal commas": lines("{name};0,5;{label}", "image;score;label"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": lines("{name} {label}"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,\n\n"),
    "title": "Pets, spring 2024\nby the shelter\n\n" + CLEAN,
    "title that names files": "Labels for the .jpg\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "stray spaces": lines(' {name} , "{label}" \u00a0', " Image , Label "),
    "no header": lines("{name},{label}"),
    "no header, label first": lines("{label},{name}"),
    "no header, title": "Pets\n" + lines("{name},{label}"),
    "no header, ids": lines("{n},{label}"),
    "no extension": CLEAN.replace(".jpg", ""),
    "zeros dropped": lines("{n},{label}", "id,breed"),
    "ids as floats": lines("{n}.0,{label}", "id,label"),
    "other case": CLEAN.replace(".jpg", ".JPG"),
    "backslashes": lines(".\\{name},{label}", "path,class"),
    "row numbers beside names": lines("1,{name},{label}", "id,filename,label"),
    "pandas index": lines("{n},{name},{label}", ",file_name,category"),
    "notes over two lines": lines('{name},{label},"a\nb"', "image,label,notes"),
    "header repeated": CLEAN.replace("00005", "image,label\n00005"),
    "workbook": workbook(Pets=[["Pets"], [], ["id", "label"], *([n, label] for n, (_, label) in enumerate(PAIRS, 1))]),
}


def refusal(file, *overrides):
    with pytest.raises(UserError) as caught:
        load(file, *overrides)
    return str(caught.value)


def advised(message):
    """The overrides in a message, as a shell would pass them."""
    return [shlex.split(each)[0] for each in re.findall(r"'dataset\.\w+=[^']*'|dataset\.\w+=\S*[^\s.,]", message)]
