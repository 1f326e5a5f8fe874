import json
import struct
import sys

import pytest
import torch

import trainer
from tests.callbacks.tools import Interrupt, callback, fit_with, interrupt, is_last_rank, resume, table
from tests.running import fit, scalars
from tests.strategies.processes import posix_only, resuming, run, training
from tests.strategies.results import assert_same_run, checkpoint, shown_steps, summary


class Stop(Interrupt):
    def on_step_end(self, run):
        if run.step == self.step and is_last_rank(run):
            run.stop("it has seen enough")


class Counter(trainer.Callback):
    def __init__(self):
        self.samples, self.losses = 0, torch.zeros(())

    def on_batch_end(self, run, batch, loss, logits):
        self.samples, self.losses = self.samples + len(batch.ids), self.losses + loss

    def on_epoch_end(self, run, metrics):
        run.log("mine/samples", self.samples)

    def state_dict(self):
        return {"samples": self.samples, "losses": self.losses}

    def load_state_dict(self, state):
        self.samples, self.losses = state["samples"], state["losses"]


class Journal(trainer.Callback):
    def __init__(self):
        self.calls = []
        for hook in (name for name in vars(trainer.Callback) if name.startswith("on_")):
            setattr(self, hook, lambda run, *given, hook=hook: self.calls.append((hook[3:], run.step, *given)))

    def of(self, *hooks):
        return [call for call in self.calls if call[0] in hooks]


def test_hooks_come_in_the_documented_order(tmp_path):
    result = fit_with(tmp_path, "train.accumulate=3", callbacks=[journal := Journal()])
    step = ["batch_end"] * 3 + ["step_end"]
    epoch = ["epoch_start", *step, *step, "log", "log", "epoch_end", "checkpoint"]
    assert [call[0] for call in journal.calls] == ["start", *epoch, *epoch, "log", "end", "exit"]
    assert [step for _, step in journal.of("step_end")] == [1, 2, 3, 4]
    assert {"train/loss", "train/accuracy", "val/loss", "val/accuracy"} <= journal.of("epoch_end")[0][2].keys()
    assert journal.of("end")[0][2]["test/accuracy"] == result["test"]["accuracy"]
    assert journal.of("exit") == [("exit", 4, None)]


@pytest.mark.parametrize("step", [6, 8])
@pytest.mark.slow
def test_a_resume_repeats_only_the_start_and_the_exit(tmp_path, step):
    interrupt(tmp_path, step=step, callbacks=[journal := Journal()])
    assert isinstance(journal.calls[-1][2], trainer.Interrupted)
    resume(tmp_path, callbacks=[journal])
    assert [call[:2] for call in journal.of("start", "exit")] == [
        ("start", 0),
        ("exit", step),
        ("start", step),
        ("exit", 12),
    ]
    assert [call[1] for call in journal.of("epoch_start", "epoch_end")] == [0, 6, 6, 12]
    assert [call[1] for call in journal.of("step_end")] == list(range(1, 13))


def test_a_failing_callback_fails_the_run_and_the_others_hear_of_it(tmp_path):
    class Faulty(trainer.Callback):
        def on_step_end(self, run):
            raise ZeroDivisionError("mine")

    with pytest.raises(ZeroDivisionError) as caught:
        fit_with(tmp_path, callbacks=[journal := Journal(), Faulty()])
    assert journal.calls[-1] == ("exit", 1, caught.value)
    assert summary(tmp_path)["status"] == "failed"


@pytest.mark.slow
def test_state_and_the_table_survive_a_resume(tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    fit_with(whole, callbacks=[unbroken := Counter()])
    interrupt(broken, *callback(Counter), callbacks=[Counter(), Counter()])
    assert table(broken)["epoch"] == ["1"]
    resume(broken, callbacks=(resumed := [Counter(), Counter()]))
    states = [checkpoint(broken)["callbacks"][0]["callbacks.counter"], *(each.state_dict() for each in resumed)]
    torch.testing.assert_close(states, [unbroken.state_dict()] * 3, rtol=0, atol=0)
    ours, theirs = table(broken), table(whole)
    assert list(map(float, ours.pop("train/loss"))) == pytest.approx(list(map(float, theirs.pop("train/loss"))))
    assert ours == theirs
    assert (ours["epoch"], ours["step"]) == (["1", "2"], ["6", "12"])


@pytest.mark.slow
def test_what_a_callback_logs_reaches_tensorboard_and_the_table(tmp_path):
    class Doubler(trainer.Callback):
        def on_log(self, run, metrics):
            if "val/loss" in metrics:
                run.log({"mine/double": torch.tensor(2.0 * run.step, requires_grad=True)})

    result = fit_with(tmp_path, *callback(Counter), callbacks=[Doubler()])
    curves, columns = scalars(tmp_path), table(tmp_path)
    assert curves["mine/samples"] == [(6, 180), (12, 360)]
    assert curves["mine/double"] == [(6, 12), (12, 24)]
    assert (columns["mine/samples"], columns["mine/double"]) == (["180.0", "360.0"], ["12.0", "24.0"])
    assert max(map(float, columns["val/accuracy"])) == result["val"]["accuracy"]


@pytest.mark.slow
def test_a_stop_within_an_epoch_is_validated_saved_and_tested(tmp_path, capsys):
    result = fit(tmp_path, *callback(Stop, step=3))
    assert (result["status"], result["steps"], result["stopped_early"]) == ("finished", 3, True)
    assert result["stop_reason"] == "it has seen enough"
    assert checkpoint(tmp_path, "best")["step"] == 3
    assert shown_steps(tmp_path, "val/loss") == shown_steps(tmp_path, "test/loss") == [3]
    assert "it has seen enough" in capsys.readouterr().out
    assert resume(tmp_path, "train.epochs=5") == result


@pytest.mark.slow
def test_a_stop_that_meets_an_interruption_is_remembered(tmp_path):
    fit(tmp_path / "whole", *callback(Stop, step=8))
    interrupt(tmp_path / "broken", *callback(Stop, step=8))
    assert resume(tmp_path / "broken")["steps"] == 8
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


@posix_only
@pytest.mark.slow
def test_one_rank_stops_both_and_each_keeps_its_own_state(tmp_path):
    interruption = callback(Interrupt, step=4)
    run(2, training(tmp_path, "loader.batch_size=33", *callback(Stop, step=8), *callback(Counter), *interruption), 130)
    run(2, resuming(tmp_path))
    assert (summary(tmp_path)["steps"], summary(tmp_path)["stop_reason"]) == (8, "it has seen enough")
    counts = [states["callbacks.counter"]["samples"] for states in checkpoint(tmp_path)["callbacks"]]
    assert sum(counts) == 180 + 2 * 33
    assert counts[0] != counts[1]


@pytest.mark.slow
def test_a_resume_needs_the_given_callbacks_or_leave_to_drop_them(tmp_path):
    interrupt(tmp_path, callbacks=[Counter()])
    with pytest.raises(trainer.UserError, match=r"had callbacks from Python: Counter\. .*callbacks=\[\]"):
        resume(tmp_path)
    assert resume(tmp_path, callbacks=[])["steps"] == 12


def test_what_is_no_callback_is_refused(tmp_path):
    with pytest.raises(trainer.UserError, match=r"must be a list of trainer\.Callback objects"):
        fit_with(tmp_path, callbacks=[Counter])
    with pytest.raises(trainer.UserError, match=r"callbacks\.mine\._target_=torch\.nn\.ReLU must give a trainer"):
        fit(tmp_path, "+callbacks.mine._target_=torch.nn.ReLU")


def test_state_that_no_checkpoint_can_hold_is_refused(tmp_path):
    class Hoarder(trainer.Callback):
        def state_dict(self):
            return {"folder": tmp_path}

    with pytest.raises(trainer.UserError, match=r"a callback holds pathlib.*Keep only tensors"):
        fit_with(tmp_path, callbacks=[Hoarder()])


@pytest.mark.parametrize("name", ["mlflow", "wandb"])
def test_a_logger_without_its_library_names_the_extra(tmp_path, monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(trainer.UserError, match=rf"logger={name}.*\[{name}\]"):
        fit(tmp_path, f"logger={name}")


def wandb_records(folder):
    """Its offline files are LevelDB logs: blocks of 32 KiB, with a header before each piece of a record."""
    from wandb.proto.wandb_internal_pb2 import Record

    for file in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        data, at, record = file.read_bytes(), 7, b""
        while at < len(data):
            size, kind = struct.unpack_from("<4xHB", data, at)
            record, at = record + data[at + 7 : at + 7 + size], at + 7 + size
            if kind in (1, 4):  # a whole record, or its last piece
                yield Record.FromString(record)
                record = b""
            if (left := -at % 2**15) < 7:
                at += left


@posix_only
@pytest.mark.slow
def test_wandb_gets_the_settings_and_the_curves_under_one_id(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    pytest.importorskip("wandb")
    folder = tmp_path / "run"
    variables = {f"WANDB_{kind}_DIR": str(tmp_path / "wandb") for kind in ("CONFIG", "CACHE", "DATA")}
    logging = ["logger=wandb", "logger.mode=offline", *callback(Counter), *callback(Interrupt, step=8)]
    run(1, training(folder, *logging), 130, **variables)
    run(1, resuming(folder), **variables)

    records = list(wandb_records(folder))
    runs = [record.run for record in records if record.HasField("run")]
    assert {each.run_id for each in runs} == {checkpoint(folder)["callbacks"][0]["logger"]["WeightsAndBiases"]}
    assert {item.key: item.value_json for item in runs[0].config.update}["loader.batch_size"] == "32"
    points = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        for record in records
    ]
    assert [(each["step"], each["mine/samples"]) for each in points if "mine/samples" in each] == [(6, 180), (12, 360)]
    assert [each["test/loss"] for each in points if "test/loss" in each] == [summary(folder)["test"]["loss"]]
    assert [record.exit.exit_code for record in records if record.HasField("exit")] == [1, 0]
