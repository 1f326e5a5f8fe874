"""What a run prints, on a terminal and off one, and what its summary holds."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from rich.cells import cell_len
from rich.console import Console

from tests import running
from tests.objectives.evaluations import made_up
from trainer.callbacks import console as terminal
from trainer.callbacks.summary import scores
from trainer.objectives.classification import Classification
from trainer.reporting import log, text


@pytest.fixture(scope="module")
def summary(tmp_path_factory):
    return running.fit(tmp_path_factory.mktemp("run"))


def test_the_summary_has_the_public_fields(summary):
    assert json.loads(Path(summary["run_dir"], "summary.json").read_bytes()) == summary
    assert (summary["format_version"], summary["status"], summary["steps"]) == (1, "finished", 12)
    assert [summary[split]["samples"] for split in ("train", "val", "test")] == [180, 20, 50]
    assert len(summary["classes"]) == 10
    assert all(0 <= summary[split]["accuracy"] <= 1 and summary[split]["loss"] > 0 for split in ("val", "test"))
    assert summary["throughput"]["samples_per_sec"] > 0
    assert 0 < summary["throughput"]["data_wait_fraction"] < 1
    assert summary["diagnosis"]["verdict"] == "unknown"
    assert summary["versions"]["torch"] and summary["hardware"]["cores"] >= 1


def test_a_missing_split_has_the_same_fields_all_null(summary):
    assert scores(None, Classification()) == dict.fromkeys(summary["val"])


@pytest.mark.parametrize(("counts", "skewed"), [((90, 10), True), ((50, 50), False)])
def test_skewed_data_shows_balanced_accuracy_and_the_baseline(summary, counts, skewed):
    labels, zeros = np.repeat([0, 1], counts), np.zeros(100, np.int64)
    split = scores(made_up(["猫", "dog", "absent"], labels, zeros), Classification())
    assert (split["balanced_accuracy"], split["majority_baseline"]) == (0.5, counts[0] / 100)
    closing = terminal.closing({**summary, "val": split, "test": split}, Classification(), [])
    assert bool(re.search(r"Balanced accuracy +50.00% +50.00%\nMajority-class baseline +90.00%", closing)) == skewed
    assert len({cell_len(line) for line in closing.splitlines() if line.startswith("  ")}) == 1


def test_off_a_terminal_there_are_plain_lines_and_the_log_holds_them(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(terminal, "PLAIN_LINE_SECONDS", 0)
    running.fit(tmp_path)
    printed = capsys.readouterr().out
    assert "\x1b" not in printed and "\r" not in printed
    assert re.search(r"^Epoch 1/2  step 3/6  [\d,]+ images/s  .+ left$", printed, re.MULTILINE)
    assert len(re.findall(r"^Epoch \d/2  train loss .* val loss ", printed, re.MULTILINE)) == 2
    assert printed == (tmp_path / "train.log").read_text(encoding="utf-8")


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_on_a_terminal_a_bar_moves_and_stays_out_of_the_log(tmp_path, monkeypatch):
    screen, device = os.openpty()

    def watch():
        shown = b""
        with suppress(OSError):  # how Linux says that the other end is closed
            while chunk := os.read(screen, 4096):
                shown += chunk
        os.close(screen)
        return shown.decode()

    with ThreadPoolExecutor() as pool, os.fdopen(device, "w", encoding="utf-8") as file:
        watching = pool.submit(watch)
        console = Console(file=file, width=120, _environ={"TERM": "xterm"})
        for module in (terminal, log):
            monkeypatch.setattr(module, "console", console)
        monkeypatch.setattr(terminal, "BAR_SECONDS", 0)
        running.fit(tmp_path)
    shown = watching.result()
    assert re.search(r"Epoch 1/2 .*━.* 3/6  [\d,]+ images/s  .+ left", shown)
    assert shown.rfind("\x1b[?25h") > shown.rfind("\x1b[?25l") > 0, "the cursor is back"
    assert not {"━", "\x1b"} & set((tmp_path / "train.log").read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("seconds", "shown"), [(0.04, "0.0 s"), (9.96, "10 s"), (59.6, "1 min 00 s"), (3599.7, "1 h 00 min")]
)
def test_durations_round_into_the_next_unit(seconds, shown):
    assert text.duration(seconds) == shown
