"""Cache files that carry a checksum, so that a damaged one counts as missing. Any process may write them."""

import uuid
from contextlib import suppress
from pathlib import Path

import xxhash

CHECKSUM_BYTES = 8


def load_checked(file: Path) -> bytes | None:
    with suppress(OSError), file.open("rb", buffering=0) as stream:
        checksum, content = stream.read(CHECKSUM_BYTES), stream.read()
        return content if xxhash.xxh3_64_digest(content) == checksum else None
    return None


def save_checked(file: Path, content: bytes) -> None:
    """Does nothing where the cache cannot be written."""
    draft = file.with_name(f".{uuid.uuid4().hex}")
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as stream:
                stream.writelines([xxhash.xxh3_64_digest(content), content])
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
