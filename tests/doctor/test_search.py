"""The search and its report, on made-up speeds."""

import pytest

from trainer.doctor.costs import Cost
from trainer.doctor.report import Examination, Report
from trainer.doctor.search import OutOfTime, Search, knob_for

WORKERS = "loader.num_workers"


def searched(speeds, current, **examination):
    """`speeds` gives each worker count's speed, or a list of them for successive measurements."""

    def measure(changes):
        speed = speeds[changes.get(WORKERS, current)]
        speed = speed if not isinstance(speed, list) else speed.pop(0) if len(speed) > 1 else speed[0]
        if isinstance(speed, Exception):
            raise speed
        return speed

    search = Search(first := measure({}))
    search.turn(knob_for(WORKERS, speeds, current), measure)
    found = Examination("input-bound", 0.5, first, 1000, 100, examination.get("costs", []))
    return Report(found, search.trials, search.confirm(measure), 1000, [], search.untried, [])


def test_the_cheapest_of_the_fastest_wins():
    report = searched({0: 100, 1: 200, 2: 390, 4: 400, 8: 395}, current=0)
    assert (report.overrides, report.as_dict()["gain"]) == ([f"{WORKERS}=2"], 3.9)
    assert "3.90× as fast, from 100 to 390 images/s" in report.as_text()


def test_a_tie_is_nothing_to_gain():
    report = searched({0: 50, 2: 100, 4: 103}, current=2)
    assert (report.overrides, report.cheaper, report.as_dict()["gain"]) == ([], [], 1)
    assert "nothing to gain" in report.as_text()


def test_a_cheaper_tie_is_offered_but_not_as_a_gain():
    report = searched({0: 50, 2: 99, 8: 100}, current=8)
    assert (report.overrides, report.cheaper) == ([], [f"{WORKERS}=2"])


@pytest.mark.parametrize("lucky", [[108, 98], [130, 130, 100]])
def test_a_lucky_trial_is_not_recommended(lucky):
    assert searched({2: 100, 4: lucky}, current=2).overrides == []


def test_the_reported_gain_is_measured_afresh():
    assert searched({0: 100, 2: [500, 300]}, current=0).as_dict()["gain"] == 3


def test_failed_and_untried_settings_are_told_apart():
    report = searched({0: 100, 1: RuntimeError("no memory\nat all"), 2: OutOfTime()}, current=0)
    assert [(trial["overrides"], trial["error"]) for trial in report.as_dict()["trials"]] == [
        ([f"{WORKERS}=1"], "no memory")
    ]
    assert f"no time for {WORKERS}=2" in report.as_text()


def test_a_search_that_had_no_time_does_not_claim_there_is_nothing_to_gain():
    assert "nothing to gain" not in searched({0: 100, 2: OutOfTime()}, current=0).as_text()


def test_a_step_that_is_fused_away_is_not_blamed():
    costs = [Cost("crop", 90, "", is_paid=False), Cost("blur", 6, ""), Cost("fused pass", 2, "", is_step=False)]
    assert "the transform step 'blur', with 75%" in searched({0: 1}, current=0, costs=costs).as_text()
