"""One message for a data file that cannot be read, whatever its format."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainer import host
from trainer.errors import UserError

# For one file that unpacks into memory. The largest published one, CIFAR-100's `train`, is 155 MB.
MAX_UNPACKED_BYTES = 4 * 2**30
DOWNLOAD_AGAIN = "Replace it, or move it away and let it be downloaded."


@contextmanager
def reading(path: Path, kind: str, *parser_errors: type[Exception], advice: str = DOWNLOAD_AGAIN) -> Iterator[None]:
    """Blame `path` for an OSError, a ValueError or one of `parser_errors` raised inside."""
    blamed: tuple[type[Exception], ...] = (OSError, ValueError, *parser_errors)
    try:
        yield
    except PermissionError as error:
        raise UserError(f"Cannot read {path}: permission denied. Make it readable, or change dataset.root.") from error
    except blamed as error:
        cause = "it is empty" if path.is_file() and path.stat().st_size == 0 else str(error).strip().rstrip(".")
        raise UserError(f"Cannot read {path} as {kind}: {cause}. {advice}") from error


def check_unpacked_size(path: Path, limit: int, advice: str) -> None:
    """Refuse a zip archive by the sizes that it declares, beyond which `zipfile` never reads."""
    with reading(path, "an archive", zipfile.BadZipFile, advice="Save it again."), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > limit:
        raise UserError(f"{path} unpacks to {size:,} bytes, more than the limit of {limit:,}. {advice}")
    check_fits_in_memory(path, size, advice)


def check_fits_in_memory(path: Path, size: int, advice: str) -> None:
    if size > (available := host.available_memory()):
        raise UserError(f"{path} unpacks to {size:,} bytes, and {available:,} bytes of memory are free. {advice}")
