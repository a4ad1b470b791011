"""Around every request: answers refusals and faults, counts, and logs. Never a client's words."""

import sys
import time
import traceback
from collections.abc import Collection

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from firesteel.llm._server.errors import Refusal
from firesteel.llm._server.generation import event
from firesteel.llm._server.metrics import Metrics

# nginx's status for a client that left.
_CLIENT_LEFT = 499


class Outcomes:
    def __init__(self, app: ASGIApp, metrics: Metrics, routes: Collection[str], logs: bool) -> None:
        self._app, self._metrics, self._routes, self._logs = app, metrics, routes, logs

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status = time.monotonic(), 0

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_and_note)
        except ClientDisconnect:
            status = _CLIENT_LEFT
        except Exception as error:
            refusal = error if isinstance(error, Refusal) else _fault(error)
            if status:
                # In a stream, OpenAI's clients raise this.
                await send({"type": "http.response.body", "body": event(refusal.body).encode()})
            else:
                await refusal.response()(scope, receive, send)
            status = refusal.status
            # The frames hold the body, and a cycle would keep them until the collector came.
            del refusal
        route = scope["path"] if scope["path"] in self._routes else "other"
        seconds = time.monotonic() - start
        self._metrics.requests.labels(route, status).inc()
        self._metrics.request_seconds.labels(route).observe(seconds)
        if self._logs:
            print(f"{route} {status} {seconds * 1000:.0f} ms", file=sys.stderr, flush=True)


def _fault(error: Exception) -> Refusal:
    """The error's own words might quote the prompt, so only its client gets them."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    print(f"A request failed with {type(error).__name__}:\n{frames}", file=sys.stderr, flush=True)
    return Refusal(f"The server failed: {error}", code="internal_error", status=500)
