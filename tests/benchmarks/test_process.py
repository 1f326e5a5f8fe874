import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from benchmarks import process
from benchmarks.process import Unavailable, Worker

WITH_A_CHILD = """
import json, subprocess, sys
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
for line in sys.stdin:
    print(json.dumps({"child": child.pid}), flush=True)
"""


def worker(tmp_path, script):
    return closing(Worker([Path(sys.executable), "-c", script], tmp_path / "log", {}))


def comes_to(member, *statuses):
    for _ in range(1000):
        try:
            if member.status() in statuses:
                return True
        except psutil.NoSuchProcess:
            return psutil.STATUS_DEAD in statuses
        time.sleep(0.01)
    return False


def test_a_contender_and_its_children_are_frozen_between_turns_and_ended_at_the_close(tmp_path):
    with worker(tmp_path, WITH_A_CHILD) as contender:
        for _ in range(2):
            reply, _ = contender.ask()
            family = [contender.process, psutil.Process(reply["child"])]
            assert all(comes_to(member, psutil.STATUS_STOPPED) for member in family)
    assert all(comes_to(member, psutil.STATUS_DEAD, psutil.STATUS_ZOMBIE) for member in family)


def test_a_crash_is_reported_with_its_last_words(tmp_path):
    crashing = worker(tmp_path, "raise SystemExit('out of luck')")
    with crashing as contender, pytest.raises(Unavailable, match="exit status 1: out of luck"):
        contender.ask()


def test_a_contender_that_hangs_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "TIMEOUT_SECONDS", 0.1)
    with worker(tmp_path, "import time; time.sleep(60)") as contender, pytest.raises(Unavailable, match="no answer"):
        contender.ask()
