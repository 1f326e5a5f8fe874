"""Chromium, kept to one server on loopback. Set CHROMIUM where it is not on the PATH."""

import os
import shutil
from contextlib import contextmanager

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PATIENCE_MS = 60_000


@contextmanager
def page_at(url):
    from playwright.sync_api import sync_playwright

    names = filter(None, (os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"))
    chromium = next(filter(None, map(shutil.which, names)), None)
    assert chromium, "Install Chromium, or set CHROMIUM to its path."
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=OFFLINE) as browser:
        page = browser.new_page(viewport={"width": 1600, "height": 2400})
        page.set_default_timeout(PATIENCE_MS)
        page.route(lambda other: not other.startswith(url.partition("/#")[0]), lambda route: route.abort())
        page.goto(url)
        yield page
