"""Renders the pages for a browser. `page/` beside this file holds their frame, style and keys."""

from pathlib import Path
from typing import Any

import jinja2

from trainer.console import printable


def render_page(module_file: str, **values: Any) -> str:
    """Fill in `page/index.html` of the folder that holds a module. Users' text stays text."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(each).with_name("page") for each in (module_file, __file__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.get_template("index.html").render(values)
