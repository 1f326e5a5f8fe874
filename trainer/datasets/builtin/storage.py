"""Find a published data set under `dataset.root`, and download it when it is not there."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trainer.config.paths import absolute
from trainer.console import console
from trainer.datasets.base import Data
from trainer.datasets.builtin.download import DownloadError, RemoteFile, Source, fetch
from trainer.datasets.builtin.published import FormReader, NotThisData, Published
from trainer.datasets.cache.folder import place_of
from trainer.datasets.cache.store import Entry, locked
from trainer.datasets.split_names import plain
from trainer.datasets.urls import without_secrets
from trainer.errors import UserError
from trainer.runs.files import write_atomically

Sources = dict[str, Source | None]


@dataclass(frozen=True)
class Storage:
    """How one data set sits under a root."""

    dataset: Published
    layouts: Sequence[FormReader]  # in order of preference
    folder: str  # where torchvision reads the unpacked files
    download_folder: str  # where torchvision keeps what it downloaded
    unpack: Callable[[Path], Iterator[tuple[str, bytes]]]  # the names and contents inside one download

    def load(self, root: Path, download: bool, sources: Sources, timeout: float) -> Data:
        root = absolute(root)
        notes = [] if _reachable(root) else [f"the folder {root} does not exist"]
        if data := self._search(root, notes):
            return data
        with suppress(OSError):
            _lease = Entry(_stand_in_key(root))  # so that no other run evicts it while it is read or filled
        if data := self._search(stand_in := place_of(_stand_in_key(root)), notes):
            return data
        offered = [source for source in sources.values() if source]
        if _reachable(root) and root.is_file():
            raise UserError(f"dataset.root must be a folder that holds {self.dataset.title}, but {root} is a file.")
        if not (download and offered):
            why_not = "dataset.sources is empty" if download else "dataset.download is false"
            raise self._not_found(root, why_not, notes, offered)
        with suppress(OSError):
            root.mkdir(parents=True, exist_ok=True)
        destination, title = root if os.access(root, os.W_OK) else stand_in, self.dataset.title
        waiting = f"Waiting for another process to download {title} to {destination}"
        try:
            with locked(destination / f".{plain(title)}.lock", waiting):
                # Another process may have downloaded it while this one waited.
                return self._search(destination, []) or self._download(root, destination, offered, timeout, notes)
        except OSError as error:
            raise UserError(f"Cannot save {title} for {root}: {error}. Make room, or change dataset.root.") from error

    def _search(self, root: Path, notes: list[str]) -> Data | None:
        try:
            for place in self._places(root):
                for layout in self.layouts:
                    try:
                        if data := layout(place, self.dataset):
                            return data
                    except NotThisData as reason:
                        notes.append(str(reason))
        except OSError as error:
            raise UserError(f"Cannot read {error.filename or root}: {error.strerror}. Check dataset.root.") from error
        return None

    def _places(self, root: Path) -> list[Path]:
        """List where the files may be. Folders named after the data set come first, since a root may be shared."""
        if not _reachable(root):
            return []
        if not root.is_dir():
            return [root]  # perhaps the archive itself
        name = plain(self.dataset.title)
        inner = {name, "raw", "plaintext", plain(Path(self.folder).name)}

        def children(folder: Path, names: set[str]) -> list[Path]:
            return sorted(child for child in folder.iterdir() if plain(child.name) in names and child.is_dir())

        places = [root / self.folder]
        for base in (*children(root, {name}), root):
            places += [*children(base, inner), base]
        return [place for place in dict.fromkeys(places) if place.is_dir()]

    def _download(self, root: Path, destination: Path, sources: list[Source], timeout: float, notes: list[str]) -> Data:
        console.print(f"{self.dataset.title} is not in {root}, so it will be downloaded to {destination}")
        for reason in notes:
            console.print(f"  {reason}")
        failures = []
        for source in sources:
            try:
                for file in source.files:
                    self._obtain(source.address(file), file, destination, timeout)
            except DownloadError as error:
                failures.append(f"{without_secrets(source.address(file))}: {error}")
                continue
            for file in source.files:
                self._unpack(self._path(destination, file), destination / self.folder)
            if data := self._search(destination, notes):
                return data
            failures.append(f"{without_secrets(source.url)}: its files do not make up {self.dataset.title}")
        raise self._not_found(root, "every download failed", [*dict.fromkeys(notes), *failures], sources)

    def _obtain(self, address: str, file: RemoteFile, destination: Path, timeout: float) -> None:
        path = self._path(destination, file)
        if not os.path.lexists(path):
            fetch(address, file, path.parent, timeout)
        elif not (path.is_file() and file.matches(path)):
            raise UserError(
                f"{path} is in the way of the {self.dataset.title} download: it is damaged or is another file, "
                f"since its checksum is not {file.checksum}. Move it away, or change dataset.root."
            )

    def _unpack(self, download: Path, folder: Path) -> None:
        """Leave the files as torchvision would, which also makes later starts faster."""
        if download.suffix == ".parquet":
            return
        for name, content in self.unpack(download):
            if not os.path.lexists(folder / name):
                write_atomically(folder / name, content)

    def _path(self, root: Path, file: RemoteFile) -> Path:
        # Every Hugging Face data set uses the same file names, so those get a folder of their own.
        folder = plain(self.dataset.title) if file.name.endswith(".parquet") else self.download_folder
        return root / folder / file.name

    def _not_found(self, root: Path, why_not: str, notes: list[str], sources: list[Source]) -> UserError:
        lines = [f"{self.dataset.title} is not in {root}, and {why_not}.", *(f"  {note}" for note in notes)]
        lines.append("Set dataset.root to a folder that holds it" + (", or fetch it by hand:" if sources else "."))
        for number, source in enumerate(sources):
            lines.append(f"  {'or put' if number else 'put'} in {self._path(root, source.files[0]).parent}")
            lines += [f"    {without_secrets(source.address(file))}" for file in source.files]
        return UserError("\n".join(lines))


def _reachable(path: Path) -> bool:
    """Tell whether a path exists. `Path.exists` raises below a folder that may not be entered."""
    return os.access(path, os.F_OK)


def _stand_in_key(root: Path) -> str:
    """Name the cache entry that takes the downloads for a root that cannot be written to."""
    return f"downloads {hashlib.sha256(os.fsencode(root)).hexdigest()[:16]}"
