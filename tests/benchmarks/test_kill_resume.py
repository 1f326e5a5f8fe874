import pytest
from torch import nn

from benchmarks import kill_resume
from tests.running import ROOT

pytestmark = pytest.mark.slow


class ForgetfulLoss(nn.CrossEntropyLoss):
    """It counts its calls outside its `state_dict`, so a resumed run counts from nothing again."""

    calls = 0

    def forward(self, logits, labels):
        self.calls += self.training
        return super().forward(logits, labels) * (1 + self.calls / 1000)


def check(out, capsys, *overrides):
    status = kill_resume.main([*overrides, "--runs=2", "--data=table", "--ranks=1", f"--out={out}"])
    printed = capsys.readouterr().out
    (total,) = (line.split("|") for line in printed.splitlines() if line.startswith("| all"))
    runs, identical, twice, *kills = map(int, total[3:-1])
    assert runs == 2 and sum(kills) == runs + twice
    return status, identical, printed


def test_runs_that_resume_exactly_pass_and_leave_nothing(tmp_path, capsys):
    assert check(tmp_path, capsys)[:2] == (0, 2)
    assert not list(tmp_path.iterdir())


def test_state_that_a_checkpoint_misses_fails_the_check_and_its_run_is_kept(tmp_path, capsys):
    loss = "loss=custom", "loss._target_=tests.benchmarks.test_kill_resume.ForgetfulLoss", f"working_dir={ROOT}"
    status, identical, printed = check(tmp_path, capsys, *loss)
    kept = list(tmp_path.glob("*/[01]_table_1"))
    assert status == 1 and len(kept) == 2 - identical > 0
    for folder in kept:
        assert f"{folder}: last.pt differs" in printed
        assert (folder / "run" / "checkpoints" / "last.pt").exists()
