"""What this machine gives the process: cores, instructions, memory and a cache folder."""

import gc
import math
import os
import re
from contextlib import suppress
from pathlib import Path

import platformdirs
import psutil

CGROUP = Path("/sys/fs/cgroup")


def cache_dir() -> Path:
    """The folder for everything that can be rebuilt. It may not exist yet."""
    if base := os.environ.get("XDG_CACHE_HOME"):
        return Path(base) / "trainer"
    return platformdirs.user_cache_path("trainer", appauthor=False)


def local_ranks() -> int:
    """How many processes of this run share the machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def allowed_cpus() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """This process's share of the cores that its affinity and its container's quota allow."""
    cores = len(allowed_cpus())
    match _cgroup_numbers("cpu.max") or _cgroup_numbers("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"):
        case [quota, period]:
            cores = min(cores, math.ceil(quota / period))
    return max(1, cores // local_ranks())


def throttled_periods() -> tuple[int, int]:
    """How many periods of its container's CPU quota have passed, and in how many of them the quota ran out."""
    for name in ("cpu.stat", "cpu/cpu.stat"):
        with suppress(OSError, KeyError):
            counts = dict(line.split() for line in (CGROUP / name).read_text(encoding="ascii").splitlines())
            return int(counts["nr_periods"]), int(counts["nr_throttled"])
    return 0, 0


def cpu_has_bf16() -> bool:
    """Whether torch's CPU kernels have bfloat16 instructions to train with. On Arm it has none for gradients."""
    from llvmlite.binding import get_host_cpu_features  # a config may ask, and must not import torch

    cap = os.environ.get("ONEDNN_MAX_CPU_ISA", "DEFAULT")
    allowed = re.search("BF16|FP16|AMX|AVX10|DEFAULT|ALL", cap, re.IGNORECASE)
    return bool(allowed and get_host_cpu_features().get("avx512bf16"))


def available_memory() -> int:
    """Bytes that this process can still take without swapping or passing its container's limit."""
    available = psutil.virtual_memory().available
    match _cgroup_numbers("memory.max") or _cgroup_numbers("memory/memory.limit_in_bytes"):
        case [limit]:
            available = min(available, limit - psutil.Process().memory_info().rss * local_ranks())
    return max(0, available // local_ranks())


def _cgroup_numbers(*names: str) -> list[int]:
    """The numbers in these control files; none where a file is absent or says "unlimited"."""
    try:
        words = [word for name in names for word in (CGROUP / name).read_text(encoding="ascii").split()]
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def collect_garbage_rarely() -> None:
    """Space out the full collections, of which importing torch sets off a second's worth."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 200)


def reuse_freed_memory() -> None:
    """glibc keeps freed blocks up to the largest size that it has seen freed, if that is under 32 MiB.

    Larger ones go back to the system, and a model's activations would be faulted in afresh at every step.
    """
    bytes(31 << 20)
