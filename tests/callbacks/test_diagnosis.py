"""The verdict's rules, on constructed timings."""

from dataclasses import replace

import numpy as np
import pytest

import trainer
from trainer.callbacks.diagnosis import Setup, Timings, diagnose, stall_period
from trainer.loading.reading import Effort

SETUP = Setup(batch_size=128, layers=12, workers=2, cores=4)


def timings(waits, compute=0.03, epochs=1, opening=None, **other_seconds):
    openings = [waits[0] if opening is None else opening] * epochs
    steps = len(waits) + epochs
    seconds = {"data_wait": sum(waits) + sum(openings), "compute": compute * steps, **other_seconds}
    return Timings(steps, seconds, sum(seconds.values()), openings, list(waits))


def simulated_waits(workers, seed, batches=90, load=0.3, compute=0.01, jitter=0.03):
    """Workers take batches in turn, as DataLoader's do."""
    random = np.random.default_rng(seed)
    ready = (load * random.normal(1, jitter, (batches // workers + 1, workers))).cumsum(0).ravel()[:batches]
    now, waits = 0.0, []
    for moment in ready:
        waits.append(max(0.0, moment - now))
        now += waits[-1] + compute
    return waits[1:]


@pytest.mark.parametrize(
    ("storage", "decoding", "text"),
    [
        (7, 2, "70% of its time on storage, 20% on decoding and 10% on transforms"),
        (1, 6, "60% of its time on decoding, 30% on transforms and 10% on storage"),
        (2, 3, "50% of its time on transforms, 30% on decoding and 20% on storage"),
    ],
)
def test_a_starved_run_tells_storage_decoding_and_transforms_apart(storage, decoding, text):
    setup = replace(SETUP, effort=lambda: Effort(100, 10, storage, decoding))
    starved = diagnose(timings([0.1] * 50), setup)
    assert text in starved.text and starved.findings == [text.split()[5].rstrip(",")]
    assert diagnose(timings([0.0] * 50), setup).findings == []


def test_under_twenty_steps_nothing_is_claimed():
    assert diagnose(timings([1.0] * 18), SETUP).verdict == "unknown"
    assert diagnose(timings([1.0] * 19), SETUP).verdict == "input-bound"


@pytest.mark.parametrize(("wait", "verdict"), [(9.9, "compute-bound"), (10, "input-bound"), (80, "input-bound")])
def test_a_tenth_of_the_time_spent_waiting_is_input_bound(wait, verdict):
    seconds = {"data_wait": wait, "compute": 100 - wait, "startup": 500, "evaluation": 500}
    diagnosis = diagnose(Timings(1000, seconds), SETUP)
    assert diagnosis.verdict == verdict
    assert f"each 100.0 ms step spends {wait:.0f}% waiting" in diagnosis.text


@pytest.mark.parametrize(
    ("seconds", "headline"),
    [
        ({"data_wait": 14, "compute": 86}, "partly input-bound"),
        ({"data_wait": 60, "compute": 40}, "input-bound"),
        ({"data_wait": 30, "transfer": 30, "compute": 40}, "input-bound"),
        ({"logging": 30, "compute": 70}, "partly overhead-bound"),
        ({"data_wait": 9, "compute": 91}, "compute-bound"),
        ({"feature_wait": 14, "features": 86}, "partly input-bound"),
        ({"feature_wait": 60, "features": 40}, "input-bound"),
    ],
)
def test_the_headline_blames_only_in_part_where_the_model_takes_most_of_the_time(seconds, headline):
    assert diagnose(Timings(1000, seconds), SETUP).text.startswith(f"The run is {headline}:")


def test_advice_names_no_key_that_would_change_nothing():
    waiting = Timings(0, {"feature_wait": 60, "features": 40})
    assert "dataset.downscale" in diagnose(waiting, replace(SETUP, may_downscale=True)).text
    assert "dataset.downscale" not in diagnose(waiting, SETUP).text
    logging = timings([0.0] * 99, logging=2.0)
    assert diagnose(logging, replace(SETUP, log_every=500)).overrides == ["train.log_every=5000"]
    paused = timings([0.0] * 100, epochs=5, opening=0.4)
    assert diagnose(paused, replace(SETUP, persistent_workers=False, workers=0, workers_are_auto=True)).overrides == []


@pytest.mark.parametrize("workers", [2, 3, 4, 8])
@pytest.mark.parametrize("seed", range(5))
def test_starved_workers_stall_with_their_own_period(workers, seed):
    diagnosis = diagnose(timings(simulated_waits(workers, seed)), replace(SETUP, workers=workers, cores=8))
    assert (diagnosis.stall_period, diagnosis.findings) == (workers, ["periodic_stall"])
    assert f"stalls every {workers} steps because its {workers} workers" in diagnosis.text


def test_one_hiccup_does_not_hide_the_period():
    waits = simulated_waits(3, seed=0)
    waits[40] += 30
    assert stall_period(waits) == 3


def test_waits_without_a_pattern_have_no_period():
    random = np.random.default_rng(0)
    for _ in range(30):
        assert stall_period(random.exponential(size=200).tolist()) is None
    for waits in ([], [0.0] * 50, [0.2] * 50, np.linspace(0, 1, 200).tolist(), [0.0] * 99 + [5.0]):
        assert stall_period(waits) is None


def test_a_pattern_in_negligible_waits_is_not_a_stall():
    assert diagnose(timings([1e-4, 0, 0] * 50), SETUP).findings == []
    assert diagnose(timings([1e-4, 0, 0] * 50, opening=3), SETUP).findings == ["slow_start"]


def test_a_wait_at_each_epochs_end_is_not_a_stall():
    assert diagnose(timings(([0.0] * 10 + [0.2]) * 6, epochs=6), SETUP).stall_period is None


def test_a_pause_at_each_epochs_start():
    paused = timings([0.0] * 100, epochs=5, opening=0.4)
    diagnosis = diagnose(paused, replace(SETUP, persistent_workers=False, workers=4))
    assert (diagnosis.findings, diagnosis.overrides) == (["epoch_pause"], ["loader.persistent_workers=true"])
    assert "pause of 400 ms" in diagnosis.text
    paused.opening_waits[1:] = [0.0] * 4
    assert diagnose(paused, SETUP).findings == []


def test_the_default_worker_count_is_not_advised_to_a_run_that_has_it():
    starved = timings([0.1] * 50)
    assert diagnose(starved, SETUP).overrides == ["loader.num_workers=auto"]
    assert diagnose(starved, replace(SETUP, workers_are_auto=True)).overrides == []


def test_more_workers_than_cores():
    busy = replace(SETUP, workers=6, effort=lambda: Effort(100, 10.0))
    crowded = diagnose(timings([0.0] * 50), busy)
    assert (crowded.findings, crowded.overrides) == (["more_workers_than_cores"], ["loader.num_workers=auto"])
    assert "6 workers share 4 cores" in crowded.text
    assert diagnose(timings([0.0] * 50), replace(busy, workers=4)).findings == []
    assert diagnose(timings([0.0] * 50), replace(busy, effort=lambda: Effort(100, 0.02))).findings == []
    # They may be waiting on a disk, and fewer would starve the run further.
    assert diagnose(timings([0.1] * 50), busy).overrides == []


@pytest.mark.parametrize(
    ("batch_size", "compute", "verdict"),
    [
        (4, 0.005, "overhead-bound"),
        (128, 0.001, "overhead-bound"),
        (4, 0.2, "compute-bound"),
        (128, 0.01, "compute-bound"),
    ],
)
def test_overhead_rules_a_small_batch_unless_the_model_is_heavy(batch_size, compute, verdict):
    diagnosis = diagnose(timings([0.0] * 50, compute), replace(SETUP, batch_size=batch_size))
    assert diagnosis.verdict == verdict
    assert (
        ("loader.batch_size=" in diagnosis.text)
        == ("changes the result" in diagnosis.text)
        == (verdict != "compute-bound")
    )


def test_time_spent_beside_the_model_is_named():
    logging = diagnose(timings([0.0] * 99, logging=2.0), SETUP)
    assert (logging.verdict, logging.findings) == ("overhead-bound", ["logging"])
    assert diagnose(timings([0.0] * 99, checkpoints=2.0), SETUP).findings == ["checkpoints"]
    moving = diagnose(timings([0.0] * 99, transfer=7.0), SETUP)
    assert moving.verdict == "input-bound"
    assert "70% on moving" in moving.text


@pytest.mark.parametrize(
    ("waited", "forward", "rank"),
    [
        ((0.1, 0.1, 2.0), (1.0, 1.0, 1.0), 2),
        ((0.0, 0.0, 0.0), (0.5, 1.0, 0.5), 1),
        ((2.0, 2.1, 1.9), (1.0, 1.1, 1.0), None),
        ((0.001, 0.02, 0.001), (0.001, 0.001, 0.01), None),
    ],
)
def test_a_slow_rank_is_named(waited, forward, rank):
    diagnosis = diagnose(replace(timings([0.0] * 99), wait_by_rank=waited, forward_by_rank=forward), SETUP)
    assert diagnosis.slow_rank == rank
    assert (f"Rank {rank} holds up" in diagnosis.text) == (rank is not None)


def test_the_advice_is_three_sentences_at_most_and_can_be_pasted():
    setup = replace(SETUP, workers=3, cores=8, path_is_forced=True, uncached=True, persistent_workers=False)
    diagnosis = diagnose(timings(simulated_waits(3, seed=0), epochs=3, opening=2.0), setup)
    assert diagnosis.findings == ["periodic_stall", "epoch_pause"]
    assert diagnosis.text.count(". ") == 2
    config = trainer.compose(
        ["dataset=folder", "dataset.root=.", "dataset.cache=false", "loader=stock", *diagnosis.overrides]
    )
    assert config.loader == trainer.compose([]).loader
    assert config.dataset.cache is True


@pytest.mark.parametrize(("faster", "overrides"), [("fp16", ["train.precision=fp16"]), (None, [])])
def test_only_a_precision_that_the_device_has_is_advised(faster, overrides):
    setup = replace(SETUP, on_gpu=True, faster_precision=faster)
    assert diagnose(Timings(100, {"compute": 100}), setup).overrides == overrides
