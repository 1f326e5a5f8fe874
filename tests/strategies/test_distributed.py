"""Ranks that join a group as they do under torchrun, against one process."""

import numpy as np
import pytest

from tests.objectives.evaluations import evaluated
from tests.running import TINY, fit, scalars, weights
from tests.strategies.probes import NET, Net, cue, journal
from tests.strategies.processes import group, posix_only, run, training
from tests.strategies.results import distance, summary
from trainer import compose
from trainer.config import validate
from trainer.datasets import load_data
from trainer.loading.build import Consumer
from trainer.strategies.devices import Machine, place
from trainer.strategies.group import launched_ranks, open_strategy
from trainer.training.build_loaders import make_loader

pytestmark = posix_only

PLAIN = (*NET, "train.epochs=20", "train.max_steps=20", "train.log_every=1")
# 130 samples: a step of two full batches twice, then a step of 2 samples, which leaves a third rank none.
AWKWARD = (
    *PLAIN,
    *("dataset.train_size=130", "dataset.val_fraction=0", "train.accumulate=2", "train.clip_norm=0.5"),
    *("transform=cifar_strong", "loader.balanced=true"),
)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folders = {recipe: tmp_path_factory.mktemp("alone") for recipe in (PLAIN, AWKWARD)}
    for recipe, folder in folders.items():
        fit(folder, *recipe, "strategy=cpu")
    return folders


@pytest.mark.parametrize(("ranks", "recipe"), [(2, PLAIN), (3, PLAIN), (3, AWKWARD)], ids=["2", "3", "3-awkward"])
@pytest.mark.slow
def test_ranks_learn_what_one_process_does(tmp_path, alone, ranks, recipe, record_property):
    output = run(ranks, training(tmp_path, *recipe))
    record_property("distance", distance(tmp_path, alone[recipe]))
    assert summary(tmp_path)["steps"] == 20
    assert distance(tmp_path, alone[recipe]) < 1e-5
    assert {2: "16 per device", 3: "10 or 11 per device"}[ranks] in output
    ours, theirs = scalars(tmp_path), scalars(alone[recipe])
    for tag in ("train/loss", "train/accuracy", "train/grad_norm", "test/loss"):
        np.testing.assert_allclose(ours[tag], theirs[tag], atol=1e-5)
    assert len(list(tmp_path.glob("events.*"))) == 1


@pytest.mark.slow
def test_accumulation_syncs_once_a_step_and_throughput_counts_every_rank_and_batch(tmp_path):
    overrides = (*NET, "train.accumulate=3", "train.log_every=1", "train.epochs=1")
    run(2, training(tmp_path / "run", *overrides), **cue(tmp_path))
    first, second = ([note["gradient"] for note in journal(tmp_path, rank)] for rank in (0, 1))
    # Each batch finds the gradient that those before it left, which would be equal on both ranks after a sync.
    assert [ours != theirs for ours, theirs in zip(first, second, strict=True)] == [False, True, True] * 2

    curves = scalars(tmp_path / "run")
    pairs = zip(curves["throughput/samples_per_sec"], curves["throughput/step_ms"], strict=True)
    assert [rate * ms / 1000 for (_, rate), (_, ms) in pairs] == pytest.approx([96, 84], rel=1e-4)


@pytest.mark.parametrize(("ranks", "last_shares"), [(1, [1]), (2, [1, 0]), (3, [1, 1, 0])])
@pytest.mark.slow
def test_batchnorm_trains_on_the_smallest_last_batch(tmp_path, ranks, last_shares):
    size = 32 + sum(last_shares)
    data = (f"dataset.train_size={size}", "dataset.val_fraction=0", "dataset.test_size=2")
    run(ranks, training(tmp_path, *NET, "+model.batchnorm=true", *data))
    result = summary(tmp_path)
    assert (result["status"], result["steps"], result["test"]["samples"]) == ("finished", 4, 2)
    assert all(value.isfinite().all() for value in weights(tmp_path).values())


def score(folder, results):
    """Evaluate the run's last weights on 101 samples, and on fewer samples than there may be ranks."""
    for size in (101, 2):
        config = validate(compose([*TINY, f"dataset.test_size={size}"]))
        placement = place(config.strategy, Machine(), launched_ranks())
        file = results / f"{len(placement.devices)}-{size}.npz"
        model, data = Net(10), load_data(config.dataset)
        model.load_state_dict(weights(folder))
        with open_strategy(config.strategy, placement, str(file.with_suffix(".store"))) as strategy:
            loader = make_loader(config, data.test, 10, Consumer(world=strategy.world), training=False)
            found = evaluated(model, loader, strategy)
            if strategy.is_main:
                answers = np.stack([found.ids, found.columns["labels"], found.columns["predicted"]])
                np.savez(file, loss=found.scores["loss"], answers=answers)


@pytest.mark.slow
def test_a_checkpoint_gets_the_same_answers_on_any_number_of_ranks(tmp_path, alone):
    score(alone[PLAIN], tmp_path)
    for ranks in (2, 3):
        for child in group(ranks, score, alone[PLAIN], tmp_path):
            assert child.wait() == 0, child.output
        for size in (101, 2):
            ours, theirs = (np.load(tmp_path / f"{count}-{size}.npz") for count in (ranks, 1))
            assert ours["answers"].shape == (3, size)
            np.testing.assert_array_equal(ours["answers"], theirs["answers"])
            assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-6)
    assert len(set(np.load(tmp_path / "1-101.npz")["answers"][2])) > 1


@pytest.mark.slow
def test_unused_parameters_name_the_setting_that_allows_them(tmp_path):
    overrides = (*NET, "+model.unused=true", "strategy=ddp")
    assert "strategy.find_unused_parameters=true" in run(2, training(tmp_path / "a", *overrides), expect=2)
    run(2, training(tmp_path / "b", *overrides, "strategy.find_unused_parameters=true"))
