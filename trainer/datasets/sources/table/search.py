"""Give each row its image file: where its path says, or else in the one subfolder that fits."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from trainer.config.schema import ReadingRules
from trainer.datasets.sources.layouts.advice import root_override
from trainer.datasets.sources.table.paths import MAX_FOLDERS, Fit, ImageFinder
from trainer.datasets.split_names import only_split_in
from trainer.errors import UserError
from trainer.reporting.text import listed

MOST_TO_SKIP = 0.2  # when a larger share is missing, the rest of the data is more likely somewhere else
MOST_FITS = 32  # a name that is in more folders is refused before the other rows are looked for
FOLDERS_FOR_ADVICE = 5_000

_DERIVED = re.compile(r"(?<![a-z])(mask|trimap|annotation|segmentation|thumb(nail)?)s?(?![a-z])", re.IGNORECASE)

Fits = dict[int, list[Fit]]  # by row
Rank = tuple[bool, ...]


@dataclass
class ImageSearch:
    """The search for the image files of one table."""

    table: Path
    finder: ImageFinder
    cells: list[str]
    numbers: list[int]
    splits: list[str]  # whose folder each row's image may be in
    labels: list[str]  # a folder with one of these names is no split
    infer: bool
    rules: ReadingRules
    split_by_folder: bool  # the table leaves the splits open
    is_alone: bool  # and so does the lack of other tables
    taken: Sequence[str]  # the training images of an earlier table
    starts: Counter[str] = field(default_factory=Counter)  # how many paths start from each folder that was searched
    moved: dict[int, str] = field(default_factory=dict)  # the rows that their folder puts in another split

    def paths(self, skip_missing: bool, warnings: list[str]) -> list[str | None]:
        """Return each row's image file, or None for one that is left out."""
        paths = self._find()
        root = self.finder.bases[0]
        if (
            only_split_in(self.table.stem) == "train"
            and only_split_in(root.name) == "test"
            and root != self.table.parent
        ):
            self.rules.doubt(
                f"{self.table} is named for training, and {root} for testing. Set dataset.root to the folder of the "
                "training images."
            )
        if self.split_by_folder and self.is_alone and self.infer and self.rules.strict_reading:
            self._move_held_out(paths)
        if self.starts:
            folders = listed((f"{count:,} in {start}" for start, count in sorted(self.starts.items())), 4)
            warnings.append(f"{self.table}: found its images by name, {folders}.")
        if self.moved:
            counts = listed(f"{count:,} {split}" for split, count in Counter(self.moved.values()).items())
            warnings.append(f"{self.table}: rows whose images are in the folder of a split belong to it: {counts}.")
        if not (missing := [at for at, path in enumerate(paths) if path is None]):
            return paths
        more = f" and {len(missing) - 20:,} more" if len(missing) > 20 else ""
        problem = (
            f"{self.table}: {len(missing):,} of {len(paths):,} images are not in "
            f"{listed(self.finder.bases, 2, ' or ')}: {listed(map(self._shown, missing[:20]), 20)}{more}."
        )
        if not skip_missing or len(missing) == len(paths):
            raise UserError(f"{problem} {self._advice(missing)}")
        warnings.append(f"{problem} They are left out.")
        return paths

    def _move_held_out(self, paths: list[str | None]) -> None:
        """Put the rows whose own paths lead into a validation or test folder in that split, beside a training one."""
        split_of = cache(self._split_of)
        splits = {at: split_of(path.rpartition(os.sep)[0]) for at, path in enumerate(paths) if path}
        if "train" in splits.values():
            self.moved |= {at: split for at, split in splits.items() if split in ("val", "test")}

    def _find(self) -> list[str | None]:
        paths: list[str | None] = []
        for number, cell in zip(self.numbers, self.cells, strict=True):
            if len(found := self.finder.find(cell)) > 1:
                raise UserError(
                    f"{self.table}, row {number}: {cell!r} could be {listed(found)}. Write the file's full name."
                )
            paths.append(found[0] if found else None)
        if self.infer and None in paths:
            for split in sorted(set(self.splits), key=lambda each: (each != "train", each)):
                self._search(split, [at for at, each in enumerate(self.splits) if each == split], paths)
        return paths

    def _search(self, split: str, rows: list[int], paths: list[str | None]) -> None:
        """Fill in the paths that are missing from one split."""
        fits = self._fits(rows, paths)
        split_of = {start: self._split_of(start) for start in {fit.start for each in fits.values() for fit in each}}
        likely = {split, ""}
        if split != "train" and self._cut_from_training(fits, split_of, paths):
            likely.add("train")
        rank = {start: self._rank(start, named, likely) for start, named in split_of.items()}
        rivals = _outranked(fits, rank, paths)
        fits = {at: [fit for fit in each if fit.start not in rivals] for at, each in fits.items() if not paths[at]}
        is_anchored = len(fits) < len(rows) or any(split_of[f.start] in likely for each in fits.values() for f in each)
        may_move = self.split_by_folder and is_anchored
        if split == "train" and not may_move:
            barred = {"test"} if is_anchored else {"test", "val"}
            fits = {at: [fit for fit in each if split_of[fit.start] not in barred] for at, each in fits.items()}
        for at, each in fits.items():
            if len(each) > 1:
                raise self._ambiguous(at, each)
            for start, path in each:
                paths[at] = path
                self.starts[start] += 1
                if split == "train" and may_move and split_of[start] not in likely:
                    self.moved[at] = split_of[start]

    def _fits(self, rows: list[int], paths: list[str | None]) -> Fits:
        """Find the files that each row could mean. Those in a folder of its own class come before any others."""
        class_of, split_of, fits = cache(self._class_of), cache(self._split_of), {}

        @cache
        def search(cell: str) -> dict[str, list[Fit]]:
            by_class = defaultdict(list)
            named = self._split_in(re.split(r"[/\\]", cell)[-2::-1])  # which another machine's path may have lost
            for fit in self.finder.search(cell):
                if not named or split_of(fit.path.rpartition(os.sep)[0]) in ("", named):
                    by_class[class_of(fit.start)].append(fit)
            return by_class

        for at in rows:
            by_class = search(self.cells[at])
            fits[at] = by_class.get(str(self.labels[at]).casefold()) or by_class[""]
            if len(fits[at]) > MOST_FITS and not paths[at]:
                raise self._ambiguous(at, fits[at])
        return fits

    def _rank(self, folder: str, split: str, likely: set[str]) -> Rank:
        """Rank a folder, the best lowest: under the root, of a likely split or else train, and not of masks."""
        is_outside = not Path(folder).is_relative_to(self._tops[0])
        is_derived = any(map(_DERIVED.search, self._names(folder)))
        return is_outside, split not in likely, split not in (*likely, "train"), is_derived

    def _cut_from_training(self, fits: Fits, split_of: dict[str, str], paths: list[str | None]) -> bool:
        """Tell whether each row fits a file in a training folder that no other row uses."""
        used = {*self.taken, *paths}
        return all(any(split_of[f.start] == "train" and f.path not in used for f in each) for each in fits.values())

    @cached_property
    def _tops(self) -> list[Path]:
        return [base.resolve() for base in self.finder.bases]

    @cached_property
    def _classes(self) -> set[str]:
        return set(self.labels)

    @cached_property
    def _deciding_classes(self) -> set[str]:
        """The labels that choose a folder. They do only if the table repeats names, as 1.jpg for a cat and a dog."""
        repeats = len(set(zip(self.cells, self.labels, strict=True))) > len(set(self.cells))
        return {str(label).casefold() for label in self._classes if repeats}

    def _class_of(self, folder: str) -> str:
        names = map(str.casefold, reversed(self._route(folder)))
        return next((name for name in names if name in self._deciding_classes), "")

    def _route(self, folder: str) -> tuple[str, ...]:
        path = Path(folder)
        return next((path.relative_to(top).parts for top in self._tops if path.is_relative_to(top)), ())

    def _names(self, folder: str) -> list[str]:
        """Name the folders on the way down to this one that are not classes, the innermost first."""
        return [name for name in reversed(self._route(folder)) if name not in self._classes]

    def _split_of(self, folder: str) -> str:
        return self._split_in(self._names(folder))

    def _split_in(self, names: list[str]) -> str:
        return next(filter(None, (only_split_in(name) for name in names if name not in self._classes)), "")

    def _ambiguous(self, row: int, fits: list[Fit]) -> UserError:
        shared = Path(os.path.commonpath([fit.start for fit in fits]))
        barred = ("val", "test") if self.taken or "train" in self.splits else ()
        starts = [Path(start) for start, _ in fits if self._split_of(start) not in barred]
        roots = sorted({shared.joinpath(*start.relative_to(shared).parts[:1]) for start in starts})
        fitting = list(filter(self._holds_most, roots[:4]))
        advice = "Write each file's folder and full name in the table"
        if fitting:
            advice = f"Choose with {' or '.join(map(root_override, fitting))}"
        found = listed((fit.path for fit in fits), 4)
        return UserError(f"{self.table}, row {self.numbers[row]}: {self.cells[row]!r} could be {found}. {advice}.")

    def _holds_most(self, root: Path) -> bool:
        finder = ImageFinder([root])
        would_share_files = len(set(self.cells)) < (1 - MOST_TO_SKIP) * len(self.cells)
        if root.name in self._classes or would_share_files:
            return False
        counts = [0, 0]
        for cell in self.cells:
            if len(found := finder.find_anywhere(cell)) > 1:
                return False
            counts[len(found)] += 1
        return counts[0] <= MOST_TO_SKIP * len(self.cells)

    def _advice(self, rows: list[int]) -> str:
        """Say how to find the missing `rows`. A root is offered only after all rows have been looked for with it."""
        missing, roots = len(rows), self._tops
        if self.infer:  # names that fit even the wrong images here are too common to tell anything elsewhere
            roots = [] if any(self.finder.search(self.cells[at]) for at in rows) else [top.parent for top in roots]
        for root in dict.fromkeys(roots):
            finder = ImageFinder([root, self.table.parent], most_folders=FOLDERS_FOR_ADVICE)
            trial = replace(self, finder=finder, infer=True, starts=Counter(), moved={})
            try:
                still_missing = trial._find().count(None)
            except UserError:
                continue
            if still_missing * 2 < missing and (self.infer or len(trial.starts) == 1):
                advice = root_override(root if self.infer else next(iter(trial.starts)))
                found = listed(sorted(trial.starts) or [root], 4)
                return (
                    f"Those names fit files in {found}. If they are the images, set dataset.root to a folder "
                    f"that holds them, such as {advice}."
                )
        if self.infer and self.finder.gave_up:
            return f"The search stops at {MAX_FOLDERS:,} folders. Set dataset.root to a folder nearer the images."
        if missing > MOST_TO_SKIP * len(self.cells):
            return self.finder.unread_format(self.cells[at] for at in rows) or (
                "Set dataset.root to the folder that holds all the images, or correct their paths in the table. "
                "If they are in an archive, unpack it."
            )
        return "Fix those rows, or set dataset.skip_unreadable=true to leave them out."

    def _shown(self, row: int) -> str:
        cell = self.cells[row]
        is_special = cell and any(os.path.exists(base / cell) for base in self.finder.bases)  # noqa: PTH110 (never raises)
        return f"{cell!r} (row {self.numbers[row]}{', not a regular file' if is_special else ''})"


def _outranked(fits: Fits, rank: dict[str, Rank], paths: list[str | None]) -> set[str]:
    """Find the folders that lose a name to a better one. They hold other pictures, so they fill no gaps either."""
    rivals: set[str] = set()
    for at, each in fits.items():
        if paths[at]:
            rivals.update(fit.start for fit in each if fit.path != paths[at])
        elif len(each) > 1:
            best = min(rank[fit.start] for fit in each)
            rivals.update(fit.start for fit in each if rank[fit.start] > best)
    return rivals
