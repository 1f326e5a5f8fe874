"""NumPy's .npy and .npz files, read to their last byte: `np.load` stops where a header says, even a damaged one."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainer import zips
from trainer.datasets.damage import reading

Readers = dict[str, Callable[[], NDArray[Any]]]  # by name, so that only the arrays in use are read


def is_npz(path: Path) -> bool:
    with _as_numpy(path):
        return zips.is_zip(path)


def read_npy(path: Path) -> NDArray[Any]:
    with _as_numpy(path):
        # Copy-on-write, because torch warns about read-only arrays.
        array = np.lib.format.open_memmap(path, mode="c")
        return _checked(array, "it", goes_on=array.offset + array.nbytes < path.stat().st_size)


@contextmanager
def open_npz(path: Path) -> Iterator[Readers]:
    def read(member: zipfile.ZipInfo) -> NDArray[Any]:
        with _as_numpy(path), archive.open(member) as content:
            array = np.lib.format.read_array(content, allow_pickle=False)
            return _checked(array, member.filename, goes_on=bool(content.read(1)))

    with _as_numpy(path), zipfile.ZipFile(path) as archive:
        yield {member.filename.removesuffix(".npy"): partial(read, member) for member in zips.members(archive)}


def _checked(array: NDArray[Any], name: str, *, goes_on: bool) -> NDArray[Any]:
    if goes_on:
        raise ValueError(f"{name} goes on past the one array that its header announces")
    if array.dtype.kind == "U":
        array.tolist()  # fails on codes that are no characters
    return np.asarray(array)


def _as_numpy(path: Path) -> AbstractContextManager[None]:
    return reading(path, "NumPy arrays", "Save plain numeric or text arrays with np.savez or np.save.")
