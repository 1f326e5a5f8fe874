"""From a composed config to typed values."""

from pathlib import PurePath

from omegaconf import MISSING, DictConfig

from trainer.config.checking import check, show
from trainer.config.environment import keep_secret
from trainer.config.limits import refuse_excess
from trainer.config.paths import PATH_KEYS, is_url, refuse_credentials
from trainer.config.schema import Config
from trainer.config.sizing import with_decode_size, with_image_cache
from trainer.config.tree import Tree, leaves, resolved, unresolved
from trainer.errors import UserError


def validate(config: DictConfig) -> Config:
    """Return the typed values, or one UserError that names each key at fault."""
    keep_secret(unresolved(config))
    tree = resolved(config)
    if unset := unset_keys(tree):
        examples = " ".join(f"{key}={_placeholder(key)}" for key in unset)
        raise UserError(f"{' and '.join(unset)} must be given. Add {examples}")
    for key, value in leaves(tree):
        if key in PATH_KEYS and value is not None and not (isinstance(value, str | PurePath) and value):
            raise UserError(f"{key}={show(value)}: must be a path. In YAML, put quotes around one that is a number.")
        if key in PATH_KEYS:
            refuse_credentials(key, value)
    if "experiment" in tree:
        raise UserError("The experiment's file must start with this line, or its keys go nowhere: # @package _global_")
    typed = with_image_cache(with_decode_size(check(tree, Config)))
    refuse_excess(typed.model_dump(by_alias=True))
    root, target = typed.dataset.arguments.get("root"), typed.dataset.target
    if is_url(root) and target.startswith("trainer.") and not target.endswith(".load_shards"):
        raise UserError(f"dataset={typed.dataset.name} cannot read from a URL. Use dataset=shards, or download {root}")
    if typed.task == "train" and typed.run is not None:
        raise UserError(
            "run= opens an existing run, but task=train starts a new one. "
            "Add task=resume to continue it, or name the new run's folder with output_dir= instead. "
            "To train anew with its config, write task=train outright."
        )
    if typed.task == "resume" and typed.run is None:
        raise UserError(f"task={typed.task} needs the folder of a run. Add run=FOLDER")
    return typed


def unset_keys(tree: Tree) -> list[str]:
    """Return the keys that are still `???`."""
    return [key for key, value in leaves(tree) if value == MISSING]


def _placeholder(key: str) -> str:
    if key.endswith("._target_"):
        return "my_file.MyClass"
    return "PATH" if key in PATH_KEYS else "VALUE"
