"""Real threads and real busy processes. Nothing here is timed."""

import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest
import torch

from benchmarks.process import busy_process
from tests.running import ROOT, environment, fit, identical, weights
from tests.strategies.probes import NET, Net, wait_until
from trainer import contention, host, openmp
from trainer.callbacks.diagnosis import Hindrance, Setup, Timings, diagnose
from trainer.callbacks.neighbours import Neighbours
from trainer.contention import Contention, Gauge

gnu_openmp = pytest.mark.skipif(sys.platform != "linux" or host.usable_cores() < 2, reason="needs Linux and two cores")


def is_giving_way():
    return any(thread.name.startswith("idle-team") for thread in threading.enumerate())


class Crowded(Net):
    """Has other programs take every core from its fourth batch on, and waits until the run gives way."""

    neighbours = ExitStack()

    def forward(self, images):
        self.batches += self.training
        if self.training and self.batches == 4:
            for _ in host.allowed_cpus():
                self.neighbours.enter_context(busy_process())
            wait_until(is_giving_way)
            time.sleep(1.5)
        return super().forward(images)


@gnu_openmp
@pytest.mark.slow
def test_a_load_that_starts_mid_run_is_named_and_leaves_the_weights_alone(tmp_path, monkeypatch):
    fit(tmp_path / "alone", *NET, "train.threads=2")
    monkeypatch.delenv("OMP_WAIT_POLICY")
    with Crowded.neighbours:
        result = fit(tmp_path / "crowded", "model=custom", f"model._target_={__name__}.Crowded", "train.threads=2")
    assert result["diagnosis"]["busy_machine"] is True
    assert "The machine is busy" in result["diagnosis"]["text"]
    assert identical(weights(tmp_path / "alone"), weights(tmp_path / "crowded"))
    assert not is_giving_way()


def count_sleeps():
    def sleeps():
        before = sum(psutil.Process(thread.id).num_ctx_switches().voluntary for thread in psutil.Process().threads())
        for _ in range(500):
            torch.ones(openmp.PARALLEL_ELEMENTS)
            sum(range(5000))
        return sum(psutil.Process(each.id).num_ctx_switches().voluntary for each in psutil.Process().threads()) - before

    torch.set_num_threads(2)
    with openmp.sleeping_between_operations():
        within = sleeps()
    time.sleep(0.2)  # the idle team's threads end by themselves
    print(within, sleeps())


@gnu_openmp
@pytest.mark.slow
def test_threads_sleep_only_while_they_are_told_to():
    command = [sys.executable, "-c", f"import {__name__} as tests; tests.count_sleeps()"]
    output = subprocess.check_output(command, cwd=ROOT, env=environment(OMP_WAIT_POLICY="ACTIVE"), text=True)
    within, after = map(int, output.split())
    assert within > 100 > after


@gnu_openmp
def test_the_threads_follow_the_load_both_ways_unless_the_user_has_chosen(monkeypatch):
    load = [Contention(1, others=1, cores=2, throttled=False)]
    monkeypatch.setattr(Gauge, "read", lambda _: load[0])
    monkeypatch.setattr(openmp, "WINDOW_SECONDS", 0.01)
    with openmp.giving_way(2):
        time.sleep(0.1)
        assert not is_giving_way()
    monkeypatch.delenv("OMP_WAIT_POLICY")
    with openmp.giving_way(2):
        for others, throttled in ((1, False), (0, False), (0, True), (0.1, False)):
            load[0] = Contention(1, others, 2, throttled)
            wait_until(lambda: is_giving_way() == (load[0].others == 1 or load[0].throttled))


@pytest.mark.parametrize(
    ("others", "cores", "threads", "crowds"),
    [(0.1, 2, 2, False), (0.7, 2, 2, True), (1, 2, 1, False), (40, 64, 4, False), (62, 64, 4, True), (0, 2, 8, False)],
)
def test_a_machine_is_busy_only_if_the_run_needs_those_cores(others, cores, threads, crowds):
    assert Contention(1, others, cores, throttled=False).crowds(threads) == crowds


@pytest.mark.parametrize("name", ["cpu.stat", "cpu/cpu.stat"])
@pytest.mark.slow
def test_a_containers_throttling_is_read_and_named(tmp_path, monkeypatch, name):
    def quota_ran_out_every_time():
        (tmp_path / name).write_text(f"nr_periods {(ticks := time.monotonic_ns())}\nnr_throttled {ticks}\n")
        time.sleep(0.1)
        return host.throttled_periods()

    (tmp_path / "cpu").mkdir()
    (tmp_path / "own").write_text("1:cpu:/\n0::/\n")
    monkeypatch.setattr(host, "CGROUP", tmp_path)
    monkeypatch.setattr(host, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(contention, "throttled_periods", quota_ran_out_every_time)
    monkeypatch.setattr(contention, "WINDOW_SECONDS", 0)
    diagnosis = fit(tmp_path / "run")["diagnosis"]
    assert (diagnosis["busy_machine"], "The container is throttled" in diagnosis["text"]) == (True, True)


def test_the_runs_own_processes_are_not_other_programs(monkeypatch):
    """The machine is made to seem to run nothing but this process and its children."""
    spin = "import time\nwhile time.process_time() < 0.6: pass"
    monkeypatch.setattr(psutil, "cpu_times", lambda percpu: [SimpleNamespace(user=sum(os.times()[:4]), system=0)])
    monkeypatch.setattr(contention, "allowed_cpus", lambda: {0})
    neighbours = Neighbours([os.getpid()], threads=1)
    subprocess.run([sys.executable, "-c", spin], check=True)
    neighbours.look()
    assert neighbours.hindrance.watched > 0.5
    assert neighbours.hindrance.crowded == 0


@pytest.mark.parametrize(("crowded", "is_busy"), [(0, False), (3, False), (30, True)])
def test_a_brief_load_is_not_worth_a_word(crowded, is_busy):
    timings = Timings(100, {"compute": 100}, hindrance=Hindrance(100, crowded, taken=crowded, cores=2))
    diagnosis = diagnose(timings, Setup())
    assert (diagnosis.verdict, diagnosis.busy_machine) == ("compute-bound", is_busy)
    assert ("for 30% of the time, other programs took 1.0 of its 2 cores" in diagnosis.text) == is_busy
