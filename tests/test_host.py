import pytest

from trainer import host


@pytest.mark.parametrize(
    ("files", "ranks", "cores"),
    [
        ({}, 1, 16),
        ({"cpu.max": "max 100000"}, 4, 4),
        ({"cpu.max": "250000 100000"}, 1, 3),
        ({"cpu.max": "100000 100000"}, 4, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 1, 16),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 2, 2),
    ],
)
def test_cores_follow_affinity_the_quota_and_the_ranks(tmp_path, monkeypatch, files, ranks, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(host, "CGROUP", tmp_path)
    monkeypatch.setattr(host.os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    assert host.usable_cores() == cores


def test_memory_stays_within_the_containers_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "CGROUP", tmp_path)
    assert host.available_memory() > 0
    (tmp_path / "memory.max").write_text("1000")
    assert host.available_memory() == 0
