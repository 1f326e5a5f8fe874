"""Checks of data files, and one message for a file that cannot be read, whatever its format."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trainer import host, zips
from trainer.errors import TrainerError, UserError

# For one file that unpacks into memory. The largest published one, CIFAR-100's `train`, is 155 MB.
MAX_UNPACKED_BYTES = 4 * 2**30
DOWNLOAD_AGAIN = "Replace it, or move it away and let it be downloaded."


@contextmanager
def reading(
    path: Path, kind: str, advice: str = DOWNLOAD_AGAIN, blamed: tuple[type[Exception], ...] = (Exception,)
) -> Iterator[None]:
    """Blame `path` for what is raised inside. No parser has a closed list of what a damaged file leads it to."""
    try:
        if path.is_fifo() or path.is_char_device():  # opening it could wait for ever
            raise UserError(f"Cannot read {path} as {kind}: it is a pipe or a device. Save its contents to a file.")
        yield
    except TrainerError:
        raise
    except PermissionError as error:
        raise UserError(f"Cannot read {path}: permission denied. Make it readable, or change dataset.root.") from error
    except blamed as error:
        raise UserError(f"Cannot read {path} as {kind}: {_cause(path, error)}. {advice}") from error


def _cause(path: Path, error: Exception) -> str:
    if path.is_file() and path.stat().st_size == 0:
        return "it is empty"
    if isinstance(error, MemoryError):
        return "it is damaged, or too large for the free memory"
    return str(error).strip().rstrip(".") or "it is damaged"


def file_digest(path: Path, digest: Any) -> str:
    """Feed a file to a new hash of hashlib or xxhash, and return the result in hexadecimal."""
    with path.open("rb", buffering=0) as file:
        while block := file.read(2**18):
            digest.update(block)
    return digest.hexdigest()


def check_unpacked_size(path: Path, limit: int, advice: str) -> None:
    """Refuse a zip archive by the sizes that it declares, beyond which `zipfile` never reads."""
    with reading(path, "an archive", "Save it again."), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in zips.members(archive))
    if size > limit:
        raise UserError(f"{path} unpacks to {size:,} bytes, more than the limit of {limit:,}. {advice}")
    check_fits_in_memory(path, size, advice)


def check_fits_in_memory(path: Path, size: int, advice: str) -> None:
    if size > (available := host.available_memory()):
        raise UserError(f"{path} unpacks to {size:,} bytes, and {available:,} bytes of memory are free. {advice}")
