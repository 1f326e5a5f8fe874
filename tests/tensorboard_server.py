"""A real TensorBoard on loopback, asked through the HTTP API that its own pages use."""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests

PATIENCE_SECONDS = 120
STATUSES = ["STATUS_UNKNOWN", "STATUS_SUCCESS", "STATUS_FAILURE", "STATUS_RUNNING"]


@dataclass(frozen=True)
class Board:
    url: str

    def request(self, method, route, **arguments):
        with requests.Session() as session:
            session.trust_env = False  # a proxy could not reach loopback
            response = session.request(method, f"{self.url}/{route}", timeout=PATIENCE_SECONDS, **arguments)
        response.raise_for_status()
        return response

    def get(self, route, **params):
        """For example `get("data/plugin/scalars/scalars", run=".", tag="train/loss")`."""
        return self.request("GET", route, params=params).json()

    def post(self, route, body):
        return self.request("POST", route, json=body).json()

    def hparams(self):
        """The rows of the HParams tab by their names, each with its settings and its metrics."""
        groups = self.post("data/plugin/hparams/session_groups", {"allowedStatuses": STATUSES, "sliceSize": 100})
        return {
            group["name"]: group["hparams"] | {each["name"]["tag"]: each["value"] for each in group["metricValues"]}
            for group in groups["sessionGroups"]
        }


@contextmanager
def tensorboard(logdir):
    """Yield a server that has read everything in `logdir`. A run directly in that folder is named "."."""
    options = {"logdir": logdir, "host": "127.0.0.1", "port": 0, "load_fast": "false", "reload_task": "blocking"}
    command = [sys.executable, "-m", "tensorboard.main", "--reload_interval=0"]
    command += [f"--{name}={value}" for name, value in options.items()]
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch) / "log"
        with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
            try:
                yield Board(_address(server, log))
            finally:
                server.terminate()


def _address(server, log):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        if found := re.search(r"(http://127\.0\.0\.1:\d+)/", log.read_text(encoding="utf-8", errors="replace")):
            return found[1]
        time.sleep(0.1)
    raise RuntimeError(f"TensorBoard did not start:\n{log.read_text(encoding='utf-8', errors='replace')}")
