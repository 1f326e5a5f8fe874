"""The dashboard of a sweep and an ordinary run, in Chromium."""

import pytest

from tests import running
from tests.browser.chromium import PATIENCE_MS, page_at
from tests.sweeps.tools import eventful_sweep, results
from tests.tensorboard_server import tensorboard

pytestmark = pytest.mark.browser


def texts(cells):
    """The table's cells are empty, and show their content through slots."""
    return cells.locator("slot").evaluate_all("all => all.map(slot => slot.assignedNodes()[0]?.textContent.trim())")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    eventful_sweep(folder / "sweep")
    running.fit(folder / "alone", "optimizer.lr=0.02")
    return folder


@pytest.fixture(scope="module")
def board(folder):
    with tensorboard(folder) as server:
        yield server


@pytest.mark.parametrize(
    ("width", "height", "scores"),
    [(1366, 768, ()), (1920, 1080, ("val_accuracy", "val_loss", "train_loss"))],
)
def test_the_first_screen_has_throughput_data_wait_and_the_scores_that_fit(board, width, height, scores):
    from playwright.sync_api import expect

    with page_at(board.url) as page:
        page.set_viewport_size({"width": width, "height": height})
        page.reload()
        for name in ("samples_per_sec", "data_wait_fraction", *scores):
            chart = page.locator("scalar-card", has_text=name).first.locator("line-chart")
            expect(chart).to_be_in_viewport(ratio=1, timeout=PATIENCE_MS)


def test_the_table_shows_every_run_with_its_values_and_its_best_score(folder, board):
    from playwright.sync_api import expect

    jobs = results(folder / "sweep")
    with page_at(f"{board.url}/#hparams") as page:
        rows = page.locator("tf-hparams-table-view tbody tr:visible")
        expect(rows).to_have_count(1 + len(jobs), timeout=PATIENCE_MS)
        headings = texts(page.locator("tf-hparams-table-view th"))
        alone, *shown = (dict(zip(headings, texts(row.locator("td")), strict=False)) for row in rows.all())
    assert (alone["Trial ID"], float(alone["optimizer.lr"])) == ("alone", 0.02)
    for row, job in zip(shown, jobs, strict=True):
        assert (row["Trial ID"], row["loss.action"]) == (f"sweep/{job['folder']}", job["loss.action"])
        assert float(row["optimizer.lr"]) == float(job["optimizer.lr"])
        if job["status"] == "finished":
            assert float(row["Overview/3_best_val_accuracy"]) == pytest.approx(float(job["val_accuracy"]), abs=1e-4)
