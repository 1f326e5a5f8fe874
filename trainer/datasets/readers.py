"""What a `dataset._target_` declares of itself."""

from trainer.config import Component, checked, import_target
from trainer.config.targets import Target, parameter_names

# Every dataset takes these keys, so that a script can pass them to any. `download` also governs pretrained weights.
COMMON_KEYS = ("root", "download")


def reader(target: Target) -> Target:
    """Declare a function that gives a whole `Data` from its arguments alone, so a sweep's jobs can share it."""
    target.is_reader = True  # type: ignore[attr-defined]
    return checked(target)


def as_reader(config: Component) -> Component | None:
    """Return the call of a declared reader, without the common keys that it does not take, or else None."""
    target = import_target(config.target, "dataset")
    if not getattr(target, "is_reader", False):
        return None
    return config.without(*(key for key in COMMON_KEYS if key not in parameter_names(target)))
