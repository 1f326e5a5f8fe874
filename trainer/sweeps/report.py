"""The ranking as results.csv and as the closing table."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trainer.config.checking import show
from trainer.config.overrides import shell_word
from trainer.reporting.spreadsheet import as_text
from trainer.reporting.text import duration, labelled, listed, table
from trainer.sweeps.ranking import Configuration, Ranking, Result
from trainer.sweeps.space import key_of
from trainer.sweeps.state import Goal, Job, Sweep, brief

_HEADINGS = {"samples_per_sec": "images/s", "data_wait_fraction": "data wait", "seconds": "time"}


def results_csv(ranking: Ranking) -> str:
    rows = []
    for rank, configuration in ranking.ranked():
        shared = {
            f"{ranking.column}_mean": configuration.mean(ranking.column),
            f"{ranking.column}_std": configuration.deviation(ranking.column),
            "jobs_finished": configuration.count("finished"),
            "jobs_failed": configuration.count("failed"),
        }
        for result in configuration.results:
            job, outcome = result.job, result.outcome
            row: dict[str, Any] = {"rank": rank, "job": job.number}
            row |= {key: _cell(value) for key, value in job.values.items()}
            row |= {"status": outcome.status, **result.metrics, **(shared if ranking.repeats else {})}
            rows.append(row | {"folder": _cell(job.folder), "error": outcome.error and _cell(outcome.error)})
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def closing(ranking: Ranking, sweep: Sweep, folder: Path) -> str:
    """Return the tables of the jobs, and the lines that name the winner."""
    blocks = [_jobs_table(ranking)]
    if ranking.repeats:
        blocks.append(_means_table(ranking))
    rank, best = ranking.ranked()[0]
    if rank:
        rows = [("Best", _verdict(ranking, best))]
        if rivals := ranking.rivals():
            rows.append(("Caution", _caution(rivals, ranking.repeats)))
        rows.append(("Repeat", _repeat_command(sweep, best, ranking.repeats)))
    elif any(result.outcome.status == "finished" for result in ranking.results):
        rows = [("Best", "none: jobs are ranked on validation data. Give dataset.val_fraction a share above 0.")]
    else:
        rows = [("Best", "none: no job has finished")]
    rows += [("Results", str(folder / "results.csv")), ("Compare", f"tensorboard --logdir {shell_word(str(folder))}")]
    return "\n" + "\n\n".join([*blocks, labelled(rows)])


def _caution(rivals: list[int], repeats: Sequence[str]) -> str:
    ranks = f"{'ranks' if len(rivals) > 1 else 'rank'} {listed(rivals)}"
    text = f"its lead over {ranks} is within the noise. To tell them apart takes more validation images"
    return text if "dataset.fold" in repeats else f"{text} or a sweep over dataset.fold=0,1,2,3,4"


def _repeat_command(sweep: Sweep, configuration: Configuration, repeats: Sequence[str]) -> str:
    """Return the command that trains the configuration again, with all its seeds or folds, in a new folder."""
    job = configuration.results[0].job
    over_chance = {key_of(text): text for text in sweep.arguments if key_of(text) in repeats}
    overrides = [over_chance.get(key_of(text), text) for text in job.overrides]
    words = [text for text in overrides if not key_of(text).startswith(("hydra.", "hydra/", "output_dir"))]
    if any("job.num" in word for word in words):
        words.append(f"hydra.job.num={job.number}")
    flags = ["--config-dir", sweep.config_dir] if sweep.config_dir else []
    if repeats:
        flags.append("-m")
    return " ".join(map(shell_word, ["python", "-m", "trainer", *flags, *words]))


def describe(result: Result, goal: Goal) -> str:
    """Return the figures of one finished job, on a line."""
    known = {column: value for column, value in result.metrics.items() if value is not None}
    return ", ".join(f"{_heading(column)} {_figure(goal, column, value)}" for column, value in known.items())


def _jobs_table(ranking: Ranking) -> str:
    keys = ranking.swept_keys
    rows = [["rank", "job", *keys, "status", *map(_heading, ranking.results[0].metrics)]]
    for rank, configuration in ranking.ranked():
        for result in configuration.results:
            values = _values(result.job, keys)
            figures = (_figure(ranking.goal, column, value) for column, value in result.metrics.items())
            rows.append([str(rank or "-"), str(result.job.number), *values, result.outcome.status, *figures])
    return table(rows)


def _means_table(ranking: Ranking) -> str:
    columns = list(ranking.results[0].metrics)
    keys = [key for key in ranking.swept_keys if key not in ranking.repeats]
    rows = [["rank", *keys, "finished", "failed", *map(_heading, columns)]]
    for rank, each in ranking.ranked():
        counts = [str(each.count(status)) for status in ("finished", "failed")]
        figures = (_mean(ranking.goal, each, column) for column in columns)
        rows.append([str(rank or "-"), *_values(each.results[0].job, keys), *counts, *figures])
    return f"Mean ± standard deviation over {' and '.join(ranking.repeats)}:\n{table(rows)}"


def _values(job: Job, keys: list[str]) -> list[str]:
    values = job.values
    return [brief(values.get(key, "-")) for key in keys]


def _verdict(ranking: Ranking, best: Configuration) -> str:
    job = best.results[0].job
    text = f"{_heading(ranking.column)} {_mean(ranking.goal, best, ranking.column)}"
    text = f"mean {text}" if ranking.repeats else f"{text}, in {job.folder}"
    if values := [f"{key}={brief(value)}" for key, value in job.values.items() if key not in ranking.repeats]:
        text = f"{' '.join(values)}: {text}"
    if any(result.outcome.status not in ("finished", "failed") for result in ranking.results):
        text += " (so far)"
    return text


def _mean(goal: Goal, configuration: Configuration, column: str) -> str:
    spread = column in (goal.column, f"test_{goal.headline}")
    mean, deviation = _figure(goal, column, configuration.mean(column)), configuration.deviation(column)
    return f"{mean} ± {_figure(goal, column, deviation)}" if spread and deviation is not None else mean


def _heading(column: str) -> str:
    return _HEADINGS.get(column, column.replace("_", " "))


def _figure(goal: Goal, column: str, value: float | None) -> str:
    if value is None:
        return "-"
    if column == "seconds":
        return duration(value)
    speeds = {"samples_per_sec": ",.0f", "data_wait_fraction": ".0%"}
    return format(value, speeds.get(column) or goal.score(column.partition("_")[2]).format)


def _cell(value: Any) -> str:
    return as_text(show(value)) if isinstance(value, str) else show(value)
