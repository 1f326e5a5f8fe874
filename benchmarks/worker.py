"""The process of one contender. It answers each line of JSON on standard input with one on standard output."""

import importlib
import importlib.metadata
import importlib.util
import json
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.timing import tune
from benchmarks.workload import Workload


def replies(requests: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Import, then set up and tune, then run a window for each further request."""
    request = next(requests)
    if request["checkout"]:
        # Only now, so that the contenders still come from these benchmarks and not from the checkout's own.
        sys.path.insert(0, request["checkout"])
    if not installed(request["package"]):
        yield {"status": "missing", "error": f"{request['package']} is not installed"}
        return
    module, function = request["start"].split(".")
    start = getattr(importlib.import_module(f"benchmarks.contenders.{module}"), function)
    yield {"version": version(request["package"])}

    request = next(requests)
    tuned = tune(partial(start, Workload(**request["workload"])), request["choices"], request["seconds"])
    yield {
        "settings": tuned.settings,
        "first_batch_seconds": tuned.first_batch_seconds,
        "trials": [{"settings": settings, "images_per_second": rate} for settings, rate in tuned.trials],
    }
    for request in requests:
        yield tuned.runner.run(request["seconds"])._asdict()


def installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except ModuleNotFoundError:  # its parent is missing
        return False


def version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return str(importlib.import_module(package).__version__)


def main() -> None:
    bytes(31 << 20)  # as trainer.host.reuse_freed_memory, or we alone would be spared the page faults
    # Libraries print, some from native code, so the replies get the real standard output to themselves.
    channel = os.fdopen(os.dup(1), "w", encoding="utf-8", buffering=1)
    os.dup2(2, 1)

    def fail(error: BaseException | None) -> None:
        traceback.print_exception(error)
        print(json.dumps({"status": "failed", "error": f"{type(error).__name__}: {error}"}), file=channel)

    # A loader whose thread has died would otherwise be waited for until the time-out.
    threading.excepthook = lambda failure: fail(failure.exc_value)
    try:
        for reply in replies(map(json.loads, sys.stdin)):
            print(json.dumps(reply), file=channel)
    except Exception as error:
        fail(error)


if __name__ == "__main__":
    main()
