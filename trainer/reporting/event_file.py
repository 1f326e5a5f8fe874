"""Writes TensorBoard's event files, named so that it reads a run's files in the order they were begun."""

import struct
import time
from pathlib import Path
from typing import Any

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary

from trainer.places import accessing

PREFIX = "events.out.tfevents."


def next_event_path(run: Path, label: str) -> Path:
    """Return a path that sorts after the run's event files, which TensorBoard reads in order and only once.

    A name starts with the time, which alone does not settle it: a run may be resumed within the second, or on a
    machine whose clock is behind.
    """
    stamps = (file.name.removeprefix(PREFIX).partition(".")[0] for file in run.glob(f"{PREFIX}*"))
    latest = max((int(stamp) for stamp in stamps if stamp.isdecimal()), default=0)
    return run / f"{PREFIX}{max(int(time.time()), latest + 1):010d}.{label}"


class EventFile:
    """Appends each event before its call returns, so a kill loses none."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._append(file_version="brain.Event:2")

    def add(self, summary: Summary, step: int) -> None:
        self._append(step=step, summary=summary)

    def purge_from(self, step: int) -> None:
        """Have TensorBoard forget what earlier files say of `step` and later ones."""
        self._append(step=step, session_log=SessionLog(status=SessionLog.START))

    def _append(self, **fields: Any) -> None:
        event = Event(wall_time=time.time(), **fields).SerializeToString()
        with accessing(self._path), self._path.open("ab") as stream:
            stream.write(_with_checksum(struct.pack("<Q", len(event))) + _with_checksum(event))


def _with_checksum(data: bytes) -> bytes:
    """Append TFRecord's masked CRC-32C. TensorBoard's writer computes it in Python, which is slow on pictures."""
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
