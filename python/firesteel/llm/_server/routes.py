"""The ASGI application."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

from prometheus_client.exposition import choose_encoder
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from firesteel.llm._model import Model
from firesteel.llm._server.access import Access
from firesteel.llm._server.bodies import Bodies
from firesteel.llm._server.embeddings import Embedder
from firesteel.llm._server.errors import Refusal, json_response, shorten
from firesteel.llm._server.generation import Dispatcher, Reply
from firesteel.llm._server.metrics import Metrics
from firesteel.llm._server.outcomes import Outcomes
from firesteel.llm._server.requests import Generation, Reader
from firesteel.llm._server.settings import Settings

_Result = TypeVar("_Result")

_MODEL_ROUTE = "/v1/models/"


def make_application(
    model: Model, listed: Sequence[str], aliases: Sequence[str], settings: Settings
) -> ASGIApp:
    """Call it in the event loop. Requests may name the model by `aliases` too."""
    routes = _Routes(model, listed, aliases, settings)
    app: ASGIApp = Access(routes, settings)
    app = Outcomes(app, routes.metrics, routes.table, settings.log_requests)
    if settings.origins:
        app = CORSMiddleware(app, settings.origins, ("GET", "POST"), allow_headers=("*",))
    return app


class _Routes:
    def __init__(
        self, model: Model, listed: Sequence[str], aliases: Sequence[str], settings: Settings
    ) -> None:
        most_sequences = settings.max_sequences + settings.max_waiting
        self._model, self._listed, self._started = model, listed, int(time.time())
        self._reader = Reader(model, [*listed, *aliases], most_sequences)
        self._bodies = Bodies(settings)
        self._dispatcher = Dispatcher(model)
        self._embedder = Embedder(model, most_sequences)
        self.metrics = Metrics(model)
        self.table = {
            "/health": ("GET", self._health),
            "/metrics": ("GET", self._show_metrics),
            "/v1/models": ("GET", self._models),
            "/v1/chat/completions": ("POST", self._chat),
            "/v1/completions": ("POST", self._complete),
            "/v1/embeddings": ("POST", self._embed),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        route = "/v1/models" if path.startswith(_MODEL_ROUTE) else path
        if route not in self.table:
            message = f"There is no route '{shorten(path)}'. There are {', '.join(self.table)}."
            raise Refusal(message, code="unknown_url", status=404)
        method, answer = self.table[route]
        if scope["method"].replace("HEAD", "GET") != method:
            raise Refusal(f"{route} takes only {method}.", status=405, headers={"Allow": method})
        if response := await answer(Request(scope, receive), send):
            await response(scope, receive, send)

    async def _health(self, request: Request, send: Send) -> Response | None:
        return json_response({"status": "ok"})

    async def _show_metrics(self, request: Request, send: Send) -> Response | None:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(self.metrics.registry), headers={"Content-Type": content_type})

    async def _models(self, request: Request, send: Send) -> Response | None:
        facts = {
            "object": "model",
            "created": self._started,
            "owned_by": "firesteel",
            "max_model_len": self._model.context_length,
        }
        if name := request.scope["path"][len(_MODEL_ROUTE) :]:
            self._reader.check_name(name)
            return json_response({"id": name, **facts})
        return json_response({"object": "list", "data": [{"id": n, **facts} for n in self._listed]})

    async def _chat(self, request: Request, send: Send) -> Response | None:
        return await self._generate(request, send, self._reader.chat)

    async def _complete(self, request: Request, send: Send) -> Response | None:
        return await self._generate(request, send, self._reader.completion)

    async def _generate(
        self, request: Request, send: Send, reader: Callable[[bytes], Generation]
    ) -> Response | None:
        start = time.monotonic()

        def on_start() -> None:
            self.metrics.first_token_seconds.observe(time.monotonic() - start)

        job = await self._bodies.read(request, reader)
        with Reply(job, self._model, self._dispatcher, on_start) as reply:
            if job.is_streamed:
                await _while_connected(request, reply.stream(send))
                return None
            return json_response(await _while_connected(request, reply.whole()))

    async def _embed(self, request: Request, send: Send) -> Response | None:
        job = await self._bodies.read(request, self._reader.embedding)
        body = await _while_connected(request, self._embedder.answer(job))
        return Response(body, media_type="application/json")


async def _while_connected(request: Request, work: Coroutine[Any, Any, _Result]) -> _Result:
    """Once the body has been read, the only thing left to receive is that the client has gone."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait((working, leaving), return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
