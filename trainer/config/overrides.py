"""Read one `key=value` argument: Hydra's grammar, made to take paths and any language as they are typed."""

import os
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf, grammar_parser
from omegaconf.errors import GrammarParseError, OmegaConfBaseException

from trainer.config.paths import PATH_KEYS, absolute, refuse_credentials
from trainer.config.tree import escape
from trainer.config.vetting import MOST_LEVELS, vet_brackets, vet_yaml
from trainer.errors import UserError

TEXT_KEYS = ("name", "notes")
_PATTERN_KEYS = ("dataset.label_pattern", "dataset.group_pattern")
_PLAIN_WORD = re.compile(r"(?ai)(?!(null|true|false|yes|no|on|off|inf|nan)$)[a-z][\w./-]*")
_OVERRIDE = re.compile(r"(?P<prefix>\+\+|\+|~|)(?P<key>[\w$@/-]+(?:\.[\w$@/-]+)*)(?:=(?P<value>.*))?", re.DOTALL)


@dataclass(frozen=True)
class Override:
    prefix: str  # "" changes a key, "+" and "++" may add it, and "~" removes it
    key: str
    value: Any
    typed_value: str

    def __str__(self) -> str:
        return f"~{self.key}" if self.prefix == "~" else f"{self.prefix}{self.key}={self.typed_value}"


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def parse_override(text: str) -> Override:
    match = _OVERRIDE.fullmatch(text)
    if match is None or match["key"] in PATH_KEYS or match["key"].endswith((".url", "_uri")):
        refuse_credentials(match["key"] if match else "an override", text)
    if match is None or (match["value"] is None and match["prefix"] != "~"):
        example = shell_word("dataset.root=My Pictures")
        raise UserError(
            f"{shell_word(text)} is not an override. Write key=value with no space around the =, "
            f"and put one that holds a space in quotes: {example}"
        )
    prefix, key, typed = match["prefix"], match["key"], match["value"] or ""
    if len(re.findall("[./]", key)) >= MOST_LEVELS:
        raise UserError(f"The key {key[:40]}... has more than {MOST_LEVELS} parts, which is the limit.")
    vet_brackets(typed, f"The value of {key}")
    if is_pattern(key, typed):
        return Override(prefix, key, escape(typed), typed)
    value = _read_text(typed) if key in (*PATH_KEYS, *TEXT_KEYS) else _read_value(prefix + key, typed)
    return Override(prefix, key, value, typed)


def is_pattern(key: str, typed: str) -> bool:
    """Tell whether an override's value is a regular expression.

    A regular expression is taken as it is typed, since Hydra's grammar has its own use for brackets and commas.
    """
    return key in _PATTERN_KEYS and typed != "null" and not typed.startswith(("'", '"'))


def quote(text: str) -> str:
    """Return `text` as a string in Hydra's grammar, with quotes unless it is a plain word."""
    return text if _PLAIN_WORD.fullmatch(text) else QuotedString(text, Quote.double).with_quotes()


def shell_word(text: str) -> str:
    """Return `text` as one argument in this system's shell."""
    return subprocess.list2cmdline([text]) if os.name == "nt" else shlex.quote(text)


def _read_text(typed: str) -> str | None:
    """Read a path, a name or a note, in which commas and brackets mean nothing."""
    if typed == "null":
        return None
    path = typed
    if len(typed) > 1 and typed[0] == typed[-1] and typed[0] in "'\"":
        path = typed[1:-1]  # Quoted for Hydra out of habit.
    # `${...}` is an interpolation, unless a folder or file really has that name.
    last_brace = path.rfind("${")
    if last_brace < 0:
        return path
    odd_path = path[:last_brace] + Path(path[last_brace:]).parts[0]
    template = re.sub(r"(\\+)\$\{", r"\1\1${", path)  # A backslash in a path escapes nothing.
    return template if _interpolates(template) and not os.path.lexists(absolute(odd_path)) else escape(path)


def _read_value(key: str, typed: str) -> Any:
    try:
        parsed = OverridesParser.create().parse_override(f"key={typed}")
    except HydraException:
        return _read_beyond_grammar(key, typed)
    if parsed.is_sweep_override():
        as_list, as_text = shell_word(f"{key}=[{typed}]"), shell_word(f"{key}={quote(typed)}")
        raise UserError(
            f"{key}={typed} gives several values. Add -m to run each of them, "
            f"or write {as_list} for a list, or {as_text} for text."
        )
    return parsed.value()


def _read_beyond_grammar(key: str, typed: str) -> Any:
    """Read a value that Hydra's grammar refuses.

    Hydra refuses letters outside ASCII, `=` and more. They are text, unless they look like an attempt at a list.
    """
    if not typed.startswith(("[", "{", "(", "'", '"')):
        return typed if _interpolates(typed) else escape(typed)
    if not re.match(r"\[|\{.*: ", typed):  # without the space, YAML takes a:1 for one key
        _refuse(key, typed)
    vet_yaml(typed, f"The value of {key}")
    try:
        return OmegaConf.to_container(OmegaConf.create(typed))
    except (yaml.YAMLError, OmegaConfBaseException):
        if "${" in typed and _interpolates(nested := f"${{oc.create:{typed}}}"):
            return nested  # Only OmegaConf reads one ${...} inside another.
        _refuse(key, typed)


def _refuse(key: str, typed: str) -> NoReturn:
    raise UserError(
        f"Cannot read the value in {key}={typed}. A list is written [1,2] and a mapping {{a:1,b:2}}. "
        f"If it is text, write {shell_word(f'{key}={quote(escape(typed))}')}"
    )


def _interpolates(text: str) -> bool:
    try:
        grammar_parser.parse(text)
    except GrammarParseError:
        return False
    return "${" in text
