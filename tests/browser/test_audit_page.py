import json
import shlex
import shutil

import pytest
from PIL import Image

import trainer
from tests.audit.spoilt import ODD_NAME, audit, recipe, rows_of, write_spoilt
from tests.browser.chromium import tab_at, window_at
from tests.training.frozen import write_weights
from trainer import cli
from trainer.config import validate
from trainer.datasets import load_data

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_weights(tmp_path_factory.mktemp("weights") / "model.safetensors")


@pytest.fixture(scope="module")
def audited(tmp_path_factory, weights):
    folder = tmp_path_factory.mktemp("audit")
    overrides = [*recipe(write_spoilt(folder / "photos"), weights), "dataset.overlap=keep"]  # with its leak
    trainer.fit(trainer.compose([*overrides, "dataset.val_fraction=0", f"output_dir={folder / 'run'}"]))
    return overrides, (audit(folder / "audit", f"run={folder / 'run'}", "split=test") / "index.html").as_uri()


@pytest.fixture(scope="module")
def copied(tmp_path_factory, weights):
    """An audit of data in which one photo is there four times, and one is in two classes."""
    root = write_spoilt(tmp_path_factory.mktemp("copies") / "photos")
    for width in (48, 64, 80):
        Image.open(root / "train/blue/5.png").resize((width, width * 3 // 4)).save(root / f"train/blue/5-{width}.png")
    Image.open(root / "train/red/6.png").resize((128, 96)).save(root / "train/blue/misfiled.png")
    shutil.copy(root / "train/red/7.png", root / "test/blue/misfiled.png")
    overrides = recipe(root, weights)
    return overrides, (audit(root.with_name("audit"), *overrides) / "index.html").as_uri()


@pytest.fixture
def page(browser, audited):
    with window_at(browser, audited[1]) as page:
        yield page


@pytest.fixture
def copies_page(browser, copied):
    with window_at(browser, copied[1]) as page:
        yield page


def card(page, issue, name):
    return page.locator(f"#{issue} article", has=page.get_by_text(name, exact=True))


def saved(page, folder):
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(file := folder / download.value.suggested_filename)
    page.keyboard.press("Escape")
    return file


def decisions(page, folder):
    return [(row["path"], row["action"], row["label"]) for row in rows_of(saved(page, folder))]


def removed(page, folder):
    return {path for path, action, _ in decisions(page, folder) if action == "remove"}


def decided(page):
    return int(page.locator("#decided").inner_text().split()[0])


def test_the_page_opens_alone_with_its_pictures_and_with_names_as_text(page):
    messages, requests = [], []
    page.on("console", lambda message: messages.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.reload()
    assert page.locator(".advice li").count() == 3
    assert ODD_NAME in "".join(page.locator("#label .path").all_inner_texts())
    decoded = "images => Promise.all(images.map(each => (each.loading = 'eager', each.decode())))"
    assert len(page.locator("img").evaluate_all(decoded)) > 20
    assert not messages and [each for each in requests if not each.startswith("data:")] == [page.url]


def test_decisions_made_by_keyboard_outlive_a_reload_and_are_applied_by_training(page, audited, tmp_path):
    for key in "jar":
        page.keyboard.press(key)
    for issue, key in (("leak", "a"), ("outlier", "x")):
        page.locator(f"#{issue} .suspect").first.press(key)
    page.get_by_text("Accept the rest").last.press("Enter")
    page.reload()
    assert decided(page) == 5
    rows = rows_of(file := saved(page, tmp_path))
    assert [row["action"] for row in rows] == ["relabel", "keep", "remove", "remove", "remove"]
    assert {row["path"] for row in rows[:2]} == {f"train/blue/{ODD_NAME}", "train/red/wrong.png"}
    assert [row["path"] for row in rows[2:]] == ["train/red/3.png", "train/green/smaller.jpg", "train/green/stray.png"]
    data = load_data(validate(trainer.compose([*audited[0], f"dataset.corrections={file}"])).dataset.unsplit)
    assert data.details["corrections"].items() >= {"relabelled": 1, "removed": 3}.items()


def test_two_tabs_keep_each_others_decisions(page):
    other = tab_at(page.context, page.url)
    card(page, "label", "train/red/wrong.png").press("a")
    other.get_by_role("link", name="Duplicates").first.click()
    card(other, "outlier", "train/green/stray.png").press("x")
    page.locator("#decided", has_text="2 of").wait_for()
    page.reload()
    assert decided(page) == 2


def test_no_key_acts_on_a_card_that_is_out_of_sight(page):
    page.keyboard.press("j")
    page.locator("#confidence").scroll_into_view_if_needed()
    page.keyboard.press("x")
    assert decided(page) == 0


def test_a_held_key_and_a_double_click_decide_once_and_can_be_undone(page, tmp_path):
    page.keyboard.press("j")
    for _ in range(20):
        page.keyboard.down("x")
    page.keyboard.up("x")
    assert decided(page) == 1
    page.keyboard.press("u")
    assert decided(page) == 0
    card(page, "label", "train/red/wrong.png").get_by_text("Accept").dblclick()
    assert decisions(page, tmp_path) == [("train/red/wrong.png", "relabel", "green")]
    page.keyboard.press("ArrowDown")
    assert page.locator("#leak .suspect:focus").count() == 1
    page.keyboard.press("u")
    assert decided(page) == 0


def test_any_class_can_be_given(page, tmp_path):
    card(page, "label", "train/red/wrong.png").press("l")
    page.keyboard.type("BL\n")
    page.locator("#decided", has_text="1 of").wait_for()
    assert decisions(page, tmp_path) == [("train/red/wrong.png", "relabel", "blue")]


def test_the_command_after_saving_trains_on_the_saved_file(page, tmp_path):
    card(page, "outlier", "train/green/stray.png").press("x")
    with page.expect_download() as download:
        page.get_by_role("button", name="Save corrections").click()
    folder = tmp_path / "Ann's downloads, new"
    download.value.save_as(folder / download.value.suggested_filename)
    assert f"~/Downloads/{download.value.suggested_filename}" in page.locator("#command").inner_text()
    page.get_by_label("Folder").fill(str(folder))
    assert cli.main([*shlex.split(page.locator("#command").inner_text())[3:], f"output_dir={tmp_path / 'run'}"]) == 0
    assert json.loads((tmp_path / "run" / "summary.json").read_bytes())["train"]["samples"] == 93


def test_every_copy_is_shown_and_the_best_stays_unless_swapped(copies_page, tmp_path):
    four = card(copies_page, "duplicate", "train/blue/5.png")
    assert four.locator(".fate").all_inner_texts() == ["Stays", "Goes", "Goes", "Goes"]
    copies_page.locator("#duplicate .all").click()
    smaller = {f"train/blue/5-{width}.png" for width in (48, 64, 80)}
    assert removed(copies_page, tmp_path) == {*smaller, "train/blue/misfiled.png", "train/green/smaller.jpg"}
    four.press("w")
    assert removed(copies_page, tmp_path) & {*smaller, "train/blue/5.png"} == smaller ^ {
        "train/blue/5.png",
        "train/blue/5-80.png",
    }


def test_a_copy_stays_when_another_card_removes_the_one_that_was_to(copies_page, tmp_path):
    pair = card(copies_page, "duplicate", "train/blue/misfiled.png")
    pair.get_by_role("button", name="Keep this one").click()
    assert removed(copies_page, tmp_path) == {"train/red/6.png"}
    card(copies_page, "label", "train/blue/misfiled.png").get_by_role("button", name="Remove").click()
    assert removed(copies_page, tmp_path) == {"train/blue/misfiled.png"}


def test_accepting_the_rest_spares_the_test_split_and_leaves_a_doubtful_leak_open(copies_page, tmp_path):
    copies_page.locator("#leak .all").click()
    assert removed(copies_page, tmp_path) == {"train/red/3.png"}
    assert "1 card left for you" in copies_page.locator("#toast").inner_text()


def test_rejected_copies_are_counted_by_the_next_audit_and_can_be_reopened(browser, copies_page, copied, tmp_path):
    for each in copies_page.locator("#leak .suspect, #duplicate .suspect").all():
        each.press("r")
    again = audit(tmp_path / "audit", *copied[0], f"dataset.corrections={saved(copies_page, tmp_path)}")
    with window_at(browser, (again / "index.html").as_uri()) as page:
        assert not page.locator("#leak .suspect:visible, #duplicate .suspect:visible").count()
        page.locator("#leak").get_by_text("2 that you decided before").click()
        card(page, "leak", "train/red/3.png").press("a")
        assert removed(page, tmp_path) == {"train/red/3.png"}


def test_a_cell_of_the_confusion_matrix_opens_its_photos_with_their_heat_maps(page):
    shown = page.locator(".cell:visible .path")
    assert shown.all_inner_texts() == ["test/green/mistake.png"] and page.locator(".cell:visible .heat").count() == 1
    page.get_by_label("blue taken for blue").press("Enter")
    assert sorted(shown.all_inner_texts()) == [f"test/blue/{number}.png" for number in range(30, 38)]
    assert page.locator("#confidence svg").count() == 2


def test_the_threshold_chart_gives_its_numbers(page):
    page.locator("#threshold svg").hover(position={"x": 2, "y": 50})
    expected = "At 0.00, 100.0% of the answers are kept, and 96.2% of those are right."
    assert page.locator("#threshold output").inner_text() == expected
