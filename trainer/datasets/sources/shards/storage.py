"""Files behind fsspec, read by ranges. Requests are retried, and failures are told without anything secret."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import fsspec
from fsspec.spec import AbstractBufferedFile

from trainer.config.paths import is_url
from trainer.datasets.urls import without_secrets
from trainer.errors import RunError, TrainerError, UserError
from trainer.extras import import_extra
from trainer.reporting.log import log

T = TypeVar("T")
R = TypeVar("R")

# For a protocol, its library and the extra that brings it.
EXTRAS = {
    **dict.fromkeys(("s3", "s3a"), ("s3fs", "s3")),
    **dict.fromkeys(("gs", "gcs"), ("gcsfs", "gcs")),
    **dict.fromkeys(("http", "https"), ("aiohttp", "http")),
}
# What the libraries call the facts that change with a file's content.
VERSION_FIELDS = ("ETag", "etag", "generation", "blob_id", "LastModified", "Last-Modified", "last_modified", "mtime")
FIRST_PAUSE, LONGEST_PAUSE, QUIET_SECONDS = 0.1, 4.0, 5.0
FILES_AT_ONCE = 8
# A request that the server finds fault with gets the same answer every time, unless the fault is its timing.
FINAL_STATUSES = {*range(400, 500), 501, 505} - {408, 425, 429}
CHANGED = "Restore it, or start a new run on the data as it is now."


@dataclass
class Storage:
    """The file system that a root lies in."""

    root: str
    patience: float  # seconds for which a request is tried again
    _failing_since: float | None = None  # with no success since, so that waiting requests give up together
    _has_warned: bool = False

    @property
    def is_local(self) -> bool:
        return not is_url(self.root)

    @property
    def silence(self) -> float:
        """Seconds without a byte after which a request has failed. That leaves time to try it again."""
        return self.patience / 4

    @property
    def system(self) -> Any:
        return _system(self.root, self.silence, os.getpid())

    def name(self, path: str) -> str:
        return os.path.normpath(path) if self.is_local else self.system.unstrip_protocol(path)

    def facts(self, path: str) -> dict[str, Any]:
        self.system.invalidate_cache(path)  # a listing may be old, and words the facts differently
        return self.system.info(path)

    def fetch(self, path: str, start: int, stop: int) -> bytes:
        # A file system with no cat_file of its own opens a buffered file, which would read megabytes ahead.
        is_buffered = getattr(self.system.cat_file, "__func__", None) is fsspec.AbstractFileSystem.cat_file
        return self.system.cat_file(path, start=start, end=stop, **({"cache_type": "none"} if is_buffered else {}))

    def files(self, paths: list[str]) -> list["File"]:
        return list(side_by_side(self.file, paths))

    def file(self, path: str) -> "File":
        name = self.name(path)
        facts = self.ask(lambda: self.facts(path), name)
        if facts["type"] != "file" or facts["size"] is None:
            raise UserError(f"{name} is not a file of a known size, so it cannot be read in parts. Save it as one.")
        version = " ".join(str(facts.get(each, "")) for each in VERSION_FIELDS)
        return File(self, path, name, facts["size"], version, Path(path).stat().st_ctime if self.is_local else 0)

    def ask(self, request: Callable[[], T], name: str) -> T:
        """Make a request, again while that may help. Errors are not chained, as they may quote a signed address."""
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
    touched: float = field(default=0, compare=False)  # a local file's change time, which no copying tool can keep

    @property
    def key(self) -> str:
        return f"{self.name} {self.size} {self.version} {self.touched}"

    def read(self, start: int, stop: int) -> bytes:
        return self.storage.ask(partial(self._read_once, start, stop), self.name)

    def _read_once(self, start: int, stop: int) -> bytes:
        try:
            content = self.storage.fetch(self.path, start, stop)
            if len(content) < stop - start:
                raise EOFError("the answer was cut short")
        except Exception:
            self.refuse_change()  # a file that has shrunk will not get better
            raise
        if len(content) > stop - start:
            raise UserError(
                f"The server of {self.name} sends whole files when asked for a part. "
                "Use one that serves range requests, or download the files."
            )
        return content

    def refuse_change(self) -> None:
        if self.storage.file(self.path) != self:
            raise UserError(f"{self.name} was replaced while it was being read. {CHANGED}")

    def open(self) -> "Ranges":
        return Ranges(self.read, self.size)

    @contextmanager
    def blamed(self, kind: str) -> Iterator[None]:
        """Blame the file for what is raised inside. No parser has a closed list of what damage leads it to."""
        try:
            yield
        except (TrainerError, MemoryError):
            raise
        except Exception as error:
            cause = (str(error).strip().rstrip(".") or "it is damaged") if self.size else "it is empty"
            raise UserError(f"Cannot read {self.name} as {kind}: {cause}. Fetch or write it again.") from error


class Ranges(AbstractBufferedFile):  # type: ignore[misc]
    """A file object whose every read is one call of `read(start, stop)`."""

    __hash__ = object.__hash__  # fsspec's asks a file system

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._fetch_range = lambda start, stop: read(start, min(stop, size))
        super().__init__(None, "", cache_type="none", size=size)


def side_by_side(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map in threads, for work that mostly waits on storage."""
    pool = ThreadPoolExecutor(FILES_AT_ONCE, "index")
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@cache
def _system(root: str, silence: float, _process: int) -> Any:
    """Open the file system, once in each process, as its connections do not survive a fork."""
    if not is_url(root):
        return fsspec.filesystem("file")
    protocol = root.partition("://")[0].rpartition("::")[2]
    if protocol in EXTRAS:
        import_extra(*EXTRAS[protocol], f"Reading from {protocol}://")
    options = {protocol: _http_options(silence)} if protocol in ("http", "https") else {}
    try:
        system = fsspec.url_to_fs(root, **options)[0]
    except (ImportError, ValueError, OSError) as error:
        raise UserError(f"Cannot open {root}: {_told(error)}. Check dataset.root.") from None
    if root.startswith(("http://", "https://")):
        # fsspec takes a folder that it fails to list for an empty one, and hands on_error to the top folder only.
        system._walk = partial(system._walk, on_error=_raise_unless_missing)
    return system


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _http_options(silence: float) -> dict[str, Any]:
    """Have aiohttp use the environment's proxy, and end a request when it stalls and not when it is merely long."""
    from aiohttp import ClientTimeout

    configured = fsspec.config.apply_config(fsspec.get_filesystem_class("http"), {}).get("client_kwargs", {})
    timeout = ClientTimeout(total=None, sock_connect=silence, sock_read=silence)
    return {"client_kwargs": {"trust_env": True, "timeout": timeout, **configured}}


def _is_exiting() -> bool:
    """Tell whether Python is waiting for threads to end. Its only public sign of that is to refuse new work."""
    with suppress(RuntimeError):
        _idle_pool(os.getpid()).submit(int)
        return False
    return True


@cache
def _idle_pool(_process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1)


def _refusal(error: BaseException) -> str:
    """Say why asking again would not help, and what would. Empty if it might."""
    if isinstance(error, FileNotFoundError) and str(error).startswith(("http://", "https://")):
        error = error.__cause__ or error  # fsspec reports any failure over HTTP as a missing file
    status = _status(error) or _status(error.__cause__ if isinstance(error, OSError) else None)
    if "GatedRepoError" in (type(error).__name__, type(error.__cause__).__name__):
        return "the repository is gated. Ask for access on its page, and put your token in HF_TOKEN."
    if isinstance(error, PermissionError) or status in (401, 403):
        return "permission denied. Check its name, its permissions and, for a URL, your credentials."
    if isinstance(error, FileNotFoundError | NotADirectoryError) or status == 404:
        return "it does not exist. Check dataset.root."
    if status in FINAL_STATUSES and not isinstance(error, TimeoutError):  # S3 gives a timeout the status 400
        return f"the server refuses it with HTTP {status}. Check dataset.root, and any proxy on the way."
    if "Credential" in type(error).__name__:
        return (
            "no credentials were found. Put them where the storage's own tools look, such as AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY. For a public S3 bucket, set FSSPEC_S3_ANON=true."
        )
    return ""


def _status(error: Any) -> Any:
    """Find the HTTP status in an error of botocore, httpx, requests, aiohttp or gcsfs."""
    if isinstance(response := getattr(error, "response", None), dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(response, "status_code", None) or getattr(error, "status", None) or getattr(error, "code", None)


def _told(error: BaseException) -> str:
    if isinstance(error, FileNotFoundError):
        error = error.__cause__ or error
    return without_secrets(str(error)).strip().rstrip(".") or type(error).__name__
