"""A sweep's HParams tab, in Chromium."""

import pytest

from tests.browser.chromium import PATIENCE_MS, page_at
from tests.sweeps.tools import eventful_sweep, results
from tests.tensorboard_server import tensorboard

pytestmark = pytest.mark.browser


def texts(cells):
    """The table's cells are empty, and show their content through slots."""
    return cells.locator("slot").evaluate_all("all => all.map(slot => slot.assignedNodes()[0]?.textContent.trim())")


def test_the_table_shows_every_job_with_its_values_and_results(tmp_path):
    from playwright.sync_api import expect

    eventful_sweep(tmp_path / "sweep")
    jobs = results(tmp_path / "sweep")
    with tensorboard(tmp_path / "sweep") as board, page_at(f"{board.url}/#hparams") as page:
        rows = page.locator("tf-hparams-table-view tbody tr:visible")
        expect(rows).to_have_count(len(jobs), timeout=PATIENCE_MS)
        headings = texts(page.locator("tf-hparams-table-view th"))
        shown = [dict(zip(headings, texts(row.locator("td")), strict=False)) for row in rows.all()]
    for row, job in zip(shown, jobs, strict=True):
        assert (row["Trial ID"], row["loss.action"]) == (f"sweep/{job['folder']}", job["loss.action"])
        assert float(row["optimizer.lr"]) == float(job["optimizer.lr"])
        if job["status"] == "finished":
            assert float(row["hparams/val_accuracy"]) == pytest.approx(float(job["val_accuracy"]), abs=1e-4)
