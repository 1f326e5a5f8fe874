"""Spoil a copy of some photos in known ways, and count what task=audit finds."""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from PIL import Image, ImageOps

import trainer
from benchmarks.photo_race import check_layout
from benchmarks.process import PROJECT
from benchmarks.race import interpreter, machine
from benchmarks.report import table
from trainer.audit.catalogue import Catalogue
from trainer.audit.examine import Subject
from trainer.audit.features import features_of
from trainer.audit.labels import judge_classes
from trainer.audit.suspects import find_suspects
from trainer.config import pin_paths, validate
from trainer.errors import TrainerError

NOISE, PLANTED = 0.1, 200
PARTS = ("labels", "copies", "repair")


def process(*overrides: str) -> tuple[float, int]:
    """The seconds and the peak bytes of a whole command."""
    started = perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "trainer", *overrides], stdout=sys.stderr)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"This failed: python -m trainer {' '.join(overrides)}")
    return perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def on(root: Path, overrides: list[str]) -> list[str]:
    return ["experiment=photos", "dataset=folder", f"dataset.root={root}", *overrides]


def changed(labels: np.ndarray, seed: int, similar: np.ndarray | None = None) -> np.ndarray:
    """A tenth go to another class: any, or the one that is most `similar` to theirs."""
    random, classes, noisy = np.random.default_rng(seed), labels.max() + 1, labels.copy()
    chosen = random.choice(len(labels), round(NOISE * len(labels)), replace=False)
    anywhere = (labels[chosen] + random.integers(1, classes, len(chosen))) % classes
    noisy[chosen] = anywhere if similar is None else similar[labels[chosen]]
    return noisy


def nearest_classes(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    scaled = (features - features.mean(0)) / (features.std(0) + 1e-6)
    centres = np.stack([scaled[labels == label].mean(0) for label in range(labels.max() + 1)])
    return np.linalg.norm(centres[:, None] - centres, axis=2).argsort(1)[:, 1]


def wrong_labels(root: Path, overrides: list[str], seeds: int, peers: Path, scratch: Path) -> str:
    subject = Subject.of(validate(pin_paths(trainer.compose(on(root, overrides)))))
    features, catalogue = (
        features_of(subject.config, subject.data, None, []).values,
        Catalogue(subject.data, subject.objective.labelling),
    )
    count = len(subject.data.train)
    true, values = catalogue.labels[:count].copy(), features[:count].numpy()
    kinds = {"At random": None, "To the most similar class": nearest_classes(values, true)}
    trials = np.stack([changed(true, seed, similar) for similar in kinds.values() for seed in range(seeds)])

    def precision(ranking: list[int] | np.ndarray, noisy: np.ndarray) -> float:
        is_changed = noisy != true
        return is_changed[ranking[: is_changed.sum()]].sum() / is_changed.sum()

    ours = []
    for noisy in trials:
        catalogue.labels[:count] = noisy
        suspects = find_suspects(catalogue, features.clone(), judge_classes, test_labels=False)["label"]
        ours.append(precision([each.images[0] for each in suspects], noisy))

    np.savez(scratch / "given.npz", features=values, labels=trials)
    peer = [interpreter("torch", peers), "-m", "benchmarks.contenders.cleanlab_labels"]
    theirs = ["missing"] * len(kinds)
    if not subprocess.run([*peer, scratch / "given.npz", scratch / "doubts.npy"], cwd=PROJECT, check=False).returncode:
        doubts = np.load(scratch / "doubts.npy")
        found = [
            [precision(np.argsort(-each), noisy) for each, noisy in zip(setting, trials, strict=True)]
            for setting in doubts
        ]
        by_kind = np.reshape(found, (len(doubts), len(kinds), seeds)).swapaxes(0, 1)
        theirs = [spread(each[each.mean(1).argmax()]) for each in by_kind]
    rows = zip(kinds, map(spread, np.reshape(ours, (len(kinds), seeds))), theirs, strict=True)
    return table(
        ["Labels changed", "Top suspects that are changed", "cleanlab, at its best setting"], list(map(list, rows))
    )


def spread(shares: np.ndarray) -> str:
    return f"{shares.mean():.1%} ({shares.min():.1%} to {shares.max():.1%})"


def suspects_in(folder: Path, issue: str) -> list[dict[str, str]]:
    with (folder / "suspects.csv").open(encoding="utf-8-sig", newline="") as file:
        return [row for row in csv.DictReader(file) if row["issue"] == issue]


def planted_copies(root: Path, overrides: list[str], scratch: Path) -> str:
    random, files, planted = np.random.default_rng(0), sorted(root.glob("train/*/*")), {}
    shutil.copytree(root, spoilt := scratch / "copies")
    kinds = ("resized", "recompressed", "mirrored", "all three")
    for number, at in enumerate(random.permutation(len(files))[:PLANTED]):
        kind, image = kinds[number % len(kinds)], ImageOps.exif_transpose(Image.open(files[at])).convert("RGB")
        if kind in ("resized", "all three"):
            image = ImageOps.scale(image, random.uniform(0.25, 0.8))
        if kind in ("mirrored", "all three"):
            image = ImageOps.mirror(image)
        place = spoilt / "test" / files[at].parent.name / f"planted {number}.jpg"
        image.save(place, quality=int(random.integers(20, 60)) if kind in ("recompressed", "all three") else 90)
        planted[str(place)] = kind
    process("task=audit", *on(spoilt, overrides), f"output={scratch / 'leaks'}")
    found = [planted.get(row["path"]) for row in suspects_in(scratch / "leaks", "leak")]
    rows = [[kind, str(list(planted.values()).count(kind)), str(found.count(kind))] for kind in kinds]
    return table(["Copies in the test split", "Planted", "Found"], rows)


def repair(root: Path, overrides: list[str], seeds: int, scratch: Path) -> str:
    """Only the training labels are changed and corrected."""

    def accuracy(data: Path, name: str, *more: str) -> float:
        process(*on(data, overrides), f"output_dir={scratch / name}", *more)
        return json.loads((scratch / name / "summary.json").read_bytes())["test"]["accuracy"]

    files = sorted(root.glob("train/*/*"))
    classes, true = np.unique([file.parent.name for file in files], return_inverse=True)
    clean, scores = accuracy(root, "clean"), []
    for seed in range(seeds):
        shutil.copytree(root / "test", (spoilt := scratch / f"labels {seed}") / "test")
        for number, (file, label) in enumerate(zip(files, changed(true, seed), strict=True)):
            (folder := spoilt / "train" / classes[label]).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / f"{number} {file.name}")
        noisy = accuracy(spoilt, run := f"run {seed}")
        process("task=audit", f"run={scratch / run}")
        file = scratch / run / "audit" / "suggested.csv"
        scores.append([clean, noisy, accuracy(spoilt, f"corrected {seed}", f"dataset.corrections={file}")])
    named = {**{f"Seed {seed}": each for seed, each in enumerate(scores)}, "Mean": np.mean(scores, 0)}
    rows = [[name, *(f"{value:.2%}" for value in each)] for name, each in named.items()]
    return table(["Test accuracy", "True labels", "A tenth changed", "With suggested.csv"], rows)


def scale(counts: list[int], overrides: list[str], scratch: Path) -> str:
    rows = []
    for count in counts:
        sizes = f"dataset.train_size={count - count // 10}", f"dataset.test_size={count // 10}"
        audit = ["task=audit", *sizes, f"output={scratch / 'scale'}", "overwrite=true", *overrides]
        process(*audit)  # which leaves the features in the cache
        seconds, peak = process(*audit)
        page = (scratch / "scale" / "index.html").stat().st_size
        rows.append([f"{count:,}", f"{seconds:.0f} s", f"{peak / 1e9:.2f} GB", f"{page / 1e6:.1f} MB"])
    return table(["Images", "Time", "Peak memory", "Page"], rows)


def tables(given: argparse.Namespace, scratch: Path) -> Iterator[str]:
    if given.root == "scale":
        yield scale(given.counts, given.overrides, scratch)
        return
    check_layout(root := Path(given.root).resolve())
    if "labels" in given.only:
        yield wrong_labels(root, given.overrides, given.seeds, given.peers, scratch)
    if "copies" in given.only:
        yield planted_copies(root, given.overrides, scratch)
    if "repair" in given.only:
        yield repair(root, given.overrides, given.seeds, scratch)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.audit", description=__doc__)
    parser.add_argument("root", help="a folder that holds train/ and test/; or scale, to time it on generated shapes")
    parser.add_argument("overrides", nargs="*", help="for every command, such as transform.size=112")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument("--counts", nargs="+", type=int, default=[10_000, 100_000], help="of the images, for scale")
    parser.add_argument("--peers", type=Path, default=".venv-peers", help="where install_peers.sh put cleanlab")
    given, results = parser.parse_intermixed_args(arguments), sys.stdout
    print(f"Machine: {machine()}.")
    try:
        with TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
            for each in tables(given, Path(scratch).resolve()):
                print(f"\n{each}", file=results, flush=True)
    except (TrainerError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
