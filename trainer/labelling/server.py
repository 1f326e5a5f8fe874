"""Serves the labelling page on loopback, to whoever has the token in its address."""

import io
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from json import dumps
from pathlib import Path

from PIL import Image
from pydantic import ValidationError
from werkzeug import Request, Response
from werkzeug.exceptions import Forbidden, NotFound
from werkzeug.serving import WSGIRequestHandler, make_server

from trainer.datasets.images.decode import Decoding
from trainer.errors import UserError
from trainer.labelling.heap import Heap
from trainer.labelling.label_file import Change

LOOPBACK = "127.0.0.1"
HOSTS = (LOOPBACK, "localhost", "[::1]")  # on any port, as a tunnel may have another
SMALL, LARGE = 384, 1600  # the sides of pictures


class _Handler(WSGIRequestHandler):
    timeout = 10  # seconds, or a connection that a browser opens in advance would keep the process alive

    def log(self, *_: object) -> None:
        """Say nothing, as each line would hold the token."""


@contextmanager
def serving(heap: Heap, page: str, port: int) -> Iterator[str]:
    """Serve in the background, and yield the address."""
    token = secrets.token_urlsafe(24)

    @Request.application
    def application(request: Request) -> Response:
        request.trusted_hosts = list(HOSTS)  # `host` refuses any other, so no site can point its own name here
        if not (request.host and secrets.compare_digest(request.args.get("token", "").encode(), token.encode())):
            raise Forbidden("Open the whole address that the command printed.")
        try:
            return _answer(request, heap, page)
        except ValidationError:
            return Response("A table cannot hold that name.", 400)
        except UserError as error:
            return Response(str(error), 409)
        except OSError as error:
            return Response(f"{heap.file.path} cannot be saved: {error.strerror}. Close it if it is open.", 409)

    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise UserError(f"label.port={port} cannot be used: {error.strerror}. Choose another.") from error
    with (
        listener,
        make_server(LOOPBACK, port, application, True, request_handler=_Handler, fd=listener.fileno()) as server,
    ):
        # A thread that is inside torch when Python ends aborts the process, so all are waited for.
        server.daemon_threads = False  # type: ignore[attr-defined]
        thread = threading.Thread(target=server.serve_forever, daemon=True)
        thread.start()
        try:
            yield f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={token}"
        finally:
            server.shutdown()
            thread.join()


def _answer(request: Request, heap: Heap, page: str) -> Response:
    match request.method, request.path:
        case "GET", "/":
            return Response(page, mimetype="text/html")
        case "GET", "/photo" if path := heap.file.photos.get(request.args["name"]):
            return _picture(path, LARGE if "large" in request.args else SMALL)
        case "GET", "/screen":
            answer = heap.screen()
        case "GET", "/state":
            answer = heap.state()
        case "POST", "/change":
            answer = {"left": heap.file.change(Change.model_validate_json(request.data)), **heap.state()}
        case _:
            raise NotFound
    return Response(dumps(answer), mimetype="application/json")


def _picture(path: str, side: int) -> Response:
    """Return a photo as training decodes it, in a format that any browser shows. No file is sent as it is."""
    image = Image.fromarray(Decoding(colour_profiles=True, decode_size=side).decode(Path(path), path))
    image.thumbnail((side, side))
    image.save(file := io.BytesIO(), "JPEG", quality=88)
    return Response(file.getvalue(), headers={"Cache-Control": "private, max-age=3600"}, mimetype="image/jpeg")
