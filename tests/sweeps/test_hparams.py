import pytest

from tests import running
from tests.sweeps.tools import eventful_sweep, results, sweep
from tests.tensorboard_server import tensorboard


@pytest.mark.slow
def test_tensorboard_has_one_run_and_one_row_for_each_job(tmp_path):
    eventful_sweep(tmp_path / "sweep")
    table = results(tmp_path / "sweep")
    with tensorboard(tmp_path / "sweep") as board:
        assert sorted(board.get("data/runs")) == [row["folder"] for row in table]
        rows = board.hparams()
        resumed, unbroken = (
            [point[1:] for point in board.get("data/plugin/scalars/scalars", run=row["folder"], tag="val/loss")]
            for row in table[:2]
        )
    assert resumed == unbroken
    assert [step for step, _ in resumed] == [6, 12]
    assert list(rows) == [f"sweep/{row['folder']}" for row in table]
    for shown, row in zip(rows.values(), table, strict=True):
        assert (shown["optimizer.lr"], shown["loss.action"]) == (float(row["optimizer.lr"]), row["loss.action"])
        for name in ("val_accuracy", "test_accuracy", "samples_per_sec"):
            assert shown.get(f"hparams/{name}") == (pytest.approx(float(row[name])) if row[name] else None)


@pytest.mark.slow
def test_jobs_and_ordinary_runs_share_their_main_columns(tmp_path):
    assert sweep(tmp_path / "sweep", "train.epochs=1", "model=convnet_small,mlp") == 0
    running.fit(tmp_path / "alone", "train.epochs=1", "optimizer=adamw", "optimizer.lr=0.003")
    with tensorboard(tmp_path) as board:
        rows = board.hparams().values()
    shown = [(row["model"], row["optimizer"]) for row in rows if row["optimizer.lr"] and "hparams/val_accuracy" in row]
    assert shown == [("lenet", "adamw"), ("convnet_small", "sgd"), ("mlp", "sgd")]
