"""Reuses weights that were trained for other classes, other channels or under other names."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from trainer.errors import UserError
from trainer.reporting.text import listed


@dataclass(frozen=True)
class Transfer:
    """What became of the weights, by the names of layers."""

    new: list[str]  # of the head, left wholly or in part as they were initialized
    adapted: list[str]  # to the number of channels
    unused: list[str]  # that the model lacks


def transfer_weights(
    model: nn.Module,
    weights: Mapping[str, Tensor],
    num_classes: int,
    source: str,
    rows: Sequence[int | None] | None = None,
    fix: str | None = None,
) -> Transfer:
    """Load weights into a model from which they differ at most in the head and the first convolution.

    `source` names the weights in messages, which end in `fix`.
    `rows` gives each class's row in the saved head, or None for a new class, if the saved classes are known.
    """
    full_names = {uncompiled(name): name for name in model.state_dict()}
    own = {uncompiled(name): value for name, value in model.state_dict().items()}
    weights = _without_prefix({uncompiled(name): value for name, value in weights.items()}, full_names)
    last_layer = _layer_of(uncompiled([*dict(model.named_parameters())][-1]))
    if _is_other_head(last_layer, own, weights):
        weights, rows = {name: value for name, value in weights.items() if _layer_of(name) != last_layer}, None
    first_kernel = next((name for name, value in own.items() if value.ndim == 4), None)
    head = _head(own, num_classes) if rows else []

    taken, new, adapted, misfits = {}, [], [], []
    for name, full in full_names.items():
        wanted, found = own[name].shape, weights[name].shape if name in weights else None
        is_head = found is not None and wanted == (num_classes, *found[1:]) and (found != wanted or name in head)
        if rows and is_head:
            taken[full] = _with_rows(own[name], weights[name], rows)
            if None in rows:
                new.append(name)
        elif found == wanted:
            taken[full] = weights[name]
        elif found is None and name.endswith("num_batches_tracked"):
            continue
        elif is_head or (found is None and _layer_of(name) == last_layer):
            new.append(name)
        elif found and name == first_kernel and (found[0], found[2:]) == (wanted[0], wanted[2:]):
            taken[full] = for_channels(weights[name], wanted[1])
            adapted.append(name)
        else:
            misfits.append(f"{name} is " + ("missing" if found is None else f"{list(found)}, not {list(wanted)}"))
    if misfits or not taken:
        raise UserError(
            f"{source} does not fit the model {type(model).__name__}: {listed(misfits or ['no layer fits'], 3, '; ')}. "
            + (fix or "Choose the model, with the same arguments, that these weights come from.")
        )
    model.load_state_dict(taken, strict=False)
    return Transfer(_layers(new), _layers(adapted), _layers(name for name in weights if name not in own))


def _with_rows(own: Tensor, saved: Tensor, rows: Sequence[int | None]) -> Tensor:
    """Return a copy of a head's weight or bias, with the saved row for each class that has one."""
    merged = own.clone()
    for row, saved_row in enumerate(rows):
        if saved_row is not None:
            merged[row] = saved[saved_row]
    return merged


def _is_other_head(layer: str, own: Mapping[str, Tensor], saved: Mapping[str, Tensor]) -> bool:
    """Tell whether either has a `DirectionHead` there, and the other's weights multiply something else."""
    kinds = [
        (f"{layer}.deviation" in each, f"{layer}.landmarks" in each, each[f"{layer}.weight"].shape[1:])
        for each in (own, saved)
        if f"{layer}.weight" in each
    ]
    return len(set(kinds)) > 1 and any(is_direction_head for is_direction_head, _, _ in kinds)


def _head(own: Mapping[str, Tensor], num_classes: int) -> list[str]:
    """Return the names in the last layer with a row for each class, in its twins, and in any after them.

    Earlier layers may be that wide by chance.
    """
    per_class = [name for name, value in own.items() if isinstance(value, Tensor) and value.shape[:1] == (num_classes,)]
    linear, convolutions = ([at for at, name in enumerate(per_class) if own[name].ndim == ndim] for ndim in (2, 4))
    if not (layers := linear or convolutions):
        return per_class
    shape = own[per_class[layers[-1]]].shape
    twins = [at for at in layers if own[per_class[at]].shape == shape and shape[1] != num_classes]  # as in distilling
    return per_class[(twins or layers[-1:])[0] :]


def for_channels(kernel: Tensor, channels: int) -> Tensor:
    """Adapt a first layer's kernel to `channels`, so that it answers a grey image about as it did."""
    known = kernel.shape[1]
    if channels < known and channels == 1:
        return kernel.sum(1, keepdim=True)
    return kernel[:, [index % known for index in range(channels)]] * (known / channels)


def freeze_all_but(model: nn.Module, head: Iterable[nn.Module]) -> None:
    """Stop the other layers' weights, and their BatchNorm statistics, from changing."""
    model.requires_grad_(False)
    trained = {layer for part in head for layer in part.requires_grad_(True).modules()}
    frozen = [name for name, layer in model.named_modules() if isinstance(layer, _NormBase) and layer not in trained]
    # By name and on the model, since a conversion to SyncBatchNorm replaces the layers themselves.
    vars(model)["frozen_norms"] = frozen
    model.register_forward_pre_hook(hold_frozen_statistics)
    hold_frozen_statistics(model)


def hold_frozen_statistics(model: nn.Module, _inputs: object = None) -> None:
    """Undo `model.train()` for the norm layers that `freeze_all_but` froze."""
    for name in getattr(model, "frozen_norms", ()):
        if (layer := model.get_submodule(name)).training:
            layer.eval()


def refuse_frozen_noise(*, freeze_backbone: bool, has_weights: bool) -> None:
    if freeze_backbone and not has_weights:
        raise UserError(
            "model.freeze_backbone=true would freeze random weights. Add model.pretrained=true or train.init_from=PATH."
        )


def _without_prefix(weights: dict[str, Tensor], names: Mapping[str, str]) -> dict[str, Tensor]:
    """Strip whichever prefix, such as `module.` or `model.backbone.`, leaves the most names that the model has."""
    votes: Counter[str] = Counter({"": 0})
    for name in weights:
        starts = [0, *(index + 1 for index, letter in enumerate(name) if letter == ".")]
        votes.update(name[:start] for start in starts if name[start:] in names)
    prefix = max(votes, key=votes.__getitem__)
    return {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}


def _layer_of(name: str) -> str:
    return name.rpartition(".")[0] or name


def _layers(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(_layer_of, names)))


def uncompiled(name: str) -> str:
    return name.replace("_orig_mod.", "")
