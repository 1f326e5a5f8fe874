"""Says what held a run back."""

from dataclasses import dataclass
from typing import Literal

from trainer.engine.timing import Throughput

Verdict = Literal["input-bound", "compute-bound", "overhead-bound", "unknown"]

FEWEST_STEPS = 20
INPUT_BOUND_WAIT = 0.1


@dataclass(frozen=True)
class Diagnosis:
    verdict: Verdict
    text: str


def diagnose(throughput: Throughput | None, steps: int) -> Diagnosis:
    if throughput is None or steps < FEWEST_STEPS:
        return Diagnosis("unknown", f"Unknown: it takes {FEWEST_STEPS} steps to tell what holds a run back.")
    wait = throughput.data_wait_fraction
    if wait >= INPUT_BOUND_WAIT:
        return Diagnosis("input-bound", f"Input-bound: the model waited for data {wait:.0%} of the time.")
    return Diagnosis("compute-bound", f"Compute-bound: the model waited for data only {wait:.0%} of the time.")
