"""Turn a `_target_` and its arguments into an object."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

from omegaconf import OmegaConf
from pydantic import Field

from trainer.config.checking import check, join_key
from trainer.config.environment import refuse_unset
from trainer.config.imports import import_target, place_in_own_code
from trainer.config.own_modules import own_sources
from trainer.config.schema import Component, Section
from trainer.config.tree import escape, map_text
from trainer.errors import UserError, did_you_mean, nearest_few

Target = TypeVar("Target", bound=Callable[..., Any])


class _HydraKeys(Section):
    """The keys beside `_target_` that say how it is called, as they do for Hydra's `instantiate`."""

    args: list[Any] = Field([], alias="_args_")
    is_partial: bool = Field(False, alias="_partial_")
    recursive: bool = Field(True, alias="_recursive_")
    convert: Literal["none", "partial", "object", "all"] = Field("all", alias="_convert_")


class _Call(NamedTuple):
    args: list[Any]
    keywords: dict[str, Any]
    is_partial: bool


def checked(target: Target) -> Target:
    """Declares that the annotations of a class or function are its schema. A subclass must declare that itself."""
    target.is_checked = True  # type: ignore[attr-defined]
    return target


def build(component: Component, key: str, /, *args: Any, **offered: Any) -> Any:
    """Call the component's target with `args`, its configured arguments, and the `offered` ones that it asks for.

    An offered keyword is passed when the signature names it, unless the config gives it a value other than null.
    """
    return build_sharing({}, component, key, *args, **offered)


def build_sharing(shared: Mapping[str, Any], component: Component, key: str, /, *args: Any, **offered: Any) -> Any:
    """Build a component as `build` does, and offer the `shared` keywords to nested targets too."""
    target, call = _import_callable(component, key), _call_of(component, key, shared)
    args, arguments = (*args, *call.args), call.keywords
    if call.is_partial:
        return partial(target, *args, **arguments)

    if (signature := _signature(target)) is not None:
        offered = {**shared, **offered}
        arguments = _match(signature, component.target, key, len(args), arguments, offered, _is_checked(target))
        named = _named(signature, len(args))
        if missing := [name for name, p in named.items() if p.default is p.empty and name not in arguments]:
            overrides = " ".join(f"+{key}.{name}=VALUE" for name in missing)
            raise UserError(f"{key}: {component.target} needs {' and '.join(missing)}. Add {overrides}")
    try:
        return target(*args, **arguments)
    except (TypeError, ValueError) as error:
        if _is_checked(target) and isinstance(error, TypeError):
            raise  # The types were checked above, so this is a bug and deserves its traceback.
        raise UserError(f"{key}: {component.target} failed{place_in_own_code(error)}: {error}") from error


def build_comparison(component: Component, key: str, later: Collection[str] = (), /, **offered: Any) -> Any:
    """Build a loss or a metric.

    The target makes one, or is one: a function with two arguments left open for the outputs
    and the labels. Arguments with a name in `later` may follow those two, and stay open as well.
    """
    target = _import_callable(component, key)
    parameters = inspect.signature(target).parameters if inspect.isfunction(target) else {}
    still_open = [
        name
        for name, each in parameters.items()
        if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
        if name not in offered and name not in component.arguments
    ]
    if len(still_open) < 2 or set(still_open[2:]) - set(later) or "_args_" in component.arguments:
        return build(component, key, **offered)
    wanted = {name: value for name, value in offered.items() if name in parameters}
    return partial(target, **wanted | _call_of(component, key, {}).keywords)


def check_arguments(component: Component, key: str) -> None:
    """Refuse a target that does not exist and arguments that it would not take, without calling it."""
    target, (how, arguments) = _import_callable(component, key), _divided(component, key)
    # Null may ask for an offered value, and a nested target has no type until it is built.
    plain = {name: value for name, value in arguments.items() if value is not None and not _nests(value)}
    if (signature := _signature(target)) is not None and not how.is_partial:
        _match(signature, component.target, key, 0, plain, {}, _is_checked(target))


def parameter_names(target: Callable[..., Any]) -> list[str]:
    signature = _signature(target)
    return list(signature.parameters) if signature else []


def _import_callable(component: Component, key: str) -> Callable[..., Any]:
    target = import_target(component.target, key)
    own_sources([component.target])  # before anybody edits them
    if not callable(target):
        raise UserError(f"{key}._target_={component.target}: must be a class or a function.")
    return target


def _is_checked(target: Callable[..., Any]) -> bool:
    return "is_checked" in getattr(target, "__dict__", ())


def _divided(component: Component, key: str) -> tuple[_HydraKeys, dict[str, Any]]:
    arguments, names = component.arguments, (field.alias for field in _HydraKeys.model_fields.values())
    return check({name: arguments.pop(name) for name in names if name in arguments}, _HydraKeys, key), arguments


def _call_of(component: Component, key: str, shared: Mapping[str, Any]) -> _Call:
    how, arguments = _divided(component, key)
    refuse_unset(arguments, key)

    def prepared(value: Any, name: str) -> Any:
        built = _build_nested(value, f"{key}.{name}", shared) if how.recursive else value
        if how.convert == "none" and type(built) in (dict, list):
            return OmegaConf.create(map_text(built, escape), flags={"allow_objects": True})
        return built

    args = [prepared(value, f"_args_.{index}") for index, value in enumerate(how.args)]
    return _Call(args, {name: prepared(value, name) for name, value in arguments.items()}, how.is_partial)


def _nests(value: Any) -> bool:
    if isinstance(value, dict):
        return "_target_" in value or _nests(list(value.values()))
    return isinstance(value, list) and any(map(_nests, value))


def _build_nested(value: Any, key: str, shared: Mapping[str, Any]) -> Any:
    if isinstance(value, list):
        return [_build_nested(item, join_key(key, index), shared) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if "_target_" in value:
        return build_sharing(shared, check(value, Component, key), key)
    return {name: _build_nested(item, join_key(key, name), shared) for name, item in value.items()}


def _signature(target: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(target, eval_str=_is_checked(target))
    except ValueError:  # Some functions written in C have none.
        return None


def _match(
    signature: inspect.Signature,
    target: str,
    key: str,
    positional: int,
    configured: dict[str, Any],
    offered: dict[str, Any],
    check_types: bool,
) -> dict[str, Any]:
    """Return the keywords to call with, after refusing unknown and (if asked) mistyped ones."""
    takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    named = _named(signature, positional)
    arguments = {name: value for name, value in offered.items() if name in named or (takes_any and name in configured)}
    for name, value in configured.items():
        if value is None and name in offered:
            continue
        if name not in named and not takes_any:
            hint = did_you_mean(name, named) or f" It takes {nearest_few(name, named) or 'none'}."
            raise UserError(f"{key}.{name} is not an argument of {target}.{hint}")
        is_typed = check_types and name in named and named[name].annotation is not signature.empty
        arguments[name] = check(value, named[name].annotation, f"{key}.{name}") if is_typed else value
    return arguments


def _named(signature: inspect.Signature, positional: int) -> dict[str, inspect.Parameter]:
    return {
        p.name: p
        for index, p in enumerate(signature.parameters.values())
        if p.kind is p.KEYWORD_ONLY or (p.kind is p.POSITIONAL_OR_KEYWORD and index >= positional)
    }
