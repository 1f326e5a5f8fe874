"""Which number formats a device has instructions for, and which of them a run takes."""

from typing import NamedTuple

import torch

from trainer.config.schema import Precision, TrainConfig
from trainer.errors import UserError
from trainer.host import cpu_has_bf16

# The CUDA generation that brought tensor cores, and so made fp16 faster than fp32.
VOLTA = 7


class Support(NamedTuple):
    """What a device makes of the precisions."""

    name: str
    fastest: Precision = "fp32"
    lacks: tuple[Precision, ...] = ()
    emulates: tuple[Precision, ...] = ()  # correctly, and many times more slowly than fp32


def support_of(device: torch.device) -> Support:
    if device.type == "cpu":
        return Support("this CPU", "bf16") if cpu_has_bf16() else Support("this CPU", emulates=("bf16", "fp16"))
    if device.type != "cuda":
        return Support(device.type)
    with torch.cuda.device(device):
        name = torch.cuda.get_device_name()
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return Support(name, "bf16")
        return Support(name, "fp16" if torch.cuda.get_device_capability()[0] >= VOLTA else "fp32", lacks=("bf16",))


def in_common(supports: list[Support]) -> Support:
    """Return the support of the least able of the devices that share a run."""
    return min(supports, key=lambda each: ("fp32", "fp16", "bf16").index(each.fastest))


def choose_precision(config: TrainConfig, support: Support, *, reopened: bool) -> tuple[Precision, str]:
    """Return the precision to compute in, and what the user should know of that choice, if anything."""
    asked, before = config.precision, config.chosen_precision
    if asked in support.lacks and not reopened:
        raise UserError(f"{support.name} has no {asked}. Use train.precision=auto, which takes {support.fastest}.")
    if asked == "auto" or asked in support.lacks:
        before = before if asked == "auto" else asked
        note = f"The run was trained in {before}. On {support.name} it takes {support.fastest}, which suits that best."
        return support.fastest, note if reopened and before not in (None, support.fastest) else ""
    slow = f"There are no instructions for {asked} on {support.name}, so it is slow. Try train.precision=auto."
    return asked, slow if asked in support.emulates else ""
