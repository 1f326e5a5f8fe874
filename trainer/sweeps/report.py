"""A sweep's jobs as results.csv and as the closing tables."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from trainer.compare.groups import Group, differing
from trainer.compare.ranking import Ranking
from trainer.compare.result import CHANCE_KEYS, Result
from trainer.compare.table import as_csv, brief, columns_of, means_table, values_of, verdicts, with_ranks
from trainer.config.checking import show
from trainer.config.overrides import key_of, shell_word
from trainer.reporting.text import labelled, table
from trainer.sweeps.state import Job, Sweep

SPEED = ("samples_per_sec", "data_wait_fraction", "seconds")


class Report:
    """The ranking of a sweep, in which jobs that differ only by chance are one configuration."""

    def __init__(self, sweep: Sweep, folder: Path, results: Sequence[tuple[Job, Result, str]]) -> None:
        """Take each job with its result and its error."""
        self._sweep, self._folder = sweep, folder
        self._jobs = {result.folder: (job, job.values, error) for job, result, error in results}
        self._swept = list(dict.fromkeys(key for _, values, _ in self._jobs.values() for key in values))
        self._repeats = [key for key in reversed(CHANCE_KEYS) if key in self._swept]
        alike = defaultdict(list)
        for job, result, _ in results:
            shared = frozenset((key, show(value)) for key, value in self._shared(result).items())
            alike[shared if self._repeats else job.number].append(result)
        groups = [Group(own, own[0].choices | own[0].settings() | self._shared(own[0])) for own in alike.values()]
        self.ranking = Ranking.of(groups, sweep.goal)
        # Such as the optimizer that came with a model.
        self._unswept = [key for key in differing(groups) if key not in self._swept]
        self._columns = columns_of(self.ranking, *SPEED)

    def csv(self) -> str:
        rows = []
        for rank, group in self.ranking.ranked():
            means: dict[str, float | None] = {}
            for column in self._columns if self._repeats else ():
                means |= column.numbers(group) if column.has_spread else {}
            counts = {"jobs_finished": len(group.finished), "jobs_failed": group.failed} if self._repeats else {}
            for result in group.results:
                job, values, error = self._jobs[result.folder]
                row: dict[str, object] = {"rank": rank, "job": job.number}
                row |= {key: "null" if value is None else value for key, value in values.items()}
                row |= {key: group.settings.get(key) for key in self._unswept} | {"status": result.status}
                row |= {column.name: result.figure(column.name) for column in self._columns}
                rows.append(row | means | counts | {"folder": job.folder, "error": error})
        return as_csv(rows)

    def closing(self, tips: Sequence[tuple[str, str]] = ()) -> str:
        """Return the tables of the jobs, and the lines that name the winner."""
        ranked, blocks = self.ranking.ranked(), [self._jobs_table()]
        keys = [key for key in self._swept if key not in self._repeats]
        if self._repeats:
            means = with_ranks(ranked, means_table([group for _, group in ranked], keys + self._unswept, self._columns))
            blocks.append(f"Mean ± standard deviation over {' and '.join(self._repeats)}:\n{table(means)}")
        if lines := list(verdicts(self.ranking, keys)):
            if any(len(group.finished) + group.failed < len(group.results) for _, group in ranked):
                lines = [(label, f"{text} (so far)") for label, text in lines if label == "Best"]
            lines.append(("Repeat", self._repeat_command(ranked[0][1])))
        elif any(group.finished for _, group in ranked):
            lines = [("Best", "none: jobs are ranked on validation data. Give dataset.val_fraction a share above 0.")]
        else:
            lines = [("Best", "none: no job has finished")]
        lines += tips
        lines.append(("Results", str(self._folder / "results.csv")))
        lines.append(("Compare", f"tensorboard --logdir {shell_word(str(self._folder))}"))
        return "\n" + "\n\n".join([*blocks, labelled(lines)])

    def _shared(self, result: Result) -> dict[str, object]:
        return {key: value for key, value in self._jobs[result.folder][1].items() if key not in self._repeats}

    def _jobs_table(self) -> str:
        unswept = [] if self._repeats else self._unswept  # or the means show them
        rows = [["rank", "job", *self._swept, *unswept, "status", *(column.title for column in self._columns)]]
        for rank, group in self.ranking.ranked():
            for result in group.results:
                job, values, _ = self._jobs[result.folder]
                settings = [*(brief(values.get(key, "-")) for key in self._swept), *values_of(group, unswept)]
                figures = (column.shown(result.figure(column.name)) for column in self._columns)
                rows.append([str(rank or "-"), str(job.number), *settings, result.status, *figures])
        return table(rows)

    def _repeat_command(self, group: Group) -> str:
        """Return the command that trains the configuration again, with all its seeds or folds, in a new folder."""
        jobs = [self._jobs[result.folder][0] for result in group.results]
        over_chance = {key: ",".join(dict.fromkeys(show(job.values.get(key)) for job in jobs)) for key in self._repeats}
        dropped = ("hydra.", "hydra/", "output_dir")
        words = [text for text in jobs[0].overrides if key_of(text) not in over_chance]
        words = [text for text in words if not key_of(text).startswith(dropped)]
        words += [f"{key}={values}" for key, values in over_chance.items()]
        if any("job.num" in word for word in words):
            words.append(f"hydra.job.num={jobs[0].number}")
        flags = ["--config-dir", self._sweep.config_dir] if self._sweep.config_dir else []
        if self._repeats:
            flags.append("-m")
        return " ".join(map(shell_word, ["python", "-m", "trainer", *flags, *words]))


def describe(result: Result, sweep: Sweep) -> str:
    """Return the figures of one finished job, on a line."""
    columns = columns_of(Ranking(sweep.goal, [], [Group([result], {})]), *SPEED)
    figures = ((column, result.figure(column.name)) for column in columns)
    return ", ".join(f"{column.title} {column.shown(value)}" for column, value in figures if value is not None)
