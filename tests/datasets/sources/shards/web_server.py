"""A web server on loopback that serves ranges of a folder's files, and answers as the Hugging Face Hub does."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

REPOSITORY = "datasets/someone/pets"


class WebServer(ThreadingHTTPServer):
    """Each request for a file uses up the first of `faults`: a status, "gated" or "silent"."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.folder, self.revisions = folder, {}
        self.faults, self.requests, self.sent = [], [], 0
        self.stalling_folders = set()
        self.release = threading.Event()
        self.commit()

    def commit(self):
        """Serve the folder as it is now. The earlier commits stay."""
        files = {path.relative_to(self.folder).as_posix(): path.read_bytes() for path in self.folder.rglob("*.*")}
        self.head = f"{len(self.revisions):040x}"
        self.revisions["main"] = self.revisions[self.head] = files


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, unquote(urlsplit(self.path).path)
        server.requests.append(self.path)
        if tree := re.fullmatch(rf"/api/{REPOSITORY}/tree/(\w+)/?(.*)", path):
            files = server.revisions[tree[1]]
            entries = [
                {"type": "file", "path": name, "size": len(body), "oid": hashlib.sha1(body).hexdigest()}
                for name, body in files.items()
                if name.startswith(tree[2])
            ]
            self._send(200, json.dumps(entries).encode())
        elif path.startswith(f"/api/{REPOSITORY}"):
            self._send(200, json.dumps({"id": "someone/pets", "sha": server.head}).encode())
        elif path.endswith("/") or "." not in path:
            self._send_listing(path.strip("/"))
        else:
            revision, name = re.fullmatch(rf"/(?:{REPOSITORY}/resolve/(\w+)/)?(.*)", path).groups("main")
            self._send_file(server.revisions[revision].get(name))

    do_HEAD = do_GET

    def _send_listing(self, folder):
        if folder in self.server.stalling_folders:
            self.server.stalling_folders.remove(folder)
            self.server.release.wait()
            return
        links = [f'<a href="{each.name}{"/" * each.is_dir()}">' for each in (self.server.folder / folder).iterdir()]
        self._send(200, "".join(links).encode(), {"Content-Type": "text/html"})

    def _send_file(self, body):
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "silent":
            self.server.release.wait()
        elif fault == "gated":
            self._send(403, b"", {"X-Error-Code": "GatedRepo"})
        elif fault or body is None:
            self._send(fault or 404, b"")
        elif span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            self.server.sent += len(part := body[int(span[1]) : int(span[2]) + 1])
            self._send(206, part)
        else:
            self._send(200, body)

    def _send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
