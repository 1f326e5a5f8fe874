"""Pickles of plain data and NumPy arrays, read without running anything that the file names.

NumPy's own constructors can be talked into treating bytes as pointers, so a file reaches only these stand-ins.
"""

import io
import pickle
from collections import OrderedDict
from typing import Any

import numpy as np


class _Dtype:
    def __init__(self, code: str | bytes, *_flags: object) -> None:
        self.dtype = np.dtype(as_text(code))
        if self.dtype.kind not in "biufSUO":
            raise ValueError(f"it holds an array of the unsupported type {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        byte_order: Any = as_text(state[1])
        self.dtype = self.dtype.newbyteorder(byte_order)


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        version, shape, kind, fortran_order, content = state
        if kind.dtype.hasobject and len(content) != np.prod(shape):
            raise ValueError("an array in it does not match its shape")
        super().__setstate__((version, shape, kind.dtype, fortran_order, content))


def _from_buffer(content: bytes, kind: _Dtype, shape: tuple[int, ...], order: Any, axes: Any = None) -> np.ndarray:
    flat = np.frombuffer(content, kind.dtype)
    return flat.reshape(shape, order=order) if axes is None else flat.reshape(shape).transpose(axes)


_ADMITTED: dict[str, Any] = {
    "_codecs.encode": lambda text, _latin1: text.encode("latin1"),  # how Python 3 writes bytes in protocol 2
    "builtins.bytes": lambda: b"",
    "collections.OrderedDict": OrderedDict,
    "numpy.dtype": _Dtype,
    "numpy.ndarray": None,  # only ever an argument of _reconstruct
    "numpy._core.multiarray._reconstruct": lambda *_: _Array(0, np.uint8),
    "numpy._core.multiarray.scalar": lambda kind, content: np.frombuffer(content, kind.dtype).item(),
    "numpy._core.numeric._frombuffer": _from_buffer,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        modern = module.replace("numpy.core", "numpy._core").replace("__builtin__", "builtins")
        if f"{modern}.{name}" not in _ADMITTED:
            raise ValueError(f"it asks for {module}.{name}, and only plain data and NumPy arrays are unpickled")
        return _ADMITTED[f"{modern}.{name}"]


def unpickle(content: bytes) -> object:
    """Load plain data and arrays, or raise ValueError. Python 2's strings come back as bytes."""
    try:
        return _Unpickler(io.BytesIO(content), encoding="bytes").load()
    except ValueError:
        raise
    except Exception as error:  # pickle documents no closed list of what bad input raises
        raise ValueError(f"it is cut short or is not a pickle ({error})") from error


def as_text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
