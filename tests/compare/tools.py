"""The command, and stored runs with scores of a test's choosing."""

import csv
import json
from pathlib import Path

import yaml

from trainer.cli import main


def compared(against, run, *overrides):
    assert (
        main(["task=compare", f"run={run}", f"against={against}", "output=c.json", "overwrite=true", *overrides]) == 0
    )
    return json.loads(Path("c.json").read_text(encoding="utf-8"))


def read_csv(file):
    with Path(file).open(encoding="utf-8-sig", newline="") as lines:
        return list(csv.DictReader(lines))


def copy_of(run, folder, val=0.5, test=0.5, lr=None, summary=(), **keys):
    """Store the config and the summary of a real run again, with other values."""
    config = yaml.safe_load((run / "config.yaml").read_text(encoding="utf-8")) | keys
    config["optimizer"]["lr"] = lr or config["optimizer"]["lr"]
    stored = json.loads((run / "summary.json").read_text(encoding="utf-8")) | dict(summary)
    stored["val"]["accuracy"], stored["test"]["accuracy"], stored["headline"]["accuracy"] = val, test, test
    Path(folder).mkdir(parents=True)
    Path(folder, "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
    Path(folder, "summary.json").write_text(json.dumps(stored), encoding="utf-8")
    return Path(folder)
