"""Let the true labels answer task=label's screens, and score what they teach beside labels drawn at random."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import trainer
from benchmarks.chart import draw_labelling
from benchmarks.photo_race import check_layout
from benchmarks.report import table
from trainer.audit.catalogue import Catalogue
from trainer.audit.examine import Subject
from trainer.audit.features import features_of
from trainer.config import pin_paths, validate
from trainer.config.schema import LabelConfig
from trainer.errors import TrainerError
from trainer.features.components import Components, Solution
from trainer.features.head_solver import DIRECTION_SCALE, PENALTIES
from trainer.features.lbfgs import CURVATURE
from trainer.features.ridge import solve_ridge
from trainer.host import reuse_freed_memory
from trainer.labelling.chooser import OPEN, next_screen
from trainer.models.from_timm import POOLED_BLOCKS, RANDOM_FEATURES
from trainer.models.kernel_head import FourierHead

COUNTS = [30, 60, 90, 150, 210, 300, 600]


class Photos(NamedTuple):
    features: torch.Tensor
    labels: np.ndarray
    is_test: np.ndarray


def read(root: Path, overrides: Sequence[str]) -> Photos:
    if root.suffix == ".npz":
        with np.load(root) as file:
            labels = np.unique(file["labels"], return_inverse=True)[1]
            return Photos(torch.from_numpy(file["features"]), labels, file["splits"] == "test")
    check_layout(root)
    data = ["experiment=photos", "dataset=folder", f"dataset.root={root}", *overrides]
    subject = Subject.of(validate(pin_paths(trainer.compose(data))))
    catalogue = Catalogue(subject.data, subject.objective.labelling)
    features = features_of(subject.config, subject.data, None, []).values
    return Photos(features, catalogue.labels, catalogue.is_in("test"))


@torch.no_grad()
def solve_head(features: torch.Tensor, labels: np.ndarray) -> tuple[FourierHead, Solution]:
    """Solve the head of experiment=photos."""
    count, width = features.shape
    head = FourierHead(width, width // (2 * POOLED_BLOCKS), RANDOM_FEATURES, 1)
    head.standardize_like(features)
    components = Components(head.expand(features), DIRECTION_SCALE)
    targets = torch.nn.functional.one_hot(torch.from_numpy(labels)).float()
    solved = solve_ridge(
        components, targets, np.arange(count), torch.arange(count), PENALTIES, CURVATURE, lambda _: None
    )
    return head, solved


def accuracy(photos: Photos, labelled: np.ndarray) -> float:
    """The test accuracy of the head that these photos give."""
    head, solved = solve_head(photos.features[labelled], photos.labels[labelled])
    said = (head.expand(photos.features[photos.is_test]) @ solved.weight.T + solved.bias).argmax(1)
    return float(np.mean(said.numpy() == photos.labels[photos.is_test]))


def session(photos: Photos, seed: int, counts: Sequence[int]) -> np.ndarray:
    """For each count: the accuracy of chosen labels, that of random ones, and the page's estimate with its interval."""
    heap = np.random.default_rng(seed).permutation(np.flatnonzero(~photos.is_test))
    labels, results = np.full(len(heap), OPEN), []
    screen = next_screen(photos.features, heap, labels, LabelConfig().count)
    for count in counts:
        while screen.photos and (wanted := count - np.count_nonzero(labels != OPEN)):
            shown = [at for at, _, _ in screen.photos][:wanted]
            labels[shown] = photos.labels[heap[shown]]
            screen = next_screen(photos.features, heap, labels, LabelConfig().count)
        estimate = screen.estimate[:3] if screen.estimate else [np.nan] * 3
        results.append([accuracy(photos, heap[labels != OPEN]), accuracy(photos, heap[:count]), *estimate])
    return np.array(results)


def markdown(name: str, counts: Sequence[int], results: np.ndarray) -> str:
    """`results` has those of `session` for each seed."""
    chosen, at_random, estimate, low, high = results.transpose(2, 0, 1)
    means = {"Chosen": chosen, "At random": at_random, "The page's estimate": estimate}
    rows = [
        [title, *("" if np.isnan(each) else f"{each:.1%}" for each in values.mean(0))]
        for title, values in means.items()
    ]
    held = ((low <= chosen) & (chosen <= high)).sum(0)
    rows.append(["Its interval holds the accuracy", *(f"{each} of {len(results)}" for each in held)])
    return table([name, *map(str, counts)], rows)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.labelling", description=__doc__)
    add = parser.add_argument
    add("roots", nargs="+", type=Path, help="folders of train/ and test/, or .npz files of features, labels and splits")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for the features, such as transform.size=112")
    add("--seeds", type=int, choices=range(1, 100), default=3, metavar="N")
    add("--counts", nargs="+", type=int, default=COUNTS, help="of labels")
    add("--plot", type=Path, help="such as docs/labelling.svg")
    given, curves = parser.parse_args(arguments), {}
    counts = sorted(given.counts)
    reuse_freed_memory()
    for root in given.roots:
        try:
            with redirect_stdout(sys.stderr):
                photos = read(root.resolve(), given.set)
        except (TrainerError, OSError) as error:
            sys.exit(str(error))
        curves[root.stem] = np.stack([session(photos, seed, counts) for seed in range(given.seeds)])
        print(f"{markdown(root.stem, counts, curves[root.stem])}\n", flush=True)
    if given.plot:
        draw_labelling(counts, curves, given.plot)


if __name__ == "__main__":
    main()
