"""Which split each file of a sharded data set belongs to, by the words in its path."""

import re
from collections import defaultdict
from pathlib import PurePosixPath

from trainer.datasets.sources.folder_scan import SPLIT_OF, SPLIT_WORD
from trainer.errors import UserError
from trainer.reporting.text import listed


def split_in(name: str) -> str:
    words = SPLIT_WORD.findall(name)
    return SPLIT_OF[words[-1].lower()] if words else ""


def by_split(names: list[str], root: str, warnings: list[str], *, one_folder: bool = True) -> dict[str, list[str]]:
    """`names` are paths below `root`, written with /."""
    shards = defaultdict(list)
    for name in names:
        shards[split_in(name)].append(PurePosixPath(name))
    if list(shards) == [""]:
        shards["train"] = shards.pop("")
    if others := shards.pop("", None):
        warnings.append(f"Passed over files that are not train, val or test: {listed(path.name for path in others)}.")
    if "train" not in shards:
        raise UserError(f"No file in {root} has train in its name. Set dataset.root to the file to read.")
    for split, paths in shards.items():
        if one_folder and len(folders := sorted({path.parent for path in paths})) > 1:
            raise UserError(
                f"{root} has {split} files in the folders {listed(folders)}. Set dataset.root to one version's folder."
            )
        if (total := re.search(r"-of-(\d+)", paths[0].name)) and int(total[1]) != len(paths):
            warnings.append(f"Found {len(paths):,} {split} files, where {paths[0].name} speaks of {int(total[1]):,}.")
    return {split: list(map(str, shards[split])) for split in ("train", "val", "test") if split in shards}
