"""Real runs, on a clock that only the test's own step and model move."""

import json

import pytest
import torch

from tests import running
from tests.callbacks import slow_parts
from tests.strategies import processes, results
from trainer import launch
from trainer.engine import state
from trainer.engine.timing import CudaStopwatch, ForwardTimer, hidden_wait
from trainer.loading.device import DeviceFinisher

# 200 samples in 10 batches, with no validation.
RUN = ("dataset.val_fraction=0", "loader.batch_size=20", "loader.num_workers=0", "train.threads=1", "train.log_every=4")


@pytest.fixture
def clock(monkeypatch):
    return slow_parts.use_virtual_clock(monkeypatch)


def fit(folder, *overrides, image, batch):
    parts = [*slow_parts.step("Tick", seconds=image), *slow_parts.model("TickingNet", seconds=batch)]
    return running.fit(folder, *RUN, *parts, *overrides)


@pytest.mark.slow
def test_every_second_goes_to_its_phase(tmp_path, clock, monkeypatch):
    deliver, save = DeviceFinisher.deliver, state.save_checkpoint

    def slow_deliver(*arguments):
        for batch in deliver(*arguments):
            clock.now += 0.005
            yield batch

    def slow_save(*arguments):
        clock.now += 7
        save(*arguments)

    monkeypatch.setattr(DeviceFinisher, "deliver", slow_deliver)
    monkeypatch.setattr(state, "save_checkpoint", slow_save)
    summary = fit(tmp_path, "loader.path=batched", image=0.001, batch=0.075)

    seconds = summary["seconds"]
    assert sum(seconds.values()) == pytest.approx(clock.now)
    assert seconds.pop("startup") > 0
    expected = {"data_wait": 0.4, "transfer": 0.1, "compute": 1.5, "logging": 0, "evaluation": 0.24, "checkpoints": 14}
    assert seconds == pytest.approx(expected)
    assert summary["throughput"] == pytest.approx({"samples_per_sec": 200, "data_wait_fraction": 0.2, "step_ms": 100})
    curves = running.scalars(tmp_path)
    for tag, value in {"time/data_wait_ms": 20, "time/transfer_ms": 5, "throughput/samples_per_sec": 200}.items():
        assert [point for _, point in curves[tag]] == pytest.approx([value] * 6)


def test_accumulation_does_not_change_the_throughput(tmp_path, clock):
    summary = fit(tmp_path, "train.accumulate=3", image=0.001, batch=0.08)
    assert summary["throughput"]["samples_per_sec"] == pytest.approx(200)


@pytest.mark.parametrize(
    ("image", "batch", "verdict", "warnings"),
    [(0.05, 0.1, "input-bound", 1), (0.001, 0.01, "input-bound", 0), (0.001, 1.0, "compute-bound", 0)],
    ids=["long and starved", "short", "well fed"],
)
@pytest.mark.slow
def test_only_a_long_starved_run_is_warned_early_and_once(tmp_path, clock, image, batch, verdict, warnings):
    summary = fit(tmp_path, "train.epochs=4", image=image, batch=batch)
    before_the_end, _, closing = (tmp_path / "train.log").read_text(encoding="utf-8").partition("Epoch 4/4")
    assert before_the_end.count("Warning: The run is") == warnings
    assert summary["diagnosis"]["verdict"] == verdict
    assert summary["diagnosis"]["text"] in closing


def test_the_commands_imports_count_towards_its_first_task_only(clock):
    with launch.noted():
        clock.now = 5
        assert [launch.began(), launch.began()] == [0, 5]
    with launch.noted():
        clock.now = 9
    assert launch.began() == 9


def test_another_ranks_wait_is_moved_out_of_compute():
    first = [("data_wait", 0.1), ("compute", 1.0), ("data_wait", 0.5), ("compute", 0.2)]
    second = [("data_wait", 0.9), ("compute", 0.2), ("data_wait", 0.0), ("compute", 0.7)]
    assert dict(hidden_wait([first, second])) == pytest.approx({"data_wait": 0.8, "compute": -0.8})
    assert hidden_wait([first]) == []


def test_forward_passes_are_timed_in_training_only(clock):
    model, images = slow_parts.TickingNet(2, seconds=1), torch.zeros(1, 3, 32, 32)
    timer = ForwardTimer(model, torch.device("cpu"))
    for training in (True, False, True):
        clock.now += 10
        model.train(training)(images)
    assert [timer.read(), timer.read()] == [2, 0]


@processes.posix_only
@pytest.mark.slow
def test_a_starved_rank_is_named_though_the_main_one_never_waits(tmp_path):
    slow = slow_parts.step("Sleep", seconds=0.02, rank=1)
    processes.run(2, processes.training(tmp_path, *RUN, *slow, "model=mlp", "strategy=ddp"))
    summary = results.summary(tmp_path)
    assert (summary["diagnosis"]["verdict"], summary["diagnosis"]["slow_rank"]) == ("input-bound", 1)
    assert summary["seconds"]["data_wait"] >= 0.9 * 200 * 0.02


@pytest.mark.parametrize(("steps", "traced"), [(18, 5), (2, 2)])
@pytest.mark.slow
def test_a_profile_traces_a_few_steps(tmp_path, steps, traced):
    running.fit(tmp_path, *RUN, "train.profile=true", f"train.max_steps={steps}")
    names = [event.get("name", "") for event in json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]]
    assert len({name for name in names if name.startswith("ProfilerStep#")}) == traced
    assert names.count("aten::convolution_backward") == 2 * traced


@pytest.mark.gpu
def test_a_gpus_work_is_timed_where_it_runs_and_not_where_it_is_queued():
    stopwatch, matrix = CudaStopwatch(), torch.ones(4096, 4096, device="cuda")
    for _ in range(2):  # the second round reuses the events
        for _ in range(50):
            matrix @ matrix
        stopwatch.lap("compute")
        stopwatch.lap("data_wait")
        assert not torch.cuda.current_stream().query()
        seconds = dict(stopwatch.read())
        assert seconds["compute"] > 100 * seconds["data_wait"]
