"""A real S3 server on loopback, behind a front that can be slow and unreliable. It needs only the standard library.

with serving_s3(folder, delay=0.05) as server:  # each folder in `folder` is a bucket
    os.environ.update(server.environment)
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

KEY, SECRET = "test-key-id", "test-secret-value"
HOST = "127.0.0.1"
BUSY = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\n\r\n"
PIPE_BYTES = 1 << 20


def find_rclone():
    """Where `.ci/run` installs it, or on the PATH. None if it is in neither place."""
    return shutil.which("rclone", path=Path(__file__).parent.parent / ".tools" / "bin") or shutil.which("rclone")


class Front:
    """A process that passes requests on to the server. Each counts its own bytes, so give each node one."""

    def __init__(self, stack, server_port, delay):
        self._stack, self._server_port, self._delay = stack, server_port, delay
        arguments = [sys.executable, "-I", __file__, str(server_port), str(delay)]
        self.process = stack.enter_context(_running(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        self.url = f"http://{HOST}:{int(self.process.stdout.readline())}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.url,
            "FSSPEC_S3_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": HOST,
            "no_proxy": HOST,
        }

    def another(self):
        return Front(self._stack, self._server_port, self._delay)

    def misbehave(self, *faults):
        """The next requests meet these in turn: "drop" at once, "cut" in mid-answer, "503", or None for no fault."""
        self._ask(faults=faults)

    def counts(self):
        """The `bytes` sent, and the `requests` and `faults` seen, since the last call."""
        return self._ask()

    def _ask(self, **message):
        print(json.dumps(message), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


@contextmanager
def serving_s3(folder, delay=0.0, rclone=None, protocol="s3"):
    """Yields a `Front` that adds `delay` seconds to each request. With `protocol="http"`, a plain web server."""
    if not (rclone := rclone or find_rclone()):
        raise FileNotFoundError("rclone is not on the PATH: micromamba create -p .tools -c conda-forge rclone")
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    options = [f"--addr={HOST}:{port}", f"--config={os.devnull}", "--read-only", "--log-level=EMERGENCY"]
    # It would hash a whole file for each ETag, read ahead of a range, and not see a file change.
    options += ["--no-checksum", "--buffer-size=0", "--dir-cache-time=0s"]
    options += [f"--auth-key={KEY},{SECRET}", "--etag-hash="] * (protocol == "s3")
    with ExitStack() as stack:
        server = stack.enter_context(_running([str(rclone), "serve", protocol, str(folder), *options]))
        while not _is_listening(port):
            if server.poll() is not None:
                raise RuntimeError(f"rclone ended with status {server.returncode}")
            time.sleep(0.02)
        yield Front(stack, port, delay)


@contextmanager
def _running(arguments, **streams):
    with subprocess.Popen(arguments, text=True, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class _Relay:
    """What the front's process runs. Requests have no body, as the server is read-only."""

    def __init__(self, server_port, delay):
        self.server_port, self.delay = server_port, delay
        self.lock, self.faults = threading.Lock(), []
        self.counts = dict.fromkeys(("bytes", "requests", "faults"), 0)

    def run(self):
        listener = socket.create_server((HOST, 0), backlog=256)
        print(listener.getsockname()[1], flush=True)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
        for line in sys.stdin:  # which ends with the process that started this one
            with self.lock:
                if "faults" in (message := json.loads(line)):
                    self.faults, answer = message["faults"], None
                else:
                    answer, self.counts = self.counts, dict.fromkeys(self.counts, 0)
            print(json.dumps(answer), flush=True)

    def _accept(self, listener):
        while True:
            threading.Thread(target=self._requests, args=(listener.accept()[0],), daemon=True).start()

    def _requests(self, client):
        with suppress(OSError), client, socket.create_connection((HOST, self.server_port)) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = threading.Thread(target=self._answers, args=(server, client, cut := threading.Event()))
            answers.daemon = True
            answers.start()
            try:
                self._pass_on(client, server, cut)
            finally:
                _hang_up(client, server)
                answers.join()

    def _pass_on(self, client, server, cut):
        request = b""
        while part := client.recv(1 << 16):
            if not (request := request + part).endswith(b"\r\n\r\n"):
                continue
            with self.lock:
                fault = self.faults.pop(0) if self.faults else None
                self.counts["requests"] += 1
                self.counts["faults"] += bool(fault)
            time.sleep(self.delay)
            if fault == "drop":
                return
            if fault == "cut":
                cut.set()
            client.sendall(BUSY) if fault == "503" else server.sendall(request)
            request = b""

    def _answers(self, server, client, cut):
        with suppress(OSError), _mover(server, client) as move:
            while start := server.recv(1024, socket.MSG_PEEK):
                if cut.is_set():
                    client.sendall(start[:-1])
                    break
                moved = move()
                with self.lock:
                    self.counts["bytes"] += moved
        _hang_up(client, server)


@contextmanager
def _mover(source, target):
    """A function that moves what has arrived, within the kernel where that can be done, and tells how much."""
    if not hasattr(os, "splice"):
        yield lambda: target.sendall(part := source.recv(PIPE_BYTES)) or len(part)
        return
    import fcntl

    def move():
        left = moved = os.splice(source.fileno(), inlet, PIPE_BYTES)
        while left:
            left -= os.splice(outlet, target.fileno(), left)
        return moved

    outlet, inlet = os.pipe()
    with suppress(OSError):
        fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    try:
        yield move
    finally:
        os.close(outlet)
        os.close(inlet)


def _hang_up(*connections):
    for connection in connections:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    _Relay(int(sys.argv[1]), float(sys.argv[2])).run()
