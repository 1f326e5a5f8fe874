"""Downloads that resume, and that take their final name only once their checksum is right."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import requests
import urllib3
from pydantic import Field
from requests.adapters import HTTPAdapter, Retry

from trainer.console import progress_bar
from trainer.datasets.damage import file_digest
from trainer.datasets.urls import without_secrets
from trainer.runs.files import move_into_place

HUGGING_FACE = "https://huggingface.co/"
CHUNK_BYTES = 2**16
BUSY_STATUSES = (429, 500, 502, 503, 504)
NETWORK_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError)


@dataclass(frozen=True)
class RemoteFile:
    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    checksum: Annotated[str, Field(pattern=r"^(md5:[0-9a-fA-F]{32}|sha256:[0-9a-fA-F]{64})$")]

    @property
    def partial_name(self) -> str:
        """The name while it downloads, which is unlike any that a browser or a user would give."""
        return f".{self.name}.{self.checksum[-8:]}.partial"

    def matches(self, path: Path) -> bool:
        algorithm, _, expected = self.checksum.partition(":")
        return file_digest(path, hashlib.new(algorithm, usedforsecurity=False)) == expected.lower()


@dataclass(frozen=True)
class Source:
    """A folder on a web server, with files that together make a whole data set."""

    url: Annotated[str, Field(pattern=r"^https?://")]
    files: Annotated[list[RemoteFile], Field(min_length=1)]

    def address(self, file: RemoteFile) -> str:
        address = f"{self.url.rstrip('/')}/{file.name}"
        if (mirror := os.environ.get("HF_ENDPOINT")) and address.startswith(HUGGING_FACE):
            return f"{mirror.rstrip('/')}/{address.removeprefix(HUGGING_FACE)}"
        return address


class DownloadError(Exception):
    """This address did not deliver the file. Another one may."""


def fetch(address: str, file: RemoteFile, folder: Path, timeout: float) -> None:
    """Download `file` into `folder`, going on from what an earlier attempt left. The caller holds the lock."""
    partial = folder / file.partial_name
    for _ in range(2 if partial.exists() else 1):  # a wrong checksum may be the fault of the earlier part
        if _complete(address, file, partial, timeout):
            move_into_place(partial, folder / file.name)
            return
        partial.unlink()
    raise DownloadError(f"what arrived does not have the checksum {file.checksum}")


def _complete(address: str, file: RemoteFile, partial: Path, timeout: float) -> bool:
    """Fetch the rest of a file, for as long as each attempt advances, and tell whether its checksum is right."""
    while not (partial.exists() and file.matches(partial)):
        before = _size(partial)
        try:
            _transfer(address, partial, timeout)
            return file.matches(partial)
        except NETWORK_ERRORS as error:
            if _size(partial) <= before:
                raise DownloadError(_explain(error, timeout)) from None
    return True


def _transfer(address: str, partial: Path, timeout: float) -> None:
    offset = _size(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={offset}-"} if offset else {})
    with _session() as session, session.get(address, headers=headers, stream=True, timeout=timeout) as response:
        if offset and response.status_code == requests.codes.range_not_satisfiable:
            return  # there is nothing more to get, and the checksum will judge what is here
        response.raise_for_status()
        appending = response.status_code == requests.codes.partial_content
        length = response.headers.get("Content-Length", "")
        title = f"{'Resuming' if appending else 'Downloading'} {without_secrets(address)}"
        partial.parent.mkdir(parents=True, exist_ok=True)
        with (
            partial.open("ab" if appending else "wb") as file,
            progress_bar(title, int(length) if length.isdecimal() else None, in_bytes=True) as advance,
        ):
            # Some servers label a .gz file as gzip-encoded, and its checksum is that of the packed bytes.
            for chunk in response.raw.stream(CHUNK_BYTES, decode_content=False):
                advance(file.write(chunk))


def _session() -> requests.Session:
    """Open a session that takes proxies from the environment, and asks a busy server twice more."""
    retry = Retry(
        total=2,
        connect=0,
        read=False,
        status_forcelist=BUSY_STATUSES,
        backoff_factor=0.25,
        raise_on_status=False,
        respect_retry_after_header=False,
    )
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def _explain(error: Exception, timeout: float) -> str:
    match error:
        case requests.HTTPError(response=response) if response is not None:
            return f"HTTP {response.status_code} {response.reason}"
        case requests.Timeout() | urllib3.exceptions.ReadTimeoutError():
            return f"no answer for {timeout:g} s (dataset.timeout)"
        case requests.exceptions.ProxyError():
            return "the proxy failed or refused (see HTTPS_PROXY and HTTP_PROXY)"
        case requests.exceptions.SSLError():
            return "the secure connection failed (REQUESTS_CA_BUNDLE names certificates to trust)"
        case requests.ConnectionError():
            return "could not connect"
        case urllib3.exceptions.ProtocolError():
            return "the connection broke off"
    return type(error).__name__  # its text may quote any part of an address


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
