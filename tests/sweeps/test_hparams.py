import pytest

from tests.sweeps.tools import eventful_sweep, results
from tests.tensorboard_server import tensorboard

STATUSES = ["STATUS_UNKNOWN", "STATUS_SUCCESS", "STATUS_FAILURE", "STATUS_RUNNING"]


@pytest.mark.slow
def test_tensorboard_has_one_run_and_one_row_for_each_job(tmp_path):
    eventful_sweep(tmp_path / "sweep")
    table = results(tmp_path / "sweep")
    with tensorboard(tmp_path / "sweep") as board:
        assert sorted(board.get("data/runs")) == [row["folder"] for row in table]
        request = {"allowedStatuses": STATUSES, "sliceSize": 10}
        groups = board.post("data/plugin/hparams/session_groups", request)["sessionGroups"]
        resumed, unbroken = (
            [point[1:] for point in board.get("data/plugin/scalars/scalars", run=row["folder"], tag="val/loss")]
            for row in table[:2]
        )
    assert resumed == unbroken
    assert [step for step, _ in resumed] == [6, 12]
    for group, row in zip(groups, table, strict=True):
        assert group["hparams"] == {"optimizer.lr": float(row["optimizer.lr"]), "loss.action": row["loss.action"]}
        metrics = {each["name"]["tag"]: each["value"] for each in group["metricValues"]}
        for name in ("val_accuracy", "test_accuracy", "samples_per_sec"):
            assert metrics.get(f"hparams/{name}") == (pytest.approx(float(row[name])) if row[name] else None)
