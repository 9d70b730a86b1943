"""What both servers are made of: the socket, the guard against other sites, and static files."""

import os
import socket
from collections.abc import MutableMapping
from importlib.resources import files
from ipaddress import ip_address
from typing import Any

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, Response
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Receive, Scope, Send

from lookalike import __version__
from lookalike.errors import LookalikeError

LOOPBACK = "127.0.0.1"
_LOOPBACK_NAMES = ("localhost", LOOPBACK, "[::1]")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


def bind(host: str, port: int | None, usual_port: int) -> socket.socket:
    """A socket that doesn't listen yet. With no `port`, the usual one or else any that is free."""
    for number in (usual_port, 0) if port is None else (port,):
        try:
            family, kind, protocol, _, address = socket.getaddrinfo(
                host, number, type=socket.SOCK_STREAM
            )[0]
            listener = socket.socket(family, kind, protocol)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
            listener.bind(address)
            return listener
        except OSError as error:
            cause = str(error.strerror).lower()
    raise LookalikeError(f"Can't listen on port {number} of {host} ({cause}): give another --port.")


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/"


def run(app: FastAPI, listener: socket.socket) -> None:
    """Until Ctrl-C."""
    server(app, listener).run([listener])


def server(app: FastAPI, listener: socket.socket) -> uvicorn.Server:
    guarded = Guard(app, ip_address(listener.getsockname()[0]).is_loopback)
    return uvicorn.Server(
        uvicorn.Config(
            guarded, log_level="error", lifespan="off", ws="none", timeout_graceful_shutdown=1
        )
    )


def new_app(title: str, page: str, **options: Any) -> FastAPI:
    """FastAPI's own pages of docs would load their scripts from the network."""
    app = FastAPI(title=title, version=__version__, docs_url=None, redoc_url=None, **options)
    static = {each.name: each for each in (files("lookalike.web") / "static").iterdir()}
    static["colours.css"] = files("lookalike.report") / "templates" / "colours.css"

    @app.get("/static/{name}", include_in_schema=False)
    def static_file(name: str) -> Response:
        if name not in static:
            raise HTTPException(404, "There is no such file.")
        return Response(static[name].read_bytes(), media_type=_TYPES[name.rpartition(".")[2]])

    @app.get("/", include_in_schema=False)
    def front_page() -> Response:
        return static_file(page)

    @app.exception_handler(LookalikeError)
    def refuse(request: Request, error: LookalikeError) -> Response:
        return JSONResponse({"detail": str(error)}, 422)

    return app


class Guard:
    """Keeps out other sites' pages in the user's browser.

    Such a page can send requests here, which its Origin gives away. Or it can have its own name
    resolve to this machine, which the Host gives away.
    """

    def __init__(self, app: ASGIApp, is_loopback: bool) -> None:
        self.app, self.is_loopback = app, is_loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: MutableMapping[str, Any]) -> None:
            if message["type"] == "http.response.start":
                own = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    own.setdefault(name, value)
            await send(message)

        refusal = JSONResponse({"detail": "Other sites may not use this server."}, 403)
        await (self.app if self._allows(scope) else refusal)(scope, receive, send_with_headers)

    def _allows(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        name = (
            host.rstrip("0123456789").removesuffix(":")
            if host.rpartition("]")[2].count(":")
            else host
        )
        is_link = scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
        return (
            (not self.is_loopback or name in (*_LOOPBACK_NAMES, scope["server"][0]))
            and headers.get("origin", f"//{host}").partition("//")[2] == host
            and (headers.get("sec-fetch-site", "none") in ("none", "same-origin") or is_link)
        )
