import runpy

import pytest

import trainer
from tests.running import ROOT

SCRIPT = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))


@pytest.mark.slow
def test_the_generated_pages_are_current():
    for path, text in SCRIPT["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "Run: python docs/make_reference.py"


def test_the_reference_has_all_that_the_package_exports():
    assert set(trainer.__all__) <= set(SCRIPT["PUBLIC"]["trainer"])


def test_every_key_has_a_meaning():
    assert [key for key, _, _, meaning in SCRIPT["key_rows"]() if not meaning] == []


def test_a_default_is_what_a_command_gets():
    defaults = {key.strip("`"): default.strip("`") for key, _, default, _ in SCRIPT["key_rows"]()}
    config = trainer.compose(["model=custom", "model._target_=my_file.Net"])
    for section in ("train", "loader", "predict", "export"):
        for key, value in config[section].items():
            assert defaults[f"{section}.{key}"] == SCRIPT["as_typed"](value).strip("`")
