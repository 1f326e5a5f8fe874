"""In a sweep over models or optimizers, keeps each typed key to the options that it is meant for."""

from collections.abc import Sequence
from pathlib import Path

from trainer.config.composition import assemble
from trainer.config.groups import list_options, open_loader
from trainer.config.overrides import key_of
from trainer.config.swaps import SHARED_KEYS
from trainer.config.tree import Tree, unresolved
from trainer.errors import UserError


def spared_keys(
    arguments: Sequence[str], samples: Sequence[Sequence[str]], config_dir: str | Path | None
) -> dict[str, set[str]]:
    """Return the typed keys that are not for a swept option, by its choice, such as `model=timm`.

    A key is for the options that have it. `_target_`, and a key that none has, are for those that are the user's own.
    """
    with open_loader(config_dir) as loader:
        groups = list_options(loader)
    swept = set(map(key_of, samples[0]))
    jobs = dict.fromkeys(tuple(each for each in sample if key_of(each) in groups) for sample in samples)
    options = [text for text in arguments if key_of(text) in groups and key_of(text) not in swept]
    spared: dict[str, set[str]] = {}
    for group in SHARED_KEYS:
        keys = [key for key in map(key_of, arguments) if key.startswith(f"{group}.")]
        if not keys or len(jobs) < 2:
            continue
        trees = {job: unresolved(assemble([*options, *job], config_dir)) for job in jobs}
        if group not in swept:
            for key in keys:
                _refuse_several(group, key, list(trees.values()))
            continue
        parts = {choice: tree[group] for job, tree in trees.items() for choice in job if key_of(choice) == group}
        for key in keys:
            if takers := _takers(key.split(".")[1], parts):
                for choice in parts.keys() - takers:
                    spared.setdefault(choice, set()).add(key)
    return spared


def _takers(name: str, parts: dict[str, Tree]) -> set[str]:
    having = {choice for choice, part in parts.items() if name in part and name != "_target_"}
    return having or {choice for choice, part in parts.items() if not part["_target_"].startswith("trainer.")}


def _refuse_several(group: str, key: str, trees: list[Tree]) -> None:
    """Refuse a key that would reach several kinds of model or optimizer, none of which the user has named."""
    names = {tree[group]["_target_"]: tree["record"]["choices"][group] for tree in trees}
    if len(names) > 1 and key.split(".")[1] not in SHARED_KEYS[group]:
        first = next(iter(names.values()))
        raise UserError(
            f"{key} would reach {' and '.join(f'{group}={name}' for name in names.values())}, which come with the "
            f"swept options. Add {group}={first} to give all jobs the same, or leave {key} out."
        )
