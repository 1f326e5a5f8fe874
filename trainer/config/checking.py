"""Check a value against a type with pydantic, and say in plain words what is wrong with it."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from trainer.errors import UserError, did_you_mean, nearest_few

T = TypeVar("T")

_SETTINGS = ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)

# What a value must be, by pydantic's name for the error or the first word of that name.
_EXPECTED = {
    "bool": "true or false",
    "dataclass": "a mapping",
    "dict": "a mapping",
    "finite_number": "a finite number",
    "float": "a number",
    "greater_than": "greater than {gt:g}",
    "greater_than_equal": "at least {ge:g}",
    "int": "a whole number",
    "is_instance_of": "a {class}",
    "less_than": "less than {lt:g}",
    "less_than_equal": "at most {le:g}",
    "list": "a list",
    "model": "a mapping",
    "path": "a path",
    "sequence": "a list",
    "string": "text (in quotes if it looks like a number)",
    "too_long": "a list of at most {max_length}",
    "too_short": "a list of at least {min_length}",
    "tuple": "a list",
}


def check(value: Any, expected: type[T], key: str = "") -> T:
    """Return `value` converted to the `expected` type, or a UserError with a line for each key at fault."""
    # pydantic takes settings for a dataclass only from a container around it.
    adapter = TypeAdapter(tuple[expected], config=_SETTINGS)  # type: ignore[valid-type]
    try:
        (result,) = adapter.validate_python((value,))
    except ValidationError as error:
        raise UserError("\n".join(_explain(error, value, expected, key))) from error
    _refuse_booleans_as_numbers(value, result, key)
    return result


def field_types(annotation: Any) -> dict[str, Any]:
    """Return the keys of a model or dataclass, or of an optional one or a container of them, with their types."""
    if get_origin(annotation) is None and isinstance(annotation, type):
        if issubclass(annotation, BaseModel):
            return {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
        if is_dataclass(annotation):
            return get_type_hints(annotation)
    return {name: kind for member in get_args(annotation) for name, kind in field_types(member).items()}


def show(value: Any) -> str:
    """Return a value as it is typed on the command line."""
    if isinstance(value, str) and value:
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def join_key(*parts: object) -> str:
    return ".".join(str(part) for part in parts if part != "")


def _explain(error: ValidationError, value: Any, expected: Any, key: str) -> Iterator[str]:
    by_path: dict[tuple[str | int, ...], list[ErrorDetails]] = defaultdict(list)
    for detail in error.errors():
        by_path[_path_in(value, detail)].append(detail)
    for path, details in by_path.items():
        # A union fails once for each member, and the member that got furthest says most.
        if any(other != path and other[: len(path)] == path for other in by_path):
            continue
        name, kind = join_key(key, *path), details[0]["type"]
        if kind == "missing":
            yield f"{name} is missing."
        elif kind in ("extra_forbidden", "unexpected_keyword_argument"):
            siblings = field_types(expected)
            for part in path[:-1]:
                siblings = field_types(siblings[str(part)]) if part in siblings else siblings
            typed = str(path[-1])
            hint = did_you_mean(typed, siblings) or f" The keys here are {nearest_few(typed, siblings)}."
            yield f"{name} is not a key.{hint}"
        else:
            yield f"{name}={show(details[0]['input'])}: {_requirement(details)}"


def _path_in(value: Any, detail: ErrorDetails) -> tuple[str | int, ...]:
    """Return the keys and indices that lead to the fault, without pydantic's labels for the members of unions."""
    path = []
    for part in detail["loc"][1:]:
        if isinstance(value, dict | list) and part in (value if isinstance(value, dict) else range(len(value))):
            path.append(part)
            value = value[part]  # type: ignore[index]
    return (*path, detail["loc"][-1]) if detail["type"] == "missing" else tuple(path)


def _requirement(details: list[ErrorDetails]) -> str:
    choices: list[str] = []
    hint = ""
    for detail in details:
        kind, context = detail["type"], detail.get("ctx", {})
        if kind in ("literal_error", "enum"):
            names = [name.strip("'") for name in context["expected"].replace(" or ", ", ").split(", ")]
            choices += names
            hint = hint or did_you_mean(str(detail["input"]).lower(), names)
        elif template := _EXPECTED.get(kind) or _EXPECTED.get(kind.partition("_")[0]):
            choices.append(template.format(**context))
        else:
            return str(context.get("error", detail["msg"]))
    *others, last = dict.fromkeys(choices)
    return f"must be {', '.join(others)}{' or ' if others else ''}{last}.{hint}"


def _refuse_booleans_as_numbers(given: Any, result: Any, key: str) -> None:
    """Refuse true or false where a number is wanted.

    pydantic reads true as 1, and its strict mode would also refuse 1e3 steps or a path given as text.
    """
    if isinstance(given, bool) and not isinstance(result, bool):
        raise UserError(f"{key}={show(given)}: must be a number, not true or false.")
    if isinstance(given, dict):
        for name, item in given.items():
            converted = result.get(name, item) if isinstance(result, dict) else getattr(result, str(name), item)
            _refuse_booleans_as_numbers(item, converted, join_key(key, name))
    elif isinstance(given, list) and isinstance(result, list | tuple):
        for index, (item, converted) in enumerate(zip(given, result, strict=False)):
            _refuse_booleans_as_numbers(item, converted, join_key(key, index))
