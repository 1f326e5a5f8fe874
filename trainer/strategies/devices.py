"""Decides which devices a run uses. The decisions take a description of the machine, so any machine can test them."""

import re
import shutil
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch

from trainer.config.schema import StrategyConfig
from trainer.errors import UserError

DEFAULT_CPU_RANKS = 2


@dataclass(frozen=True)
class Machine:
    gpus: int = 0
    mps: bool = False
    unusable_gpu: str = ""  # why torch cannot use the GPU that the machine has
    without_kernels: dict[int, str] = field(default_factory=dict)  # those of `gpus` that torch cannot run on, and why

    @classmethod
    def detect(cls) -> "Machine":
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        has_driver = Path("/proc/driver/nvidia/version").exists() or shutil.which("nvidia-smi") is not None
        if gpus or not has_driver:
            return cls(gpus, torch.backends.mps.is_available(), without_kernels=_without_kernels(gpus))
        if torch.version.cuda is None:
            return cls(unusable_gpu=f"torch {torch.__version__} was built without CUDA; install a CUDA build")
        return cls(
            unusable_gpu=f"torch {torch.__version__} finds no GPU; check CUDA_VISIBLE_DEVICES, and that nvidia-smi "
            f"shows a GPU and a driver for CUDA {torch.version.cuda}"
        )

    @property
    def usable_gpus(self) -> list[int]:
        return [index for index in range(self.gpus) if index not in self.without_kernels]

    @property
    def why_no_gpu(self) -> str:
        return self.unusable_gpu or next(iter(self.without_kernels.values()), "")

    @property
    def note(self) -> str:
        """What to tell the user about a GPU that stays idle, if any does."""
        return f"not {'every' if self.usable_gpus else 'the'} GPU, as {self.why_no_gpu}" if self.why_no_gpu else ""


def has_kernels(capability: tuple[int, int], architectures: Sequence[str]) -> bool:
    """Return whether a build of torch for these architectures runs on a GPU of that capability.

    Machine code (sm_) runs on later GPUs of its own generation, and PTX (compute_) on all later ones.
    """
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures))
    return not built or any(
        (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in built
    )


def _without_kernels(gpus: int) -> dict[int, str]:
    """Return the GPUs that torch counts as available but has no kernels for, each with what to say."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch's own, a screenful for each such GPU
        return {
            index: f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)}; install a "
            f"build for compute capability {'.'.join(map(str, torch.cuda.get_device_capability(index)))}"
            for index in range(gpus)
            if not has_kernels(torch.cuda.get_device_capability(index), torch.cuda.get_arch_list())
        }


@dataclass(frozen=True)
class Placement:
    name: str  # cpu, single, dp or ddp
    devices: tuple[str, ...]  # under ddp, one for each process on this machine
    note: str = ""


def place(config: StrategyConfig, machine: Machine, launched_ranks: int | None = None) -> Placement:
    """Choose the strategy and its devices.

    `launched_ranks` is the number of processes that a launcher such as torchrun has started on this machine.
    """
    name, wanted = config.name, config.devices
    if launched_ranks is not None:
        name, wanted = "ddp", _launched_devices(config, launched_ranks)
    if name == "cpu":
        if wanted not in ("auto", 1):
            raise UserError(f"strategy=cpu is one process. For strategy.devices={wanted}, use strategy=ddp.")
        return Placement("cpu", ("cpu",))
    if not machine.usable_gpus:
        if name == "ddp" and not isinstance(wanted, list):
            return _cpu_ranks(config, DEFAULT_CPU_RANKS if wanted == "auto" else wanted, machine)
        if machine.mps and name in ("auto", "single") and wanted in ("auto", 1, [0]):
            return Placement("single", ("mps",))
        if name == "auto" and wanted in ("auto", 1):
            return Placement("cpu", ("cpu",), machine.note)
    return _on_gpus(config, name, wanted, machine)


def _launched_devices(config: StrategyConfig, ranks: int) -> int | list[int]:
    if config.name not in ("auto", "ddp"):
        raise UserError(f"strategy={config.name} is one process, but a launcher started this one. Use strategy=ddp.")
    if not isinstance(config.devices, list):
        return ranks
    if len(config.devices) != ranks:
        raise UserError(
            f"strategy.devices={config.devices} does not give one device to each of the launcher's {ranks} "
            "processes on this machine. Leave strategy.devices out."
        )
    return config.devices


def _cpu_ranks(config: StrategyConfig, ranks: int, machine: Machine) -> Placement:
    if config.sync_batchnorm:
        raise UserError("strategy.sync_batchnorm=true needs GPUs, and these ranks run on the CPU. Set it to false.")
    return Placement("ddp", ("cpu",) * ranks, machine.note)


def _on_gpus(config: StrategyConfig, name: str, wanted: int | list[int] | str, machine: Machine) -> Placement:
    indices = _gpu_indices(name, wanted, machine)
    if name == "auto":
        name = "dp" if len(indices) > 1 else "single"
    if name == "dp" and config.sync_batchnorm:
        raise UserError("DataParallel cannot keep strategy.sync_batchnorm=true. Use strategy=ddp.")
    return Placement(name, tuple(f"cuda:{index}" for index in indices), machine.note)


def _gpu_indices(name: str, wanted: int | list[int] | str, machine: Machine) -> list[int]:
    asked = f"strategy={name}" + ("" if wanted == "auto" else f" strategy.devices={wanted}")
    usable = machine.usable_gpus
    if not usable:
        raise UserError(
            f"{asked} needs a CUDA GPU, and {machine.why_no_gpu or 'this machine has none'}. "
            "Use strategy=cpu, or strategy=ddp with a count of CPU processes."
        )
    if isinstance(wanted, list):
        indices = wanted
    elif isinstance(wanted, str):
        indices = usable[:1] if name == "single" else usable
    else:
        indices = usable[:wanted] if wanted <= len(usable) else list(range(wanted))
    if max(indices) >= machine.gpus:
        raise UserError(
            f"{asked} needs GPU {max(indices)}, and this machine has {machine.gpus}, numbered from 0. "
            f"Use strategy.devices={len(usable)} for all of them."
        )
    if lacking := [index for index in indices if index not in usable]:
        raise UserError(
            f"{asked} needs GPU {lacking[0]}, and {machine.without_kernels[lacking[0]]}, or leave strategy.devices out."
        )
    if name == "single" and len(indices) > 1:
        raise UserError(f"{asked} names {len(indices)} GPUs. Use strategy=ddp or strategy=dp for more than one.")
    if name == "ddp" and len(set(indices)) < len(indices):
        raise UserError(f"{asked} names a GPU twice, and NCCL needs one for each process. List each once.")
    return indices
