"""task=compare: a table of the runs below a folder, or with `against`, whether one side beats the other."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trainer.compare.comparison import Comparison
from trainer.compare.finding import find_groups
from trainer.compare.groups import Group, differing
from trainer.compare.ranking import Goal, Ranking
from trainer.compare.table import as_csv, columns_of, means_table, verdicts, with_ranks
from trainer.compare.wording import describe
from trainer.config import Config, validate
from trainer.config.composition import assemble, run_named_in
from trainer.config.overrides import key_of
from trainer.config.paths import absolute
from trainer.console import console
from trainer.errors import UserError
from trainer.inference.output_file import TABLE_SUFFIXES, output_path, write_table, writing
from trainer.reporting.text import labelled, latex_table, markdown_table, table

OWN_KEYS = ("task", "against", "output", "overwrite", "tags")
FORMATS = {".md": markdown_table, ".tex": latex_table}


def run(overrides: Sequence[str]) -> None:
    """Take the command line itself, since `run` is no single run. Any other key changes how both sides are scored."""
    config = validate(assemble([text for text in overrides if key_of(text) in OWN_KEYS], None))
    others = [text for text in overrides if key_of(text) not in (*OWN_KEYS, "run")]
    if not (place := run_named_in(overrides)):
        raise UserError("task=compare needs runs. Add run=FOLDER for a table, or run=B against=A")
    if not config.against and (idle := [text for text in others if key_of(text) != "trust"]):
        raise UserError(f"{idle[0]}: a table shows the runs as they are. Filter it with tags=[TAG], or add against=A")
    suffixes = (".json", *TABLE_SUFFIXES) if config.against else (".csv", *FORMATS)
    output = output_path(config.output, suffixes, overwrite=config.overwrite) if config.output else None
    if config.against:
        _compare(absolute(config.against), place, config, others, output)
    else:
        _tabulate(find_groups(place, config.tags), output, overwrite=config.overwrite)
    if output:
        console.print(f"\nWrote {output}")


def _compare(against: Path, place: Path, config: Config, overrides: list[str], output: Path | None) -> None:
    listing = output if output and output.suffix.lower() in TABLE_SUFFIXES else None
    found = Comparison.of(find_groups(against, config.tags), find_groups(place, config.tags), overrides, listing)
    console.print(describe(found))
    if listing:
        write_table(listing, found.changes, overwrite=config.overwrite, titles=["change"])
    elif output:
        _write(output, json.dumps(found.report(), indent=2, ensure_ascii=False) + "\n", overwrite=config.overwrite)


def _tabulate(groups: list[Group], output: Path | None, *, overwrite: bool) -> None:
    keys, by_objective = ["name", *differing(groups)], defaultdict(list)
    for group in groups:
        named = replace(group, settings=group.settings | {"name": group.name})
        by_objective[group.finished[0].score_name].append(named)
    rankings = [Ranking.of(each, Goal.of(each)) for each in by_objective.values()]
    ranked = [place for ranking in rankings for place in ranking.ranked()]
    groups = [group for _, group in ranked]
    scores = [column for ranking in rankings for column in columns_of(ranking)]
    columns = [*scores, *columns_of(rankings[0], "parameters", "seconds")[-2:]]
    columns = [each for each in dict.fromkeys(columns) if any(group.mean(each.name) is not None for group in groups)]
    rows = means_table(groups, keys, columns)
    lines = [line for ranking in rankings for line in verdicts(ranking, keys)] if len(groups) > 1 else []
    console.print(f"{table(with_ranks(ranked, rows))}\n\n{labelled(lines)}".rstrip())
    if output and output.suffix.lower() in FORMATS:
        _write(output, FORMATS[output.suffix.lower()](rows, len(keys)), overwrite=overwrite)
    elif output:
        records = [
            {key: group.settings.get(key) for key in keys}
            | {"n": len(group.finished), "failed": group.failed}
            | {name: number for column in columns for name, number in column.numbers(group).items()}
            for group in groups
        ]
        _write(output, "\ufeff" + as_csv(records), overwrite=overwrite)  # without the mark, Excel guesses the encoding


def _write(path: Path, text: str, *, overwrite: bool) -> None:
    with writing(path, overwrite=overwrite) as draft:
        draft.write_bytes(text.encode(errors="backslashreplace"))
