from xml.etree import ElementTree

import pytest

from benchmarks import report


def ran(*rates, role="peer", **extra):
    facts = {"status": "ok", "version": "1.0", "note": "", "settings": {"workers": 2}, "first_batch_seconds": 1.5}
    return {**facts, "role": role, "rates": rates, **extra}


def job(contenders, *targets):
    targets = [{"contender": name, "against": against, "ratio": ratio} for name, against, ratio in targets]
    return {"description": "A job", "machine": "a machine", "rounds": 3, "contenders": contenders, "targets": targets}


def test_ratios_are_taken_within_each_round_against_the_fastest_rival():
    result = job({"ours": ran(100, 50, 90), "steady": ran(10, 5, 10), "erratic": ran(1, 50, 1)})
    assert report.ratios(result, "ours", ["erratic", "steady"]) == [10, 10, 9]


def test_the_tables_say_what_was_met_missed_missing_and_failed():
    contenders = {
        "ours": ran(123_456, 100_000, 200_000, role="ours"),
        "stock": ran(1000, 1000, 1000),
        "ffcv": {"status": "missing", "error": "ffcv is not installed", "rates": []},
        "keras": {"status": "failed", "error": "a | b\n<c>", "rates": []},
    }
    targets = [("ours", ["stock"], 100), ("ours", ["stock"], 150), ("ours", ["ffcv"], 8)]
    lines = report.markdown({"augment": job(contenders, *targets)}).splitlines()
    assert {
        "| augment | ours | stock | 123× (100 to 200) | 100× | yes |",
        "| augment | ours | stock | 123× (100 to 200) | 150× | no |",
        "| augment | ours | ffcv | not measured | 8× |  |",
        "| ours | 123,000 (100,000 to 200,000) |  | 1.5 | workers=2 |  |",
        "| ffcv | missing |  |  |  | ffcv is not installed |",
        r"| keras | failed |  |  |  | a \| b \<c> |",
    } <= set(lines)


def test_growth_leaves_out_the_data_itself():
    small = ran(1100, bytes={"data": 1000, "peak": 1200, "steady": 1100})
    large = ran(1000, bytes={"data": 10_000, "peak": 10_300, "steady": 10_100})
    assert "| growth | +10% | +50% | +0% |" in report.markdown({"scale": job({"ours": small, "ours-10x": large})})


def test_the_chart_shows_our_default_and_the_peers_that_ran(tmp_path):
    pytest.importorskip("matplotlib")
    contenders = {
        "ours": ran(9000, role="ours"),
        "ours-4": ran(9900, role="ours"),
        "stock": ran(100),
        "ffcv": {"status": "missing", "error": "", "rates": []},
    }
    report.save(tmp_path, {"augment": job(contenders)})
    words = {text.strip() for text in ElementTree.parse(tmp_path / "results.svg").getroot().itertext()}
    assert {"augment", "ours", "9,000", "stock", "100"} <= words
    assert not {"ours-4", "ffcv"} & words
