"""What this machine gives the process: cores, instructions, memory and a cache folder."""

import gc
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs
import psutil

CGROUP = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def cache_dir() -> Path:
    """Return the folder for everything that can be rebuilt. It may not exist yet."""
    if base := os.environ.get("XDG_CACHE_HOME"):
        return Path(base) / "trainer"
    return platformdirs.user_cache_path("trainer", appauthor=False)


def local_ranks() -> int:
    """How many processes of this run share the machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def allowed_cpus() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """Return this process's share of the cores that its affinity and its cgroups' quotas allow."""
    cores = len(allowed_cpus())
    for group in _cgroups("cpu"):
        match _numbers(group, "cpu.max") or _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                cores = min(cores, math.ceil(quota / period))
    return max(1, cores // local_ranks())


def throttled_periods() -> tuple[int, int]:
    """How many periods of its tightest CPU quota have passed, and in how many of them the quota ran out."""
    periods = throttled = 0
    for group in _cgroups("cpu"):
        counts = dict(line.split() for line in _lines(group / "cpu.stat"))
        if int(counts.get("nr_throttled", 0)) > throttled:
            periods, throttled = int(counts["nr_periods"]), int(counts["nr_throttled"])
    return periods, throttled


def cpu_features() -> Any:
    """Return LLVM's map of this CPU's instruction sets, without those that ONEDNN_MAX_CPU_ISA rules out."""
    from llvmlite.binding import get_host_cpu_features  # a config may ask, and must not import torch

    features, cap = get_host_cpu_features(), os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    if not re.search("BF16|FP16|AMX|AVX10|DEFAULT|ALL", cap):
        beyond = ["bf16", "fp16", "amx", "avx10", *(each for each in ("512", "vnni") if each.upper() not in cap)]
        features.update({name: False for name in features if any(each in name for each in beyond)})
    return features


def cpu_has_bf16() -> bool:
    """Tell whether torch's CPU kernels have bfloat16 instructions to train with. On Arm it has none for gradients."""
    return bool(cpu_features().get("avx512bf16"))


def total_memory() -> int:
    """Return the machine's bytes, or fewer where a cgroup sets a limit."""
    limits = [psutil.virtual_memory().total]
    for group in _cgroups("memory"):
        limits += _numbers(group, "memory.max") or _numbers(group, "memory.limit_in_bytes")
    return min(limits)


def available_memory() -> int:
    """Bytes that this process can still take without swapping or passing a cgroup's limit."""
    within_limit = total_memory() - psutil.Process().memory_info().rss * local_ranks()
    return max(0, min(psutil.virtual_memory().available, within_limit) // local_ranks())


def _cgroups(controller: str) -> Iterator[Path]:
    """Return the folders of this process's cgroup and of its ancestors, whose limits hold too.

    A container may see its own cgroup as the root, and then the folders below that do not exist.
    """
    for line in _lines(OWN_CGROUPS):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = CGROUP / controller if controllers else CGROUP  # version 2 has one tree for all
            own = Path(path.lstrip("/"))
            yield from (root / group for group in (own, *own.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """Return the numbers in these control files; none where they are absent or say "unlimited"."""
    words = [word for name in names for line in _lines(group / name) for word in line.split()]
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def _lines(file: Path) -> list[str]:
    try:
        return os.fsdecode(file.read_bytes()).splitlines()
    except OSError:
        return []


def collect_garbage_rarely() -> None:
    """Space out the full collections, of which importing torch sets off a second's worth."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 200)


def reuse_freed_memory() -> None:
    """glibc keeps freed blocks up to the largest size that it has seen freed, if that is under 32 MiB.

    Larger ones go back to the system, and a model's activations would be faulted in afresh at every step.
    """
    bytes(31 << 20)
