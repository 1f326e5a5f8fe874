"""Loopback stand-ins for the servers of MLflow and Weights & Biases, which answer 503 while they are down."""

import gzip
import json
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Service:
    def __init__(self):
        self.down = None  # a part of the paths that fail; "/" for all
        self.answering = threading.Event()
        self.answering.set()
        self.refused, self.received = 0, b""

    @contextmanager
    def serving(self):
        service = self

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
                body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
                service.answering.wait()
                if service.down and service.down in url.path:
                    service.refused += 1
                    status, answer = 503, b"Service Unavailable"
                else:
                    service.received += body
                    fields = json.loads(body) if self.command == "POST" else dict(parse_qsl(url.query))
                    status, answer = 200, json.dumps(service.answer(url.path, fields) or {}).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(answer)))
                self.end_headers()
                self.wfile.write(answer)

            do_GET = do_POST = do_PUT = respond

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            self.url = f"http://127.0.0.1:{server.server_port}"
            try:
                yield self
            finally:
                self.answering.set()
                server.shutdown()


class MLflowService(Service):
    def __init__(self):
        super().__init__()
        self.id = uuid.uuid4().hex
        self.records, self.status, self.params, self.metrics, self.files = 0, None, [], [], []

    def steps(self, tag):
        return sorted(int(point["step"]) for point in self.metrics if point["key"] == tag)

    def answer(self, path, fields):
        info = {"run_id": self.id, "experiment_id": "1", "artifact_uri": "mlflow-artifacts:/files"}
        run = {"info": info, "data": {"metrics": self.metrics, "params": self.params}}
        match path.split("/")[-2:]:
            case ["experiments", "get-by-name"]:
                return {"experiment": {"experiment_id": "1", "name": fields["experiment_name"]}}
            case ["runs", "create"]:
                self.records += 1
            case ["runs", "update"]:
                self.status = fields["status"]
            case ["runs", "log-batch"]:
                self.params += fields.get("params", [])
                self.metrics += fields.get("metrics", [])
            case ["metrics", "get-history"]:
                return {"metrics": [point for point in self.metrics if point["key"] == fields["metric_key"]]}
            case ["files", name]:
                self.files.append(name)
        return {"run": run, "runs": [run], "run_info": info}


class WandbService(Service):
    def __init__(self):
        super().__init__()
        self.ids, self.rows, self.exit_codes = set(), [], []

    def steps(self, tag):
        return [row["step"] for row in self.rows if tag in row]

    def answer(self, path, fields):
        if path.endswith("file_stream"):
            self.rows += map(json.loads, fields.get("files", {}).get("wandb-history.jsonl", {}).get("content", []))
            self.exit_codes += [fields["exitcode"]] if "exitcode" in fields else []
        elif "upsertBucket" in fields.get("query", ""):
            self.ids.add(name := fields["variables"]["name"])
            project = {"id": "p", "name": "trainer", "entity": {"id": "e", "name": "me"}}
            return {"data": {"upsertBucket": {"bucket": {"id": "r", "name": name, "project": project}}}}
        elif "createRunFiles" in fields.get("query", ""):
            files = [{"name": name, "uploadUrl": f"{self.url}/upload"} for name in fields["variables"]["files"]]
            return {"data": {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}}
        return {"data": {"viewer": {"id": "u", "entity": "me", "username": "me"}}}
