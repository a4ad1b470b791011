"""Who may call: whoever has the key or, without one, any program here but a web page."""

import hmac
import ipaddress
import re

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from firesteel.llm._server.errors import Refusal, shorten
from firesteel.llm._server.settings import Settings


class Access:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._key, self._origins = app, settings.api_key, settings.origins
        self._hosts = {_host_name(host) for host in settings.hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A load balancer's probe has no key, and learns nothing.
        if scope["path"] != "/health":
            headers = Headers(scope=scope)
            if self._key is None:
                self._check_browser(headers)
            else:
                _check_key(headers, self._key)
        await self._app(scope, receive, send)

    def _check_browser(self, headers: Headers) -> None:
        """Any page that the user opens can reach loopback, but cannot forge these two headers."""
        origin = headers.get("origin")
        if origin is not None and origin not in self._origins:
            raise Refusal(
                f"A web page from '{shorten(origin)}' may not call this server. "
                "Start it with --allow-origin to let it.",
                code="origin_not_allowed",
                status=403,
            )
        host = _host_name(headers.get("host", ""))
        if host not in self._hosts and _could_be_rebound(host):
            raise Refusal(
                f"This server has no API key, so it does not answer to '{shorten(host)}'. "
                "Start it with a key, or with --allow-host.",
                code="host_not_allowed",
                status=403,
            )


def _check_key(headers: Headers, key: str) -> None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), key.encode()):
        raise Refusal(
            "The API key is wrong or missing. Send it as 'Authorization: Bearer KEY'.",
            code="invalid_api_key",
            status=401,
            headers={"WWW-Authenticate": "Bearer"},
        )


def _host_name(host: str) -> str:
    return re.sub(r":\d{0,5}$", "", host).lower()


def _could_be_rebound(host: str) -> bool:
    """Whether a stranger's DNS could point this name here. A proxy's upstream has no dot."""
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return "." in host and not f".{host}".removesuffix(".").endswith(".localhost")
    return False
