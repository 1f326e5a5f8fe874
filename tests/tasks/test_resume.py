import os
import shutil
import signal
import time
from multiprocessing import resource_tracker

import pytest
import torch

import trainer
from tests.datasets.image_files import encode, noise
from tests.running import fit, identical, scalars, weights
from tests.strategies.probes import EVERYTHING, NET, cue, journal, wait_until
from tests.strategies.processes import Child, all_end, posix_only, resuming, run, training
from tests.strategies.results import assert_same_run, checkpoint, contents, distance, shown_steps, summary
from trainer import cli
from trainer.engine import state
from trainer.errors import Interrupted, UserError

pytestmark = posix_only
ON_CPU = (*EVERYTHING, "strategy=cpu")


def resume(folder, *overrides):
    return trainer.fit(trainer.compose(resuming(folder, *overrides)))


def stop_at(batch, folder, *overrides):
    """Start a run in this process, which gets SIGTERM during that batch."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted):
        patch.setenv("PROBE", cue(folder.with_name(f"{folder.name}-notes"), "SIGTERM", batch)["PROBE"])
        fit(folder, "strategy=cpu", *overrides)
    return folder


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """The folder of a run on that many ranks. Its notes lie beside it."""
    base = tmp_path_factory.mktemp("unbroken")

    def folder(ranks):
        path = base / str(ranks) / "run"
        if not path.exists():
            run(ranks, training(path, *EVERYTHING), **cue(path.parent))
        return path

    return folder


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    base = tmp_path_factory.mktemp("plain")
    fit(base / "unbroken", *NET, "strategy=cpu")
    stop_at(8, base / "stopped", *NET)
    return base


@pytest.fixture
def stopped(plain, tmp_path):
    return shutil.copytree(plain / "stopped", tmp_path / "moved run")


@pytest.mark.parametrize(
    ("ranks", "action", "batch", "statuses", "saved"),
    [
        (1, "SIGTERM", 9, [143], 9),
        (1, "SIGTERM", 6, [143], 6),  # noticed during validation
        (1, "SIGKILL", 11, [-9], 8),
        (1, "SIGKILL", 2, [-9], 0),
        (2, "SIGTERM", 3, [143, 143], 3),
        (2, "SIGKILL", 11, [1, -9], 8),
        (3, "SIGTERM", 7, [143, 143, 143], 7),
    ],
)
@pytest.mark.slow
def test_a_resumed_run_is_the_unbroken_one(tmp_path, unbroken, ranks, action, batch, statuses, saved):
    folder, reference = tmp_path / "run", unbroken(ranks)
    run(ranks, training(folder, *EVERYTHING), statuses, **cue(tmp_path / "before", action, batch, ranks - 1))
    assert (checkpoint(folder)["step"] if saved else list(folder.glob("checkpoints/*"))) == (saved or [])
    if action == "SIGTERM":
        assert (summary(folder)["status"], summary(folder)["steps"]) == ("interrupted", saved)

    run(ranks, resuming(folder), **cue(tmp_path))
    assert_same_run(folder, reference)
    batches, expected = ([note["sum"] for note in journal(notes)] for notes in (tmp_path, reference.parent))
    assert batches == expected[saved:]
    assert shown_steps(folder, "train/loss") == list(range(1, 13))
    assert shown_steps(folder, "val/loss") == [6, 12]
    assert scalars(folder)["train/lr"] == scalars(reference)["train/lr"]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1"])
@pytest.mark.slow
def test_a_signal_to_the_whole_group_spares_the_workers_until_the_checkpoint(tmp_path, unbroken, name):
    folder, number = tmp_path / "run", getattr(signal, name)
    child = Child(cli.main, training(folder, *EVERYTHING, "loader.num_workers=2"), **cue(tmp_path, "pause", 3))
    child.reaches(tmp_path / "met")
    workers = child.family()
    os.killpg(child.pid, number)
    (tmp_path / "go").touch()
    assert child.wait() == 128 + number, child.output
    assert f"Stopped by {name} at step 3, with a checkpoint" in child.output
    assert f"task=resume run={folder}" in child.output
    assert "Traceback" not in child.output
    all_end(workers)
    resume(folder, "loader.num_workers=0", "strategy=cpu")
    assert_same_run(folder, unbroken(1))


def without_a_resource_tracker(arguments):
    """As a new interpreter is. One from the fork server has inherited its parent's."""
    resource_tracker._resource_tracker._fd = None
    return cli.main(arguments)


@pytest.mark.slow
def test_ctrl_c_while_a_worker_is_still_importing(tmp_path):
    child = Child(without_a_resource_tracker, training(tmp_path, *EVERYTHING, "loader.start_method=spawn"))
    wait_until(lambda: "--multiprocessing-fork" in child.family_arguments())
    os.killpg(child.pid, signal.SIGINT)
    assert child.wait(60) == 130, child.output
    assert checkpoint(tmp_path)["step"] == summary(tmp_path)["steps"]


@pytest.mark.slow
def test_a_second_ctrl_c_does_not_wait_for_the_step(tmp_path):
    child = Child(cli.main, training(tmp_path / "run", *EVERYTHING), **cue(tmp_path, "pause", 6))
    child.reaches(tmp_path / "met")
    workers = child.family()
    child.ctrl_c_twice()
    assert child.wait() == 130
    assert "at once, without a new checkpoint" in child.output
    assert (summary(tmp_path / "run")["status"], checkpoint(tmp_path / "run")["step"]) == ("interrupted", 4)
    all_end(workers)


@pytest.mark.slow
def test_the_lock_holds_while_the_run_lives_and_its_orphans_do_not_keep_it(tmp_path, unbroken):
    folder = tmp_path / "run"
    child = Child(cli.main, training(folder, *EVERYTHING), **cue(tmp_path, "pause", 5))
    child.reaches(tmp_path / "met")
    workers = child.family()
    with pytest.raises(UserError, match="Another process is writing"):
        resume(folder)
    os.kill(child.pid, signal.SIGKILL)
    assert child.wait() == -9
    resume(folder, "strategy=cpu")
    assert_same_run(folder, unbroken(1))
    all_end(workers)


@pytest.mark.parametrize(("name", "step"), [("last.pt", 6), ("best.pt", 6), ("last.pt", 12)])
@pytest.mark.slow
def test_a_stop_right_after_one_file_is_saved(tmp_path, monkeypatch, name, step):
    overrides = (*ON_CPU, "optimizer.lr=0", "train.ema_decay=null", "train.monitor=loss", "loader.num_workers=0")
    save = state.save_checkpoint

    def save_and_stop(path, content):
        save(path, content)
        if (path.name, content["step"]) == (name, step):
            raise KeyboardInterrupt

    fit(tmp_path / "unbroken", *overrides)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(state, "save_checkpoint", save_and_stop)
        fit(tmp_path / "run", *overrides)
    resume(tmp_path / "run")
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")


@pytest.mark.slow
def test_a_signal_during_the_last_save_does_not_put_the_best_weights_in_last(tmp_path, monkeypatch):
    save, last = state.save_checkpoint, []

    def signal_and_save(path, content):
        if content["step"] == 12 and not last:
            last.append({name: value.clone() for name, value in content["model"].items()})
            signal.raise_signal(signal.SIGTERM)
        save(path, content)

    monkeypatch.setattr(state, "save_checkpoint", signal_and_save)
    with pytest.raises(Interrupted):
        fit(tmp_path, *NET, "strategy=cpu", "optimizer.lr=1e-6")
    assert checkpoint(tmp_path, "best")["step"] == 6
    assert identical(weights(tmp_path), last[0])
    assert resume(tmp_path)["status"] == "finished"


@pytest.mark.slow
def test_patience_the_best_epoch_and_the_scaler_carry_over(tmp_path):
    # So slow a rate changes no answer, and the first epoch stays the best.
    overrides = (*NET, "optimizer.lr=1e-7", "train.epochs=9", "train.patience=3", "train.precision=fp16")
    result = fit(tmp_path / "unbroken", *overrides, "strategy=cpu")
    assert (result["steps"], result["stopped_early"], result["weights"]["step"]) == (24, True, 6)
    folder = stop_at(15, tmp_path / "run", *overrides)
    resume(folder)
    assert_same_run(folder, tmp_path / "unbroken")
    assert checkpoint(folder)["scaler"]["_growth_tracker"] > 24 - 15
    assert resume(folder, "train.epochs=20")["steps"] == 24


@pytest.mark.slow
def test_the_result_of_a_run_with_ema_is_the_average(unbroken):
    last, best = checkpoint(unbroken(1)), checkpoint(unbroken(1), "best")
    assert not identical(last["ema"], last["model"])
    assert summary(unbroken(1))["weights"]["ema"]
    assert identical(best["model"], last["ema"]) == (best["step"] == 12)


@pytest.mark.slow
def test_a_run_moves_to_three_ranks_and_back(tmp_path, plain, stopped):
    run(3, resuming(stopped, "strategy=ddp", "loader.num_workers=2"), 143, **cue(tmp_path, "SIGTERM", 2))
    assert summary(stopped)["strategy"]["devices"] == ["cpu"] * 3
    assert resume(stopped, "strategy=cpu")["strategy"]["devices"] == ["cpu"]
    assert distance(stopped, plain / "unbroken") < 1e-5


@pytest.mark.slow
def test_more_epochs_stretch_the_schedule_and_say_so(stopped, capsys):
    assert resume(stopped)["steps"] == 12
    before = contents(stopped)
    assert resume(stopped)["steps"] == 12
    assert "is finished" in capsys.readouterr().out
    assert contents(stopped) == before

    assert resume(stopped, "train.epochs=3")["steps"] == 18
    assert "laid over 12 steps and now spans 18" in capsys.readouterr().out
    assert shown_steps(stopped, "val/loss") == [6, 12, 18]
    assert trainer.compose(resuming(stopped)).train.epochs == 3


@pytest.mark.slow
def test_the_curves_go_on_though_the_first_machines_clock_was_ahead(stopped):
    (events,) = stopped.glob("events.out.tfevents.*")
    events.rename(stopped / f"events.out.tfevents.{int(time.time()) + 3600}.run")
    resume(stopped)
    assert shown_steps(stopped, "val/loss") == [6, 12]


def test_keys_of_other_tasks_are_ignored(plain, stopped):
    config = (stopped / "config.yaml").read_text(encoding="utf-8")
    others = ("input=a", "output=b", "overwrite=true", "weights=last", "split=val")
    resume(stopped, *others, "doctor.budget_seconds=5", "sweep.objective=throughput")
    assert_same_run(stopped, plain / "unbroken")
    assert (stopped / "config.yaml").read_text(encoding="utf-8") == config


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimizer.lr=0.5", r"optimizer\.lr \(from 0\.05 to 0\.5\)"),
        ("loader.batch_size=16", r"loader\.batch_size \(from 32 to 16\)"),
        ("seed=1", r"cannot change seed"),
        ("transform.train.flip=null", r"transform\.train\.flip"),
        ("model=mlp", r"model\._target_"),
        ("hydra.run.dir=elsewhere", "output_dir"),
        ("train.epochs=1", "at step 8, past the 6"),
    ],
)
@pytest.mark.slow
def test_other_changes_are_refused_by_name_and_touch_nothing(stopped, override, message):
    before = contents(stopped)
    with pytest.raises(UserError, match=message):
        resume(stopped, override)
    assert contents(stopped) == before


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("last.pt", lambda file: os.truncate(file, 1000), "last.pt is cut short"),
        ("best.pt", lambda file: os.truncate(file, 1000), "best.pt is cut short"),
        ("last.pt", lambda file: shutil.copy(file.with_name("best.pt"), file), "last.pt is not a checkpoint"),
        ("last.pt", lambda file: torch.save({"format_version": 3}, file), "Upgrade trainer"),
        ("last.pt", os.unlink, "last.pt is missing"),
    ],
)
@pytest.mark.slow
def test_a_bad_checkpoint_is_one_message_and_touches_nothing(stopped, capsys, name, spoil, message):
    spoil(stopped / "checkpoints" / name)
    before = contents(stopped)
    assert cli.main(resuming(stopped)) == 2
    assert message in capsys.readouterr().err
    assert contents(stopped) == before


@pytest.mark.parametrize("change", ["replace", "relabel", "remove"])
@pytest.mark.slow
def test_data_may_move_and_may_not_change(tmp_path, change):
    for number in range(20):
        file = tmp_path / "data" / ("cat", "dog")[number % 2] / f"{number:02}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(encode(noise(number, 32, 32)))
    data = ("dataset=folder", f"dataset.root={tmp_path / 'data'}", "transform=cifar", "loader.batch_size=6")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted):
        patch.setenv("PROBE", cue(tmp_path, "SIGTERM", 2)["PROBE"])
        trainer.fit(trainer.compose([*data, *NET, "train.epochs=1", f"hydra.run.dir={tmp_path / 'run'}"]))

    moved = shutil.copytree(tmp_path / "data", tmp_path / "moved", copy_function=shutil.copyfile)
    file = tmp_path / "data" / "cat" / "18.png"
    if change == "replace":
        file.write_bytes(encode(noise(99, 32, 32)))
    else:
        file.rename(tmp_path / ("data/dog/00.png" if change == "relabel" else "aside.png"))
    with pytest.raises(UserError, match="The data has changed"):
        resume(tmp_path / "run")
    shutil.rmtree(tmp_path / "data")
    assert resume(tmp_path / "run", f"dataset.root={moved}")["steps"] == 3
