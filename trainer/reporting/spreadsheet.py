"""Keeps a spreadsheet from running the text in a CSV file."""

import re

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")


def looks_like_a_formula(text: str) -> bool:
    return bool(FORMULA.match(text)) and not NEGATIVE_NUMBER.fullmatch(text)


def as_text(cell: str) -> str:
    return f"'{cell}" if looks_like_a_formula(cell) else cell


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and looks_like_a_formula(cell[1:]) else cell
