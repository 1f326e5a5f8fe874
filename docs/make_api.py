"""Rewrite api.md from the signatures and docstrings: `python docs/make_api.py`.

It reads the source as text, so the page is the same under every version of Python.
"""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "api.md"
# The file that defines them, the module to import them from, and the names.
PUBLIC = [
    ("config/composition.py", "trainer", ["compose"]),
    ("api.py", "trainer", ["fit", "load", "build_loaders"]),
    ("inference/model.py", "trainer.inference.model", ["TrainedModel", "Predictions"]),
    ("engine/callback.py", "trainer", ["Callback"]),
    ("engine/run.py", "trainer.engine.run", ["Run"]),
    ("objectives/base.py", "trainer.objectives", ["Objective", "Score", "Evaluation"]),
    ("datasets/labels.py", "trainer.objectives", ["Labelling"]),
    ("errors.py", "trainer", ["TrainerError", "UserError", "RunError", "Interrupted"]),
]


def prose(node):
    """The docstring, with its Args and Attributes as lists."""
    text = re.sub(r"^(Args|Attributes):$", r"\1:\n", ast.get_docstring(node) or "", flags=re.MULTILINE)
    return re.sub(r"^    (\w+): ", r"- `\1`: ", text, flags=re.MULTILINE).replace("\n        ", "\n  ")


def code(text):
    return f"```python\n{text}\n```"


def signature(node, lines):
    """The lines from the first decorator to the colon, as they are written."""
    start = min(each.lineno for each in (node, *node.decorator_list))
    header = [line[node.col_offset :] for line in lines[start - 1 : node.body[0].lineno - 1]]
    return "\n".join(header).removesuffix(":")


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


def section(module, node, lines):
    yield f"## {node.name}"
    header, body = signature(node, lines), list(fields(node, lines)) if isinstance(node, ast.ClassDef) else []
    yield code("\n".join([f"{header}:", *body]) if body else header)
    yield f"In `{module}`. {prose(node)}"
    for member in node.body:
        if isinstance(member, ast.FunctionDef) and not member.name.startswith("_") and prose(member):
            yield from (f"### {node.name}.{member.name}", code(signature(member, lines)), prose(member))


def page():
    parts = [
        "# API reference",
        "`python docs/make_api.py` makes this page from the docstrings, so edit those. For examples, see the\n"
        "[tutorial](tutorial.md) and [Extending](extending.md).",
        ", ".join(f"[{name}](#{name.lower()})" for _, _, names in PUBLIC for name in names),
    ]
    for file, module, names in PUBLIC:
        source = (ROOT / "trainer" / file).read_text(encoding="utf-8")
        defined = {getattr(node, "name", None): node for node in ast.parse(source).body}
        for name in names:
            parts += section(module, defined[name], source.splitlines())
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
