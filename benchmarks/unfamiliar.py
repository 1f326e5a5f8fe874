"""Measure what predict.unfamiliar rejects: the other folder's photos, and each class when it is left out."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.labelling import Photos, read, solve_head
from benchmarks.report import table
from trainer.errors import TrainerError
from trainer.features.familiarity import Familiarity, fit_familiarity
from trainer.inference.graph_parts import verdicts
from trainer.objectives.classification import Classification


@torch.no_grad()
def flagged(photos: Photos, taught: NDArray[np.bool_], shown: torch.Tensor) -> NDArray[np.bool_]:
    """Solve the head and the familiarity on the `taught` photos, and tell which features `shown` are unfamiliar."""
    features = photos.features[taught]
    head, solved = solve_head(features, np.unique(photos.labels[taught], return_inverse=True)[1])
    state = fit_familiarity(features, np.arange(len(features)), solved.held_out, solved.outputs, Classification())
    if not state:
        sys.exit(f"{len(features)} training photos are too few.")
    rows = torch.cat([head.expand(shown) @ solved.weight.T + solved.bias, shown], 1)
    return verdicts(Familiarity(state)(rows))["unfamiliar"].numpy()


def measure(photos: Photos, others: Photos) -> list[str]:
    """Return a row of the table. Only test photos are shown."""
    test, labels = photos.features[photos.is_test], photos.labels[photos.is_test]
    both = flagged(photos, ~photos.is_test, torch.cat([test, others.features[others.is_test]]))
    left_out, kept = [], []
    for label in np.unique(labels):
        said = flagged(photos, ~photos.is_test & (photos.labels != label), test)
        left_out.append(said[labels == label].mean())
        kept.append(1 - said[labels != label].mean())
    shares = [1 - both[: len(test)].mean(), both[len(test) :].mean(), np.mean(left_out), np.mean(kept)]
    return [f"{share:.1%}" for share in shares]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.unfamiliar", description=__doc__)
    parser.add_argument("roots", nargs=2, type=Path, help="as for benchmarks.labelling")
    roots = parser.parse_args(arguments).roots
    try:
        with redirect_stdout(sys.stderr):
            first, second = (read(root.resolve(), []) for root in roots)
    except (TrainerError, OSError) as error:
        sys.exit(str(error))
    rows = [[roots[0].stem, *measure(first, second)], [roots[1].stem, *measure(second, first)]]
    print(
        table(
            ["Model", "Test split kept", "The other set rejected", "A left-out class rejected", "The rest kept"], rows
        )
    )


if __name__ == "__main__":
    main()
