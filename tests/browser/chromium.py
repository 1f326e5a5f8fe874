"""Chromium, kept to one server on loopback. Set CHROMIUM where it is not on the PATH."""

import os
import shutil
from contextlib import contextmanager

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PATIENCE_MS = 60_000
LAPTOP = {"width": 1366, "height": 768}


@contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    names = filter(None, (os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"))
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "Install Chromium, or set CHROMIUM to its path."
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=OFFLINE) as browser:
        yield browser


@contextmanager
def window_at(browser, url, **options):
    """Yield a page in a profile of its own. It must raise no error, and ask for nothing from elsewhere."""
    troubles, home = [], url.partition("/#")[0].partition("?")[0]
    with browser.new_context(**{"viewport": LAPTOP, **options}) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.add_init_script("AbortSignal.timeout = () => null")  # or a slow answer would pass for a lost connection
        context.route(lambda other: not other.startswith(home), lambda route: (troubles.append(route), route.abort()))
        context.on("weberror", lambda each: troubles.append(each.error))
        context.on("dialog", lambda each: (troubles.append(each.message), each.dismiss()))
        yield tab_at(context, url)
    assert not troubles


def tab_at(context, url):
    page = context.new_page()
    page.goto(url)
    return page


@contextmanager
def page_at(url):
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1600, "height": 2400})
        page.set_default_timeout(PATIENCE_MS)
        page.route(lambda other: not other.startswith(url.partition("/#")[0]), lambda route: route.abort())
        page.goto(url)
        yield page
