"""Makes each shard's index once, with the work divided among the ranks, and keeps it in the cache."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

from trainer.console import progress_bar
from trainer.datasets.cache.folder import store_dir, value_file
from trainer.datasets.cache.values import load_checked, save_checked, trim
from trainer.datasets.sources.shards.storage import File, side_by_side
from trainer.datasets.team import current_team
from trainer.reporting.text import counted

INDEX_VERSION = 3


def indexes_of(files: list[File], make: Callable[[File], Any], settings: str, split: str) -> Iterator[Any]:
    """Yield the table that `make` gives for each file. `settings` must change whenever it would give another."""
    team = current_team()
    places = {value_file(f"{file.key}, {settings}, version {INDEX_VERSION}"): file for file in files}
    known = {place.name: content for place in places if (content := load_checked(place))}

    def made(place: Path) -> bytes:
        table = make(places[place])
        places[place].refuse_change()
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
            writer.write_table(table)
        save_checked(place, content := sink.getvalue().to_pybytes())
        return content

    def complete(wanted: list[Path]) -> None:
        if missing := [place for place in wanted if place.name not in known]:
            title = f"Indexing {counted(len(missing), f'{split} shard')}{' on each rank' if team.ranks > 1 else ''}"
            with nullcontext(lambda _: None) if team.rank else progress_bar(title, len(missing)) as advance:
                for place, content in zip(missing, side_by_side(made, missing), strict=True):
                    known[place.name] = content
                    advance(1)

    # What any rank has is not made again, as after a resume on more nodes.
    holdings = team.gather(set(known))
    complete([place for place in places if not any(place.name in each for each in holdings)][team.rank :: team.ranks])
    everywhere, earlier = set.intersection(*holdings), set().union(*holdings[: team.rank])
    for offer in team.gather({name: known[name] for name in known.keys() - everywhere - earlier}):
        for name in offer.keys() - known.keys():
            save_checked(store_dir() / name, known.setdefault(name, offer[name]))
    complete(list(places))  # those whose local copies differ in their dates
    trim()
    for place in places:
        table = pa.ipc.open_stream(known.pop(place.name)).read_all()
        yield table.replace_schema_metadata({**table.schema.metadata, b"file": bytes(place)})


def index_file_of(index: Any) -> str:
    return index.schema.metadata[b"file"].decode(errors="backslashreplace")
