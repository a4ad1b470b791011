"""Runs the choices of a request on the engine, and writes the reply whole or as a stream."""

import asyncio
import contextlib
import functools
import secrets
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

from starlette.types import Send

from firesteel.llm._model import Model, QueueFull
from firesteel.llm._server.choices import ChatChoice, Choice, TextChoice
from firesteel.llm._server.errors import busy, to_json
from firesteel.llm._server.fields import blaming
from firesteel.llm._server.requests import Generation

# A backlog, such as an echoed prompt, lets other clients have the loop after this many tokens.
_TOKENS_PER_TURN = 32
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    # Or nginx would hold the chunks back.
    (b"x-accel-buffering", b"no"),
]


class Dispatcher:
    """Tells replies of their new tokens. The engine's thread only buffers them, and goes on."""

    def __init__(self, model: Model) -> None:
        self._native = model.native
        self.listeners: dict[int, Callable[[], None]] = {}
        asyncio.get_running_loop().add_reader(self._native.fileno(), self._dispatch)

    def _dispatch(self) -> None:
        for request in self._native.take_ready():
            if listener := self.listeners.get(request):
                listener()


def event(value: Any) -> str:
    return f"data: {to_json(value)}\n\n"


class Reply:
    """Leaving its `with` block, for whatever reason, frees the pages of all its choices."""

    def __init__(
        self, job: Generation, model: Model, dispatcher: Dispatcher, on_start: Callable[[], None]
    ) -> None:
        self._job, self._model, self._dispatcher = job, model, dispatcher
        self._on_start: Callable[[], None] | None = on_start
        self._choices: list[Choice] = []
        self._with_news: set[int] = set()
        self._news = asyncio.Event()
        self._head = {
            "id": ("chatcmpl-" if job.is_chat else "cmpl-") + secrets.token_hex(16),
            "object": "text_completion",
            "created": int(time.time()),
            "model": job.model_name,
        }
        if job.is_chat:
            self._head["object"] = "chat.completion.chunk" if job.is_streamed else "chat.completion"

    def __enter__(self) -> "Reply":
        with contextlib.ExitStack() as undo, blaming(None):
            undo.push(self)
            try:
                self._submit()
            except QueueFull:
                raise busy("its queue is full") from None
            undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        for choice in self._choices:
            choice.continuation.request.cancel()
            del self._dispatcher.listeners[choice.continuation.request.id]

    async def whole(self) -> dict[str, Any]:
        async for _ in self._progress():
            pass
        choices = [choice.whole() for choice in self._choices]
        return self._head | {"choices": choices, "usage": self._usage()}

    async def stream(self, send: Send) -> None:
        async def write(events: str, is_last: bool = False) -> None:
            body = {"body": events.encode(), "more_body": not is_last}
            await send({"type": "http.response.body", **body})

        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        if openings := [c.opening() for c in self._choices if isinstance(c, ChatChoice)]:
            await write(self._events(openings))
        async for chunks in self._progress():
            if chunks:
                await write(self._events(chunks))
        usage = event(self._head | {"choices": [], "usage": self._usage()})
        await write((usage if self._job.streams_usage else "") + "data: [DONE]\n\n", is_last=True)

    def _submit(self) -> None:
        job = self._job
        kind = ChatChoice if job.is_chat else TextChoice
        for prompt in job.prompts:
            for draw in range(job.n):
                sampling = dict(job.sampling)
                if "seed" in sampling:
                    sampling["seed"] += draw
                continuation = self._model.continue_text(
                    prompt.tokens, sampling, job.stops, is_reply=job.is_chat
                )
                index = len(self._choices)
                listener = functools.partial(self._notice, index)
                self._dispatcher.listeners[continuation.request.id] = listener
                tokenizer = self._model.tokenizer()
                self._choices.append(kind(index, job, prompt, continuation, tokenizer))

    def _notice(self, index: int) -> None:
        self._with_news.add(index)
        self._news.set()
        if self._on_start:
            self._on_start()
            self._on_start = None

    async def _progress(self) -> AsyncIterator[list[dict[str, Any]]]:
        """Gathers tokens until every choice has ended. For a stream, gives their chunks."""
        unfinished = set(range(len(self._choices)))
        while unfinished:
            await self._news.wait()
            self._news.clear()
            ready, self._with_news = sorted(self._with_news & unfinished), set()
            chunks, count = [], 0
            for choice in (self._choices[index] for index in ready):
                for _ in choice.read():
                    if self._job.is_streamed:
                        chunks += choice.chunks()
                    count += 1
                    if count % _TOKENS_PER_TURN == 0:
                        yield chunks
                        chunks = []
                        await asyncio.sleep(0)
                if choice.continuation.finish_reason:
                    unfinished.remove(choice.index)
            yield chunks

    def _events(self, chunks: list[dict[str, Any]]) -> str:
        head = self._head | {"usage": None} if self._job.streams_usage else self._head
        return "".join(event(head | {"choices": [chunk]}) for chunk in chunks)

    def _usage(self) -> dict[str, Any]:
        """A prompt counts once, however many choices it has."""
        read = sum(len(prompt.tokens) for prompt in self._job.prompts)
        written = sum(choice.continuation.token_count for choice in self._choices)
        cached = sum(choice.cached_tokens for choice in self._choices[:: self._job.n])
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
