import json
import shlex
import shutil
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest

from tests.audit.spoilt import ODD_NAME, photo
from tests.browser.chromium import tab_at, window_at
from tests.labelling.heaps import ask, labels_in, running, small_backbone, truth, write_heap
from tests.training.frozen import COLOURS, write_weights
from trainer import cli

pytestmark = pytest.mark.browser
CLASSES = list(COLOURS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelling")
    write_weights(folder / "model.safetensors")
    write_heap(folder / "photos", 12)
    shutil.copy(folder / "photos" / "red-0.png", folder / "photos" / "red-copy.png")
    photo(1, COLOURS["red"]).save(folder / "photos" / f"red-{ODD_NAME}")
    return folder


def labelling(folder, table):
    overrides = "input=photos", f"label.file={table}", "label.count=12", *small_backbone(folder / "model.safetensors")
    return running(["-m", "trainer", "task=label", *overrides], folder)


@pytest.fixture(scope="module")
def address(folder):
    with labelling(folder, "labels.csv") as (_, address):
        yield address


@pytest.fixture
def table(folder, address):
    """Start afresh, as a user would, by deleting the files while the command runs."""
    for file in folder.glob("labels.*"):
        file.unlink()
    return folder / "labels.csv"


@pytest.fixture
def page(browser, address, table):
    with window_at(browser, address) as page:
        yield settled(page)


def settled(page):
    """Wait until all is saved, and the screen takes decisions."""
    page.locator("body:has(#status[data-state=saved]):has(#go-on:enabled):not(:has([aria-busy=true]))").wait_for()
    return page


def shown(page):
    return page.locator(".card").evaluate_all("cards => cards.map(each => each.title)")


def until(page, selector, text):
    page.locator(selector).filter(has_text=text).wait_for()


def add_classes(page, names=CLASSES):
    for name in names:
        page.keyboard.press("n")
        page.keyboard.type(f"{name}\n")
        until(page, "#classes", name)


def type_the_first_screen(page):
    add_classes(page)
    page.keyboard.type("".join(str(CLASSES.index(truth(name)) + 1) for name in shown(page)))
    until(page, "#go-on", "Confirm 12")
    settled(page)


def confirm(page, total):
    page.keyboard.press("Enter")
    until(page, "#total", f"{total} labelled")


def test_a_heap_is_labelled_by_keyboard_alone_and_the_pages_command_trains_on_it(page, table, tmp_path):
    type_the_first_screen(page)
    skipped, discarded, *_ = shown(page)
    assert len(labels_in(table)) == 12  # and none of the suggestions
    page.keyboard.type("sx")
    confirm(page, 22)
    settled(page)
    confirm(page, 34)
    settled(page)
    confirm(page, 35)
    until(page, "#empty:visible", "Every photo is decided")
    labels = labels_in(table)
    assert all(label == truth(path) for path, label in labels.items()) and not {skipped, discarded} & set(labels)
    assert not {"photos/red-0.png", "photos/red-copy.png"} <= set(labels)
    assert page.locator("#accuracy").inner_text() == "100%"
    assert not page.locator("footer:visible, .picked:visible").count()

    page.keyboard.type("vskip\n")
    until(page, "#hint", "Skipped: 1 to 1")
    page.keyboard.type(f"l{truth(skipped)}\n")
    until(page, "#total", "36 labelled")
    page.keyboard.press("t")
    assert "hard" not in page.locator("#train").inner_text()
    assert cli.main([*shlex.split(page.locator("#command").inner_text())[3:], f"output_dir={tmp_path / 'run'}"]) == 0
    assert json.loads((tmp_path / "run" / "summary.json").read_bytes())["train"]["samples"] == 36


def test_by_mouse_many_are_selected_and_classes_are_added_renamed_and_merged(page, table):
    def answer(text):
        page.get_by_role("combobox").fill(text)
        page.locator("#options > div").first.click()

    names, cards, odd = shown(page), page.locator(".card"), "<img src=x onerror=alert(1)>"
    cards.nth(0).click()
    cards.nth(2).click(modifiers=["Shift"])
    page.get_by_role("button", name="Label…").click()
    answer(odd)
    until(page, "#total", "3 labelled")
    page.get_by_role("button", name="New class").click()
    answer("second")
    cards.nth(4).drag_to(cards.nth(5))
    page.get_by_label("Give the class second").click()
    until(page, "#total", "5 labelled")
    before = dict.fromkeys(names[:3], odd) | dict.fromkeys(names[4:6], "second")
    assert labels_in(table) == before and odd in page.locator("#classes").inner_text()

    for old, new in ((odd, "first"), ("second", "First")):
        page.get_by_label(f"Give the class {old}").hover()
        page.get_by_label(f"Rename or merge {old}").click()
        answer(new)
        page.get_by_label(f"Give the class {old}").wait_for(state="detached")
    assert labels_in(table) == dict.fromkeys(before, "first")
    page.get_by_role("button", name="Undo").click()
    until(page, "#classes", "second")
    assert labels_in(table) == before | dict.fromkeys(names[:3], "first")

    cards.nth(7).dblclick()
    assert names[7] in page.locator("#viewer:visible").inner_text()
    page.get_by_role("button", name="Discard").click()
    until(page, "#set-aside", "Discarded")
    assert names[8] in page.locator("#viewer:visible").inner_text() and len(labels_in(table)) == 5


def test_a_held_enter_confirms_one_screen_and_undo_brings_it_back(page, table):
    type_the_first_screen(page)
    second = shown(page)
    page.keyboard.down("Enter")
    until(page, "#total", "24 labelled")
    settled(page).keyboard.down("Enter")
    page.keyboard.up("Enter")
    page.keyboard.press("Control+z")
    until(page, "#toast", "Undone")
    assert shown(page) == second and len(labels_in(table)) == 12


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_whole_screen_fits_a_laptop(browser, address, table, scheme):
    with window_at(browser, address, color_scheme=scheme, viewport={"width": 1366, "height": 650}) as page:
        boxes = [each.bounding_box() for each in settled(page).locator(".card, #go-on, #estimate").all()]
        assert len(boxes) == 14
        assert all(box["x"] + box["width"] <= 1366 and box["y"] + box["height"] <= 650 for box in boxes)


def test_a_second_tab_and_a_reload_lose_nothing(page, table):
    type_the_first_screen(page)
    other = settled(tab_at(page.context, page.url))
    first, stale = shown(other)[0], ask(page.url, "state").json()
    other.route("**/state?*", lambda route: route.fulfill(json=stale))  # so that it does not hear of the correction
    page.keyboard.type("lviolet\n")
    until(page, "#total", "13 labelled")
    other.keyboard.press("Enter")
    until(other, "#toast", "1 photo had been decided elsewhere")
    page.reload()
    until(page, "#total", "24 labelled")
    assert labels_in(table)[first] == "violet"


def save_as_a_spreadsheet(table, text):
    (draft := table.with_name("draft.csv")).write_text(text, "utf-16")
    draft.replace(table)


def test_a_spreadsheet_that_saves_an_old_copy_loses_nothing(page, table):
    type_the_first_screen(page)
    edited = table.read_text("utf-8-sig").replace(",red", ",rose")
    confirm(page, 24)
    later = list(labels_in(table).items())[12:]
    save_as_a_spreadsheet(table, edited)
    until(page, "#lacking", "lacks 12 labels")
    page.get_by_role("button", name="Leave them out").click()
    page.locator("#lacking").wait_for(state="hidden")
    page.keyboard.press("u")
    until(page, "#total", "24 labelled")
    save_as_a_spreadsheet(table, edited)
    page.get_by_role("button", name="Put them back").click()
    page.locator("#lacking").wait_for(state="hidden")
    assert list(labels_in(table).items())[12:] == later and "rose" in labels_in(table).values()


def test_confirming_a_screen_keeps_a_correction_that_the_file_has_lost(page, table):
    type_the_first_screen(page)
    old, corrected = table.read_text("utf-8-sig"), shown(page)[0]
    page.keyboard.type("lviolet\n")
    until(page, "#total", "13 labelled")
    save_as_a_spreadsheet(table, old)
    until(page, "#lacking", "lacks 1 label")
    confirm(page, 24)
    assert labels_in(table)[corrected] == "violet"


def test_what_is_done_while_the_next_screen_is_on_its_way_stands(page, table):
    type_the_first_screen(page)
    held = []
    page.route("**/screen?*", lambda route, _: held.append(route))
    confirm(page, 24)
    while not held:
        page.wait_for_timeout(20)
    page.keyboard.type("vred\n")
    until(page, "#hint", "red: 1 to")
    viewed = shown(page)
    page.keyboard.press("2")
    page.keyboard.type("nviolet\n")
    held[0].continue_()
    until(page, "#classes", "violet")
    assert shown(page) == viewed and labels_in(table)[viewed[0]] == CLASSES[1]
    page.keyboard.press("Escape")
    assert shown(page) and not set(shown(page)) & set(labels_in(table))


@contextmanager
def tunnel(address):
    """Forward another local port to the page's, as ssh -L does. Yield the address there, and a switch."""
    port, is_up = urlsplit(address).port, threading.Event()

    def carry(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def forward(near, *_):
        if is_up.is_set():
            with socket.create_connection(("127.0.0.1", port)) as far:
                threading.Thread(target=carry, args=(near, far), daemon=True).start()
                carry(far, near)

    is_up.set()
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), forward) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield address.replace(f"127.0.0.1:{port}", f"localhost:{server.server_address[1]}"), is_up
        finally:
            server.shutdown()


def test_the_page_works_through_a_tunnel_and_says_when_that_is_down(browser, address, table):
    with tunnel(address) as (near, is_up), window_at(browser, near) as page:
        add_classes(settled(page), ["red"])
        is_up.clear()
        until(page, "#trouble:visible", "connection is lost")
        page.keyboard.press("1")
        assert not page.locator(".decided").count() and not labels_in(table)
        is_up.set()
        settled(page).keyboard.press("1")
        until(page, "#total", "1 labelled")
        assert labels_in(table) == {shown(page)[0]: "red"}


def test_a_killed_command_has_saved_all_that_was_shown_as_saved(browser, folder):
    with labelling(folder, "killed.csv") as (process, address), window_at(browser, address) as page:
        type_the_first_screen(settled(page))
        skipped = shown(page)[0]
        page.keyboard.press("s")
        until(page, "#set-aside", "Skipped")
        process.kill()
        until(page, "#trouble:visible", "connection is lost")
    with labelling(folder, "killed.csv") as (_, address), window_at(browser, address) as page:
        until(settled(page), "#total", "12 labelled")
        assert not {skipped, *labels_in(folder / "killed.csv")} & set(shown(page))
