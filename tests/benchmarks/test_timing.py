from itertools import count, repeat

import numpy as np
import pytest

from benchmarks import timing
from benchmarks.timing import Fits, Stream, Window, epochs, tune
from benchmarks.workload import Workload


def digits(images, batch_size=4):
    return Workload("digits", images, batch_size, None, "unused")


def batch(size=4, shape=(1, 28, 28), low=0, high=1, dtype="float32"):
    return np.linspace(low, high, size * np.prod(shape), dtype=dtype).reshape(size, *shape), np.zeros(size)


def test_a_window_spans_whole_epochs_when_they_are_short():
    stream = Stream(digits(10), epochs([batch(4), batch(4), batch(2)]))
    assert [stream.run(0) for _ in range(3)] == [Window(10)] * 3


def test_a_window_ends_on_the_first_whole_burst_after_its_deadline(monkeypatch):
    monkeypatch.setattr(timing, "perf_counter", count().__next__)
    assert Stream(digits(1000), repeat(batch())).run(2.5).images == 3 * timing.BURST * 4


@pytest.mark.parametrize(
    "wrong",
    [
        batch(size=3),
        batch(shape=(1, 32, 32)),
        batch(dtype="uint8"),
        batch(dtype="float64"),
        batch(high=255),
        batch(high=0),
        batch(high=np.nan),
        (batch()[0], np.zeros(3)),
    ],
)
def test_a_contender_that_does_another_job_is_refused(wrong):
    with pytest.raises(ValueError, match="expected"):
        Stream(digits(100), repeat(wrong))


def test_skipping_normalization_is_refused():
    cifar = Workload("cifar", 100, 4, None, "unused")
    cifar.check(batch(shape=cifar.shape, low=-1.9, high=2))
    with pytest.raises(ValueError, match="expected values"):
        cifar.check(batch(shape=cifar.shape))


def test_a_fit_is_sized_to_fill_its_window_even_after_a_slow_first_step():
    fits = Fits(lambda steps: Window(steps * 4, 1 if steps == 1 else steps / 128))
    assert fits.run(2) == Window(256 * 4, 2)


@pytest.mark.slow
def test_tuning_keeps_the_fastest_value_of_every_choice_with_one_runner_alive():
    alive = set()

    class Runner:
        def __init__(self, workers, version):
            assert not alive
            alive.add(id(self))
            self.speed = {2: 20, 0: 10, 4: 40, 1: 15}[workers] + {"v1": 2, "v2": 1}[version]

        def __del__(self):
            alive.remove(id(self))

        def run(self, seconds):
            return Window(self.speed, 1)

    tuned = tune(Runner, {"workers": [2, 0, 4, 1], "version": ["v1", "v2"]}, 0)
    assert tuned.settings == {"workers": 4, "version": "v1"}
    assert tuned.runner.speed == 42
    assert [rate for _, rate in tuned.trials] == [22, 12, 42, 17, 41]
