import importlib
import runpy

import trainer
from tests.running import ROOT

SCRIPT = runpy.run_path(str(ROOT / "docs" / "make_api.py"))


def test_the_page_is_current():
    assert SCRIPT["PAGE"].read_text(encoding="utf-8") == SCRIPT["page"](), "Run: python docs/make_api.py"


def test_each_name_is_where_the_page_says():
    for _, module, names in SCRIPT["PUBLIC"]:
        assert set(names) <= set(dir(importlib.import_module(module)))


def test_the_page_has_all_that_the_package_exports():
    assert set(trainer.__all__) <= {name for _, _, names in SCRIPT["PUBLIC"] for name in names}
