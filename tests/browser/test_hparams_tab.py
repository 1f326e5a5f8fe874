"""A sweep's HParams tab, in Chromium."""

import pytest

from tests.browser.chromium import PATIENCE_MS, page_at
from tests.sweeps.tools import eventful_sweep, results
from tests.tensorboard_server import tensorboard

pytestmark = pytest.mark.browser


def test_the_table_shows_every_job_with_its_values_and_results(tmp_path):
    from playwright.sync_api import expect

    eventful_sweep(tmp_path / "sweep")
    jobs = results(tmp_path / "sweep")
    with tensorboard(tmp_path / "sweep") as board, page_at(f"{board.url}/#hparams") as page:
        rows = page.locator("tf-hparams-table-view tbody tr:visible")
        expect(rows).to_have_count(len(jobs), timeout=PATIENCE_MS)
        expect(page.locator("tf-hparams-table-view th")).to_contain_text(["optimizer.lr", "hparams/val_accuracy"])
        for row, job in zip(rows.all(), jobs, strict=True):
            expect(row.locator("td")).to_contain_text([job["folder"], job["loss.action"]])
            if job["status"] == "finished":
                figures = [f"{float(job[name]):#.5g}" for name in ("optimizer.lr", "test_accuracy", "val_accuracy")]
                expect(row.locator("td")).to_contain_text(figures)
