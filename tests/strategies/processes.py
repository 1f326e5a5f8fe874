"""Real processes at little cost: they are forked from a server that has done nothing but import."""

import gc
import multiprocessing
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.running import TINY, environment
from tests.strategies.probes import wait_until
from trainer import cli
from trainer.training import ranks

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
# What a run imports as it goes.
PRELOADED = [
    *("torch._dynamo", "torch.distributed.run", "torchvision.transforms.v2"),
    *("trainer.tasks.resume", "trainer.sweeps.running", __name__),
]
if os.name == "posix":  # now, before any test starts the server
    multiprocessing.set_forkserver_preload(PRELOADED)
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


class Child:
    """`function(*arguments)` in a session of its own, as a shell would start it. Its result is the exit status."""

    def __init__(self, function, *arguments, gpus=False, **variables):
        context = multiprocessing.get_context("forkserver")
        self._scratch = tempfile.TemporaryDirectory()
        self._output = Path(self._scratch.name) / "output"
        variables = environment(**LOOPBACK, **variables, **({} if gpus else {"CUDA_VISIBLE_DEVICES": ""}))
        self._process = context.Process(target=_enter, args=(function, arguments, variables, self._output))
        self._process.start()
        self.pid = self._process.pid

    @property
    def output(self):
        return self._output.read_text(encoding="utf-8")

    def family(self):
        return psutil.Process(self.pid).children(recursive=True)

    def family_arguments(self):
        arguments = []
        for process in self.family():
            with suppress(psutil.NoSuchProcess):  # a short-lived one may have ended meanwhile
                arguments += process.cmdline()
        return arguments

    def reaches(self, marker):
        wait_until(lambda: marker.exists() or not self._process.is_alive())
        assert marker.exists(), self.output

    def ctrl_c_twice(self):
        os.killpg(self.pid, signal.SIGINT)
        time.sleep(0.5)
        assert self._process.is_alive(), self.output
        os.killpg(self.pid, signal.SIGINT)

    def wait(self, seconds=120):
        self._process.join(seconds)
        if self._process.is_alive():
            for process in [*self.family(), self._process]:
                process.kill()
            pytest.fail(f"still running after {seconds} s:\n{self.output}")
        return self._process.exitcode


def _enter(function, arguments, variables, output):
    os.setsid()
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    gc.freeze()
    multiprocessing.set_start_method(None, force=True)
    os.environ.clear()
    os.environ.update(variables)
    with output.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.exit(function(*arguments))


def launch_forking(arguments):
    """The command, whose launcher is as usual except that its ranks skip the new interpreter and its imports."""

    def fork_rank(command, env, **options):
        def serve():
            os.closerange(3, 1024)
            os.environ.update(env)
            sys.stdin = os.fdopen(0)
            ranks.serve(command[3])

        return subprocess.Popen(command, preexec_fn=serve, restore_signals=False, **options)  # noqa: PLW1509

    ranks.subprocess = SimpleNamespace(Popen=fork_rank, PIPE=subprocess.PIPE)
    return cli.main(arguments)


def free_port():
    """From below the ports that the system hands out, as another test could get one of those before it is used."""
    while True:
        port = 20_000 + secrets.randbelow(10_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def group(count, function, *arguments, **variables):
    """`count` processes with the variables that torchrun would give them."""
    shared = {"WORLD_SIZE": str(count), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), **variables}
    shared["LOCAL_WORLD_SIZE"] = str(count)
    return [Child(function, *arguments, RANK=str(rank), LOCAL_RANK=str(rank), **shared) for rank in range(count)]


def training(folder, *overrides):
    return [*TINY, f"hydra.run.dir={folder}", *overrides]


def resuming(folder, *overrides):
    return ["task=resume", f"run={folder}", *overrides]


def run(count, arguments, expect=0, **variables):
    """Run the command in one process, or in a group of `count`, and return the first one's output."""
    children = (
        group(count, cli.main, arguments, **variables) if count > 1 else [Child(cli.main, arguments, **variables)]
    )
    statuses = [child.wait() for child in children]
    assert statuses == (expect if isinstance(expect, list) else [expect] * count), [each.output for each in children]
    return children[0].output


def all_end(processes, seconds=60):
    assert processes
    wait_until(lambda: not any(map(_runs, processes)), seconds)


def _runs(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
