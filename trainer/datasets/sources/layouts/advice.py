"""What to do about a root whose images are packed or in a format that is not read, or whose labels are in a table."""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from trainer.config.overrides import shell_word
from trainer.config.schema import ReadingRules
from trainer.datasets.formats import SMALL_SHARE, UNREAD_IMAGES, way_on
from trainer.datasets.sources.layouts.words import split_of
from trainer.datasets.walking import Folder, extension_of

MOST_COMMANDS = 5
MOST_TABLES = 20
TABLE_BYTES = 2**18
_ARCHIVE = re.compile(r"(?P<stem>.+?)\.((?P<zip>zip)|(?P<tar>tar(\.(gz|bz2|xz))?|tgz|tbz2?|txz)|7z|rar)", re.IGNORECASE)
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".txt")


def root_override(folder: Path | str) -> str:
    return shell_word(f"dataset.root={folder}")


def refuse_lost_formats(root: Folder, rules: ReadingRules) -> None:
    """Stop where many of a folder's images are in a format that is not read, and have no twin in one that is."""
    splits = [each for each in root.folders if each.filled and split_of(each.name) == "train"]
    tops = [each for each in root.folders if split_of(each.name)] if splits else [root]
    for folder in (folder for top in tops if root.has_images for folder in top.walk()):
        if folder.others.keys().isdisjoint(UNREAD_IMAGES):
            continue
        stems = {name.rpartition(".")[0] for name in folder.images}
        unread = (name for name in folder.files if extension_of(name) in UNREAD_IMAGES and not name.startswith("."))
        lost = [name for name in unread if name.rpartition(".")[0] not in stems]
        if len(lost) > max(1, len(stems) * SMALL_SHARE):
            rules.doubt(
                f"{len(lost):,} images in {folder.path} are in a format that is not read. {way_on(lost)} "
                f"{'To leave them out' if stems else 'If that folder is no class'}, set dataset.skip_unreadable=true"
            )


def unpack_file(file: Path) -> str:
    """Say how to unpack a root that is an archive. Empty for any other file."""
    if not (match := _ARCHIVE.fullmatch(file.name)):
        return ""
    target, command = _unpacking(file, match)
    return f"Unpack it, and then set {root_override(target)}\n  {command}"


def unpack_files_in(top: Folder) -> str:
    """Say how to unpack the archives below a folder. Empty if it holds none."""
    files = (file for folder in top.walk() if folder.others for file in folder.matching("*"))
    commands = [_unpacking(file, match)[1] for file in files if (match := _ARCHIVE.fullmatch(file.name))]
    if len(commands) > MOST_COMMANDS:
        commands[MOST_COMMANDS:] = ["and so on"]
    return "\n  ".join(["Unpack the archives first:", *commands]) if commands else ""


def _unpacking(archive: Path, match: re.Match[str]) -> tuple[Path, str]:
    target = archive.with_name(match["stem"])
    while target.exists():
        target = target.with_name(f"{target.name}_unpacked")
    source, into = shell_word(str(archive)), shell_word(str(target))
    if match["zip"]:
        return target, f"python -m zipfile -e {source} {into}"
    if match["tar"]:
        return target, f"mkdir {into} && tar -xf {source} -C {into}"
    return target, f"7z x {source} -o{into}"


def table_of(folder: Folder, root: Folder, held_out: dict[str, Folder]) -> list[str]:
    """Return a sentence on the table that may hold the labels of these images, if there is one."""
    if not (table := _table_for(folder, root)):
        return []
    others = {f"{split}_file": _table_for(each, root) for split, each in held_out.items()}
    files = {"file": table} | {key: file for key, file in others.items() if file and file != table}
    if not folder.path.is_relative_to(table.parent):  # where a table's images are looked for
        files["root"] = root.path
    overrides = " ".join(shell_word(f"dataset.{key}={file}") for key, file in files.items())
    return [f"If {table.name} holds the labels, name the data with dataset=csv {overrides}"]


def _table_for(folder: Folder, root: Folder) -> Path | None:
    """Find the nearby table that names the most of these images, if that is many, or else a workbook."""
    above = [path for path in folder.path.parents if path.is_relative_to(root.path.parent)]
    places = dict.fromkeys([folder.path, *above, *(each.path for each in root.folders if not each.has_images)])
    files = (file for suffix in _TABLE_SUFFIXES for place in places for file in sorted(place.glob(f"[!.]*{suffix}")))
    stems = {name.rpartition(".")[0].encode(errors="replace") for each in folder.walk() for name in each.images}
    tables = islice((file for file in files if "submission" not in file.name.lower() and file.is_file()), MOST_TABLES)
    counts = {file: _rows_naming(stems, file) for file in tables}
    if counts and max(counts.values()) >= max(1, min(len(stems) / 2, 100)):
        return max(counts, key=counts.__getitem__)
    inside = (place for place in places if place.is_relative_to(root.path))
    return next((file for place in inside for file in sorted(place.glob("[!.~]*.xlsx"))), None)


def _rows_naming(stems: set[bytes], table: Path) -> int:
    """Count the images that are named in rows that hold something else too, such as a label."""
    with suppress(OSError), table.open("rb") as file:
        rows = [row for row in file.read(TABLE_BYTES).splitlines() if re.search(rb"\S[,;\t ]+\S", row)]
        cells = [cell for edge in (rb'[,;\t"/\\]', rb'[,;\s"/\\]') for row in rows for cell in re.split(edge, row)]
        return len(stems & {*cells, *(cell.rpartition(b".")[0] for cell in cells)})
    return 0
