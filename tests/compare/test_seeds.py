from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from tests.compare.tools import compared, copy_of
from trainer.compare.comparison import Comparison
from trainer.compare.difference import Difference
from trainer.compare.finding import find_groups

A, B = [0.70, 0.74, 0.69, 0.77], [0.72, 0.75, 0.72, 0.78]


def store(real, folder, scores, first_seed=0, **keys):
    for seed, score in enumerate(scores, first_seed):
        copy_of(real, f"{folder}/{9 - seed if folder == 'b' else seed}", test=score, seed=seed, **keys)


@pytest.mark.slow
def test_seeds_are_paired_and_judged_as_scipy_does(real, capsys):
    store(real, "a", A)
    store(real, "b", [*B, 0.1], lr=0.5)
    report, expected = compared("a", "b"), stats.ttest_rel(B, A)
    assert (report["seeds"], report["samples"], report["settings"]) == (4, 50, {"optimizer.lr": [0.05, 0.5]})
    assert report["difference"] == pytest.approx(np.mean(B) - np.mean(A))
    assert report["interval"] == pytest.approx(list(expected.confidence_interval()))
    assert report["p"] == pytest.approx(expected.pvalue)
    shown = capsys.readouterr().out
    assert "B scores better than A" in shown
    assert "4 of its 5 runs" in shown


@pytest.mark.parametrize("first_seed", [0, 4])
@pytest.mark.slow
def test_groups_that_differ_only_by_chance_are_called_different_one_time_in_twenty(real, first_seed):
    random, (template,) = np.random.default_rng(0), find_groups(real)
    (run,) = template.results

    def side(seeds):
        headlines = [run.summary["headline"] | {"accuracy": random.normal(0.7, 0.01)} for _ in seeds]
        runs = [
            replace(run, config=run.config | {"seed": seed}, summary=run.summary | {"headline": headline})
            for seed, headline in zip(seeds, headlines, strict=True)
        ]
        return [replace(template, results=runs)]

    found = (Comparison.of(side(range(4)), side(range(first_seed, first_seed + 4)), [], None) for _ in range(2000))
    assert 0.035 < np.mean([each.difference.is_clear for each in found]) < 0.065


def test_copies_of_a_sample_add_no_evidence():
    differences = np.subtract(B, A)
    copied = Difference.paired(np.repeat(differences, 5), np.repeat(np.arange(4), 5))
    assert copied.interval == pytest.approx(tuple(stats.ttest_rel(B, A).confidence_interval()))


def test_of_several_configurations_validation_picks_the_one_that_is_tested(real):
    store(real, "a", A)
    store(real, "sweep/chosen", B, val=0.9, lr=0.2)
    store(real, "sweep/lucky", [0.99] * 4, val=0.8, lr=0.3)
    assert compared("a", "sweep")["settings"] == {"optimizer.lr": [0.05, 0.2]}
    assert compared("a", "sweep/luck*")["settings"] == {"optimizer.lr": [0.05, 0.3]}


def test_there_is_no_verdict_from_survivors_or_from_seeds_that_change_nothing(real, capsys):
    store(real, "a", A)
    store(real, "b", B, lr=0.5)
    copy_of(real, "b/diverged", seed=7, lr=0.5, summary={"status": "failed"})
    compared("a", "b")
    assert "None, since leaving out the runs that failed" in capsys.readouterr().out
    store(real, "low", [0.70] * 3)
    store(real, "high", [0.72] * 3, lr=0.5)
    assert compared("low", "high")["p"] is None
    assert "None, since every pair differs by the same amount" in capsys.readouterr().out
