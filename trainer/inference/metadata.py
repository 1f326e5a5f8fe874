"""What an exported file says of itself. docs/reference/files.md defines each key."""

import json
import os
import re
from pathlib import PureWindowsPath
from typing import Any

from trainer.config.environment import with_references
from trainer.config.migration import FORMAT
from trainer.config.tree import texts
from trainer.inference.opening import Trained
from trainer.training.seen import HOLDOUT_KEYS

SECRET_KEY = re.compile(
    r"(token|secret|passw(or)?d|passphrase|credential|auth|authorization|(api|access|private|secret|hf)[_-]?key)s?$",
    re.I,
)
# The start of an absolute path or an address, or a folder from the environment.
PLACE = re.compile(r"[/~\\]|[a-z]:[/\\]|[a-z][\w+.-]*://|\$\{[^}]*\}[/\\]", re.I)


def describe(trained: Trained, shape: list[int], preprocessing: dict[str, Any]) -> dict[str, Any]:
    config = with_references(trained.config.model_dump(by_alias=True))
    steps = config["transform"]["eval"]
    own = [step["name"] for step in preprocessing["steps"] if step["op"] == "custom"]
    return {
        "format_version": FORMAT,
        "classes": trained.classes,
        "input_shape": shape,
        "preprocessing": preprocessing,
        "custom_steps": {name: _shareable(steps[name]) for name in own if name in steps},
        **{key: _shareable(config[key]) for key in ("model", "objective", "loss")},
        "fitted": dict(trained.objective.fitted),
        "unsure_below": trained.config.predict.unsure_below,
        "weights": trained.weights,
        "tta": trained.config.tta,
        "inputs": trained.inputs.as_dict(),
        "data": trained.checkpoint["data"],
        "holdout": {key: getattr(trained.stored.dataset, key) for key in HOLDOUT_KEYS},
    }


def as_metadata(facts: dict[str, Any]) -> dict[str, str]:
    return {key: json.dumps(value, ensure_ascii=False) for key, value in facts.items()}


def _shareable(value: Any) -> Any:
    """Return arguments without credentials, and with only the file's name of a path or an address."""
    if isinstance(value, dict):
        return {key: _shareable(each) for key, each in value.items() if not _is_secret(str(key), each)}
    if isinstance(value, list):
        return list(map(_shareable, value))
    if isinstance(value, str) and len(value) > 1 and (PLACE.match(value) or os.path.lexists(value)):
        return PureWindowsPath(re.split(r"[?#]", value)[0].rpartition("@")[2]).name
    return value


def _is_secret(key: str, value: Any) -> bool:
    """Tell whether an argument is a credential. Numbers and switches are none, as in class_token: true."""
    return bool(SECRET_KEY.search(key) and any(texts({key: value})))
