"""Keeps the keys that were meant for one model or optimizer away from another, and says what a model brings."""

from collections.abc import Sequence

from omegaconf import DictConfig

from trainer.config.checking import show
from trainer.config.hydra_internals import ConfigLoader, OptionFiles
from trainer.config.migration import FORMAT
from trainer.config.overrides import key_of
from trainer.config.tree import Tree, leaves, unresolved

# The groups whose keys belong to one option, except for these, which mean the same in all that have them.
SHARED_KEYS = {
    "model": ("pretrained", "freeze_backbone"),
    "optimizer": (),
    "scheduler": ("warmup_fraction", "warmup_steps", "final_factor"),
    "loss": ("class_weights",),
}


def merge_options(loader: ConfigLoader, selections: Sequence[str]) -> Tree:
    """Return the values of the selected options, with a `record` of the choices.

    An experiment's keys for a part belong to the option that the experiment has by itself. They are left out when
    another is selected, and they keep that option in place when a model would bring its own.
    """
    files, swapped = _with_swaps(loader, selections)
    taken = {
        (group, name): value
        for file in files.of_group("experiment")
        for group in swapped
        if _has_keys(file, group)
        for name, value in unresolved(file.pop(group)).items()
    }
    of_model = {key: value for file in files.of_group("model") for key, value in leaves(unresolved(file))}
    tree, left_out = unresolved(files.merged()), []
    for (group, name), value in taken.items():
        if name in SHARED_KEYS[group] and name in (tree.get(group) or {}):
            tree[group][name] = value
        else:
            left_out.append(f"{group}.{name}")

    choices = {group: option for group, option in files.choices.items() if option and not group.startswith("hydra")}
    brought = {
        group: option for group, option in choices.items() if str(files.chosen_by.get(group)).startswith("model/")
    }
    brought |= {key: value for key, value in leaves(tree) if key in of_model and of_model[key] == value}
    with_model = [f"{key}={show(value)}" for key, value in brought.items() if not key.startswith("model.")]
    tree["hydra"]["runtime"]["choices"] = files.choices
    return tree | {"record": {"format": FORMAT, "choices": choices, "with_model": with_model, "left_out": left_out}}


def _with_swaps(loader: ConfigLoader, selections: Sequence[str]) -> tuple[OptionFiles, list[str]]:
    """Return the files, and the groups in which the experiment's keys are for another option than the selected one."""
    files = OptionFiles(loader, selections)
    typed = SHARED_KEYS.keys() & map(key_of, selections)
    keyed = [group for group in SHARED_KEYS if any(_has_keys(file, group) for file in files.of_group("experiment"))]
    if not (typed and keyed):
        return files, []
    usual = OptionFiles(loader, [text for text in selections if key_of(text) not in typed]).choices
    changed = [group for group in keyed if files.choices.get(group) != usual.get(group)]
    if kept := [f"{group}={usual[group]}" for group in changed if group not in typed]:
        files = OptionFiles(loader, [*selections, *kept])
    return files, [group for group in changed if group in typed]


def _has_keys(file: DictConfig, group: str) -> bool:
    return isinstance(unresolved(file).get(group), dict)
