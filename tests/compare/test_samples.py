"""Real runs, compared sample by sample. The oracles are task=evaluate's rows and SciPy."""

import shlex
import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tests.compare.tools import compared, read_csv
from tests.released.stored_data import write_data
from tests.running import fit
from tests.training.photos import add_photos
from trainer.cli import main
from trainer.runs.folder import RunFolder

pytestmark = pytest.mark.slow
STORED = Path(__file__).parents[1] / "released" / "stored"
SMALL = "model=mlp model.hidden=[8] train.threads=1 train.epochs=2 loader.batch_size=8 dataset.val_fraction=0.4"
FOLDER = "dataset=folder dataset.root=plain transform=normalize"


def train(folder, overrides):
    assert main([*SMALL.split(), *overrides.split(), f"output_dir={folder}"]) == 0


def answers(run, weights="last"):
    assert main(["task=evaluate", f"run={run}", f"weights={weights}", "output=rows.csv", "overwrite=true"]) == 0
    return {row["path"]: row for row in read_csv("rows.csv")}


def changes(a, b, paths):
    wrong = [{path for path in paths if rows[path]["label"] != rows[path]["predicted"]} for rows in (a, b)]
    return wrong[0] - wrong[1], wrong[1] - wrong[0]


def test_classes_are_counted_as_the_runs_predict_them(real, capsys):
    fit("b", "model=mlp", "train.threads=1")
    a, b = answers(real, "best"), answers("b", "best")
    fixed, broken = changes(a, b, a)
    report = compared(real, "b")
    assert (report["samples"], report["fixed"], report["broken"]) == (50, len(fixed), len(broken))
    assert fixed and broken
    by_class = {name: counts["fixed"] for name, counts in report["by_class"].items() if counts["fixed"]}
    assert by_class == Counter(a[path]["label"] for path in fixed)
    right = [[float(row["label"] == row["predicted"]) for row in rows.values()] for rows in (b, a)]
    assert report["interval"] == pytest.approx(list(stats.ttest_rel(*right).confidence_interval()))
    assert report["p"] == pytest.approx(stats.binomtest(len(fixed), len(fixed | broken)).pvalue)
    shown = capsys.readouterr().out
    assert "model lenet -> mlp\n" in shown
    assert "these two models only" in shown

    assert main(["task=compare", "run=b", f"against={real}", "output=changes.csv"]) == 0
    listed = {row["path"]: (row["change"], row["run_predicted"]) for row in read_csv("changes.csv")}
    assert listed == {path: ("fixed" if path in fixed else "broken", b[path]["predicted"]) for path in fixed | broken}
    assert main(shlex.split(shown.splitlines()[-3])[4:]) == 0
    assert compared("b", "b_repeats/0*")["interval"] == [0, 0]


def test_numbers_are_compared_by_their_errors(tmp_path):
    write_data(tmp_path)
    for run, lr in (("a", 0.001), ("b", 0.02)):
        train(run, f"objective=regression dataset=csv dataset.file=sizes.csv transform=normalize optimizer.lr={lr}")
    a, b = (
        np.array([abs(float(row["label"]) - float(row["predicted"])) for row in answers(run).values()]) for run in "ab"
    )
    report = compared("a", "b")
    assert (report["score"], report["fixed"], report["broken"]) == ("mae", (b < a).sum(), (b > a).sum())
    assert report["interval"] == pytest.approx(list(stats.ttest_rel(b, a).confidence_interval()), abs=1e-4)
    train("classes", FOLDER)
    assert main(["task=compare", "run=a", "against=classes"]) == 2


def test_tags_are_compared_by_their_mean_average_precision(tmp_path):
    write_data(tmp_path)
    for run, lr in (("a", 0.0001), ("b", 0.3)):
        train(run, f"objective=multilabel dataset=csv dataset.file=tags.csv transform=normalize optimizer.lr={lr}")
    a, b = answers("a"), answers("b")
    report = compared("a", "b")
    assert [report["fixed"], report["broken"]] == list(map(len, changes(a, b, a)))
    assert main(["task=compare", "run=[ab]", "output=t.csv"]) == 0
    scores = {row["name"]: float(row["headline_mean_average_precision_mean"]) for row in read_csv("t.csv")}
    assert report["difference"] == pytest.approx(scores["b"] - scores["a"])
    assert report["interval"][0] < report["difference"] < report["interval"][1]


def test_other_splits_are_compared_on_what_they_share_or_refused(tmp_path, capsys):
    write_data(tmp_path)
    train("a", FOLDER)
    train("b", f"{FOLDER} dataset.split_seed=1 optimizer.lr=0.001")
    a, b = answers("a"), answers("b")
    shared, report = a.keys() & b.keys(), compared("a", "b")
    assert 0 < len(shared) == report["samples"] < len(a)
    assert [report["fixed"], report["broken"]] == list(map(len, changes(a, b, shared)))
    for fold in range(2):
        train(f"fold{fold}", f"{FOLDER} dataset.fold={fold}")
    assert main(["task=compare", "run=fold0", "against=fold1"]) == 2
    assert "share no val sample" in capsys.readouterr().err

    shutil.copytree("plain", "all")
    assert compared("a", "b", "dataset=folder", "dataset.root=all", "split=auto")["samples"] == len(shared)


def test_validation_images_do_not_judge_the_weights_that_they_chose(tmp_path):
    add_photos(tmp_path / "plain", range(40))
    for seed, run in enumerate("ab"):
        train(run, f"{FOLDER} seed={seed} train.epochs=8 optimizer=adamw optimizer.lr=0.03")
    summaries = [RunFolder(Path(run)).read_summary() for run in "ab"]
    last, best = ([each[part]["accuracy"] for each in summaries] for part in ("headline", "val"))
    assert compared("a", "b")["scores"] == last != best == compared("a", "b", "weights=best")["scores"]


def test_each_run_is_scored_with_its_own_code(monkeypatch):
    source = """from torch import nn
def net(num_classes):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(num_classes), {})"""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    scores = []
    for run, layer in (("a", "nn.Identity()"), ("b", "nn.Hardshrink(9)")):
        Path("edited_net.py").write_text(source.format(layer))
        sys.modules.pop("edited_net", None)
        scores.append(fit(run, "model=custom", "model._target_=edited_net.net", "train.threads=1")["test"]["accuracy"])
    report = compared("a", "b")
    assert (report["scores"], list(report["code"]), report["settings"]) == (scores, ["edited_net.py"], {})


def test_runs_of_both_releases(tmp_path):
    write_data(tmp_path)
    shutil.copytree(STORED / "c1dd556/runs/folder", "runs/first")
    shutil.copytree(STORED / "a63ed3f/runs/sweep", "runs/sweep")
    assert main(["task=resume", "run=runs/first"]) == 0
    first, second = "runs/first", "runs/sweep/0_lr-0.03"
    a, b = answers(first), answers(second)
    shared, report = a.keys() & b.keys(), compared(first, second)
    assert [report["samples"], report["fixed"], report["broken"]] == [len(shared), *map(len, changes(a, b, shared))]
    assert report["settings"]["dataset.stable_split"] == [False, True]
    assert main(["task=compare", "run=runs", "output=t.csv"]) == 0
    assert sorted(row["name"] for row in read_csv("t.csv")) == ["first", "sweep"]
