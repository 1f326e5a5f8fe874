"""Every tab of a real run's dashboard, in Chromium."""

import re

import pytest

from tests import running
from tests.browser.chromium import PATIENCE_MS, page_at
from tests.tensorboard_server import tensorboard

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return folder, running.fit(folder / "run", "train.epochs=4", "train.log_every=3")


@pytest.fixture(scope="module")
def open_tab(run):
    with tensorboard(run[0]) as board, page_at(board.url) as page:

        def open_tab(name):
            page.get_by_role("tab", name=re.compile(rf"^\s*{name}\s*$", re.IGNORECASE)).click()
            return page

        yield open_tab


def wait_for(locator, count=1):
    from playwright.sync_api import expect

    expect(locator.locator("visible=true")).to_have_count(count, timeout=PATIENCE_MS)


def test_time_series_draws_cards(open_tab):
    page = open_tab("Time Series")
    page.get_by_role("combobox", name="Filter tags (regex)").fill("^val/")
    wait_for(page.locator("scalar-card line-chart"), 4)
    wait_for(page.locator("image-card img"), 2)


def test_scalars_draws_curves(open_tab):
    page = open_tab("Scalars")
    page.locator("tf-scalar-dashboard tf-tag-filterer input").fill("^throughput/")
    wait_for(page.locator("tf-category-paginated-view").first.locator(".line-plot path[d*=L]").first)
    wait_for(page.locator("tf-category-paginated-view").first.locator("tf-scalar-card"), 3)


def test_custom_scalars_draws_the_layout(open_tab):
    page = open_tab("Custom Scalars")
    cards = page.locator("tf-custom-scalar-multi-line-chart-card")
    wait_for(cards, 5)
    for card in cards.all():
        wait_for(card.locator(".line-plot path[d*=L]").first)


def test_images_shows_every_picture(open_tab):
    page = open_tab("Images")
    page.locator("tf-image-dashboard tf-tag-filterer input").fill(".")
    images = page.locator("tf-image-dashboard tf-category-paginated-view").first.locator("img[src*=individualImage]")
    wait_for(images, 5)
    for image in images.all():
        assert image.evaluate("image => image.decode().then(() => image.naturalWidth)") > 300


def test_pr_curves_draws_all_classes_together_and_each_alone(open_tab):
    page = open_tab("PR Curves")
    page.locator("tf-pr-curve-dashboard tf-tag-filterer input").fill("^test_pr")
    cards = page.locator("tf-pr-curve-dashboard tf-category-paginated-view").first.locator("tf-pr-curve-card")
    wait_for(cards, 11)
    wait_for(cards.first.locator(".line-plot path[d*=L]").first)


def test_text_shows_the_config_and_the_verdict(open_tab, run):
    page = open_tab("Text")
    page.locator("tf-text-dashboard tf-tag-filterer input").fill("")
    for text in ("batch_size: 32", run[1]["diagnosis"]["text"]):
        wait_for(page.locator("tf-text-dashboard").get_by_text(text).locator("visible=true").first)
