"""One message for a data file that cannot be read, whatever its format."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainer.errors import UserError

# For one file that unpacks into memory. The largest published one, CIFAR-100's `train`, is 155 MB.
MAX_UNPACKED_BYTES = 4 * 2**30


@contextmanager
def reading(path: Path, kind: str, *parser_errors: type[Exception]) -> Iterator[None]:
    """Blame `path` for an OSError, a ValueError or one of `parser_errors` raised inside."""
    blamed: tuple[type[Exception], ...] = (OSError, ValueError, *parser_errors)
    try:
        yield
    except PermissionError as error:
        raise UserError(f"Cannot read {path}: permission denied. Make it readable, or change dataset.root.") from error
    except blamed as error:
        cause = "it is empty" if path.is_file() and path.stat().st_size == 0 else str(error).strip().rstrip(".")
        raise UserError(
            f"Cannot read {path} as {kind}: {cause}. Replace it, or move it away and let it be downloaded."
        ) from error
