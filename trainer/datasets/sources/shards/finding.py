"""From `dataset.root` to each split's files."""

import re
from functools import partial
from pathlib import Path, PurePosixPath

import bracex

from trainer.config.schema import ReadingRules
from trainer.datasets.formats import way_on
from trainer.datasets.sources.shard_names import MOST_FILES, by_split, refuse_gaps, refuse_several_configs
from trainer.datasets.sources.shards.storage import Storage
from trainer.datasets.walking import glob
from trainer.errors import UserError

TAR, PARQUET = ".tar", ".parquet"
_COMPRESSED = re.compile(r"\.(tar\.\w+|tgz|tbz2?|txz)$", re.IGNORECASE)
_WILDCARD = re.compile(r"[*?[]")
HIDDEN = re.compile(r"(^|/)(\.(?!\.?/)|__MACOSX/)")


def find_shards(
    storage: Storage,
    warnings: list[str],
    files: dict[str, list[str]] | None,
    rules: ReadingRules,
    *,
    merge_configs: bool,
) -> dict[str, dict[str, str]]:
    """Return the path of each split's shards, by their names below the root. Given such names, nothing is listed."""
    root = storage.root
    path = storage.system._strip_protocol(root)
    is_pattern = bool(re.search(r"[*?[{]", path)) and not (storage.is_local and Path(root).exists())
    if not is_pattern and not (storage.is_local and Path(root).is_dir()):
        if suffix_of(path) in (TAR, PARQUET):
            return {"train": {"": path}}
        if _COMPRESSED.search(path) or (storage.is_local and Path(root).is_file()):
            _shards_among({Path(path).name: path}, storage, is_pattern)  # which says what it is
    fixed = re.split(r"[*?[{]", path)[0] if is_pattern else f"{path.rstrip('/')}/"
    folder = fixed[: fixed.rfind("/") + 1]
    if files:
        return {split: {name: folder + name for name in names} for split, names in files.items()}
    found = _matches(storage, path) if is_pattern else _listing(storage, folder)
    paths = {each.removeprefix(folder): each for each in sorted(found)}
    names = _shards_among(paths, storage, is_pattern)
    splits = by_split(names, root, warnings, rules, one_folder=not is_pattern)
    is_listed = is_pattern and not _WILDCARD.search(path)  # braces alone spell out every file
    if not (merge_configs or is_listed):
        refuse_several_configs(splits, folder if storage.is_local else storage.name(folder).rstrip("/") + "/")
    if not is_listed:
        refuse_gaps(splits, root, warnings, rules)
    return {split: {name: paths[name] for name in each} for split, each in splits.items()}


def _shards_among(found: dict[str, str], storage: Storage, is_pattern: bool) -> list[str]:
    """Return the names of the tar files or, if there are none, of the Parquet files."""
    names = [name for name in found if not HIDDEN.search(name)]
    # Tar files come first, as img2dataset puts a Parquet file of facts beside each.
    if tars := [name for name in names if suffix_of(name) == TAR]:
        return tars
    if compressed := next(filter(_COMPRESSED.search, names), None):
        raise compressed_tar(storage.name(found[compressed]))
    if tables := [name for name in names if suffix_of(name) == PARQUET]:
        return tables
    state = "matches" if is_pattern else "has" if found else "does not exist, or has"
    advice = "Set dataset.root to a folder of them, to one, or to a pattern such as 'train-{0000..0099}.tar'."
    raise UserError(f"{storage.root} {state} no .tar or .parquet files. {way_on(names) or advice}")


def compressed_tar(name: str) -> UserError:
    return UserError(
        f"{name} is compressed, so no part of it can be read without all before it. Decompress the shards to plain "
        ".tar files, as with gunzip. Images hardly grow by that."
    )


def _matches(storage: Storage, pattern: str) -> list[str]:
    if pattern.count("{") != pattern.count("}"):
        raise UserError(f"{storage.root} has a brace that is not closed. Write a range as {{0000..0099}}.")
    try:
        paths = bracex.expand(pattern, keep_escapes=True, limit=MOST_FILES)
    except bracex.ExpansionLimitException as error:
        raise UserError(f"{storage.root} stands for more than {MOST_FILES:,} files. Check its ranges.") from error
    found = []
    for path in paths:
        found += _listing(storage, path, is_pattern=True) if _WILDCARD.search(path) else [path]
    return found


def _listing(storage: Storage, path: str, *, is_pattern: bool = False) -> list[str]:
    """List the files that match a pattern, or that lie below a folder."""
    if storage.is_local:  # fsspec does not follow links to folders
        files, _ = glob(Path(path if is_pattern else f"{path}**"), strict=False)
        return [each.as_posix() for each in files]
    storage.system.invalidate_cache()
    return storage.ask(partial(storage.system.glob if is_pattern else storage.system.find, path), storage.root)


def suffix_of(name: str) -> str:
    return PurePosixPath(name).suffix.lower()
