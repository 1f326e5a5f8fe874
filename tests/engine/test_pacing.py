"""train.time_limit, on a clock that only the model and the transform move."""

import pytest
import torch
from torch import nn

from tests.callbacks import slow_parts
from tests.running import fit, identical, scalars, weights
from tests.strategies.probes import EVERYTHING, cue
from tests.strategies.processes import posix_only, resuming, run, training
from tests.strategies.results import summary
from trainer import cli
from trainer.engine import pacing
from trainer.errors import UserError
from trainer.training import length

LIMIT = 60


class Metered(nn.Sequential):
    """A training pass takes `seconds` on 32 images of 32×32, and `later` times that from half a minute on."""

    def __init__(self, num_classes, seconds, later=1):
        layers = nn.Conv2d(3, 4, 4, 4), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.1)
        super().__init__(*layers, nn.Linear(4, num_classes))
        self.seconds, self.later = seconds, later

    def forward(self, images):
        work = images.numel() / (32 * 3 * 32 * 32) / (1 if self.training else 3)
        slow_parts.clock.now += self.seconds * work * (self.later if slow_parts.clock.now > 30 else 1)
        return super().forward(images)


def metered(seconds=0.5, later=1):
    return "model=custom", f"model._target_={__name__}.Metered", f"+model.seconds={seconds}", f"+model.later={later}"


@pytest.fixture
def clock(monkeypatch):
    clock = slow_parts.use_virtual_clock(monkeypatch)
    for module in (pacing, length):
        monkeypatch.setattr(module, "time", slow_parts.timing.time)
    return clock


@pytest.mark.parametrize(
    "overrides",
    [
        metered(),
        (*metered(), "train.progressive_resize=[0.25,0.5,1]", "train.epochs=1"),
        (*metered(), "train.accumulate=4", "dataset.test_size=800", "tta=flip"),
        (*metered(), "dataset.val_fraction=0.7"),
        (*metered(), "dataset.val_fraction=0", *slow_parts.step("Tick", seconds=0.02), "loader.num_workers=0"),
        metered(later=3),
        metered(later=0.4),
    ],
    ids=["steady", "resizing", "long test", "long validation", "slow loader", "slows down", "speeds up"],
)
@pytest.mark.slow
def test_a_run_fills_its_time_and_its_schedule_ends(tmp_path, clock, overrides):
    result = fit(tmp_path, *overrides, f"train.time_limit={LIMIT}", "scheduler=linear", "train.log_every=1")
    assert 0.9 * LIMIT <= clock.now <= 1.05 * LIMIT
    steps, rates = zip(*scalars(tmp_path)["train/lr"], strict=True)
    assert (result["status"], result["warnings"], steps[-1]) == ("finished", [], result["steps"])
    assert rates[-1] == pytest.approx(max(rates) / len(steps), rel=0.3)


@pytest.mark.slow
def test_measuring_leaves_no_trace_so_the_same_steps_give_the_same_weights(tmp_path, clock):
    overrides = (*metered(), "optimizer=muon", "train.ema_decay=0.9", "train.progressive_resize=[0.5,1]")
    steps = fit(tmp_path / "timed", *overrides, "train.time_limit=20")["steps"]
    fit(tmp_path / "counted", *overrides, f"train.max_steps={steps}", "train.epochs=100")
    assert steps > 12
    assert identical(weights(tmp_path / "timed"), weights(tmp_path / "counted"))


@pytest.mark.slow
def test_a_limit_that_leaves_no_time_says_so(tmp_path, clock):
    with pytest.raises(UserError, match=r"train\.time_limit=1 leaves no time to train"):
        fit(tmp_path, *metered(), "train.time_limit=1")
    assert fit(tmp_path, *metered(), "train.time_limit=15")["status"] == "finished"


@pytest.mark.slow
def test_a_resume_takes_a_new_limit_or_a_number_of_epochs(tmp_path, clock):
    first = fit(tmp_path, *metered(), "train.time_limit=15")["steps"]
    assert cli.main(resuming(tmp_path)) == 0
    assert summary(tmp_path)["steps"] == first
    began = clock.now
    assert cli.main(resuming(tmp_path, "train.time_limit=30")) == 0
    assert 27 <= clock.now - began <= 31
    assert cli.main(resuming(tmp_path, "train.epochs=15")) == 0
    assert summary(tmp_path)["steps"] == 90


@posix_only
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.slow
def test_a_killed_run_goes_on_to_the_steps_that_it_chose(tmp_path, ranks):
    """Killed in the step after the measuring, which a limit that is spent already cuts to two passes."""
    timed = training(tmp_path / "run", *EVERYTHING, "train.time_limit=0.001", "train.max_steps=1")
    run(ranks, timed, [-9, 1][:ranks], **cue(tmp_path, "SIGKILL", 3))
    stored = torch.load(tmp_path / "run" / "checkpoints" / "last.pt", weights_only=True)
    assert (stored["step"], stored["total_steps"]) == (0, 1)
    torch.save(stored | {"total_steps": 15}, tmp_path / "run" / "checkpoints" / "last.pt")  # as a faster machine would
    run(ranks, resuming(tmp_path / "run"))
    run(ranks, training(tmp_path / "unbroken", *EVERYTHING, "train.epochs=3", "train.max_steps=15"))
    assert identical(weights(tmp_path / "run"), weights(tmp_path / "unbroken"))
