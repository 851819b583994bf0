"""Refusing a request before its upload is read: who may ask, how much, and how many at once."""

import asyncio
import re
import secrets
from collections.abc import Collection

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from xvecflow.server.settings import Limits, is_loopback

_BROWSER_RULES = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; media-src blob:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def refusal(error: HTTPException) -> JSONResponse:
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


class Gate:
    """Wraps the application. `public` paths hold nothing about people, and need no token."""

    def __init__(
        self, app: ASGIApp, limits: Limits, token: str | None, public: Collection[str]
    ) -> None:
        self._app, self._limits, self._token, self._public = app, limits, token, public
        # Only the event loop's thread touches it.
        self._in_hand = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_rules(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_BROWSER_RULES)
            await send(message)

        headers, is_queued = Headers(scope=scope), scope["method"] == "POST"
        try:
            self._check_access(headers, scope["path"] in self._public)
            if is_queued:
                self._check_upload(headers, scope["query_string"])
        except HTTPException as error:
            return await refusal(error)(scope, receive, send_with_rules)
        self._in_hand += is_queued
        try:
            await self._app(scope, self._limited(receive), send_with_rules)
        finally:
            self._in_hand -= is_queued

    def _check_access(self, headers: Headers, is_public: bool) -> None:
        if self._token is None:
            _refuse_other_sites(headers, is_public)
            return
        # Another site cannot make a browser send this header, as it can a cookie.
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_right = secrets.compare_digest(given.strip().encode(), self._token.encode())
        if not (is_public or (is_right and scheme.lower() == "bearer")):
            raise HTTPException(
                401,
                "The token is missing or wrong. Send the header 'Authorization: Bearer TOKEN'.",
                {"WWW-Authenticate": "Bearer"},
            )

    def _check_upload(self, headers: Headers, query: bytes) -> None:
        if query:
            raise HTTPException(
                400, "Options are form fields, and not part of the URL. With curl: -F prior=0.01"
            )
        self._check_size(int(headers.get("content-length", 0)))
        if self._in_hand >= self._limits.queue:
            raise HTTPException(
                503,
                f"The queue is full, at its limit of {self._limits.queue} (--max-queue). "
                "Try again in a moment.",
                {"Retry-After": "1"},
            )

    def _check_size(self, size: int) -> None:
        if size > self._limits.megabytes * 1_000_000:
            raise HTTPException(
                413,
                f"The request is over the limit of {self._limits.megabytes} MB (--max-megabytes). "
                "Send less audio, or compress it.",
            )

    def _limited(self, receive: Receive) -> Receive:
        """A chunked upload does not declare its size, and a stalled one would keep its place."""
        size, is_complete = 0, False

        async def receive_within_limits() -> Message:
            nonlocal size, is_complete
            try:
                async with asyncio.timeout(None if is_complete else self._limits.silence):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(
                    408,
                    f"The upload stalled for {self._limits.silence:g} seconds. Send it again.",
                    {"Connection": "close"},
                ) from None
            size += len(message.get("body", b""))
            is_complete = not message.get("more_body")
            self._check_size(size)
            return message

        return receive_within_limits


def _refuse_other_sites(headers: Headers, is_public: bool) -> None:
    """Any page in the user's browser can send requests to loopback. It either says where it is
    from, or has pointed its own name at loopback (DNS rebinding), which shows in Host."""
    host = headers.get("host", "")
    # Any port will do, since an SSH tunnel may change it.
    if not is_loopback(re.sub(r":[0-9]+\Z", "", host)):
        raise HTTPException(
            403,
            "Without a token, this server answers only to localhost and 127.0.0.1. To reach it by "
            "another name, start it with --token-file.",
        )
    is_own_origin = headers.get("origin", f"http://{host}").lower() == f"http://{host}".lower()
    # A GET from an image or a script has no Origin. A link to the page is welcome.
    is_own_site = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    if not (is_own_origin and (is_own_site or is_public)):
        raise HTTPException(403, "Pages of other web sites may not use this server.")
