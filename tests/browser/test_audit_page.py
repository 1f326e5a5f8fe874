import pytest

import trainer
from tests.audit.spoilt import ODD_NAME, audit, recipe, rows_of, write_spoilt
from tests.browser.chromium import page_at
from tests.training.frozen import write_weights
from trainer.config import validate
from trainer.datasets import load_data

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    overrides = recipe(write_spoilt(folder / "photos"), write_weights(folder / "model.safetensors"))
    trainer.fit(trainer.compose([*overrides, "dataset.val_fraction=0", f"output_dir={folder / 'run'}"]))
    return overrides, (audit(folder / "audit", f"run={folder / 'run'}") / "index.html").as_uri()


def test_the_page_opens_alone_with_its_pictures_and_with_names_as_text(audited):
    with page_at(audited[1]) as page:
        troubles, requests = [], []
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda each, event=event: troubles.append((event, each)))
        page.on("request", lambda request: requests.append(request.url))
        page.reload()
        assert page.locator(".advice li").count() == 3
        assert ODD_NAME in "".join(page.locator("#label .path").all_inner_texts())
        decoded = "images => Promise.all(images.map(each => (each.loading = 'eager', each.decode())))"
        assert len(page.locator("img").evaluate_all(decoded)) > 20
        assert not troubles and [each for each in requests if not each.startswith("data:")] == [audited[1]]


def test_decisions_made_by_keyboard_outlive_a_reload_and_are_applied_by_training(audited, tmp_path):
    overrides, url = audited
    with page_at(url) as page:
        for key in "jar":
            page.keyboard.press(key)
        for issue, key in (("leak", "a"), ("outlier", "x")):
            page.locator(f"#{issue} .suspect").first.press(key)
        page.get_by_text("Accept the rest").last.press("Enter")
        page.reload()
        assert page.locator("#decided").inner_text().startswith("5 of")
        with page.expect_download() as download:
            page.keyboard.press("s")
        download.value.save_as(file := tmp_path / download.value.suggested_filename)
    rows = rows_of(file)
    assert [row["action"] for row in rows] == ["relabel", "keep", "remove", "remove", "remove"]
    assert {row["path"] for row in rows[:2]} == {f"train/blue/{ODD_NAME}", "train/red/wrong.png"}
    assert [row["path"] for row in rows[2:]] == ["train/red/3.png", "train/green/smaller.jpg", "train/green/stray.png"]
    data = load_data(validate(trainer.compose([*overrides, f"dataset.corrections={file}"])).dataset)
    assert data.details["corrections"] == {"relabelled": 1, "removed": 3}


def test_a_cell_of_the_confusion_matrix_opens_its_photos(audited):
    with page_at(audited[1]) as page:
        shown = page.locator(".cell:visible .path")
        assert shown.all_inner_texts() == ["test/green/mistake.png"]
        page.get_by_label("blue taken for blue").press("Enter")
        assert sorted(shown.all_inner_texts()) == [f"test/blue/{number}.png" for number in range(30, 38)]
        assert page.locator("#confidence svg").count() == 2
