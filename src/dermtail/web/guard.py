"""Who may ask: the Host and Origin of each request, and the token."""

import ipaddress
import secrets
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dermtail.errors import DermtailError

_SHORTEST_TOKEN = 8
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
    "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Access:
    """The address that is listened on, and the token, which only a loopback address can go without."""

    host: str
    token: str | None = None

    def __post_init__(self) -> None:
        if self.token is None and not is_loopback(self.host):
            raise DermtailError(
                f"Other machines can reach the address '{self.host}', so it needs a token. "
                "Set DERMTAIL_TOKEN, or give --token."
            )
        if self.token is not None and (
            len(self.token) < _SHORTEST_TOKEN or not all("!" <= c <= "~" for c in self.token)
        ):
            raise DermtailError(
                f"A token needs {_SHORTEST_TOKEN} or more ASCII characters, and no space. Choose another."
            )

    def admits(self, token: str) -> bool:
        return self.token is None or secrets.compare_digest(token.encode(), self.token.encode())

    def objection(self, headers: Headers) -> tuple[int, str] | None:
        """Another site's page can reach a loopback address through the user's browser, under its own name or origin."""
        host, origin = headers.get("host", ""), headers.get("origin")
        if is_loopback(self.host) and not is_loopback(_name_in(host)):
            return 400, "The Host header does not name this machine. Use localhost or a loopback address."
        if self.token is None and origin not in (None, f"http://{host}", f"https://{host}"):
            return 403, "Pages of other sites may not call this server."
        return None


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def stamped(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        objection = self._access.objection(Headers(scope=scope)) if scope["type"] == "http" else None
        app = JSONResponse({"detail": objection[1]}, objection[0]) if objection else self._app
        await app(scope, receive, stamped)


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _name_in(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
