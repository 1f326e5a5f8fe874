"""A web server on loopback that can misbehave in the ways real ones do."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FileServer(ThreadingHTTPServer):
    """Serves `files` by name below any folder but /gone/. Each request uses up the first of `faults`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.faults = []
        self.requests = []  # (path, first byte wanted)
        self.release = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.requests.append((self.path, start))
        fault = server.faults.pop(0) if server.faults else None
        content = server.files.get(self.path.rpartition("/")[2])
        if fault == "silent":
            server.release.wait()
        elif isinstance(fault, int) or content is None or "/gone/" in self.path:
            self.send_error(fault or 404)
        elif start >= len(content):
            self.send_error(416)
        else:
            self._send(content, 0 if fault == "no ranges" else start, fault)

    def _send(self, content, start, fault):
        if fault == "held":
            self.server.release.wait()
        body = bytes(len(content) - start) if fault == "garbled" else content[start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        if fault == "labelled gzip":
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(kind=FileServer, *arguments):
    with kind(*arguments) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.release.set()
            server.shutdown()
