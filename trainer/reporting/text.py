"""Counts, lists, durations and tables, as plain text."""

import re
from collections.abc import Iterable, Mapping, Sequence

from rich.cells import cell_len

from trainer.console import printable

# An underscore inside a word is no emphasis. A colon or an @ would let an address become a link.
_MARKDOWN = re.compile(r"[][\\`*<>|&~$:@]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.")
_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "#$%&_{}"}
    | {each: f"{{{each}}}" for each in "[]*`"}  # which \\ would take as its own, or a font would join
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$"}
)


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"


def counted(number: int, noun: str) -> str:
    if number != 1:
        noun += "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}"


def as_overrides(values: Mapping[str, object]) -> str:
    """Return `key=value` for each of the values, which must need no quotes in a shell."""
    return " ".join(
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}" for key, value in values.items()
    )


def labelled(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"{label:<11}{text}" for label, text in rows)


def table(rows: Sequence[Sequence[str]]) -> str:
    """Set the first column left and the others right. Wide characters count twice, as in a terminal."""
    rows = [[printable(cell, keep="") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for first, *others in rows:
        cells = [" " * (width - cell_len(cell)) + cell for cell, width in zip(others, widths[1:], strict=True)]
        lines.append("   ".join([first + " " * (widths[0] - cell_len(first)), *cells]).rstrip())
    return "\n".join(lines)


def markdown_table(rows: Sequence[Sequence[str]], left: int) -> str:
    """Return a heading and rows as Markdown, with the first `left` columns set left. No cell is markup."""
    lines = [[_MARKDOWN.sub(r"\\\g<0>", printable(cell, keep="")) for cell in row] for row in rows]
    lines.insert(1, ["---" if column < left else "---:" for column in range(len(rows[0]))])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def latex_table(rows: Sequence[Sequence[str]], left: int) -> str:
    """Return the same as a `tabular`, which needs no package."""
    heading, *body = (
        " & ".join(printable(cell, keep="").translate(_LATEX).replace("--", "-{}-{}") for cell in row) + r" \\"
        for row in rows
    )
    begin = rf"\begin{{tabular}}{{{'l' * left}{'r' * (len(rows[0]) - left)}}}"
    return "\n".join([begin, r"\hline", heading, r"\hline", *body, r"\hline", "\\end{tabular}\n"])


def listed(items: Iterable[object], most: int = 8, separator: str = ", ") -> str:
    """Join the first `most` items, and say how many more there are."""
    texts = [str(item) for item in items]
    return separator.join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def row_list(numbers: Iterable[int]) -> str:
    numbers = list(numbers)
    return f"{'row' if len(numbers) == 1 else 'rows'} {listed(numbers)}"
