"""The things most worth doing, ranked by the share of the images that each concerns."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trainer.audit.examine import Audit
from trainer.audit.suspects import DUPLICATE, LABEL, LEAK, OUTLIER
from trainer.callbacks.next_steps import photos_command
from trainer.config.commands import changed_data_overrides, command_line, data_overrides
from trainer.objectives.classification.confidence import THRESHOLDS, by_confidence
from trainer.reporting.text import counted

SHOWN = 3
LIKELY = 0.5
RARE = 0.34  # as a share of the largest class
FEW_SCORED = 200


class Advice(NamedTuple):
    weight: float
    title: str
    reason: str
    section: str = ""  # of the page
    command: str = ""


def most_worth_doing(audit: Audit) -> list[Advice]:
    found = [*_on_suspects(audit), *_on_the_model(audit), *_on_amounts(audit)]
    return sorted(found, key=lambda each: -each.weight)[:SHOWN]


def retraining(audit: Audit, *overrides: str) -> str:
    """Return the command for a new run on this data, or failing that the overrides alone."""
    config, trained = audit.subject.config, audit.subject.trained
    if audit.subject.is_own and trained and trained.folder:
        start = ["task=train", f"run={trained.folder.path}"]
        data = changed_data_overrides(config, trained.stored)
    else:
        start, data = ["experiment=photos"], data_overrides(config)
    if data is None:
        return " ".join(overrides)
    replaced = tuple(f"{each.partition('=')[0]}=" for each in overrides)
    return command_line(*start, *(each for each in data if not each.startswith(replaced)), *overrides)


def _on_suspects(audit: Audit) -> Iterator[Advice]:
    catalogue, suspects = audit.catalogue, audit.suspects
    if leaks := suspects[LEAK]:
        counts = Counter(catalogue.split(image) for each in leaks for image in each.kept + each.images)
        shares = {name: counts[name] / len(split) for name, split in catalogue.data.splits.items() if name != "train"}
        name = max(shares, key=shares.__getitem__)
        yield Advice(
            3 * shares[name],  # it spoils the measure of everything else
            f"Remove {counted(len(leaks), 'leak')} between splits",
            f"{shares[name]:.1%} of the {name} images have a copy in another split, which flatters the scores.",
            LEAK,
        )
    if wrong := sum(each.score >= LIKELY for each in suspects[LABEL]):
        reason = "Similar images point to another label. Wrong labels mislead training and hide its progress."
        yield Advice(2 * wrong / len(catalogue), f"Check {counted(wrong, 'likely wrong label')}", reason, LABEL)
    if extra := sum(len(each.images) for each in suspects[DUPLICATE]):
        reason = "They weigh more than other images, in training and in the scores."
        yield Advice(extra / len(catalogue), f"Deal with {counted(extra, 'duplicate')}", reason, DUPLICATE)
    if strays := sum(each.score >= LIKELY for each in suspects[OUTLIER]):
        reason = "They are unlike all others. Remove those that the model will never be shown."
        yield Advice(strays / len(catalogue) / 2, f"Look at {counted(strays, 'unusual image')}", reason, OUTLIER)


def _on_the_model(audit: Audit) -> Iterator[Advice]:
    subject, review = audit.subject, audit.review
    if not subject.trained:
        reason = "An audit of the run also shows what the model gets wrong. It reuses these features."
        yield Advice(0, "Train a model", reason, command=retraining(audit))
    if not review:
        return
    results, classes = review.results, review.evaluation.classes
    if subject.is_own and (command := photos_command(subject.config, subject.data)):
        weight = 1 - results.accuracy if results else 0.1
        yield Advice(weight, "Start from a pretrained model", "This one learnt from few photos alone.", command=command)
    if results and results.mistakes:
        label, said, count = results.mistakes[0]
        yield Advice(
            count / results.samples,
            f"Teach it to tell {classes[label]} from {classes[said]}",
            f"It took the one for the other {counted(count, 'time')}, and was wrong "
            f"{counted(int((~results.is_right).sum()), 'time')} in all. "
            "See what those images share, and add more like them.",
            "confusion",
        )
        halving = (
            each for each in by_confidence(results, THRESHOLDS) if (each["accuracy"] or 0) > (1 + results.accuracy) / 2
        )
        if review.split == "val" and (kept := next(halving, None)) and kept["share_kept"] > 0.5:
            yield Advice(
                (1 - results.accuracy) / 8,
                "Let it say when it is unsure",
                f"With predict.unsure_below={kept['threshold']} it answers for {kept['share_kept']:.0%} of the "
                f"{review.split} images, and is right on {kept['accuracy']:.1%} of those.",
                "confidence",
            )
    elif review.mistakes:
        yield Advice(
            0.01, "Study the largest errors", "See what those images share, and add more like them.", "mistakes"
        )


def _on_amounts(audit: Audit) -> Iterator[Advice]:
    data, labelling = audit.catalogue.data, audit.catalogue.labelling
    counts = np.array(labelling.counts(data.train.labels[data.train.rows], len(data.classes)))
    if data.train:
        rarest = int(counts.argmin())
        is_rare = counts[rarest] < RARE * counts.max()
        title = f"Add images of {data.classes[rarest]}" if is_rare else "Add images like those that the model will meet"
        reason = f"It has {counts[rarest]:,} to train on, and the commonest {labelling.noun} {counts.max():,}."
        usual = f"There are {len(data.train):,} to train on. New places, light and cameras teach the most."
        yield Advice(0.005 if is_rare else -1, title, reason if is_rare else usual)
    if len(data.test or ()) < FEW_SCORED:
        reason = (
            f"With {counted(len(data.test or ()), 'test image')}, a gain of a point or two cannot be told from luck."
        )
        yield Advice(0.001, "Set more images aside for testing", reason)
    yield Advice(-2, "Audit again when images are added", "Only their features are computed then.")
