import json
from dataclasses import replace

import pytest

from benchmarks import race
from benchmarks.__main__ import main, select
from benchmarks.jobs import AUGMENT, JOBS, PHOTOS, SHARDS, Contender, released


@pytest.mark.slow
def test_a_tiny_job_runs_beside_missing_and_broken_peers_and_keeps_other_results(tmp_path, monkeypatch, capsys):
    absent = Contender("absent", "pytorch.load", package="a_package_that_nobody_has")
    broken = Contender("broken", "no_such_module.load")
    stock = Contender("stock", "pytorch.load", {"workers": [0, 1]})
    contenders = (AUGMENT.contenders[0], stock, absent, broken)
    tiny = replace(AUGMENT, images=200, batch_size=50, window_seconds=0.01, contenders=contenders)
    monkeypatch.setitem(JOBS, "augment", tiny)
    monkeypatch.setitem(JOBS, "read", replace(tiny, name="read", contenders=(absent,)))

    assert main(["read", "--out", str(tmp_path)]) == 0
    assert main(["augment", "--rounds", "2", "--out", str(tmp_path)]) == 1

    jobs = json.loads((tmp_path / "results.json").read_text(encoding="utf-8"))["jobs"]
    assert list(jobs) == ["read", "augment"]
    entries = jobs["augment"]["contenders"]
    outcomes = {name: (entry["status"], len(entry["rates"])) for name, entry in entries.items()}
    assert outcomes == {"ours": ("ok", 2), "stock": ("ok", 2), "absent": ("missing", 0), "broken": ("failed", 0)}
    assert "no_such_module" in entries["broken"]["error"]
    assert [trial["settings"] for trial in entries["stock"]["trials"]] == [{"workers": 0}, {"workers": 1}]
    assert "generated data" in capsys.readouterr().out


@pytest.mark.slow
def test_the_released_contender_imports_the_baseline_but_not_its_benchmarks(tmp_path, monkeypatch):
    for package in ["trainer", "benchmarks"]:
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text(f"raise RuntimeError('the older {package}')")
    absent = Contender("absent", "dali.load", package="a_vendor_that_nobody_has.package")
    monkeypatch.setitem(JOBS, "photos", replace(PHOTOS, images=2, contenders=(released(cache=False), absent)))

    assert main(["photos", "--baseline", str(tmp_path), "--out", str(tmp_path)]) == 1

    entries = json.loads((tmp_path / "results.json").read_bytes())["jobs"]["photos"]["contenders"]
    assert entries["released"]["error"] == "RuntimeError: the older trainer"
    assert entries["absent"]["status"] == "missing"


@pytest.mark.slow
@pytest.mark.skipif(not race.find_rclone(), reason="rclone is not installed")
def test_shards_are_fetched_from_the_server_by_all_but_the_local_contender(tmp_path, monkeypatch):
    pytest.importorskip("s3fs")
    monkeypatch.setitem(JOBS, "shards", replace(SHARDS, images=32, batch_size=16, window_seconds=0.01))
    counts, traffic = race.Front.counts, []  # so few images are all fetched before the first round
    monkeypatch.setattr(race.Front, "counts", lambda front: traffic.append(counts(front)) or traffic[-1])
    assert main(["shards", "--only", "ours,ours-local", "--rounds", "1", "--out", str(tmp_path)]) == 0
    entries = json.loads((tmp_path / "results.json").read_bytes())["jobs"]["shards"]["contenders"]
    assert entries["ours"]["rates"] and entries["ours-local"]["fetched"] == 0
    assert [each["bytes"] > 10**6 for each in traffic[:2]] == [True, False]


def test_without_rclone_the_shards_job_says_so_and_is_skipped(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(race, "find_rclone", lambda: None)
    assert main(["shards", "--out", str(tmp_path)]) == 0
    assert "| ours | missing |  |  |  | rclone, which serves the shards, is not" in capsys.readouterr().out


def test_without_a_baseline_only_the_released_contender_is_left_out():
    (job,) = select(["photos"], None)
    assert [each.name for each in PHOTOS.contenders if each not in job.contenders] == ["released", "released-cached"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["augmnet"], "Did you mean augment?"),
        (["augment", "--only", "ours,stok"], "Did you mean stock?"),
        (["--rounds", "0"], "--rounds is 0"),
        (["--cifar", "nowhere"], "nowhere, which is not a folder"),
        (["photos", "--photos", "."], "no JPEG files"),
        (["--baseline", "."], "has no trainer package"),
        (["--out", "results.json"], "Cannot write to results.json"),
        (["--out", "."], "does not hold results"),
    ],
)
def test_a_mistake_gives_one_message_and_loses_nothing(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "results.json").write_text("mine")
    assert main(arguments) == 2
    assert message in capsys.readouterr().err
    assert (tmp_path / "results.json").read_text() == "mine"


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_targets_name_contenders_of_their_job(job):
    names = {contender.name for contender in job.contenders}
    assert len(names) == len(job.contenders)
    assert {name for target in job.targets for name in (target.contender, *target.against)} <= names
