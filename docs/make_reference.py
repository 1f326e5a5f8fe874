"""Rewrite the generated pages of docs/reference/: `python docs/make_reference.py`.

config.md comes from the schema and the files in conf/, and python.md from the signatures and docstrings. Comments and
signatures are read as text, so the pages are the same under every version of Python.
"""

import ast
import importlib
import inspect
import json
import re
from pathlib import Path

import yaml

from trainer.config.schema import Config

ROOT = Path(__file__).resolve().parent.parent
CONF = ROOT / "conf"
NOTICE = "`python docs/make_reference.py` generates this page from {}, so edit those."

# Files whose values and comments stand for the keys that every option of a group takes. Earlier ones win.
DESCRIBING = ["config", "_shared/distill", "loader/default", "strategy/auto", "strategy/ddp", "dataset/folder"]
DESCRIBING += ["dataset/csv"]  # for the keys that every source takes, and that dataset/folder leaves out
# The keys that those files leave out, or list without a comment.
MEANINGS = {
    "dataset.name": "the name in the run's folder and its summary",
    "dataset.fraction": "train on this share of each class; validation and the test split stay whole",
    "dataset.fold": "validate on this fold, counted from 0, in place of val_fraction",
    "dataset.folds": "how many folds the training split is divided into",
    "transform.train": "named steps in order, each a _target_ with its arguments; null drops one",
    "transform.eval": "likewise, for validation, the test and new images",
    "transform.normalize.mean": "on the scale 0..1; auto: of the training split; model: that of the pretrained weights",
    "transform.normalize.std": "likewise; transform.normalize=null leaves normalization out",
    "transform.size": "the side of the images that the model gets; the steps' own sizes are scaled in proportion",
    "loader.shuffle": "a new order in each epoch",
    "loader.drop_last": "leave out an epoch's last batch if it is short",
    "loader.pin_memory": "as in PyTorch",
    "optimizer.groups.NAME.select": (
        "vectors (biases and norm layers), convolutions, matrices (other weights), loss, a layer's name, or a pattern "
        "such as body.*.bias; a parameter belongs to the last group that selects it"
    ),
    "optimizer.groups.NAME._target_": "another optimizer; the group's further keys, such as lr, are its arguments",
    "optimizer.groups.NAME.until": "the share of the run that the group trains for",
    "optimizer.layer_decay": "each layer trains at this factor times the rate of the layer after it",
    "strategy.name": "set by choosing the option",
    "train.epochs": "passes over the training data",
    "train.chosen_precision": "written by a run, to record what precision=auto became",
    "record.format": "written by a run: the version of the stored format",
    "record.is_marked": "written by a run: whether the code that it names was marked as its user's own",
    "record.choices": "written by trainer: the option of each group",
    "record.with_model": "written by trainer: the settings that came with the model's option",
    "record.left_out": "written by trainer: the experiment's keys that were meant for other options",
    "record.lasting": "written by a run: further dataset keys that stay when the same option is chosen again",
    "record.names_data": "written by trainer: whether the command that reopens a run chose its dataset anew",
    "record.chosen": "written by a run: the keys that it filled in for its data and machine",
    "record.environment": "written by a run: a 16-bit fingerprint of each variable that decides its result",
}
KINDS = {"integer": "whole number", "string": "text", "boolean": "`true`, `false`", "null": "`null`", "object": "map"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}

# The public names, by the module to import them from.
PUBLIC = {
    "trainer": [
        *("compose", "fit", "load", "build_loaders", "Callback"),
        *("TrainerError", "UserError", "RunError", "Interrupted"),
    ],
    "trainer.inference.model": ["TrainedModel", "Predictions"],
    "trainer.engine.run": ["Run"],
    "trainer.objectives": ["Objective", "Score", "Evaluation", "Labelling"],
    "trainer.datasets": ["Data"],
    "trainer.datasets.labels": ["BadLabel"],
    "trainer.datasets.readers": ["reader"],
    "trainer.config": ["checked"],
    "trainer.models.whitening": ["Whitening"],
    "trainer.models.speednet": ["start_as_identity"],
    "trainer.transforms.flips": ["AlternatingFlip"],
}


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def escaped(comment):
    """A comment as Markdown that shows it as it is."""
    return re.sub(r"([<*]|(?<!\w)_)", r"\\\1", comment)


def as_typed(value):
    """A value as it is typed on the command line."""
    if value == "???":
        return "required"
    text = value if isinstance(value, str) and value else json.dumps(value, separators=(",", ":"))
    return f"`{text}`"


def entries(node, key, lines):
    """The key, the value and the comment of every setting below a YAML node."""
    loader = yaml.SafeLoader("")
    if isinstance(node, yaml.MappingNode):
        loader.flatten_mapping(node)
        children = {name.value: (child, name.start_mark.line) for name, child in node.value}
    else:
        children = {str(index): (child, None) for index, child in enumerate(node.value)}
    for name, (child, line) in children.items():
        path = f"{key}.{name}".lstrip(".")
        comment = "" if line is None else lines[line].partition(" # ")[2]
        if name == "defaults":
            continue
        if isinstance(child, yaml.ScalarNode) or child.flow_style:
            yield path, as_typed(loader.construct_object(child, deep=True)), comment
            continue
        if comment:
            yield path, "", comment
        yield from entries(child, path, lines)


def settings(file):
    text = file.read_text(encoding="utf-8")
    package = "" if text.startswith("# @package _global_") else ".".join(file.parent.relative_to(CONF).parts)
    return list(entries(yaml.compose(text), package, text.splitlines()))


def accepted(field):
    """The values that a field of the JSON schema takes, in words."""
    if "anyOf" in field:
        return ", ".join(map(accepted, field["anyOf"]))
    if "enum" in field or "const" in field:
        return ", ".join(map(as_typed, field.get("enum") or [field["const"]]))
    if field.get("type") == "array":
        return f"list of {accepted(field['items'])}"
    bounds = " and ".join(f"{sign} {field[name]:g}" for name, sign in BOUNDS.items() if name in field)
    kind = field.get("type", "object")
    return f"{KINDS.get(kind, kind)} {bounds}".strip()


def schema_keys(section, prefix, definitions):
    """Every key below a section of the JSON schema, with its field."""

    def subsection(field):
        """The section that a field holds, unless that is only a `_target_` and its arguments."""
        names = [each["$ref"].rpartition("/")[2] for each in field.get("anyOf", [field]) if "$ref" in each]
        return definitions[names[0]] if names and definitions[names[0]]["properties"].keys() != {"_target_"} else None

    for name, field in section["properties"].items():
        items = field.get("additionalProperties")
        if inner := subsection(field):
            yield from schema_keys(inner, f"{prefix}{name}.", definitions)
        elif isinstance(items, dict) and (inner := subsection(items)):
            yield from schema_keys(inner, f"{prefix}{name}.NAME.", definitions)
        elif name != "_target_" or prefix.endswith("NAME."):
            yield prefix + name, field


def key_rows():
    """A row for each key of the schema, and for the keys of the describing files that only a `_target_` checks."""
    described = {}
    for name in DESCRIBING:
        for key, value, comment in settings(CONF / f"{name}.yaml"):
            described.setdefault(key, (value, comment))
    schema = Config.model_json_schema()
    fields = dict(schema_keys(schema, "", schema["$defs"]))
    unchecked = [key for key in described if key.startswith(("distill.", "hydra.run.", "hydra.sweep."))]
    for key in dict.fromkeys([*fields, *unchecked]):
        if (CONF / key).is_dir():
            continue
        field = fields.get(key, {})
        default, comment = described.get(key, (as_typed(field["default"]) if "default" in field else "", ""))
        yield [f"`{key}`", accepted(field) if field else "", default, escaped(comment or MEANINGS.get(key, ""))]


def keys():
    sections = {}
    for row in key_rows():
        section, dot, _ = row[0].strip("`").partition(".")
        sections.setdefault(f"Keys under `{section}`" if dot else "Top-level keys", []).append(row)
    for title, rows in sections.items():
        yield from (f"### {title}", table(["Key", "Takes", "Default", "Meaning"], rows))


def relations(file):
    """What an option's `defaults` list says, as sentences."""
    bases, choices = [], []
    for entry in yaml.safe_load(file.read_text(encoding="utf-8")).get("defaults", []):
        if isinstance(entry, dict):
            choices += [f"`{re.sub(r'^override /|@.*', '', group)}={name}`" for group, name in entry.items()]
        elif entry.startswith("/"):
            choices += [f"`{key}={value.strip('`')}`" for key, value, _ in settings(CONF / f"{entry[1:]}.yaml")]
        elif entry != "_self_":
            bases.append(f"`{entry.partition('@')[0]}`")
    if bases:
        yield f"It builds on {', '.join(bases)}."
    if choices:
        yield f"It selects {', '.join(choices)}."


def option(group, file):
    yield f"#### `{group}={file.stem}`"
    comments = re.findall(r"^# (?!@package)(.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
    if about := [*map(escaped, comments), *relations(file)]:
        yield "\n".join(about)
    if rows := [[f"`{key}`", value, escaped(comment)] for key, value, comment in settings(file)]:
        yield table(["Key", "Value", "Meaning"], rows)


def config_page():
    groups = {}
    for file in sorted(CONF.glob("[!_]*/**/*.yaml"), key=lambda file: (file.parent.parts, file.stem)):
        groups.setdefault(file.parent.relative_to(CONF).as_posix(), []).append(file)
    listed = yaml.safe_load((CONF / "config.yaml").read_text(encoding="utf-8"))["defaults"]
    defaults = {group: as_typed(name) for entry in listed if isinstance(entry, dict) for group, name in entry.items()}
    overview = [
        [
            f"[`{group}`](#group-{group.replace('/', '')})",
            defaults.get(group, ""),
            ", ".join(f"`{file.stem}`" for file in files),
        ]
        for group, files in groups.items()
    ]
    yield "# Config reference"
    yield NOTICE.format("the schema and the comments in `conf/`")
    yield "Choose a group's option with `GROUP=OPTION`. An option may select others in place of these defaults."
    yield table(["Group", "Default", "Options"], overview)
    yield "## Keys"
    yield (
        "Set a key with `KEY=VALUE`. An [option](#options) may change these defaults and bring further keys; those\n"
        "under `dataset` are shown as for `dataset=folder`. `--cfg job` prints the values that a command gets."
    )
    yield from keys()
    yield "## Options"
    for group, files in groups.items():
        yield f"### Group `{group}`"
        for file in files:
            yield from option(group, file)


def prose(node):
    """The docstring, with its Args and Attributes as lists."""
    text = re.sub(r"^(Args|Attributes):$", r"\1:\n", ast.get_docstring(node) or "", flags=re.MULTILINE)
    return re.sub(r"^    (\w+): ", r"- `\1`: ", text, flags=re.MULTILINE).replace("\n        ", "\n  ")


def code(text):
    return f"```python\n{text}\n```"


def signature(node, lines):
    """The lines from the first decorator to the colon, as they are written, without private decorators."""
    start = min(each.lineno for each in (node, *node.decorator_list))
    header = [line[node.col_offset :] for line in lines[start - 1 : node.body[0].lineno - 1]]
    return "\n".join(line for line in header if not line.startswith("@_")).removesuffix(":")


def fields(node, lines):
    """A class's public attributes, with their comments. If its docstring lists some, only those."""
    listed = re.findall(r"^    (\w+): ", ast.get_docstring(node) or "", re.MULTILINE)
    for each in node.body:
        if isinstance(each, ast.Assign | ast.AnnAssign):
            name = (each.targets[0] if isinstance(each, ast.Assign) else each.target).id
            if name in listed if listed else not name.startswith("_"):
                start = each.lineno - 1
                while lines[start - 1].lstrip().startswith("#"):
                    start -= 1
                yield from lines[start : each.end_lineno]


def section(module, name):
    source = inspect.getsource(inspect.getmodule(getattr(importlib.import_module(module), name)))
    node = next(node for node in ast.parse(source).body if getattr(node, "name", None) == name)
    lines = source.splitlines()
    yield f"## {name}"
    header, body = signature(node, lines), list(fields(node, lines)) if isinstance(node, ast.ClassDef) else []
    yield code("\n".join([f"{header}:", *body]) if body else header)
    yield f"In `{module}`. {prose(node)}"
    for member in node.body:
        if isinstance(member, ast.FunctionDef) and not member.name.startswith("_") and prose(member):
            yield from (f"### {name}.{member.name}", code(signature(member, lines)), prose(member))


def python_page():
    yield "# Python reference"
    yield NOTICE.format("the docstrings") + "\n[Use your own code](../extending.md) has examples."
    rows = [
        [f"`{module}`", ", ".join(f"[{name}](#{name.lower()})" for name in names)] for module, names in PUBLIC.items()
    ]
    yield table(["Module", "Names"], rows)
    for module, names in PUBLIC.items():
        for name in names:
            yield from section(module, name)


def pages():
    """The text of each generated page, by its path."""
    parts = {"config.md": config_page(), "python.md": python_page()}
    return {ROOT / "docs" / "reference" / name: "\n\n".join(each) + "\n" for name, each in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")
