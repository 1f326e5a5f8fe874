"""Work out how a text file is encoded."""

import codecs
import re
from collections.abc import Callable
from functools import partial
from typing import BinaryIO

_BLOCK_BYTES = 16 * 2**20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_MOST_WORDS = 2000
_SIGNS = "\u00a0\u2018\u2019\u201c\u201d\u201e\u2013\u2014\u2026€£°±×µ©®™«»²"


def _latin(letters: str) -> Callable[[bytes, str], bool]:
    """Words in the Latin script have a few marked letters among plain ones."""
    pattern = re.compile(f"[{_SIGNS}]|(?=.*[a-z])(?!.*[^a-z]{{4}})[a-z{letters}{_SIGNS}]+", re.IGNORECASE)
    return lambda _, text: bool(pattern.fullmatch(text))


def _script(letters: str) -> Callable[[bytes, str], bool]:
    pattern = re.compile(f"[{letters}{_SIGNS}]+", re.IGNORECASE)
    return lambda _, text: bool(pattern.fullmatch(text)) and (text.islower() or text.istitle() or text.isupper())


def _pairs(everyday: bytes) -> Callable[[bytes, str], bool]:
    """East Asian code pages keep their everyday characters together, apart from the rare ones."""
    pattern = re.compile(b"(?:[@-~]|" + everyday + b")+")
    return lambda word, _: bool(pattern.fullmatch(word))


# Whether a word looks natural in each Windows code page; the first wins a tie. General detectors need running text,
# and a label table may hold only two words that are not ASCII.
_CODE_PAGES = {
    "cp1252": _latin("ßà-öø-ÿœšž"),
    "gb18030": _pairs(rb"[\xa1-\xa3\xb0-\xd7][\xa1-\xfe]"),  # includes GBK
    "cp1250": _latin("áâäçéíîóôöúüýßăąćčďđęěľłńňőřśşšţťůűźżž"),
    "cp1251": _script("\u0430-\u045f\u0491"),
    "cp932": _pairs(rb"[\x81-\x83\x88-\x98][\x40-\xfc]"),
    "cp950": _pairs(rb"[\xa1\xa4-\xc6][\x40-\xfe]"),
}


def detect_encoding(file: BinaryIO) -> tuple[str, bool]:
    """The encoding, and whether it is a guess. A ValueError when none fits."""
    start = file.read(4096)
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding, False
    even, odd = start[::2].count(0), start[1::2].count(0)
    if abs(even - odd) > len(start) / 8:
        return "utf-16-be" if even > odd else "utf-16-le", False
    if b"\0" in start:
        raise ValueError("it is not text")
    file.seek(0)
    decoder = codecs.getincrementaldecoder("utf-8")()
    for block in iter(partial(file.read, _BLOCK_BYTES), b""):
        try:
            decoder.decode(block, final=len(block) < _BLOCK_BYTES)
        except UnicodeDecodeError:
            return _guess_code_page(block), True
        if b"\n" not in block and b"\r" not in block:
            break  # the row is about to be refused for its length
    return "utf-8", False


def _guess_code_page(content: bytes) -> str:
    distinct = dict.fromkeys(re.findall(rb"[@-Za-z\x80-\xff]+", content))
    words = [word for word in distinct if not word.isascii()][:_MOST_WORDS]
    odd_words = {
        encoding: [word for word, text in zip(words, texts, strict=True) if not is_natural(word, text)]
        for encoding, is_natural in _CODE_PAGES.items()
        for texts in [[word.decode(encoding, "replace") for word in words]]
        if _decodes(content[: max(content.rfind(b"\n"), content.rfind(b"\r")) + 1], encoding)
    }
    best = min(odd_words, key=lambda encoding: len(odd_words[encoding]), default=None)
    if best is None:
        raise ValueError("its encoding is not one of the usual ones, so set dataset.encoding")
    suspects = words if best.startswith("cp125") else odd_words[best]  # two-byte characters pass for UTF-8 by chance
    if mixed := [word for word in suspects if len(word) > 3 and _decodes(word, "utf-8")]:
        raise ValueError(
            f"some of it is UTF-8, such as {mixed[0].decode()!r}, and some is not, so save it in one encoding "
            "or set dataset.encoding"
        )
    return best


def _decodes(content: bytes, encoding: str) -> bool:
    try:
        content.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True
