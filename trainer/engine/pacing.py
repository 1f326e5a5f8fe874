"""train.time_limit: measures what the parts of a run cost here, and fits the number of steps to the time."""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice

import torch

from trainer.config.schema import Views
from trainer.engine.checkpoints import serialized
from trainer.engine.learner import Learner
from trainer.engine.progress import Timeline
from trainer.engine.resizing import resized, stages
from trainer.engine.timing import time_calls
from trainer.loading.finishing import Batch
from trainer.loading.loader import Loader, Loaders
from trainer.models.tta import with_views

MEASURING_SHARE, MOST_MEASURING_SECONDS = 0.03, 10.0
# For the last pictures, the summary and the end of the process.
CLOSING_SECONDS = 1.0
MOST_STEPS = 1 << 40

# These are all shares of the limit.
AIM = 0.98
# A run that keeps its first plan is the run that train.max_steps gives, so that plan is given up late and reluctantly.
FIRST_PLAN_HOLDS_UNTIL = 0.5
FIRST_TOLERANCE, LATER_TOLERANCE = (0.93, 1.06), (0.96, 1.0)
BETWEEN_LOOKS, LOOKING_BACK = 0.02, 0.15


@dataclass(frozen=True)
class Costs:
    """The seconds that each part of a run takes."""

    step: dict[float, float]  # at each scale of the images
    epoch_end: float  # validation and the checkpoint
    checkpoint: float  # for each step, its share of those in between
    test: float


@dataclass
class Pacer:
    """Chooses the number of steps that fills a time limit, and revises it as the machine's speed changes."""

    limit: float
    elapsed: Callable[[], float]  # since the command began
    costs: Costs
    scales: list[float] | None
    most_steps: int | None

    def __post_init__(self) -> None:
        self.next_look = 0  # the step before which `revise` has nothing new to say
        self._looks: list[tuple[float, float]] = []  # the time, and what the steps until then were expected to take
        self._step, self._tolerance = 0, FIRST_TOLERANCE

    def plan(self, timeline: Timeline, step: int, slowness: float = 1.0) -> int:
        """Return the most steps in all that leave time to finish, and at least one more than `step`."""
        totals = range(step + 1, max(step + 1, self.most_steps or MOST_STEPS) + 1)

        def needed(total: int) -> float:
            return self.needed(replace(timeline, total_steps=total), step, slowness)

        return totals[max(0, bisect_right(totals, AIM * self.limit - self.elapsed(), key=needed) - 1)]

    def needed(self, timeline: Timeline, step: int, slowness: float = 1.0) -> float:
        """Return the seconds from `step` to the command's end, if all takes `slowness` times what was measured."""
        ahead = self._seconds(timeline, range(step, timeline.total_steps)) + self.costs.test
        if timeline.total_steps % timeline.steps_per_epoch:  # a last, partial epoch is validated too
            ahead += self.costs.epoch_end
        return slowness * ahead + CLOSING_SECONDS

    def revise(self, timeline: Timeline, step: int) -> int:
        """Return the steps in all, which change only if the machine's speed has changed enough to miss the limit."""
        elapsed = self.elapsed()
        expected = self._looks[-1][1] + self._seconds(timeline, range(self._step, step)) if self._looks else 0.0
        self._looks.append((elapsed, expected))
        self._step = step
        earlier = [look for look in self._looks if look[0] <= elapsed - LOOKING_BACK * self.limit]
        then, expected_then = earlier[-1] if earlier else self._looks[0]
        slowness = (elapsed - then) / (expected - expected_then) if expected > expected_then else 1.0

        total = timeline.total_steps
        if max(elapsed / self.limit, step / total) >= FIRST_PLAN_HOLDS_UNTIL:
            earliest, latest = self._tolerance
            if not earliest <= (elapsed + self.needed(timeline, step, slowness)) / self.limit <= latest:
                total, self._tolerance = self.plan(timeline, step, slowness), LATER_TOLERANCE
        steps_to_look = BETWEEN_LOOKS * self.limit / (slowness * max(self.costs.step.values()))
        self.next_look = step + max(1, min(int(steps_to_look), (total - step) // 2))
        return total

    def _seconds(self, timeline: Timeline, steps: range) -> float:
        training = sum(
            self.costs.step[scale] * len(range(max(steps.start, stage.start), min(steps.stop, stage.stop)))
            for scale, stage in stages(self.scales, timeline.total_steps)
        )
        epochs = steps.stop // timeline.steps_per_epoch - steps.start // timeline.steps_per_epoch
        return training + len(steps) * self.costs.checkpoint + epochs * self.costs.epoch_end


def measure_costs(learner: Learner, loaders: Loaders, tta: Views, limit: float) -> Costs:
    """Time real steps on real batches, which leave no trace in the run. Every rank must call this."""
    config, order = learner.config, loaders.train.order
    scales = dict.fromkeys(config.progressive_resize or [1.0])
    seconds = min(MEASURING_SHARE * limit, MOST_MEASURING_SECONDS) / len(scales)
    batches = _with_sizes(loaders.train)
    per_step = min(config.accumulate, len(order))
    samples_per_step = sum(order.global_sizes(0, len(order))) / Timeline.of(config, len(order)).steps_per_epoch

    def step(scale: float) -> int:
        taken = list(islice(batches, per_step))
        samples = sum(size for _, size in taken)
        for position, (batch, size) in enumerate(taken, 1):
            learner.backward(resized(batch, scale), size, samples, last=position == per_step)
        learner.update(0, measure=False)
        return samples

    with learner.rehearsing():
        steps = {scale: samples_per_step * _per_sample(partial(step, scale), learner, seconds) for scale in scales}
        scoring = _scoring_per_sample(learner, loaders, tta, seconds / 4)
        started = time.perf_counter()
        serialized(learner.state_dict())
        # Two files at most, and about as long again for the disk.
        checkpoint = 3 * (time.perf_counter() - started)
    val, test = (scoring * loader.samples if loader else 0.0 for loader in (loaders.val, loaders.test))
    return Costs(steps, val + checkpoint, checkpoint / (config.checkpoint_every or MOST_STEPS), test)


@torch.no_grad()
def _scoring_per_sample(learner: Learner, loaders: Loaders, tta: Views, seconds: float) -> float:
    if not (loader := loaders.val or loaders.test):
        return 0.0
    forward = with_views(learner.strategy.for_evaluation(learner.taking_features(learner.result)), tta)
    batches = _with_sizes(loader)

    def score() -> int:
        batch, size = next(batches)
        if len(batch.ids):
            forward(batch.inputs)
        return size

    return _per_sample(score, learner, seconds)


def _per_sample(work: Callable[[], int], learner: Learner, seconds: float) -> float:
    """Return the seconds that `work` takes for a sample. Its first call warms up, and is not timed."""
    strategy = learner.strategy
    work()
    timed = time_calls(work, strategy.device, lambda so_far: strategy.largest(so_far.seconds >= seconds))
    return timed.seconds / timed.samples


def _with_sizes(loader: Loader) -> Iterator[tuple[Batch, int]]:
    """Yield batches without end, each with its size over all ranks."""
    return zip(loader.endless(), cycle(loader.order.global_sizes(0, len(loader))))
