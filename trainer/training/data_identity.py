"""Recognizes a run's data on a resume, wherever it has moved."""

import zlib
from typing import Any

from trainer.datasets import Data, Split
from trainer.errors import UserError


def identify(data: Data) -> dict[str, Any]:
    identity: dict[str, Any] = {"class names": data.classes}
    fingerprints: dict[int, str] = {}
    for name, split in (("training", data.train), ("validation", data.val), ("test", data.test)):
        if split and id(split.images) not in fingerprints:
            fingerprints[id(split.images)] = split.images.fingerprint()
        identity[f"{name} images"] = identity_of(split, fingerprints[id(split.images)]) if split else None
        identity[f"{name} labels"] = zlib.crc32(split.labels[split.rows].data) if split else None
    return identity


def identity_of(split: Split, fingerprint: str = "") -> str:
    """Return what tells a split's images from any others. `fingerprint` is that of its images, if it is at hand."""
    return f"{fingerprint or split.images.fingerprint()}:{zlib.crc32(split.rows.data)}"


def refuse_other_data(saved: dict[str, Any], found: dict[str, Any], what: str = "run") -> None:
    if changed := [name for name in saved if saved[name] != found.get(name)]:
        raise UserError(
            f"The data has changed since this {what} began: its {', '.join(changed)} differ. "
            "Point dataset.root at the original data, with any dataset.corrections as they were, or start anew."
        )
