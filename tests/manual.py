"""The code blocks of the manual's pages."""

import re

FILE_NAME = re.compile(r"(?:# @package .*\n)?# (\S+\.(?:py|yaml))\n")


def blocks(page, languages=r"\w*"):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    return [block for language, block in found if re.fullmatch(languages, language)]


def save_files(page, folder):
    """Save each block that names a file in its opening comment, as a reader would."""
    for block in blocks(page):
        if name := FILE_NAME.match(block):
            (folder / name[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / name[1]).write_text(block, encoding="utf-8")
