import json
import os
import sys
from pathlib import Path

import psutil
import pytest
from torch.distributed import run as torchrun

import trainer
from tests.datasets.sources.shards.making import needs_rclone, write_sorted
from tests.s3_server import serving_s3
from tests.strategies.probes import NET, cue
from tests.strategies.processes import Child, all_end, free_port, posix_only, resuming, run
from tests.strategies.results import distance, summary

pytestmark = [posix_only, needs_rclone, pytest.mark.slow]
# 15 steps an epoch.
KEYS = (
    *("dataset=shards", "transform=cifar", *NET, "loader.batch_size=32", "train.epochs=2", "train.precision=fp32"),
    *("train.checkpoint_every=4", "dataset.cache=false", f"+callbacks.notes._target_={__name__}.Notes"),
)


class Notes(trainer.Callback):
    def on_batch_end(self, run, batch, loss, logits):
        samples = list(
            zip(batch.ids.tolist(), batch.images.double().sum((1, 2, 3)).round(decimals=2).tolist(), strict=True)
        )
        with (Path(os.environ["NOTES"]) / os.environ.get("RANK", "0")).open("a", encoding="utf-8") as file:
            print(json.dumps([run.step, samples]), file=file)


def notes_to(folder):
    folder.mkdir()
    return {"NOTES": str(folder)}


def batches_in(folder):
    """By step, the samples of all ranks."""
    batches = {}
    for path in sorted(folder.iterdir()):
        for step, samples in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
            batches.setdefault(step, []).extend(samples)
    return batches


def agent(folder, arguments):
    os.chdir(folder)
    sys.exit(torchrun.main(arguments))


def test_two_torchrun_nodes_are_killed_and_three_ranks_go_on_with_the_same_batches(tmp_path):
    bucket = write_sorted(tmp_path / "served" / "bucket")
    run(1, [*KEYS, f"dataset.root={bucket}", f"hydra.run.dir={tmp_path / 'unbroken'}"], **notes_to(tmp_path / "all"))
    expected = batches_in(tmp_path / "all")

    meeting = ("--nnodes=2", "--nproc-per-node=1", "--master-addr=127.0.0.1", f"--master-port={free_port()}")
    options = (*meeting, "-m", "trainer", *KEYS, "dataset.root=s3://bucket", "hydra.run.dir=run")
    shared = {**cue(tmp_path, "pause", 11, rank=1), **notes_to(tmp_path / "before"), "TMPDIR": str(tmp_path)}
    with serving_s3(bucket.parent, delay=0.05) as server:
        nodes = []
        for node in range(2):
            own = {**server.environment, "XDG_CACHE_HOME": str(tmp_path / f"cache-{node}")}
            nodes.append(Child(agent, tmp_path, [f"--node-rank={node}", *options], **shared, **own))
        nodes[1].reaches(tmp_path / "met")
        processes = [each for node in nodes for each in (psutil.Process(node.pid), *node.family())]
        for process in processes:
            process.kill()
        all_end(processes)
        run(3, resuming(tmp_path / "run"), **server.environment, **notes_to(tmp_path / "after"))

    assert batches_in(tmp_path / "before") == {step: expected[step] for step in range(10)}
    assert batches_in(tmp_path / "after") == {step: expected[step] for step in range(8, 30)}
    assert summary(tmp_path / "run")["status"] == "finished"
    assert distance(tmp_path / "run", tmp_path / "unbroken") < 1e-4
