"""Decide who may ask what: check Host and Origin on every request, and the token or a participant's key on data."""

import hmac
import socket
from contextlib import suppress
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from physiostream.adapters import clock
from physiostream.adapters.config.http import HttpSettings, as_ip, is_loopback
from physiostream.adapters.web.participant_keys import key_holder

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
    " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class SameSiteOnly:
    """This middleware keeps other web pages out, including those that point their own name at this machine."""

    def __init__(self, app: ASGIApp, settings: HttpSettings) -> None:
        self._app, self._has_token, self._names = app, settings.secret() is not None, settings.names()
        self._proxy = urlsplit(settings.url).netloc.lower() if settings.url else None
        if self._has_token:
            own = socket.gethostname().lower()
            self._names |= {own, f"{own}.local"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Refuse the request or pass it on, and add the security headers to either response."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        reason = self._refusal_reason(Headers(scope=scope), scope["path"])
        await (JSONResponse({"detail": reason}, 403) if reason else self._app)(scope, receive, send_with_headers)

    def _refusal_reason(self, headers: Headers, path: str) -> str | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not self._is_own(host):
            return "this server does not answer to that name; add it to hosts under [http]"
        is_foreign = origin is not None and origin.lower().partition("://")[2] not in (host, self._proxy)
        is_cross_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if is_foreign or (is_cross_site and path != "/"):  # anybody may link to the page, which holds no data
            return "another web page may not use this server"
        return None

    def _is_own(self, host: str) -> bool:
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            return is_loopback(name) or (self._has_token and (name in self._names or as_ip(name) is not None))
        return False


_bearer = HTTPBearer(auto_error=False, description="The server's token if it has one, or a participant's key.")


async def _participant(
    request: Request, sent: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> str | None:
    token, key = request.app.state.token, sent.credentials if sent else ""
    if token is None or hmac.compare_digest(key.encode(), token.encode()):
        return None
    if subject := key_holder(token, key, clock.now()):
        return subject
    problem = "that token or link is wrong, or has expired" if key else "send the token as Authorization: Bearer TOKEN"
    raise HTTPException(401, problem, {"WWW-Authenticate": "Bearer"})


Participant = Annotated[str | None, Depends(_participant)]
"""This is the subject whose link the caller holds, or None for the study's staff."""


async def staff_only(participant: Participant) -> None:
    """Refuse a caller who holds only a participant's link."""
    if participant:
        raise HTTPException(403, "a participant's link reaches only that participant's forms")
