"""ASGI middleware that admits only the page that the app itself opened."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_ADDRESS = "127.0.0.1"
MAX_UPLOAD_BYTES = 1_000_000_000
_RESPONSE_HEADERS = {
    # The library's tables align their cells with a style attribute. This blocks Shiny's one inline
    # script, which only enables busy indicators that the page does not use.
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_FORBIDDEN = PlainTextResponse("Open the address that `fuzzyfit app` printed.", 403)


class Guard:
    """Serves `app` below /`token`/. A cookie would also reach every other port of this host."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app = app
        self._root_path = f"/{token}"
        suffix = "" if port == 80 else f":{port}"  # browsers omit the default port
        self._hosts = {LOOPBACK_ADDRESS + suffix, "localhost" + suffix}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        refusal = self._find_refusal(scope)
        if refusal is None:
            await self._app({**scope, "root_path": self._root_path}, receive, send_with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})  # before the handshake, this is status 403
        else:
            await refusal(scope, receive, send_with_headers)

    def _find_refusal(self, scope: Scope) -> PlainTextResponse | None:
        headers = Headers(scope=scope)
        host = headers.get("host")
        origin = headers.get("origin")
        if host not in self._hosts or not self._has_token(scope["path"]):
            return _FORBIDDEN
        if origin != f"http://{host}" and (origin is not None or scope["type"] == "websocket"):
            return _FORBIDDEN
        if "transfer-encoding" in headers:
            return PlainTextResponse("An upload needs a Content-Length header.", 411)
        if int(headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
            return PlainTextResponse(f"The upload limit is {MAX_UPLOAD_BYTES:,} bytes.", 413)
        return None

    def _has_token(self, path: str) -> bool:
        prefix = f"{self._root_path}/"
        return secrets.compare_digest(path[: len(prefix)].encode(errors="replace"), prefix.encode())
