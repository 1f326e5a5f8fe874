"""Files behind fsspec, read by ranges. Requests are retried, and failures are told without anything secret."""

import io
import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import fsspec

from trainer.config.paths import is_url
from trainer.errors import RunError, TrainerError, UserError
from trainer.extras import import_extra
from trainer.reporting.log import log

T = TypeVar("T")

# For a protocol, its library and the extra that brings it.
EXTRAS = {
    **dict.fromkeys(("s3", "s3a"), ("s3fs", "s3")),
    **dict.fromkeys(("gs", "gcs"), ("gcsfs", "gcs")),
    **dict.fromkeys(("http", "https"), ("aiohttp", "http")),
}
# What the libraries call the facts that change with a file's content.
VERSION_FIELDS = ("ETag", "etag", "generation", "blob_id", "LastModified", "Last-Modified", "last_modified", "mtime")
FIRST_PAUSE, LONGEST_PAUSE, QUIET_SECONDS = 0.1, 4.0, 5.0
CHANGED = "Restore it, or start a new run on the data as it is now."


@dataclass
class Storage:
    root: str
    patience: float  # seconds for which a request is tried again
    _failing_since: float | None = None  # with no success since, so that waiting requests give up together
    _has_warned: bool = False

    @property
    def is_local(self) -> bool:
        return not is_url(self.root)

    @property
    def system(self) -> Any:
        return _system(self.root, os.getpid())

    def name(self, path: str) -> str:
        return os.path.normpath(path) if self.is_local else self.system.unstrip_protocol(path)

    def file(self, path: str) -> "File":
        def look() -> dict[str, Any]:
            self.system.invalidate_cache(path)  # a listing may be old, and words the facts differently
            return self.system.info(path)

        name = self.name(path)
        facts = self.ask(look, name)
        if facts["type"] != "file" or facts["size"] is None:
            raise UserError(f"{name} is not a file of a known size, so it cannot be read in parts. Save it as one.")
        return File(self, path, name, facts["size"], " ".join(str(facts.get(field, "")) for field in VERSION_FIELDS))

    def ask(self, request: Callable[[], T], name: str) -> T:
        """The libraries' errors are not chained, as they may quote a signed address."""
        pause, began = FIRST_PAUSE, None
        while self.is_local or not _is_exiting():
            try:
                answer = request()
            except (TrainerError, MemoryError):
                raise
            except Exception as error:
                if refusal := _refusal(error):
                    raise UserError(f"Cannot read {name}: {refusal}") from None
                problem = f"Cannot read {name}: {_told(error)}."
            else:
                self._failing_since, self._has_warned = None, False
                return answer
            now = time.monotonic()
            since = self._failing_since = self._failing_since or now
            began = min(began or now, since)
            if self.is_local or now - began >= self.patience:
                raise RunError(
                    f"{problem} Check the storage and the way to it, or raise dataset.timeout. "
                    "A run that had begun then continues from its last checkpoint with task=resume."
                )
            if now - began > QUIET_SECONDS and not self._has_warned:
                self._has_warned = True
                log.warning(f"{problem} Trying again for up to {self.patience:g} s.")
            time.sleep(min(pause, self.patience))
            pause = min(2 * pause, LONGEST_PAUSE)
        raise RunError(f"{name} was not read, as Python is exiting.")


@dataclass(frozen=True)
class File:
    storage: Storage
    path: str  # as its file system knows it
    name: str  # as a user does
    size: int
    version: str

    @property
    def key(self) -> str:
        return f"{self.name} {self.size} {self.version}"

    def read(self, start: int, stop: int) -> bytes:
        def request() -> bytes:
            content = self.storage.system.cat_file(self.path, start=start, end=stop)
            if len(content) > stop - start:
                raise UserError(
                    f"The server of {self.name} sends whole files when asked for a part. "
                    "Use one that serves range requests, or download the files."
                )
            if len(content) < stop - start:
                raise EOFError("the answer was cut short")
            return content

        def diagnosed() -> bytes:
            try:
                return request()
            except Exception:
                self.refuse_change()  # a file that has shrunk will not get better
                raise

        return self.storage.ask(diagnosed, self.name)

    def refuse_change(self) -> None:
        if self.storage.file(self.path) != self:
            raise UserError(f"{self.name} was replaced while it was being read. {CHANGED}")

    def open(self) -> "Ranges":
        return Ranges(self.read, self.size)

    @contextmanager
    def blamed(self, kind: str) -> Iterator[None]:
        """No parser has a closed list of what a damaged file leads it to."""
        try:
            yield
        except (TrainerError, MemoryError):
            raise
        except Exception as error:
            cause = (str(error).strip().rstrip(".") or "it is damaged") if self.size else "it is empty"
            raise UserError(f"Cannot read {self.name} as {kind}: {cause}. Fetch or write it again.") from error


class Ranges(io.RawIOBase):
    """A file object whose every read is one call of `read(start, stop)`."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size, self._at = read, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        stop = self._size if size < 0 else min(self._at + size, self._size)
        content = self._read(self._at, stop) if stop > self._at else b""
        self._at += len(content)
        return content

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)


@cache
def _system(root: str, _process: int) -> Any:
    """One for each process, as its connections do not survive a fork."""
    if not is_url(root):
        return fsspec.filesystem("file")
    protocol = root.partition("://")[0]
    if protocol in EXTRAS:
        import_extra(*EXTRAS[protocol], f"Reading from {protocol}://")
    try:
        return fsspec.url_to_fs(root)[0]
    except (ImportError, ValueError, OSError) as error:
        raise UserError(f"Cannot open {root}: {_told(error)}. Check dataset.root.") from None


def _is_exiting() -> bool:
    """Python waits for the threads that read ahead, and its only public sign of that is to refuse them new work."""
    with suppress(RuntimeError):
        _idle_pool(os.getpid()).submit(int)
        return False
    return True


@cache
def _idle_pool(_process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1)


def _refusal(error: BaseException) -> str:
    """Why asking again would not help, and the fix. Empty if it might."""
    if isinstance(error, FileNotFoundError) and str(error).startswith(("http://", "https://")):
        error = error.__cause__ or error  # fsspec reports any failure over HTTP as a missing file
    status = getattr(error, "status", None)
    if isinstance(error, FileNotFoundError | NotADirectoryError) or status == 404:
        return "it does not exist. Check dataset.root."
    if isinstance(error, PermissionError) or status in (401, 403):
        return "permission denied. Check its permissions and, for a URL, your credentials."
    if "Credential" in type(error).__name__:
        return (
            "no credentials were found. Put them where the storage's own tools look, such as AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY. For a public S3 bucket, set FSSPEC_S3_ANON=true."
        )
    return ""


def _told(error: BaseException) -> str:
    if isinstance(error, FileNotFoundError):
        error = error.__cause__ or error
    text = re.sub(r"(?<=://)[^/\s]*@|\?\S*=[^\s'\"]*", "", str(error))
    return text.strip().rstrip(".") or type(error).__name__
