"""Tells a .pt2 file that holds only a graph and its tensors from one whose opening could run other code.

`torch.export.load` unpickles some members and evaluates some of the graph's texts as Python. So a file counts as plain
only if every member and every text is of a kind that is listed here.
"""

import json
import re
import zipfile
from io import BytesIO
from pathlib import Path
from typing import Any

import torch

from trainer.config.tree import nodes

_MEMBER = re.compile(
    r"[^/]+/(extra/\w+|archive_(format|version)|byteorder|\.data/\w+|models/model\.json|data/sample_inputs/model\.pt"
    r"|data/weights/(weight_\d+|model_weights_config\.json)|data/constants/(tensor_\d+|model_constants_config\.json))"
)
_NAME = r"(?!.*__\w+__)[\w.+]*"
# By the name of the field that holds it.
_TEXTS = {
    "target": r"torch\.ops\.aten\.(?!from_file)_?[a-z]\w*\.(?!_)\w+|(_operator|math)\.[a-z]+_?|torch\.sym_[a-z]+",
    "expr_str": r"([A-Z][A-Za-z]*\(|'[a-z]+\d+'|'[-+\d.e]+'|\b[a-z]+=|True|False|[-\d, )])*",
    "guards_code": r"(L\['\w+'\]\.size\(\)\[\d\]|max|min|and|or|not|[-+*/%<>=!\d(), ])*",
    "in_spec": r'("(type|context|children_spec|null|\[\]|builtins\.(tuple|list|dict))"|null|[][{}\d:, ])*',
    "as_string": r"[^\n\\]*",  # an argument, which is written out by its repr
}
_TEXTS["out_spec"] = _TEXTS["in_spec"]


def is_plain(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if not _MEMBER.fullmatch(member.filename):
                return False
            if member.filename.endswith(".json") and not _has_plain_texts(json.loads(archive.read(member))):
                return False
            if member.filename.endswith(".pt") and not _holds_only_tensors(archive.read(member)):
                return False
    return True


def _holds_only_tensors(content: bytes) -> bool:
    try:
        torch.load(BytesIO(content), weights_only=True)
    except Exception:  # upon which torch.export would unpickle it freely
        return False
    return True


def _has_plain_texts(tree: Any) -> bool:
    for key, node in nodes(tree):
        field = re.sub(r"(\.\d+)+$", "", key).rpartition(".")[2]
        if field == "use_pickle" and node:
            return False
        if field in ("nn_module_stack", "torch_fn", "source_fn_stack"):  # notes on a node, which are only split
            continue
        if isinstance(node, str) and not re.fullmatch(_TEXTS.get(field, _NAME), node):
            return False
        if isinstance(node, dict) and not all(re.fullmatch(_NAME, name) for name in node):
            return False
    return True
