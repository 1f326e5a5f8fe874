"""The checks of a zip archive that `zipfile`, NumPy and torch leave out. Damage can raise any exception."""

import zipfile
from pathlib import Path

MAGIC = b"PK\x03\x04"
_ENTRY_MAGIC = b"PK\x01\x02"
_FOLDER_ATTRIBUTE = 0x10


def is_zip(path: Path) -> bool:
    """Tell whether a file is a zip archive.

    Judged by its start, since `zipfile.is_zipfile` looks at the end and so denies one that is cut short.
    """
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Return the list of contents, which no checksum covers."""
    for member in archive.infolist():
        hides_later_entries = _ENTRY_MAGIC in member.comment
        # torch's reader skips a folder, and hands out uninitialised memory in place of its bytes.
        passes_for_a_folder = member.external_attr & _FOLDER_ATTRIBUTE and member.file_size
        if hides_later_entries or passes_for_a_folder:
            raise zipfile.BadZipFile(f"its entry for {member.filename} is damaged")
    return archive.infolist()


def verify(path: Path) -> None:
    """Read each member to its end, where `zipfile` compares its checksum."""
    with zipfile.ZipFile(path) as archive:
        for member in members(archive):
            if member.CRC:  # torch writes 0 when told not to compute it
                with archive.open(member) as content:
                    while content.read(2**20):
                        pass
