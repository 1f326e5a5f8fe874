import pytest

from trainer import host

V2 = "0::/slurm/job/step"
V1 = "5:cpuset:/other\n4:memory:/slurm/job\n3:cpuacct,cpu:/slurm/job\n1:name=systemd:/other\n0::/other"


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def make(own, files):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(host, "CGROUP", tmp_path)
    monkeypatch.setattr(host, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(host.os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    return make


def quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("own", "files", "ranks", "cores"),
    [
        ("0::/", {}, 1, 16),
        ("0::/", {"cpu.max": "max 100000"}, 4, 4),
        ("0::/", {"cpu.max": "250000 100000"}, 1, 3),
        ("0::/", {"cpu.max": "100000 100000"}, 4, 1),
        (V2, {"slurm/cpu.max": "200000 100000", "slurm/job/step/cpu.max": "400000 100000"}, 1, 2),
        (V2, {"slurm/cpu.max": "max 100000", "slurm/job/step/cpu.max": "400000 100000"}, 1, 4),
        (V2, {"slurm/other/cpu.max": "100000 100000"}, 1, 16),
        (V1, quota("cpu", -1), 1, 16),
        (V1, quota("cpu", 400000), 2, 2),
        (V1, quota("cpu", -1) | quota("cpu/slurm", 300000) | quota("cpu/slurm/job", 500000), 1, 3),
        (V1, quota("cpu/other", 100000), 1, 16),
    ],
)
def test_cores_follow_affinity_the_smallest_quota_and_the_ranks(cgroups, monkeypatch, own, files, ranks, cores):
    cgroups(own, files)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    assert host.usable_cores() == cores


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/", {"memory.max": 1000}),
        (V2, {"slurm/memory.max": 1000, "slurm/job/memory.max": 2000, "slurm/job/step/memory.max": "max"}),
        (V2, {"slurm/job/step/memory.max": 1000, "slurm/other/memory.max": 10}),
        (V1, {"memory/memory.limit_in_bytes": 1000}),
        (V1, {"memory/memory.limit_in_bytes": 2**63 - 4096, "memory/slurm/job/memory.limit_in_bytes": 1000}),
    ],
)
def test_memory_stays_within_the_smallest_limit(cgroups, own, files):
    assert host.total_memory() > host.available_memory() > 0
    cgroups(own, files)
    assert (host.total_memory(), host.available_memory()) == (1000, 0)


@pytest.mark.parametrize(("own", "root"), [(V2, "."), (V1, "cpu")])
def test_throttling_is_that_of_the_quota_that_runs_out(cgroups, own, root):
    assert host.throttled_periods() == (0, 0)
    stats = {".": "usage_usec 5", "slurm": "nr_periods 9\nnr_throttled 7", "slurm/job": "nr_periods 9\nnr_throttled 0"}
    cgroups(own, {f"{root}/{group}/cpu.stat": text for group, text in stats.items()})
    assert host.throttled_periods() == (9, 7)
