"""Keeps values that came from the environment out of everything that is stored.

A config holds such a value as its `${oc.env:NAME}`, and only `validate` fills it in.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from typing import Any

from omegaconf import DictConfig

from trainer.config.checking import show
from trainer.config.schema import COMMAND, FREE, OTHER_TASK, PATH, has_role
from trainer.config.tree import Reference, Tree, escape, map_text, resolved, texts, to_config, unresolved
from trainer.errors import UserError

SHORTEST_IN_TEXT = 6  # shorter values occur in other words by chance
_VARIABLE = re.compile(r"\$\{\s*oc\.env\s*:\s*['\"]?(?P<name>[^\s,'\"${}]+)['\"]?\s*(?P<end>[,}])")
_INTERPOLATION = re.compile(r"(?<!\\)((?:\\\\)*)(\$\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\})")
_NUMBERS = re.compile(r"([-+\d.,\[\]]|(?<=[\d.])e(?=[-+\d])|true|false|null)+", re.IGNORECASE)
_HIDDEN = "_from_environment"
_variables: set[str] = set()  # those that this process's configs refer to


def settled(config: DictConfig) -> Tree:
    """Fill in the interpolations, but give a `Reference` for each value that came from the environment.

    Numbers and switches among trainer's own settings, such as a seed, are filled in: they are the record of the run,
    and its curves and checkpoints show them anyway.
    """
    values, typed = resolved(config), unresolved(config)
    references: list[str] = []

    def hide(found: re.Match[str]) -> str:
        if "oc.env" not in found[2]:
            return found[0]
        references.append(found[2])
        return f"{found[1]}${{{_HIDDEN}.{len(references) - 1}}}"

    def reveal(text: str) -> str:
        shown, count = re.subn(rf"\\\$\{{{_HIDDEN}(\d+)\}}", lambda found: references[int(found[1])], escape(text))
        return Reference(shown) if count else text

    hidden = map_text(typed, lambda text: _INTERPOLATION.sub(hide, text))
    if not references:
        return values
    hidden[_HIDDEN] = [escape(f"${{{_HIDDEN}{number}}}") for number in range(len(references))]
    tree = _with_own_numbers(map_text(resolved(DictConfig(hidden)), reveal), values, is_own=True)
    if resolved(to_config(tree)) != values:
        raise UserError(
            "A resolver is given a value from the environment through another key. Put ${oc.env:...} in it."
        )
    return tree


def keep_secret(tree: Tree) -> None:
    """Have `with_references` hide the variables that this unresolved config refers to."""
    _variables.update(found["name"] for _, found in _variables_in(tree))


def with_references(value: Any) -> Any:
    """Put the reference in place of each value from the environment, in a text or in nested dicts and lists."""
    names = {os.environ[name]: name for name in sorted(_variables) if os.environ.get(name)}
    if not names:
        return value
    words = (
        re.escape(each) if len(each) >= SHORTEST_IN_TEXT else rf"\A{re.escape(each)}\Z"
        for each in sorted(names, key=len, reverse=True)
    )
    pattern = re.compile("|".join(words))
    return map_text(value, lambda text: pattern.sub(lambda found: f"${{oc.env:{names[found[0]]}}}", text))


def without_unset(text: str) -> str:
    """Escape a stored reference whose variable is not set, so that only the work that needs it is refused."""
    return escape(text) if _unset_in(text) and is_interpolation(text) else text


def refuse_unset(tree: Tree, section: str = "") -> None:
    """Refuse a resolved config, or a section of one, in which `without_unset` has left a reference."""
    for key, text in texts(tree, section):
        if name := _unset_in(text):
            raise UserError(f"{key} came from the environment variable {name}, which is not set. Set it as it was.")


def fingerprints(tree: Tree) -> dict[str, str]:
    """Return 16 bits of each variable that decides the result: enough to notice a change, too few to give it away.

    Those are the variables in the keys that a resume cannot change. The data is compared once it is read.
    """
    names = (
        found["name"]
        for key, found in _variables_in(tree)
        if not (key.startswith("dataset.") or has_role(key, FREE, OTHER_TASK, COMMAND, PATH))
    )
    return {name: hashlib.sha256(ascii((name, os.environ.get(name))).encode()).hexdigest()[:4] for name in names}


def refuse_changed(tree: Tree) -> None:
    """Refuse a stored, unresolved config whose variables no longer have the values that the run had."""
    recorded = (tree.get("record") or {}).get("environment", {})
    for name, fingerprint in fingerprints(tree).items():
        if recorded.get(name, fingerprint) != fingerprint:
            raise UserError(
                f"The environment variable {name} has another value than when this run began, which would change its "
                "results. Set it as it was."
            )


def is_interpolation(text: str) -> bool:
    return bool(re.search(r"(?<!\\)(\\\\)*\$\{", text))


def _variables_in(tree: Tree) -> Iterator[tuple[str, re.Match[str]]]:
    for key, text in texts(tree):
        if is_interpolation(text):
            yield from ((key, found) for found in _VARIABLE.finditer(text))


def _unset_in(text: str) -> str | None:
    without_default = (found["name"] for found in _VARIABLE.finditer(text) if found["end"] == "}")
    return next((name for name in without_default if name not in os.environ), None)


def _with_own_numbers(node: Any, value: Any, *, is_own: bool) -> Any:
    if isinstance(node, Reference):
        return value if is_own and _NUMBERS.fullmatch(show(value)) else node
    if isinstance(node, list):
        return [_with_own_numbers(*pair, is_own=is_own) for pair in zip(node, value, strict=True)]
    if not isinstance(node, dict):
        return node
    if "_target_" in node:
        is_own = str(node["_target_"]).startswith(("trainer.", "torch.", "torchvision."))
    return {
        name: _with_own_numbers(node[name], value[name], is_own=is_own and name not in ("logger", "vars"))
        for name in value
    }
