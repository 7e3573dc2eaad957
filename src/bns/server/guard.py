"""Decides who is answered, and how much they may send. Both servers stand behind it."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from secrets import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MIB = 2**20
BODY_SECONDS = 60
"""So that a client that stalls gives up its place in the queue."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True, kw_only=True)
class Rules:
    local: bool
    """Whether only this machine can connect."""
    token: str | None
    token_in_path: bool = False
    """As the first folder of every address, since a page's images cannot send a header. A cookie
    would also go to every other port of the machine."""
    max_body_mib: int = 32


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


class Guard:
    def __init__(self, app: ASGIApp, rules: Rules) -> None:
        self._app, self._rules = app, rules

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            self._admit(scope)
        except HTTPException as refusal:
            answer = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            await answer(scope, receive, send_with_headers)
        else:
            await self._app(scope, self._limited(receive), send_with_headers)

    def _admit(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        # Another site can point its own name at 127.0.0.1. Beyond loopback, it lacks the token.
        if self._rules.local and not is_loopback(re.sub(r":\d+$", "", host)):
            raise HTTPException(403, "The Host header must be localhost or a loopback address.")
        if origin not in (None, f"http://{host}", f"https://{host}"):
            raise HTTPException(403, "Requests from another site's page are refused.")
        if self._rules.token and scope["path"] != "/health":
            self._check_token(self._rules.token, scope["path"], headers)
        self._check_size(int(headers.get("content-length", 0)))

    def _check_token(self, token: str, path: str, headers: Headers) -> None:
        if self._rules.token_in_path:
            given = path.removeprefix("/").partition("/")[0]
            remedy = "Open the address that `bns review` printed when it last started."
        else:
            given = re.sub(r"(?i)^bearer +", "", headers.get("authorization", ""))
            remedy = "Send the header 'Authorization: Bearer TOKEN'."
        if not compare_digest(given.encode(), token.encode()):
            challenge = {"WWW-Authenticate": "Bearer"}
            raise HTTPException(401, f"The token is missing or wrong. {remedy}", challenge)

    def _check_size(self, size: int) -> None:
        if size > (limit := self._rules.max_body_mib) * MIB:
            raise HTTPException(
                413, f"The body is over {limit} MiB, the limit. Send fewer or smaller images."
            )

    def _limited(self, receive: Receive) -> Receive:
        """A body that comes in chunks states no length."""
        size, deadline = 0, asyncio.get_running_loop().time() + BODY_SECONDS

        async def receive_within_limits() -> Message:
            nonlocal size
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, f"The body took over {BODY_SECONDS} s to come.") from None
            size += len(message.get("body", b""))
            self._check_size(size)
            return message

        return receive_within_limits
