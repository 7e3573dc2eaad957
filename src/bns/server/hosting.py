"""What the two servers share: the socket, the application's frame, and running until a signal."""

import json
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from bns.core.errors import BnsError, DataError
from bns.server.guard import Guard, Rules, is_loopback

_KEEP_ALIVE_SECONDS = 75
"""Longer than clients and proxies keep an idle connection, or one could close under a request."""


class Json(JSONResponse):
    """In ASCII, since the name of a file need not be valid Unicode."""

    def render(self, content: Any) -> bytes:
        return json.dumps(msgspec.to_builtins(content), separators=(",", ":")).encode()


class Listener:
    def __init__(self, host: str, port: int) -> None:
        try:
            family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            self.socket = socket.create_server(address, family=family)
        except (OSError, UnicodeError) as error:
            raise BnsError(
                f"Cannot listen on {host!r}, port {port}: {error}. Give another --host or --port."
            ) from error
        # Or each answer's body waits 40 ms for its headers to be acknowledged.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        bound, port = self.socket.getsockname()[:2]
        self.local = is_loopback(bound)
        name = socket.gethostname() if bound in ("0.0.0.0", "::") else bound
        self.url = f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"

    def server(self, app: FastAPI) -> uvicorn.Server:
        """It logs no addresses, which hold users' text and the token of `review`."""
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_level="warning",
            access_log=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        return uvicorn.Server(config)

    def run(self, app: FastAPI) -> None:
        """After Ctrl+C or SIGTERM, it answers the requests that it has taken."""
        self.server(app).run([self.socket])


@contextmanager
def listening(host: str, port: int) -> Iterator[Listener]:
    """Ctrl+C and SIGTERM end the block quietly, since they are the way to stop a server."""
    listener = Listener(host, port)
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with listener.socket, suppress(KeyboardInterrupt):
            yield listener
    finally:
        signal.signal(signal.SIGTERM, usual)


def new_app(rules: Rules, **description: Any) -> FastAPI:
    """Every refusal is JSON, with a sentence under `detail`."""
    app = FastAPI(
        docs_url=None,  # These two pages load scripts from other sites.
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        **description,
    )
    app.add_middleware(Guard, rules)

    @app.exception_handler(BnsError)
    async def refuse(request: Request, error: BnsError) -> Json:
        return Json({"detail": str(error)}, 422 if isinstance(error, DataError) else 503)

    @app.exception_handler(RequestValidationError)
    async def refuse_arguments(request: Request, error: RequestValidationError) -> Json:
        faults = (f"{fault['loc'][-1]}: {fault['msg']}." for fault in error.errors())
        return Json({"detail": " ".join(faults)}, 422)

    @app.exception_handler(ClientDisconnect)
    async def give_up(request: Request, error: ClientDisconnect) -> Json:
        return Json({"detail": "The connection closed before the body had come."}, 400)

    return app
