"""Decides which devices a run uses. The decisions take a description of the machine, so any machine can test them."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import torch

from trainer.config.schema import Precision, StrategyConfig
from trainer.errors import UserError

DEFAULT_CPU_RANKS = 2


@dataclass(frozen=True)
class Machine:
    gpus: int = 0
    mps: bool = False
    unusable_gpu: str = ""  # why torch cannot use the GPU that the machine has

    @classmethod
    def detect(cls) -> "Machine":
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        has_driver = Path("/proc/driver/nvidia/version").exists() or shutil.which("nvidia-smi") is not None
        if gpus or not has_driver:
            return cls(gpus, torch.backends.mps.is_available())
        if torch.version.cuda is None:
            return cls(unusable_gpu=f"torch {torch.__version__} was built without CUDA; install a CUDA build")
        return cls(
            unusable_gpu=f"torch {torch.__version__} finds no GPU; check CUDA_VISIBLE_DEVICES, and that nvidia-smi "
            f"shows a GPU and a driver for CUDA {torch.version.cuda}"
        )


@dataclass(frozen=True)
class Placement:
    name: str  # cpu, single, dp or ddp
    devices: tuple[str, ...]  # under ddp, one for each process on this machine
    note: str = ""


def place(config: StrategyConfig, machine: Machine, launched_ranks: int | None = None) -> Placement:
    """`launched_ranks` is the number of processes that a launcher such as torchrun has started on this machine."""
    name, wanted = config.name, config.devices
    if launched_ranks is not None:
        if name not in ("auto", "ddp"):
            raise UserError(f"strategy={name} is one process, but a launcher started this one. Use strategy=ddp.")
        if isinstance(wanted, list) and len(wanted) != launched_ranks:
            raise UserError(
                f"strategy.devices={wanted} does not give one device to each of the launcher's {launched_ranks} "
                "processes on this machine. Leave strategy.devices out."
            )
        name, wanted = "ddp", wanted if isinstance(wanted, list) else launched_ranks
    note = f"not the GPU, as {machine.unusable_gpu}" if machine.unusable_gpu and name != "cpu" else ""

    if name == "cpu":
        if wanted not in ("auto", 1):
            raise UserError(f"strategy=cpu is one process. For strategy.devices={wanted}, use strategy=ddp.")
        return Placement("cpu", ("cpu",))
    if name == "ddp" and not machine.gpus and not isinstance(wanted, list):
        if config.sync_batchnorm:
            raise UserError("strategy.sync_batchnorm=true needs GPUs, and these ranks run on the CPU. Set it to false.")
        return Placement("ddp", ("cpu",) * (DEFAULT_CPU_RANKS if wanted == "auto" else wanted), note)
    if not machine.gpus and machine.mps and name in ("auto", "single") and wanted in ("auto", 1, [0]):
        return Placement("single", ("mps",))
    if not machine.gpus and name == "auto" and wanted in ("auto", 1):
        return Placement("cpu", ("cpu",), note)

    indices = _gpu_indices(name, wanted, machine)
    if name == "auto":
        name = "dp" if len(indices) > 1 else "single"
    if name == "dp" and config.sync_batchnorm:
        raise UserError("DataParallel cannot keep strategy.sync_batchnorm=true. Use strategy=ddp.")
    return Placement(name, tuple(f"cuda:{index}" for index in indices))


def _gpu_indices(name: str, wanted: int | list[int] | str, machine: Machine) -> list[int]:
    asked = f"strategy={name}" + ("" if wanted == "auto" else f" strategy.devices={wanted}")
    if not machine.gpus:
        raise UserError(
            f"{asked} needs a CUDA GPU, and {machine.unusable_gpu or 'this machine has none'}. "
            "Use strategy=cpu, or strategy=ddp with a count of CPU processes."
        )
    if isinstance(wanted, str):
        wanted = 1 if name == "single" else machine.gpus
    indices = list(range(wanted)) if isinstance(wanted, int) else wanted
    if max(indices) >= machine.gpus:
        raise UserError(
            f"{asked} needs GPU {max(indices)}, and this machine has {machine.gpus}, numbered from 0. "
            f"Use strategy.devices={machine.gpus} for all of them."
        )
    if name == "single" and len(indices) > 1:
        raise UserError(f"{asked} names {len(indices)} GPUs. Use strategy=ddp or strategy=dp for more than one.")
    if name == "ddp" and len(set(indices)) < len(indices):
        raise UserError(f"{asked} names a GPU twice, and NCCL needs one for each process. List each once.")
    return indices


def check_precision(precision: Precision, device: torch.device) -> None:
    if precision == "bf16" and device.type == "cuda":
        with torch.cuda.device(device):
            if not torch.cuda.is_bf16_supported(including_emulation=False):
                raise UserError(f"{torch.cuda.get_device_name()} has no bfloat16. Use train.precision=fp16.")
